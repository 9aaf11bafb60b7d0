#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
# SPDX-License-Identifier: GPL-3.0-or-later
"""Set up a host's people, shared files, clock, firewall, packages, containers and GPUs."""

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_host
short_description: Set up a host's people, shared files, clock, firewall, packages, containers and GPUs (internal)
version_added: 0.2.0
author: The Trimtab maintainers (!UNKNOWN)
description:
  - Preflight works out each host's request from the variables of the role C(cluster), and the action plugin passes it.
extends_documentation_fragment: [trimtab.hpc.package_source]
attributes:
  check_mode:
    description: Says what would change.
    support: full
  diff_mode:
    description: Shows each file that changes, but for the shadow files.
    support: full
options:
  step:
    description:
      - V(check) changes nothing, and fails if a later step would refuse. V(compare) compares the hosts' answers to it.
      - V(serve) sets up what other hosts depend on, V(all) sets up everything, and V(withdraw) ends old exports.
    type: str
    choices: [check, compare, serve, all, withdraw]
    required: true
  request:
    description: What is asked of the host, as JSON objects that are merged.
    type: list
    elements: str
    default: []
  login:
    description: The user that Ansible logs in as, who must not be locked out.
    type: str
    default: root
  in_use:
    description: The exported folders that some host still has mounted.
    type: list
    elements: str
    default: []
  allow_reload:
    description: Whether systemd may be reloaded while a job runs here.
    type: bool
    default: false
  allow_restart:
    description: Whether slurmd may be restarted.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: See that nothing would be refused
  trimtab.hpc.cluster_host:
    step: check
"""

RETURN = r"""
uids:
  description: The uid of each person for whom the inventory gives none.
  returned: for V(check) and V(all)
  type: dict
mounted:
  description: The folders of C(cluster_nfs) that are mounted here.
  returned: for V(check) and V(all)
  type: list
  elements: str
"""

import json
import os
from functools import partial
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.trimtab.hpc.plugins.module_utils._base.module_exit import exit_with, failing_cleanly
from ansible_collections.trimtab.hpc.plugins.module_utils._base.report import report
from ansible_collections.trimtab.hpc.plugins.module_utils._packages.delivery import (
    SOURCE_OPTIONS,
    FolderNeededError,
    given_source,
)
from ansible_collections.trimtab.hpc.plugins.module_utils._site import steps
from ansible_collections.trimtab.hpc.plugins.module_utils._site.editor import HostEditor
from ansible_collections.trimtab.hpc.plugins.module_utils._site.wanted import Wanted


def take_step(params: dict[str, Any], editor: HostEditor) -> dict[str, Any]:
    request = {key: value for text in params["request"] for key, value in json.loads(text).items()}
    digest = request.pop("digest")
    wanted = Wanted.from_json(request)
    if params["step"] == "withdraw":
        steps.withdraw(wanted, editor, params["in_use"])
        return {}
    steps.serve(wanted, editor)
    if params["step"] == "serve":
        return {}
    found = steps.use(wanted, editor)
    if not editor.check_mode:
        steps.stamp(digest, wanted, editor)
    return found


def main() -> None:
    options = {
        "step": {"type": "str", "choices": ["check", "compare", "serve", "all", "withdraw"], "required": True},
        **{name: {"type": "list", "elements": "str", "default": []} for name in ("request", "in_use")},
        "login": {"type": "str", "default": "root"},
        "allow_reload": {"type": "bool", "default": False},
        "allow_restart": {"type": "bool", "default": True},
        **SOURCE_OPTIONS,
    }
    module = AnsibleModule(argument_spec=options, supports_check_mode=True)
    params = module.params
    os.umask(0o022)
    try:
        with failing_cleanly(module):
            consents = {name: params[name] for name in ("allow_reload", "allow_restart", "login")}
            check_mode = module.check_mode or params["step"] == "check"
            editor = HostEditor(check_mode, **consents, get_source=partial(given_source, params))
            found = take_step(params, editor)
    except FolderNeededError:
        module.exit_json(changed=False, needs_folder=True)
    if params["step"] == "check":
        module.exit_json(changed=False, **found)
    lines = {
        kind: list(dict.fromkeys(getattr(editor, kind))) for kind in ("changed", "restarted", "pending", "warnings")
    }
    facts = report(f"host_{params['step']}", **lines)
    is_changed = bool(editor.changed or editor.restarted)
    exit_with(module, {"changed": is_changed, "diff": editor.diffs, "ansible_facts": facts, **found})


if __name__ == "__main__":
    main()
