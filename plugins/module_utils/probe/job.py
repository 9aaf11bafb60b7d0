"""One probe job under srun: its output as it arrives, a deadline, and nothing left behind."""

from __future__ import annotations

import math
import os
import pwd
import selectors
import signal
import subprocess
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from ..commands import SYSTEM_PATH
from ..errors import TrimtabError
from ..hostlist import compress
from ..slurm.install import Slurm

MAX_OUTPUT = 16 << 20
# How long after the deadline we may spend on asking why and on cancelling.
CLEANUP_SECONDS = 10
_ENDED = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE"}


@dataclass(frozen=True)
class Placement:
    nodes: Sequence[str]
    partition: str | None = None
    account: str | None = None
    reservation: str | None = None
    user: str | None = None


@dataclass
class Outcome:
    """Times are seconds since the submission, on the submitting host's clock."""

    lines: list[tuple[float, str]] = field(default_factory=list)
    errors: str = ""
    exit_status: int | None = None  # None if the deadline came first
    freed: float | None = None
    job_id: str | None = None
    state: str = ""
    reason: str = ""


def run_job(slurm: Slurm, placement: Placement, command: Sequence[str], timeout: float) -> Outcome:
    """Run one task on each node."""
    name = f"trimtab-probe-{uuid.uuid4().hex[:12]}"
    outcome = Outcome()
    started = time.monotonic()
    with _ending_on_signal():
        srun = subprocess.Popen(
            [slurm.program("srun"), *_options(name, placement, timeout), *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd="/",
            env={"PATH": SYSTEM_PATH, "LC_ALL": "C", **slurm.environment},
            **_as_user(placement.user),
        )
        try:
            _collect(srun, outcome, started, started + timeout)
            _await_free(slurm, name, outcome, started, started + timeout)
        finally:
            if outcome.freed is None:
                with suppress(TrimtabError):
                    slurm.run("scancel", f"--name={name}", timeout=CLEANUP_SECONDS)
            with suppress(subprocess.TimeoutExpired):
                srun.wait(2)
            srun.kill()
    return outcome


def _options(name: str, placement: Placement, timeout: float) -> list[str]:
    optional = {"partition": placement.partition, "account": placement.account, "reservation": placement.reservation}
    return [
        f"--job-name={name}",
        f"--nodelist={compress(placement.nodes)}",
        f"--nodes={len(placement.nodes)}",
        "--ntasks-per-node=1",
        "--chdir=/tmp",
        # Should we be killed outright, Slurm itself ends the job, whether it waits or runs.
        f"--immediate={math.ceil(timeout) + CLEANUP_SECONDS}",
        f"--time={math.ceil(timeout / 60) + 1}",
        *(f"--{option}={value}" for option, value in optional.items() if value),
    ]


def _as_user(user: str | None) -> dict[str, Any]:
    if not user:
        return {}
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise TrimtabError(f"there is no user {user} to run the probe as") from None
    if account.pw_uid == os.geteuid():
        return {}
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": os.getgrouplist(user, account.pw_gid)}


@contextmanager
def _ending_on_signal() -> Iterator[None]:
    def leave(number: int, _frame: object) -> None:
        raise SystemExit(128 + number)

    earlier = {number: signal.signal(number, leave) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _collect(srun: subprocess.Popen[bytes], outcome: Outcome, started: float, deadline: float) -> None:
    assert srun.stdout
    assert srun.stderr
    partial, errors, size = b"", b"", 0
    with selectors.DefaultSelector() as selector:
        for stream in (srun.stdout, srun.stderr):
            selector.register(stream, selectors.EVENT_READ)
        while selector.get_map() and (left := deadline - time.monotonic()) > 0:
            for key, _ in selector.select(left):
                chunk = os.read(key.fd, 65536)
                size += len(chunk)
                if not chunk:
                    selector.unregister(key.fileobj)
                elif key.fileobj is srun.stderr:
                    errors = (errors + chunk)[-2000:]
                elif size < MAX_OUTPUT:
                    *whole, partial = (partial + chunk).split(b"\n")
                    outcome.lines += [(time.monotonic() - started, line.decode(errors="replace")) for line in whole]
    outcome.errors = errors.decode(errors="replace").strip()
    with suppress(subprocess.TimeoutExpired):
        outcome.exit_status = srun.wait(max(deadline - time.monotonic(), 0))


def _await_free(slurm: Slurm, name: str, outcome: Outcome, started: float, deadline: float) -> None:
    """A job stays COMPLETING until its last node has run the epilog."""
    pause = 0.05
    while True:
        query = ("--all", "--noheader", "--states=all", f"--name={name}", "--format=%i|%T|%r")
        try:
            patience = max(deadline - time.monotonic(), CLEANUP_SECONDS)
            row = slurm.run("squeue", *query, timeout=patience).stdout.strip()
        except TrimtabError as error:
            outcome.reason = str(error)
            return
        if row:
            outcome.job_id, outcome.state, outcome.reason = row.split("|", 2)
        if outcome.exit_status is not None and (not row or outcome.state in _ENDED):
            outcome.freed = time.monotonic() - started
            return
        if time.monotonic() + pause > deadline:
            return
        time.sleep(pause)
        pause = min(pause * 1.5, 1)
