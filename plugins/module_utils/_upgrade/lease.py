"""Keeps two runs of upgrade.yml apart. The head node has the name of the run that is under way.

The lease never lapses, since a single step may take hours.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from pathlib import Path

from .._base.errors import TrimtabError
from .._base.files import locked
from .._base.state import decoding, load_state, save_state

RECORD, _LOCK = Path("/run/trimtab-upgrade-lease.json"), Path("/run/trimtab-upgrade-lease.lock")
FORMAT = 1


class UpgradeUnderWayError(TrimtabError):
    """Another run, the `holder`, has the lease."""

    def __init__(self, holder: str, started_by: str, since: float) -> None:
        super().__init__(
            f"another run of upgrade.yml is under way, which {started_by} started at"
            f" {time.strftime('%Y-%m-%d %H:%M %Z', time.localtime(since))}. Wait for it to end. If you know that it is"
            f" dead, run again with -e upgrade_take_over={holder}"
        )
        self.holder = holder


def require_free(run: str, dead_runs: Collection[str]) -> None:
    """Raises if a run other than these has the lease."""
    record = load_state(RECORD, FORMAT)
    with decoding(RECORD):
        if record and record["holder"] not in (run, *dead_runs):
            raise UpgradeUnderWayError(**record)


def take(run: str, dead_runs: Collection[str], started_by: str) -> None:
    with locked(_LOCK):
        require_free(run, dead_runs)
        save_state(RECORD, FORMAT, {"holder": run, "started_by": started_by, "since": time.time()})


def release(run: str) -> None:
    with locked(_LOCK):
        require_free(run, ())
        RECORD.unlink(missing_ok=True)
