#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
# SPDX-License-Identifier: GPL-3.0-or-later
"""One step of the maintenance of a host that is no node."""

from __future__ import annotations

DOCUMENTATION = r"""
module: maintain_host
short_description: One step of maintaining the database host, a controller or a login host (internal)
version_added: 0.2.0
author: The Trimtab maintainers (!UNKNOWN)
description:
  - The role C(maintain) takes the steps in order.
attributes:
  check_mode:
    description: Changes nothing.
    details: Takes only V(preview), by the package lists that the host has.
    support: partial
  diff_mode:
    description: Shows no difference.
    support: none
options:
  step:
    description: The step to take.
    type: str
    required: true
    choices:
      preview: See that the work may be done, and name the packages.
      begin: On the head, note what works.
      work: Install the packages, run the command, and wait until a reboot would end no job.
      check: Wait for the host's daemons, and submit a job.
      prove: On the head, prove that the cluster works as before.
      note: Add a line to the host's record.
  given:
    description: The step's inputs.
    type: dict
    required: true
  command:
    description: The shell command for V(work).
    type: str
    default: ""
"""

EXAMPLES = r"""
- name: Add to the host's record
  trimtab.hpc.maintain_host:
    step: note
    given: {event: back in service}
"""

RETURN = r"""
packages:
  description: What was or would be installed.
  returned: for V(preview) and V(work)
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.trimtab.hpc.plugins.module_utils._base.module_exit import failing_cleanly
from ansible_collections.trimtab.hpc.plugins.module_utils._upgrade import host_maintenance


def main() -> None:
    options = {
        "step": {"type": "str", "required": True, "choices": ["preview", "begin", "work", "check", "prove", "note"]},
        "given": {"type": "dict", "required": True},
        "command": {"type": "str", "default": "", "no_log": True},
    }
    module = AnsibleModule(argument_spec=options, supports_check_mode=True)
    step, given = module.params["step"], {**module.params["given"], "refresh": not module.check_mode}
    if module.check_mode and step != "preview":
        module.exit_json(changed=False)
    with failing_cleanly(module):
        if step == "work":
            result = host_maintenance.work(given, module.params["command"])
        else:
            result = getattr(host_maintenance, step)(given)
    module.exit_json(**{"changed": False, **result})


if __name__ == "__main__":
    main()
