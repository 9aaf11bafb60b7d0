"""Work on a GPU while the host sleeps. A helper asks the driver, which may hang, and only when nothing else moves."""

from __future__ import annotations

import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from trimtab._shared._base.commands import run, search_path
from trimtab._shared._base.errors import TrimtabError
from trimtab.progress import Descendants

from .forks import Flag

LEAST_USE = 5  # percent
_HOST_PIDS = "pid:[4026531836]"  # the kernel gives its first PID namespace this fixed number


def watch(tree: Descendants, host_is_idle: Flag, worked: Flag, interval: float) -> None:
    if not shutil.which("nvidia-smi", path=search_path()):
        return
    in_container = Path("/proc/self/ns/pid").readlink().name != _HOST_PIDS
    while True:
        time.sleep(interval)
        with suppress(TrimtabError):
            if host_is_idle.take() and is_working(
                _query("gpu=uuid,utilization.gpu"),
                _query("compute-apps=gpu_uuid,pid"),
                {process.pid for process in tree.find()},
                in_container,
            ):
                worked.set()


def _query(what: str) -> list[list[str]]:
    output = run(["nvidia-smi", f"--query-{what}", "--format=csv,noheader,nounits"]).stdout
    return [[cell.strip() for cell in line.split(",", 1)] for line in output.splitlines() if "," in line]


def is_working(uses: list[list[str]], users: list[list[str]], pids: Collection[int], in_container: bool) -> bool:
    """Another job's GPU does not count. In a container the driver's pids may not be ours, but the GPUs on view are."""
    ours = {gpu for gpu, pid in users if pid.isdecimal() and int(pid) in pids}
    busy = {gpu for gpu, use in uses if use.isdecimal() and int(use) >= LEAST_USE}  # "[N/A]" under MIG
    return bool(busy & ours if ours or not in_container else busy)
