"""Watching the ranks on this host for a moment. It only reads: no signal is sent and no process is paused."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from trimtab._shared._base.errors import TrimtabError
from trimtab.progress import Meter, Process, Thresholds, open_files, read_process, signs_of_work, thread_waits

from . import nccl
from .dumps import dump_of_process
from .ranks import Program, Rank, find_ranks
from .records import Frame, Report, Sighting
from .stacks import NOT_INSTALLED, find_py_spy, in_collective, own_frame, place, read_stacks

GLANCES = 3
MOST_OTHERS = 4
HELD = {"D": "waiting for I/O", "T": "stopped", "t": "stopped by a debugger"}
_READ_WAIT, _WATCH_WAIT = 3, 10
_T = TypeVar("_T")


class Glance(NamedTuple):
    state: str
    channel: str
    wakeups: int
    stacks: dict[str, list[Frame]]

    @property
    def stack(self) -> list[Frame]:
        return next(iter(self.stacks.values()), [])


def _at_once(jobs: Iterable[Callable[[], _T]], seconds: float) -> list[_T | None]:
    """None for each that is not done in time: reading a process's memory can hang along with the process."""
    results: dict[int, _T] = {}

    def work(index: int, job: Callable[[], _T]) -> None:
        with suppress(OSError):
            results[index] = job()

    threads = [threading.Thread(target=work, args=pair, daemon=True) for pair in enumerate(jobs)]
    for thread in threads:
        thread.start()
    end = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(0, end - time.monotonic()))
    return [results.get(index) for index in range(len(threads))]


def read_programs(processes: Sequence[Process]) -> list[Program]:
    programs = _at_once((partial(_read_program, process) for process in processes), _READ_WAIT)
    return [program or Program(process, process.name, [], {}) for process, program in zip(processes, programs)]


def _read_program(process: Process) -> Program:
    folder = Path(f"/proc/{process.pid}")
    command, variables = (os.fsdecode((folder / name).read_bytes()).split("\0") for name in ("cmdline", "environ"))
    environment = {name: value for name, _equals, value in (variable.partition("=") for variable in variables)}
    executable = (folder / "exe").readlink().name.removesuffix(" (deleted)")  # as after an upgrade
    return Program(process, executable, command, environment, (folder / "wchan").read_text())


def observe(programs: Sequence[Program], seconds: float, ask_nccl: bool) -> Report:
    """Watch the ranks among `programs`, and NCCL's counts, for about `seconds`."""
    ranks = find_ranks(programs)
    report = Report(sightings=[], nccl=None, notes=[])

    def watch(rank: Rank) -> None:
        report["sightings"].append(_watch(rank, seconds, report["notes"]))

    def ask() -> None:
        try:
            report["nccl"] = nccl.compare_twice(by_own_pid(rank.main for rank in ranks), seconds)
        except TrimtabError as error:
            report["notes"].append(str(error))

    jobs: list[Callable[[], None]] = [partial(watch, rank) for rank in ranks]
    _at_once([*jobs, ask] if ask_nccl else jobs, seconds + _WATCH_WAIT)
    seen = {sighting["pid"] for sighting in report["sightings"]}
    for rank in ranks:
        if rank.main.process.pid not in seen and read_process(rank.main.process.pid):
            report["sightings"].append(_sighting(rank, [_glance(rank.main.process.pid, None, [])], [], []))
    return report


def _watch(rank: Rank, seconds: float, notes: list[str]) -> Sighting:
    pid, began = rank.main.process.pid, time.monotonic()
    py_spy = find_py_spy(rank.main.command, rank.main.environment) if rank.main.is_python else None
    if rank.main.is_python and not py_spy:
        notes.append(NOT_INSTALLED)
    meter, glances = Meter(), []
    before = meter.sample(_family(rank), 0)
    for index in range(GLANCES):
        time.sleep(seconds / (GLANCES - 1) if index else 0)
        glances.append(_glance(pid, py_spy, notes))
    work = meter.sample(_family(rank), 0).since(before)
    signs = signs_of_work(work, max(1, time.monotonic() - began), Thresholds())  # one clock tick is no sign
    sighting = _sighting(rank, glances, signs, _others(rank, glances[-1], py_spy))
    try:
        sighting["dump"] = dump_of_process(rank.main.process, rank.rank, rank.main.environment)
    except TrimtabError as error:
        notes.append(str(error))
    return sighting


def _family(rank: Rank) -> list[Process]:
    return [now for program in (rank.main, *rank.children) if (now := read_process(program.process.pid))]


def _status(pid: int, name: str) -> list[str]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return next((line.split()[1:] for line in lines if line.startswith(f"{name}:")), [])


def by_own_pid(programs: Iterable[Program]) -> dict[int, Program]:
    return {_own_pid(program.process.pid): program for program in programs}


def _own_pid(pid: int) -> int:
    with suppress(OSError, IndexError):
        return int(_status(pid, "NSpid")[-1])
    return pid


def _glance(pid: int, py_spy: str | None, notes: list[str]) -> Glance:
    (state, channel), *threads = thread_waits(pid) or [("X", "")]
    state, channel = next((wait for wait in threads if wait[0] == "D"), (state, channel))
    wakeups = int(_status(pid, "voluntary_ctxt_switches")[0])
    try:
        return Glance(state, channel, wakeups, read_stacks(py_spy, pid) if py_spy else {})
    except TrimtabError as error:
        notes.append(str(error))
        return Glance(state, channel, wakeups, {})


def is_timer(channel: str) -> bool:
    return "nanosleep" in channel


def is_moving(glances: Sequence[Glance], signs: Sequence[str]) -> bool:
    """A loop may be caught on one line each time. But one that is woken, and not by a timer, had what it awaited."""
    first, last = glances[0], glances[-1]
    polls = not signs and any(is_timer(glance.channel) for glance in glances)
    woken = last.wakeups > first.wakeups and not polls
    stacks = [glance.stack for glance in glances if glance.stack]
    if not stacks:
        return woken
    if any(stack != stacks[0] for stack in stacks):
        return True
    if in_collective(stacks[0]):  # some wait by polling, and what other threads do is beside the point
        return woken and any("futex" in glance.channel for glance in glances)
    return woken or "reading" in signs


def _sighting(rank: Rank, glances: Sequence[Glance], signs: list[str], others: list[str]) -> Sighting:
    pid = rank.main.process.pid
    last = next((glance for glance in reversed(glances) if glance.stack), glances[-1])
    moving = is_moving(glances, signs)
    held = all(glance.state == last.state for glance in glances) and not {"reading", "writing", "paging in"} & {*signs}
    return Sighting(
        rank=rank.rank,
        world=rank.world,
        step=rank.step,
        host=rank.main.environment.get("SLURMD_NODENAME") or socket.gethostname(),
        pid=pid,
        own_pid=_own_pid(pid),
        state="S" if last.state in HELD and not held else last.state,
        channel=last.channel,
        signs=signs,
        moving=moving,
        has_gpu=any(name.startswith(("/dev/nvidia", "/dev/kfd")) for name in open_files(pid)),
        stack=last.stack,
        in_collective=any(in_collective(stack) for stack in last.stacks.values()),
        others=others,
        dump=None,
    )


def _others(rank: Rank, glance: Glance, py_spy: str | None) -> list[str]:
    """Threads in the user's own code, and the children that the rank may be waiting for."""
    threads = [stack for stack in list(glance.stacks.values())[1:] if own_frame(stack)]
    lines = list(dict.fromkeys(f"a thread is at {place(stack)}" for stack in threads))[:MOST_OTHERS]
    loading = any(frame["file"].endswith("dataloader.py") for frame in glance.stack)
    for child in rank.children:
        process, stack = child.process, []
        if loading and child.is_python:
            with suppress(OSError):
                stack = _glance(process.pid, py_spy, []).stack
        if stack and not stack[0]["file"].endswith("selectors.py"):  # where an idle worker waits for an index
            lines.append(f"its child {process.pid} is at {place(stack)}")
        elif process.state in HELD:
            lines.append(f"its child {process.pid} ({process.name}) is {HELD[process.state]}")
        elif glance.channel == "do_wait":
            lines.append(f"its child {process.pid} runs {process.name}")
    return lines[: 2 * MOST_OTHERS]
