#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: munge_threads
short_description: Give munged enough threads for a large cluster
description:
  - Adds C(--num-threads) to munged's command line with one systemd drop-in, and keeps the site's own command
    and options.
  - It looks at the munged that is running, and restarts it only with O(allow_restart).
  - Never starts a stopped munged. On a host without C(munge.service) it says so and succeeds.
author: The Trimtab maintainers (!UNKNOWN)
requirements:
  - Linux with systemd
attributes:
  check_mode:
    description: Reports what would change, and whether munged would be restarted.
    support: full
  diff_mode:
    description: Shows the drop-in.
    support: full
options:
  threads:
    description:
      - The least number of threads, from 1 to 1024. Required with O(state=present).
      - A higher number in the unit, a drop-in or an C(EnvironmentFile) is kept.
    type: int
  allow_restart:
    description:
      - Whether munged may be restarted. Slurm cannot authenticate on this host for that moment.
      - After a restart, munged must encode and decode a credential. If it does not, the earlier settings are put
        back and the task fails with munged's log.
    type: bool
    default: false
  allow_reload:
    description:
      - Whether systemd may reload its units while jobs or GPU containers run here, which can cut containers off from
        their GPUs. Without it, the reload and any restart wait for a run that finds the host idle.
    type: bool
    default: false
  state:
    description: V(absent) removes the drop-in.
    type: str
    choices: [present, absent]
    default: present
notes:
  - The drop-in repeats the site's C(ExecStart), so run the module again after you change that line.
"""

EXAMPLES = r"""
- name: Use ten threads from munged's next start
  trimtab.hpc.munge_threads:
    threads: 10

- name: Go back to the site's own setting now
  trimtab.hpc.munge_threads:
    state: absent
    allow_restart: true
"""

RETURN = r"""
before:
  description: The threads of the munged that was running; null if none was.
  returned: success
  type: int
  sample: 2
after:
  description: The threads that munged has once any pending restart is done; null if the host has no munge.
  returned: success
  type: int
  sample: 10
pending:
  description: What still has to happen before munged runs as asked, in sentences. Empty when nothing does.
  returned: success
  type: list
  elements: str
  sample: ["munged runs 2 threads; munge.service needs a restart to run 10."]
restarted:
  description: Whether munged was restarted, or in check mode would be.
  returned: success
  type: bool
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.trimtab.hpc.plugins.module_utils._base.last_calls import remember_call
from ansible_collections.trimtab.hpc.plugins.module_utils._base.module_exit import exit_with, failing_cleanly
from ansible_collections.trimtab.hpc.plugins.module_utils._tuning.munge import OPTIONS, set_threads


def main() -> None:
    module = AnsibleModule(argument_spec=OPTIONS, supports_check_mode=True)
    present = module.params["state"] == "present"
    # Not required_if, which lets a null through; that would remove the drop-in.
    if present and module.params["threads"] is None:
        module.fail_json(msg="state is present but threads is missing")
    with failing_cleanly(module):
        threads = module.params["threads"] if present else None
        result = set_threads(threads, module.params["allow_restart"], module.check_mode, module.params["allow_reload"])
    if not module.check_mode:
        remember_call("munge_threads", module.params if present else None)
    exit_with(module, result)


if __name__ == "__main__":
    main()
