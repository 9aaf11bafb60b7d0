#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
# SPDX-License-Identifier: GPL-3.0-or-later

DOCUMENTATION = r"""
module: preflight
short_description: Look at the inventory and the hosts, and refuse a run that must not start (internal)
version_added: 0.1.0
author: The Trimtab maintainers (!UNKNOWN)
description:
  - Runs on the controller, and calls M(trimtab.hpc.cluster_facts) with a Python that it finds on the host.
attributes:
  check_mode:
    description: Changes nothing in any mode.
    support: full
options:
  step:
    description:
      - V(inventory) checks the groups and the variables, and needs no host.
      - V(facts) gathers one host's facts, or sets the fact C(preflight_refusal) to the reason why it cannot.
      - V(check) checks the inventory and all the facts. Run it once.
    type: str
    required: true
    choices: [inventory, facts, check]
  path:
    description: For V(facts), this host's slurm.conf, if Trimtab does not find it by itself.
    type: str
  controller:
    description: For V(facts), also describe the cluster, and ask Slurm about the keys that Trimtab does not know.
    type: bool
    default: false
  live:
    description: With O(controller), also compare the files with the running slurmctld.
    type: bool
    default: false
  recheck:
    description: For V(facts), the modules whose last call is to be repeated in check mode.
    type: list
    elements: str
    default: []
  head:
    description: For V(inventory), refuse one that has only Kubernetes hosts.
    type: bool
    default: false
  builds:
    description: For V(check), refuse hosts that do not fit together. An audit or a revert only warns of them.
    type: bool
    default: true
  undoing:
    description: Whether the run is a revert.
    type: bool
    default: false
  services:
    description: For V(check), whether this run installs the services.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Look at each host
  trimtab.hpc.preflight:
    step: facts
"""

RETURN = ""
