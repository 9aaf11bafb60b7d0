# SPDX-License-Identifier: GPL-3.0-or-later
"""Many hosts in few characters."""

from __future__ import annotations

from collections.abc import Iterable

from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils._slurm.hostlist import compress
from ansible_collections.trimtab.hpc.plugins.module_utils._slurm.wording import in_order


def host_range(hosts: Iterable[str]) -> str:
    """Such as head,n[1-64], in whatever order the hosts came."""
    names = in_order(hosts)
    try:
        return compress(names)
    except TrimtabError:  # Ansible takes names that Slurm would not.
        return ", ".join(names)
