"""How a host's files stand, in digests, so that a run with nothing to change need not visit it again."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._base.commands import run
from .._base.errors import TrimtabError
from .._base.files import read_if_present
from .._base.systemd import systemctl, systemd_is_running
from .._slurm import daemon, munge_key
from .._slurm.companions import companions
from .._slurm.install import MARKER
from .._slurmconf.config import Config
from .._slurmconf.keys import redact_value
from .._slurmconf.slurmdbd import ACCOUNTING_CONF
from .ledger import Ledger, digest
from .store import Store

MARIADB_SETTINGS = Path("/etc/mysql/mariadb.conf.d/61-trimtab-snapshots.cnf")
DAEMONS = ("slurmctld", "slurmd", "slurmdbd")


def name_of(path: Path, folder: Path) -> str:
    """Hosts may keep slurm.conf in different folders, so what lies beside it goes by its name there."""
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def of_files(config: Config) -> dict[str, Any]:
    ledger, open_change = Store(config.path).load()
    placed = [path for path, each in ledger.placements.items() if digest(read_if_present(path)) == each.written]
    files = {**{path: read_if_present(path) for path in ledger.placements}, **companions(config, {})}
    return {
        "open": open_change is not None,
        "text": digest(b"\0".join(config.files.values())),
        "settings": digest(json.dumps(config.settings, sort_keys=True).encode()),
        "files": {name_of(path, config.path.parent): digest(content) for path, content in files.items()},
        "placed": [name_of(path, config.path.parent) for path in placed],
        "controllers": config.controller_names,
    }


def standing(config: Config | None) -> dict[str, Any]:
    """For the host's facts. What is missing here only costs a visit, which then names the fault."""
    found: dict[str, Any] = {}
    with suppress(OSError, TrimtabError):
        found.update(of_files(config) if config else {})
    with suppress(OSError, TrimtabError):
        found.update(_of_daemons() if MARKER.exists() and systemd_is_running() else {})
    return found


def _of_daemons() -> dict[str, Any]:
    shown = systemctl("show", "--property=Restart,ActiveState,UnitFileState", "--", *DAEMONS, "mariadb", "munge")
    units = dict(zip((*DAEMONS, "mariadb", "munge"), ({*block.split()} for block in shown.split("\n\n"))))
    up = [unit for unit, state in units.items() if {"ActiveState=active", "UnitFileState=enabled"} <= state]
    key = digest(read_if_present(munge_key.KEY))
    accounting = read_if_present(ACCOUNTING_CONF) if "slurmdbd" in up else None
    return {
        # A digest would give a weak password away.
        "accounting": digest(accounting) if accounting and b"storagepass" not in accounting.lower() else None,
        "munge_key": key[:16] if key and daemon.is_active("munge") and not munge_key.newer_than_munged() else None,
        "kept_running": [unit for unit in up if unit not in DAEMONS or ("Restart=no" not in units[unit])],
        "database": "mariadb" in up and MARIADB_SETTINGS.exists() and _has_database(),
    }


def _has_database() -> bool:
    return not run(["mariadb", "--execute=USE slurm_acct_db"], timeout=5, check=False).returncode


def overwritten(ledger: Ledger, config: Config, owner: str | None = None) -> list[str]:
    """The values that we set and that something has reset since, as a tool that writes the whole file does."""
    return [
        f"{claim.slot.key} was set to {redact_value(claim.slot.key, str(claim.now))} by Trimtab, and something has"
        f" since {'taken that out' if claim.was is None else 'put the earlier value back'} in {config.path}"
        for claim in ledger.claims
        if owner in (None, claim.owner) and claim.now is not None and claim.was == claim.slot.read(config) != claim.now
    ]
