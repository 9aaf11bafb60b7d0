"""`trimtab run [FLAGS] -- COMMAND`."""

from __future__ import annotations

import argparse
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trimtab._shared._base.errors import TrimtabError
from trimtab._shared._sentinel.detached import Send, TimedOut, detached
from trimtab.cli import TIMED_OUT, MisuseError

from .cues import Cues
from .gossip import Gossip
from .job import Job, find_ourselves
from .loop import Supervisor
from .paths import measure, stamp
from .policy import Limits, start_limits
from .report import say
from .roster import find_roster
from .settings import OPTIONS, Settings, read_settings
from .signals import hold_signals
from .status import Status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] -- COMMAND [ARGUMENT ...]"
    parser.epilog = (
        "Each flag can be set in the environment: TRIMTAB_MAX_START for --max-start. "
        "The exit status is the command's, or 124 if it had to be stopped."
    )
    for option in OPTIONS:
        parser.add_argument(option.flag, metavar=option.metavar, help=option.help)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    settings = read_settings(arguments, os.environ)
    find_ourselves()
    _fill_standard_streams()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it came ignored, the kernel would discard exit statuses
    try:
        size = settings.load_size
        load_size = _ask(measure, size, settings) if isinstance(size, Path) else size
        stamps = {path: _ask(stamp, path, settings) for path in (settings.ready_file, settings.heartbeat_file) if path}
    except TimedOut as error:
        say(str(error))
        return TIMED_OUT
    return _supervise(settings, load_size, stamps)


def _fill_standard_streams() -> None:
    """Keep our own descriptors out of a closed stdin, stdout or stderr. The command still finds it closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _ask(question: Callable[[Path], Any], path: Path, settings: Settings) -> Any:
    seconds = max(settings.start_timeout, settings.stall, 1)

    def work(send: Send) -> None:
        try:
            send({"answer": question(path)})
        except MisuseError as error:
            send({"refusal": str(error)})

    try:
        (reply,) = detached(work, time.monotonic() + seconds)
    except TimedOut:
        raise TimedOut(
            f"no answer about {str(path)!r} in {seconds:g} s; is its mount hung? The command was not started"
        ) from None
    if "refusal" in reply:
        raise MisuseError(reply["refusal"])
    return reply["answer"]


def _supervise(settings: Settings, load_size: int | None, stamps: dict[Path, str | None]) -> int:
    start, cap = start_limits(
        start_timeout=settings.start_timeout,
        load_size=load_size or 0,
        load_rate=settings.load_rate,
        max_start=settings.max_start,
        has_ready_condition=settings.has_ready_condition,
    )
    status = Status(load_size)
    health = None
    if settings.health_port:
        from .routes import health_server  # http.server would add to the start of every task

        health = health_server(settings.health_address, settings.health_port, status)

    gossip, notes = _find_peers(settings)
    blocked = hold_signals()
    cues = Cues(settings, stamps, is_first=not gossip or gossip.roster.me == 0)
    job = Job(settings, cues.streams, blocked, cues.helpers)
    cues.hand_over_streams()

    if health:
        health.start()
    if gossip:
        gossip.start()
    if notes := [*notes, *cues.leftovers]:
        say(*notes)
    if settings.max_start and not settings.has_ready_condition:
        say("--max-start has no effect without --ready-file, --ready-port or --ready-log")
    limits = Limits(start, settings.stall, cap, settings.heartbeat, settings.patience, settings.nccl_timeout)
    return Supervisor(settings, limits, job, cues, status, gossip).run()


def _find_peers(settings: Settings) -> tuple[Gossip | None, list[str]]:
    """And what to say of it, which must wait until the helpers are forked."""
    try:
        roster = find_roster(os.environ) if settings.scope == "job" else None
        return Gossip(roster, settings.peer_ports, settings.stall, settings.shortest_limit) if roster else None, []
    except (TrimtabError, OSError) as error:
        return None, [f"this rank is judged alone, as it cannot find its peers: {error}"]
