"""The controller's saved state: its jobs, drains, reservations and next job id."""

from __future__ import annotations

import shutil
from pathlib import Path

from .._base.commands import run

SET_ASIDE = "moved-by-trimtab"
COPY_SECONDS = 600
# By name, as the folder may hold much else: it can be /var/spool, or contain slurmd's.
_ENTRIES = (
    *("*_state", "*_state.old", "*_state.new", "*_usage", "*_usage.old", "last_config_lite*", "last_tres*"),
    *("priority_last_decay_ran*", "clustername", "heartbeat*", "hash.[0-9]", "dbd.messages*"),
)
# Copied with the state, but never taken away: slurm.conf and slurmdbd.conf may name it by its path.
_JWT_KEY = "jwt_hs256.key"


def holds_state(folder: Path) -> bool:
    return (folder / "node_state").exists() or (folder / "job_state").exists()


def prepare(folder: Path, user: str) -> None:
    if not folder.is_dir():
        folder.mkdir(mode=0o755, parents=True)
        shutil.chown(folder, user)


def copy(source: Path, target: Path) -> None:
    """Make the state in `target` that of `source`. The controller must be stopped."""
    clear(target)
    if found := contents(source):
        run(["cp", "--archive", "--target-directory", str(target), "--", *map(str, found)], timeout=COPY_SECONDS)
        run(["sync", "--file-system", str(target)], timeout=COPY_SECONDS)


def clear(folder: Path) -> None:
    for entry in _entries(folder):
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()


def set_aside(folder: Path) -> None:
    """Keep state that has moved on where no controller will start from it."""
    aside = folder / SET_ASIDE
    aside.mkdir(mode=0o700, exist_ok=True)
    clear(aside)
    for entry in _entries(folder):
        entry.rename(aside / entry.name)


def contents(folder: Path) -> list[Path]:
    return [*_entries(folder), *folder.glob(_JWT_KEY)]


def _entries(folder: Path) -> list[Path]:
    return sorted({entry for pattern in _ENTRIES for entry in folder.glob(pattern)})
