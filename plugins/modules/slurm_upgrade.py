#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
# SPDX-License-Identifier: GPL-3.0-or-later
"""One step of upgrading Slurm."""

from __future__ import annotations

DOCUMENTATION = r"""
module: slurm_upgrade
short_description: One step of upgrading Slurm (internal)
version_added: 0.2.0
author: The Trimtab maintainers (!UNKNOWN)
description:
  - C(playbooks/upgrade.yml) takes the steps in order.
  - If a step of an interrupted playbook is still at work on the host, it waits for that to end.
  - On the head, every step fails while another run has the lease.
extends_documentation_fragment: [trimtab.hpc.package_source]
attributes:
  check_mode:
    description: Plans and rehearses.
    details: Takes only V(prepare), V(plan) and V(tidy), which write nothing but their own scratch files.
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
      check_lease: On the head, fail if another run is under way.
      take_lease: On the head, keep other runs out.
      resume: Finish or undo the turn that an earlier run has left.
      prepare: Survey the host, fetch the packages and rehearse.
      plan: On the machine that runs Ansible, order the hosts or refuse.
      begin: On the head, note what works.
      stand_down: Stop a backup controller.
      reserve: On the head, keep new jobs off the nodes whose turn has come.
      take_turn: Take the host to the new Slurm.
      rejoin: Start the daemons that have waited for the controller.
      prove: On the head, prove a turn.
      go_back: Undo a turn whose proof has failed.
      restore_service: On the head, return the nodes that a failed turn has taken out of service.
      tidy: Remove the packages that were fetched.
      forget_timeout: On the head, drop the record of the earlier SlurmdTimeout.
      release_lease: On the head, let other runs in.
  given:
    description: The step's inputs.
    type: dict
    default: {}
  take_over:
    description: Runs that are known to be dead. One that died on the machine that runs Ansible is noticed without it.
    type: list
    elements: str
    default: []
  run:
    description: The name of this run. The action plugin gives it.
    type: str
    default: ""
"""

EXAMPLES = r"""
- name: Finish what a killed run has begun on this host
  trimtab.hpc.slurm_upgrade:
    step: resume
"""

RETURN = r"""
survey:
  description: What the plan needs to know of the host.
  returned: for V(prepare)
  type: dict
failure:
  description: What went wrong, and where the host now stands.
  returned: if a turn or its proof has failed
  type: str
"""

import os
from functools import partial
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.trimtab.hpc.plugins.module_utils._base.detach import outlive_connection
from ansible_collections.trimtab.hpc.plugins.module_utils._base.files import locked
from ansible_collections.trimtab.hpc.plugins.module_utils._base.module_exit import failing_cleanly
from ansible_collections.trimtab.hpc.plugins.module_utils._packages.delivery import (
    SOURCE_OPTIONS,
    FolderNeededError,
    given_source,
)
from ansible_collections.trimtab.hpc.plugins.module_utils._upgrade import lease, steps
from ansible_collections.trimtab.hpc.plugins.module_utils._upgrade.database import REHEARSAL_SECONDS
from ansible_collections.trimtab.hpc.plugins.module_utils._upgrade.preparation import Request, prepare

LOCK = Path("/run/trimtab-upgrade.lock")
STEPS = (
    *("check_lease", "take_lease", "resume", "prepare", "plan", "begin", "stand_down", "reserve", "take_turn"),
    *("rejoin", "prove", "go_back", "restore_service", "tidy", "forget_timeout", "release_lease"),
)


def mind_lease(module: AnsibleModule, step: str, given: dict[str, Any]) -> None:
    """Takes or releases the lease, or fails if another run has it. It never waits for that run's step to end."""
    run, dead_runs = module.params["run"], module.params["take_over"]
    with failing_cleanly(module):
        try:
            if step == "take_lease":
                lease.take(run, dead_runs, given["started_by"])
            elif step == "release_lease":
                lease.release(run)
            else:
                lease.require_free(run, dead_runs)
        except lease.UpgradeUnderWayError as error:
            module.fail_json(msg=str(error), holder=error.holder)


def main() -> None:
    options = {
        "step": {"type": "str", "required": True, "choices": STEPS},
        "given": {"type": "dict", "default": {}},
        "take_over": {"type": "list", "elements": "str", "default": []},
        "run": {"type": "str", "default": ""},
        **SOURCE_OPTIONS,
    }
    module = AnsibleModule(argument_spec=options, supports_check_mode=True)
    step, given = module.params["step"], {**module.params["given"], "is_preview": module.check_mode}
    if module.check_mode and step not in ("prepare", "tidy"):
        module.exit_json(changed=False)
    if not module.check_mode:
        mind_lease(module, step, given)
    if step.endswith("_lease"):
        module.exit_json(changed=False)
    if step in ("resume", "take_turn", "go_back"):
        outlive_connection()
    os.umask(0o022)  # SlurmUser runs the programs that are unpacked for the rehearsal.
    try:
        with failing_cleanly(module), locked(LOCK, REHEARSAL_SECONDS):
            if step == "prepare":
                result = {"survey": prepare(Request(**given), partial(given_source, module.params))}
            else:
                result = getattr(steps, step)(given)
    except FolderNeededError:
        module.exit_json(changed=False, needs_folder=True)
    module.exit_json(**{"changed": False, **result})


if __name__ == "__main__":
    main()
