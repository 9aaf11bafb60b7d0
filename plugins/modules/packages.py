#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
# SPDX-License-Identifier: GPL-3.0-or-later
"""Install and hold packages with apt or dnf."""

from __future__ import annotations

DOCUMENTATION = r"""
module: packages
short_description: Install and hold packages with apt or dnf, starting no daemon (internal)
version_added: 0.2.0
author: The Trimtab maintainers (!UNKNOWN)
description:
  - Installs only what the host lacks. Give either O(name) or O(slurm).
extends_documentation_fragment: [trimtab.hpc.package_source]
attributes:
  check_mode:
    description: Names what is missing, and the holds that would change.
    support: full
  diff_mode:
    description: Shows no difference.
    support: none
options:
  name:
    description: Packages, each as C(name) or C(name=version).
    type: list
    elements: str
    default: []
  hold:
    description: Names of packages to hold against routine updates. It needs O(owner).
    type: list
    elements: str
    default: []
  owner:
    description: A name for this set of holds. What it held earlier and no longer names is released.
    type: str
    default: ""
  start:
    description: Whether the packages may start and restart their daemons.
    type: bool
    default: false
  slurm:
    description:
      - Parts of Slurm to install, by the names of Debian's packages in any family. It marks the host as ours.
      - With an empty list only the holds are set.
    type: list
    elements: str
  slurm_version:
    description: The release or version of Slurm to install. With it, Slurm's packages are held.
    type: str
    default: ""
  head_version:
    description: The version of the controller's packages, which a new host gets if it can.
    type: str
    default: ""
"""

EXAMPLES = r"""
- name: Install a driver, and keep routine updates from changing it
  trimtab.hpc.packages:
    name: [nvidia-driver=550.163.01-2]
    hold: [nvidia-driver]
    owner: gpus
"""

RETURN = r"""
installed:
  description: Those of O(name) that were, or would be, installed.
  returned: success
  type: list
  elements: str
"""

from functools import partial

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.trimtab.hpc.plugins.module_utils._base.module_exit import failing_cleanly
from ansible_collections.trimtab.hpc.plugins.module_utils._base.report import report
from ansible_collections.trimtab.hpc.plugins.module_utils._packages.delivery import (
    SOURCE_OPTIONS,
    FolderNeededError,
    given_source,
)
from ansible_collections.trimtab.hpc.plugins.module_utils._packages.ensure import Outcome, ensure_packages
from ansible_collections.trimtab.hpc.plugins.module_utils._packages.provision import Wanted, ensure_slurm


def main() -> None:
    options = {
        **{name: {"type": "list", "elements": "str", "default": []} for name in ("name", "hold")},
        **{name: {"type": "str", "default": ""} for name in ("owner", "slurm_version", "head_version")},
        "start": {"type": "bool", "default": False},
        "slurm": {"type": "list", "elements": "str"},
        **SOURCE_OPTIONS,
    }
    module = AnsibleModule(argument_spec=options, supports_check_mode=True)
    params, get_source = module.params, partial(given_source, module.params)
    try:
        with failing_cleanly(module):
            if params["slurm"] is not None:
                wanted = Wanted(params["slurm"], params["slurm_version"], params["head_version"])
                outcome = Outcome([], ensure_slurm(wanted, get_source, module.check_mode))
            else:
                chosen = {name: params[name] for name in ("hold", "owner", "start")}
                outcome = ensure_packages(params["name"], **chosen, check_mode=module.check_mode, get_source=get_source)
    except FolderNeededError:
        module.exit_json(changed=False, needs_folder=True)
    # A host keeps only its last report on a subject, and one run may install several sets of packages.
    subject = params["owner"] or "_".join(params["name"] or params["slurm"] or ["slurm"])
    facts = report("packages_" + "".join(c if c.isalnum() else "_" for c in subject), changed=outcome.changed)
    module.exit_json(changed=bool(outcome.changed), installed=outcome.installed, ansible_facts=facts)


if __name__ == "__main__":
    main()
