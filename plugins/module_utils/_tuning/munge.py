"""The work of the module munge_threads: giving munged more threads, and testing it after a restart."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .._base.commands import run
from .._base.errors import TrimtabError
from .._base.files import remove_if_empty
from .._base.processes import child_pids, read_command, read_name
from .._base.report import report
from .._base.systemd import journal, needs_reload, reload_systemd, restart_unit, systemd_is_running, unit_properties
from .file_edits import FileEdit, edits_for, read_text_if_present
from .munge_unit import (
    DEFAULT_THREADS,
    DROP_IN_FOLDER,
    EARLY_DROP_IN,
    LATE_DROP_IN,
    end_of_program,
    option_value,
    read_start_command,
    thread_option,
    threads_of_drop_in,
    wanted_drop_ins,
)

UNIT = "munge.service"
MAX_THREADS = 1024
START_SECONDS = 10
NO_DROP_IN: Mapping[Path, str | None] = {EARLY_DROP_IN: None, LATE_DROP_IN: None}
OPTIONS: dict[str, Any] = {
    "threads": {"type": "int"},
    "allow_restart": {"type": "bool", "default": False},
    "allow_reload": {"type": "bool", "default": False},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
}


def set_threads(
    threads: int | None, allow_restart: bool, check_mode: bool, allow_reload: bool = False
) -> dict[str, Any]:
    """Gives munged at least this many threads, and returns the module's result. None removes our setting."""
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise TrimtabError(f"threads must be between 1 and {MAX_THREADS}, not {threads}")
    unit = unit_properties(UNIT, "LoadState", "FragmentPath", "DropInPaths") if systemd_is_running() else {}
    if unit.get("LoadState", "not-found") in ("not-found", "masked"):
        edits = edits_for(NO_DROP_IN) if threads is None else []
        if not check_mode:
            _apply(edits, reload=False, restart_to=None)
        return _report(edits, None, None, f"this host has no {UNIT} that systemd can start")

    start_command = read_start_command(_site_files(unit))
    argv = _running_argv()
    before = _threads(argv) if argv else None
    floor = (
        0 if threads is None else max(threads, *(threads_of_drop_in(read_text_if_present(path)) for path in NO_DROP_IN))
    )
    edits = edits_for(wanted_drop_ins(start_command, floor))
    unread = bool(edits) or _systemd_lacks_our_drop_in(unit)
    held_back = reload_systemd(allow_reload, check_mode=True) if unread else []
    after, pending, restart = None, [], False
    if end_of_program(start_command.command) is None:
        after, message = before, f"{UNIT} starts munged through a script or a shell, so its options are left alone"
        if threads is not None and (before or 0) < threads:
            pending = [f"{message}; give munged --num-threads={threads} there."]
    else:
        after = max(floor, _threads(start_command.argv))
        if before is None:
            message = f"munged is not running; it will start with {after} threads"
        elif before == after or (threads is not None and before >= threads):
            after, message = before, f"munged runs {before} threads"
        elif allow_restart and not held_back:
            restart, message = True, f"munged goes from {before} to {after} threads by a restart"
        else:
            message = f"munged runs {before} threads; {UNIT} needs a restart to run {after}."
            pending = [message]
    if not check_mode:
        _apply(edits, reload=unread and not held_back, restart_to=after if restart else None)
    return _report(edits, before, after, message, [*pending, *held_back], restart)


def _systemd_lacks_our_drop_in(unit: Mapping[str, str]) -> bool:
    """Whether systemd has yet to load a change of our drop-in, because an earlier run put the reload off.

    systemd may not notice a drop-in in a folder that is new to it, so the lists are compared too.
    """
    read = unit.get("DropInPaths", "").split()
    return any(path.is_file() != (str(path) in read) for path in NO_DROP_IN) or needs_reload(UNIT)


def _report(
    edits: Sequence[FileEdit],
    before: int | None,
    after: int | None,
    message: str,
    pending: Sequence[str] = (),
    restarted: bool = False,
) -> dict[str, Any]:
    diff = [edit.diff() for edit in edits] + ([{"prepared": f"{message}\n"}] if restarted else [])
    result = {"before": before, "after": after, "pending": list(pending), "restarted": restarted, "msg": message}
    facts = report(
        "munge_threads", changed=["munged's threads"] if edits else [], restarted=["munged"] if restarted else []
    )
    return {"changed": bool(diff), "diff": diff, "ansible_facts": facts, **result}


def _threads(argv: Sequence[str]) -> int:
    return thread_option(argv) or DEFAULT_THREADS


def _site_files(unit: Mapping[str, str]) -> list[Path]:
    """Returns the unit file and its drop-ins except ours, including those that systemd will find at its next reload."""
    paths = [*map(Path, unit.get("DropInPaths", "").split()), *DROP_IN_FOLDER.glob("[!.]*.conf")]
    by_name = {path.name: path for path in paths if path not in NO_DROP_IN}
    override = DROP_IN_FOLDER.parent / UNIT
    return [override if override.is_file() else Path(unit["FragmentPath"]), *(by_name[n] for n in sorted(by_name))]


def _running_argv() -> list[str]:
    """Returns the command line of the unit's munged, which may be the child of a wrapper. Empty if none runs."""
    pids = [int(unit_properties(UNIT, "MainPID").get("MainPID", "0"))]
    for pid in pids:
        if read_name(pid) == "munged":
            return read_command(pid)
        pids += child_pids(pid)
    return []


def _socket_in(argv: Sequence[str]) -> str | None:
    spelled_out = [re.sub(r"^-[fFMv]*S(.*)", lambda m: f"--socket={m[1]}".rstrip("="), word) for word in argv]
    return option_value(spelled_out, "--socket", "--so")


def _test_munged(threads: int | None = None) -> None:
    """Has the running munged encode a credential and decode it again, and raises TrimtabError if it cannot."""
    argv = _running_argv()
    if not argv:
        raise TrimtabError("munged is not running")
    if threads is not None and _threads(argv) != threads:
        raise TrimtabError(f"munged runs {_threads(argv)} threads, not {threads}")
    where = [f"--socket={path}"] if (path := _socket_in(argv)) else []
    with tempfile.TemporaryDirectory() as private:
        run(["munge", *where, "--no-input", f"--output={private}/credential"], timeout=START_SECONDS)
        run(["unmunge", *where, "--no-output", f"--input={private}/credential"], timeout=START_SECONDS)


def _restart(threads: int | None = None) -> None:
    restart_unit(UNIT)
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            return _test_munged(threads)
        except TrimtabError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def _apply(edits: Sequence[FileEdit], reload: bool, restart_to: int | None) -> None:
    """Writes the edits.

    With `restart_to`, it restarts munged, and undoes them unless it then works with that many threads.
    """
    if restart_to is not None:
        try:
            _test_munged()
        except TrimtabError as error:
            raise TrimtabError(f"munge fails its test even before a restart, so nothing is changed: {error}") from error
    started = time.time()
    with ExitStack() as undo:
        for edit in edits:
            edit.apply(undo)
        if reload:
            reload_systemd(allowed=True)
        if restart_to is not None:
            try:
                _restart(restart_to)
            except TrimtabError as error:
                log = journal(UNIT, started)
                undo.close()
                if edits:
                    reload_systemd(allowed=True)
                raise TrimtabError(f"munged failed after a restart: {error}\n{_recover()}\nIts log:\n{log}") from error
        undo.pop_all()
    if edits:
        remove_if_empty(DROP_IN_FOLDER)


def _recover() -> str:
    """Starts munged as it was configured before this run or, failing that, without our drop-in. Returns a message."""
    try:
        _restart()
    except TrimtabError as error:
        # An earlier run without consent to restart may have left a drop-in that was never tried.
        if untried := edits_for(NO_DROP_IN):
            with ExitStack() as undo, suppress(TrimtabError):
                for edit in untried:
                    edit.apply(undo)
                reload_systemd(allowed=True)  # A host without munged runs no job, so this cannot wait.
                _restart()
                undo.pop_all()
                return "Our drop-in is removed, and munged works again."
            reload_systemd(allowed=True)
        return f"The earlier settings are back, but MUNGED IS STILL DOWN: {error}"
    return "The earlier settings are back, and munged works again."
