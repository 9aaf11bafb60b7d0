"""`--nccl-timeout`: a deadlock in which ranks spin shows in NCCL's own counts. A helper asks for them."""

from __future__ import annotations

import time
from contextlib import suppress

from trimtab._shared._base.errors import TrimtabError
from trimtab.progress import Descendants
from trimtab.stuck import nccl, observe

from .forks import Flag

READINGS = 5  # in one timeout


def watch(tree: Descendants, hung: Flag, timeout: float) -> None:
    """Raise `hung` once every reading for `timeout` has shown the same counts, with some rank behind."""
    before, unchanged = None, 0
    while unchanged < READINGS:
        time.sleep(timeout / READINGS)
        reading = None
        with suppress(TrimtabError):
            reading = nccl.read(observe.by_own_pid(observe.read_programs(tree.find())))
        view = nccl.compare(before, reading) if before and reading else None
        unchanged = unchanged + 1 if view and view["laggards"] and not view["moving"] else 0
        before = reading
    hung.set()
