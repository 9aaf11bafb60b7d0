#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: tune_node
short_description: Tune a cluster host's NIC queues, backlogs, neighbour tables and file limits
description:
  - Raises the kernel's limits to what a host's job and its cluster's size call for, now and at every boot.
  - A profile's values are floors, which means minimums, so a higher value is never lowered. Explicit values are exact.
  - Each run adds to the earlier ones. Each touches only the knobs that it names, and what earlier runs set is still
    restored at boot.
  - A wrong input changes nothing, and a failure halfway puts back what was changed.
author: The Trimtab maintainers (!UNKNOWN)
requirements:
  - Linux with systemd
attributes:
  check_mode:
    description: Reports what would change. Only a real run can tell whether the kernel accepts a value's range.
    support: full
  diff_mode:
    description: Shows the live values and the files that change.
    support: full
options:
  profile:
    description:
      - The host's job, which chooses the floors. Without it, only the explicit values are touched.
      - A floor that this kernel or container lacks is reported in RV(skipped_knobs).
    type: str
    choices: [head, compute, login]
  cluster_size:
    description:
      - The number of compute nodes, powered-down ones included, from 1 to 1000000. It scales the profile.
      - Without it, the profile's smallest floors apply.
    type: int
  interfaces:
    description:
      - The interfaces to tune. By default, every NIC, bond and IPoIB interface that is up, and a container's own veth.
    type: list
    elements: str
  txqueuelen:
    description: The exact transmit queue length, in packets, up to 1000000.
    type: int
  rx_ring:
    description: The exact size of the receive ring. B(Changing it resets the NIC), so no profile does.
    type: int
  tx_ring:
    description: The exact size of the transmit ring. B(Changing it resets the NIC), so no profile does.
    type: int
  sysctl:
    description:
      - Exact values by sysctl name. A value is a number, text, or a list of numbers.
      - One that this host lacks or refuses fails the task.
    type: dict
  persist:
    description:
      - Whether to restore this run's values at boot, through C(trimtab-tune-node.service).
      - With V(false), only live values change, and what earlier runs persisted stays.
    type: bool
    default: true
  state:
    description:
      - V(absent) undoes all earlier runs, whatever the other options say. It restores what was first found, leaves
        alone a value that someone else has changed since, and removes the module's files.
    type: str
    choices: [present, absent]
    default: present
notes:
  - A running daemon keeps the listen backlog that it started with.
seealso:
  - module: trimtab.hpc.node_info
"""

EXAMPLES = r"""
- name: Tune the head node of a 200-node cluster
  trimtab.hpc.tune_node:
    profile: head
    cluster_size: 200

- name: Set two exact values and nothing else
  trimtab.hpc.tune_node:
    interfaces: [ib0]
    txqueuelen: 8192
    sysctl:
      net.ipv4.tcp_rmem: [4096, 131072, 16777216]

- name: Put everything back
  trimtab.hpc.tune_node:
    state: absent
"""

RETURN = r"""
knobs:
  description: Every knob that the run considered.
  returned: success
  type: list
  elements: dict
  contains:
    name:
      description: A sysctl, C(SETTING:INTERFACE), or C(nofile) for this login's hard limit on open files.
      type: str
      sample: txqueuelen:eth0
    before:
      description: The live value before the run; null if the host has no such knob.
      type: raw
      sample: 1000
    after:
      description: The live value after the run; in check mode, the planned one.
      type: raw
      sample: 4096
    reason:
      description: Why the knob should have that value, or why it was skipped.
      type: str
    status:
      description: V(changed), V(ok) or V(skipped).
      type: str
skipped_knobs:
  description: The C(name) and C(reason) of each knob that was skipped.
  returned: success
  type: list
  elements: dict
conflicts:
  description:
    - Lines of other sysctl files that undo a persisted value. Each is also shown as a warning.
    - Each has C(name), C(path), C(line), C(value) and C(message).
  returned: success
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.trimtab.hpc.plugins.module_utils._base.last_calls import remember_call
from ansible_collections.trimtab.hpc.plugins.module_utils._base.module_exit import exit_with, failing_cleanly
from ansible_collections.trimtab.hpc.plugins.module_utils._tuning.tune_node import OPTIONS, tune


def main() -> None:
    module = AnsibleModule(argument_spec=OPTIONS, supports_check_mode=True)
    with failing_cleanly(module):
        result = tune(module.params, module.check_mode)
    if not module.check_mode:
        remember_call("tune_node", module.params if module.params["state"] == "present" else None)
    exit_with(module, result, (conflict["message"] for conflict in result["conflicts"]))


if __name__ == "__main__":
    main()
