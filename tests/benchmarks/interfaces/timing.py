"""Timing an interface in turns with its floor, which is the plainest program that does comparable work."""

import json
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.harness.stopwatch import here, lap
from tests.harness.support import BIN, QUIET_OUTPUT, ROOT, ansible_environment

PYTHON = "/usr/bin/python3"
MOST_TURNS, ENOUGH_SECONDS = 5, 2


class Call(NamedTuple):
    """A command line as a user gives it, and the signs that it has done its work."""

    run: Callable  # Runs a script on the host.
    argv: tuple
    says: str = ""
    statuses: tuple = (0,)

    def time(self):
        timed = lap(self.run, *self.argv)
        is_right = timed.status in self.statuses and self.says in timed.printed + timed.errors
        assert is_right, f"{self.argv} exited {timed.status}:\n{timed.printed[-3000:]}{timed.errors[-3000:]}"
        return timed


class Floor(NamedTuple):
    name: str
    call: Call


class Result(NamedTuple):
    interface: str
    given: str  # The input, in words.
    floor: str
    seconds: float | None = None  # None if a call failed.
    ratio: float | None = None


def call(run, *argv, **signs):
    return Call(run, argv, **signs)


def bare_python(run):
    return Floor("Python", call(run, PYTHON, "-I", "-c", ""))


def ansible_call(program, *arguments, **signs):
    run = partial(here, env=ansible_environment(QUIET_OUTPUT), cwd=ROOT)
    return call(run, BIN / program, *arguments, **signs)


class Target(NamedTuple):
    """Hosts that Ansible can reach."""

    pattern: str
    options: tuple
    prefix: tuple = ()  # Puts Ansible in a namespace.

    def _call(self, program, *arguments, **signs):
        plain = ansible_call(program, *arguments, *self.options, **signs)
        return plain._replace(argv=(*self.prefix, *plain.argv))

    def ping(self):
        return Floor("ping", self._call("ansible", self.pattern, "-m", "ping"))

    def module(self, name, arguments=None, *options, **signs):
        given = ("-a", arguments if isinstance(arguments, str) else json.dumps(arguments)) if arguments else ()
        return self._call("ansible", self.pattern, "-m", f"trimtab.hpc.{name}", *given, *options, **signs)

    def playbook(self, name, says="", **variables):
        return self._call("ansible-playbook", f"playbooks/{name}", "-e", json.dumps(variables), says=says)


THIS_MACHINE = Target("localhost", ("-i", "localhost,", "-c", "local", "-e", f"ansible_python_interpreter={PYTHON}"))


def compare(interface, given, ours, floor, **how):
    """Times an interface beside its floor. A call that fails is reported, and does not cost the other results."""
    result = Result(interface, given, floor.name)
    try:
        seconds, of_floor = _medians(ours, floor.call, **how)
        result = result._replace(seconds=seconds, ratio=seconds / of_floor)
    except AssertionError as failure:
        print(failure, file=sys.stderr)
    print(f"{interface}, {given or 'no input'}: {figures(result)} {floor.name}", file=sys.stderr, flush=True)
    return result


def _medians(ours, floor, *, before=lambda: None, once=False, clock="seconds"):
    """`before` prepares each run of either. With `once`, for what cannot be repeated, only the floor runs twice."""

    def timed(what):
        before()
        return getattr(what.time(), clock)

    floors, times = [timed(floor)], []
    while not times or (not once and len(times) < MOST_TURNS and sum(times + floors) < ENOUGH_SECONDS):
        times.append(timed(ours))
        floors.append(timed(floor))
    return statistics.median(times), statistics.median(floors)


def figures(result):
    if result.seconds is None:
        return "failed beside"
    digits = 0 if result.seconds >= 10 else 1 if result.seconds >= 1 else 2
    return f"{result.seconds:.{digits}f} s, {result.ratio:.{0 if result.ratio >= 10 else 1}f}×"  # noqa: RUF001
