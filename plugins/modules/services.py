#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: services
short_description: Install, update or remove Trimtab's services (internal)
version_added: 0.2.0
description:
  - Brings each service's user, libraries, files and unit into line, in one call if the command is current.
  - Restarts a service only if its own code, files, libraries or unit have changed, and then sees it serve.
  - If one does not, all that this call changed is undone, and it fails with the service's log.
author: The Trimtab maintainers (!UNKNOWN)
attributes:
  check_mode:
    description: Says what would change and restart.
    support: full
  diff_mode:
    description: Shows each file that everyone may read, and names the others.
    support: full
options:
  services:
    description:
      - The options of each service, by its name. The option C(secret) is never logged.
      - If it is left out, O(state=absent) removes all that a retired Slurm host has.
    type: dict
  state:
    description:
      - V(prepared) makes only the users and the libraries.
      - V(stopped) stops the services and lifts their drains, tags or cordons. V(absent) then removes them too.
    type: str
    choices: [present, prepared, stopped, absent]
    default: present
  python:
    description: The Python for virtualenvs and for the C(trimtab) command. Without it, the command is left as it is.
    type: str
  allow_reload:
    description: Whether systemd may be reloaded while jobs or GPU containers run. Otherwise that is left pending.
    type: bool
    default: false
  secrets:
    description: Set by the action plugin. Each service's C(secret), as JSON.
    type: str
  sent:
    description: Set by the action plugin. The command's digest, and where it has put the command and the wheels.
    type: dict
    default: {}
"""

EXAMPLES = r"""
- name: Take Trimtab's services off a node that is retired
  trimtab.hpc.services:
    state: absent
"""

RETURN = r"""
changes:
  description: What was changed.
  returned: success
  type: list
  elements: str
restarted:
  description: The services that were started or restarted.
  returned: success
  type: list
  elements: str
pending:
  description: What is not in force yet, and why.
  returned: success
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.trimtab.hpc.plugins.module_utils._base.module_exit import exit_with, failing_cleanly
from ansible_collections.trimtab.hpc.plugins.module_utils._service.manage import OPTIONS, manage, remember_liveness


def main() -> None:
    module = AnsibleModule(argument_spec=OPTIONS, supports_check_mode=True)
    with failing_cleanly(module):
        result = manage(module.params, module.check_mode)
    if not module.check_mode and "needs" not in result:
        remember_liveness(module.params)
    warnings = result.pop("warnings", ())
    exit_with(module, result, warnings)


if __name__ == "__main__":
    main()
