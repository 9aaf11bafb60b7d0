"""Threads that wait for I/O and move no data, as on a hung mount."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from trimtab.progress import Process

# NFS wakes a stuck thread now and then to send its request again. One that works wakes far more often.
RETRY_WAKEUPS = 2
# Lustre wakes one every second while it waits for a server to come back.
LUSTRE_WAKEUP_RATE = 1
# Where idle threads wait, and three that sleep like I/O and are none: a parent in vfork, a frozen job, a file lock.
_NOT_IO = re.compile("futex|poll|nanosleep|vfork|kernel_clone|do_fork|refrigerator|flock")
# Lustre's waits are in state I or S. Sockets and terminals sleep in wait_woken too, but Lustre masks SIGSTOP
# meanwhile, which no program can do for itself.
_MAYBE_LUSTRE = re.compile("wait_woken|(ptlrpc|ldlm|osc|mdc|obd|lov|cl|ll)_")
_SIGSTOP_BIT = 1 << (signal.SIGSTOP - 1)
_FUSE = "request_wait_answer"  # It sleeps interruptibly, in state S.


class Sleeper(NamedTuple):
    label: str
    moved: tuple[bytes, ...]  # Its page faults and I/O counters.
    wakeups: int
    idle_rate: float  # Wake-ups a second that are no sign of work.
    since: float


class StuckThreads:
    def __init__(self, proc: str = "/proc") -> None:
        self._proc, self._scanned_at = proc, 0.0
        self._sleepers: dict[str, Sleeper] = {}

    def scan(self, processes: Iterable[Process], now: float) -> tuple[float, str]:
        """For how long the worst thread has been stuck, and which it is."""
        found = {}
        for process in processes:
            for folder, sleeper in _sleepers(f"{self._proc}/{process.pid}/task", process, now):
                before = self._sleepers.get(folder)
                allowed = RETRY_WAKEUPS + sleeper.idle_rate * (now - self._scanned_at)
                still = before and before.moved == sleeper.moved and sleeper.wakeups - before.wakeups <= allowed
                found[folder] = sleeper._replace(since=before.since) if before and still else sleeper
        self._sleepers, self._scanned_at = found, now
        worst = min(found.values(), key=lambda sleeper: sleeper.since, default=None)
        return (now - worst.since, worst.label) if worst and worst.since < now else (0, "")


def _sleepers(tasks: str, process: Process, now: float) -> Iterator[tuple[str, Sleeper]]:
    threads = []
    if process.threads == 1:
        threads = [str(process.pid)]
    else:
        with suppress(OSError):
            threads = os.listdir(tasks)  # noqa: PTH208
    for thread in threads:
        folder = f"{tasks}/{thread}"
        with suppress(OSError):
            channel = _read(f"{folder}/wchan").decode()
            if _NOT_IO.search(channel):
                continue
            stat = _read(f"{folder}/stat").rpartition(b") ")[2]
            plain = stat.startswith(b"D") or channel == _FUSE
            if not (plain or stat.startswith(b"I") or _MAYBE_LUSTRE.match(channel)):
                continue
            status = _read(f"{folder}/status")
            if not (plain or stat.startswith(b"I") or int(_field(status, b"SigBlk"), 16) & _SIGSTOP_BIT):
                continue
            name = re.sub(r"[^\w.:/+-]", "?", process.name[:16], flags=re.ASCII)  # Users choose it.
            label = f"{name} (pid {process.pid})" + (f" in {channel[:64]}" if channel.strip("0") else "")
            wakeups = int(_field(status, b"voluntary_ctxt_switches"))
            moved = (*stat.split()[7:10], _read(f"{folder}/io"))
            yield folder, Sleeper(label, moved, wakeups, 0 if plain else LUSTRE_WAKEUP_RATE, now)


def _field(status: bytes, name: bytes) -> bytes:
    return status.partition(b"\n" + name + b":")[2].partition(b"\n")[0] or b"0"


def _read(path: str) -> bytes:
    """Cheaper than pathlib, which counts with thousands of threads."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 16384)
    finally:
        os.close(descriptor)
