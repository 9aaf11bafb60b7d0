"""Finds a cluster's users, and tells whether they need an account and have one."""

from __future__ import annotations

import pwd
from dataclasses import replace
from pathlib import Path

from .._base.errors import TrimtabError
from .._base.permissions import refuses_logins
from .._slurm.candidate import candidate_conf
from .._slurm.client import Slurm
from .._slurm.submit import ASK_SECONDS
from .._slurmconf.accounting import uses_slurmdbd
from .._slurmconf.config import Config

HUMAN_UIDS = range(1000, 60000)


def human_users() -> list[str]:
    """Returns the Unix accounts that look like people's. A directory service may list none."""
    return [e.pw_name for e in pwd.getpwall() if e.pw_uid in HUMAN_UIDS and not refuses_logins(e.pw_shell)]


def accounts_by_user(slurm: Slurm, config: Config) -> dict[str, set[str]] | None:
    """Returns each user's accounts from the slurmdbd that `config` names, or None if there is none that answers."""
    if not uses_slurmdbd(config.settings):
        return None
    cluster = str(config.settings.get("ClusterName", ""))
    with candidate_conf(config.flatten()[0], config.path) as candidate:
        try:
            return replace(slurm, conf=Path(candidate), timeout=ASK_SECONDS).accounting.accounts_by_user(cluster)
        except TrimtabError:
            return None
