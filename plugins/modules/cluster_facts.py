#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
# SPDX-License-Identifier: GPL-3.0-or-later
"""Gather what Trimtab's roles need to know of a host."""

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_facts
short_description: Gather what Trimtab's roles need to know of a host (internal)
version_added: 0.1.0
author: The Trimtab maintainers (!UNKNOWN)
description:
  - One call in place of Ansible's fact gathering, which is slower and can hang on a dead mount.
  - The facts serve the roles. For your own playbooks use M(trimtab.hpc.node_info) and M(trimtab.hpc.slurm_conf_info).
attributes:
  check_mode:
    description: Changes nothing in any mode.
    support: full
options:
  path:
    description: This host's slurm.conf, if Trimtab does not find it by itself.
    type: path
  controller:
    description: Also describe the cluster, as this host's slurm.conf defines it.
    type: bool
    default: false
  live:
    description: With O(controller), also compare the files with the running slurmctld.
    type: bool
    default: false
  users:
    description: Users whose uid to report, besides C(slurm) and the SlurmUser on file.
    type: list
    elements: str
    default: []
  keys:
    description:
      - Lists of keys to ask this host's Slurm about, under V(NodeName), V(PartitionName) or V(settings).
      - The fact C(trimtab_keys) has those that it reads and Trimtab does not know.
    type: dict
  recheck:
    description:
      - Modules whose last call on this host is to be repeated in check mode.
      - The fact C(trimtab_rechecked) has, as JSON, the results of those that would change nothing.
    type: list
    elements: str
"""

EXAMPLES = r"""
- name: Look at the head node
  trimtab.hpc.cluster_facts:
    controller: true

- name: Say whose cluster this is
  ansible.builtin.debug:
    var: ansible_facts.trimtab.mode
"""

RETURN = r"""
ansible_facts:
  description: The facts, under the key C(trimtab).
  returned: success
  type: dict
  contains:
    trimtab:
      description: Its C(mode) is V(bare), V(provisioned) or V(adopted). Passwords are hidden.
      type: dict
"""

import json
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.trimtab.hpc.plugins.module_utils._base.module_exit import failing_cleanly
from ansible_collections.trimtab.hpc.plugins.module_utils._facts.host import gather_host_facts
from ansible_collections.trimtab.hpc.plugins.module_utils._facts.rechecks import recheck
from ansible_collections.trimtab.hpc.plugins.module_utils._slurm.discovery import find_slurm
from ansible_collections.trimtab.hpc.plugins.module_utils._slurm.parser_check import uncatalogued_keys


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "path": {"type": "path"},
            "controller": {"type": "bool", "default": False},
            "live": {"type": "bool", "default": False},
            "users": {"type": "list", "elements": "str", "default": []},
            "keys": {"type": "dict", "no_log": False},
            "recheck": {"type": "list", "elements": "str"},
        },
        supports_check_mode=True,
    )
    params = module.params
    with failing_cleanly(module):
        path = Path(params["path"]) if params["path"] else None
        found = gather_host_facts(path, is_controller=params["controller"], live=params["live"], users=params["users"])
        facts: dict[str, Any] = {"trimtab": found}
        if params["recheck"] is not None:
            facts["trimtab_rechecked"] = json.dumps(recheck(params["recheck"]))
        if params["keys"] is not None:
            slurm = find_slurm(path) if any(params["keys"].values()) else None
            facts["trimtab_keys"] = {
                kind: uncatalogued_keys(slurm, names, kind) for kind, names in params["keys"].items()
            }
    module.exit_json(changed=False, ansible_facts=facts)


if __name__ == "__main__":
    main()
