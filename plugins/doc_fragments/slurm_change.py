# SPDX-License-Identifier: GPL-3.0-or-later
"""The options that slurm_conf and slurm_transaction share."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  path:
    description: The main slurm.conf. By default, the one that this host's Slurm uses.
    type: path
  settings:
    description:
      - Values by Slurm's own key names, in any letter case. A null removes the key.
      - Each is changed where it takes effect, in whichever included file that is.
    type: dict
    default: {}
  flags:
    description:
      - Items to merge into comma lists such as SchedulerParameters and PrologFlags.
      - Each key takes C(add) and C(remove) lists, or just the list to add.
    type: dict
    default: {}
  allow_restart:
    description:
      - Whether daemons may be restarted for a change that this Slurm version cannot take otherwise.
      - Without it such a change is not written, and is returned as pending.
      - The default is true on a cluster that Trimtab provisioned and false on any other.
    type: bool
  state_dir:
    description:
      - Where backups and the record of changes are kept.
      - The default is C(/var/lib/trimtab) for root and C(~/.local/state/trimtab) for other users.
    type: path
  lock_timeout:
    description: How long to wait for another run's change to end.
    type: str
    default: 5m
  take_over:
    description:
      - Runs known to be dead, as named by the error that they cause. Their open change is finished or undone.
      - A run that died on this host or on this Ansible controller is noticed without it.
    type: list
    elements: str
    default: []
"""
