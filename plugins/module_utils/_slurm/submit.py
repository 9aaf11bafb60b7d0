"""Submits a test job as an ordinary user, to see whether Slurm accepts it and how it ends."""

from __future__ import annotations

import math
import os
import pwd
import re
import subprocess
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._base.commands import SYSTEM_PATH
from .._base.errors import TrimtabError
from .client import Slurm
from .job import Job

JOB_PREFIX = "trimtab-probe-"
STAND_INS = ("nobody", "bin")  # Every Linux has these accounts, and they are no person's.
ASK_SECONDS = 30
# The priority that puts a waiting job of ours at the front of the queue.
TOP_PRIORITY = 4_000_000_000


@dataclass(frozen=True)
class Submission:
    """What became of one test job."""

    user: str
    refusal: str = ""  # sbatch's own words, if the job was not taken.
    job_id: str = ""
    # As last seen. A job that had not ended by then was cancelled.
    state: str = ""
    reason: str = ""
    waited: float | None = None  # The seconds from its submission until it was seen to have started.

    @property
    def completed(self) -> bool:
        return self.state == "COMPLETED"

    @property
    def was_requeued(self) -> bool:
        """Whether its launch failed, so that Slurm put it in the queue again."""
        return "requeued" in self.reason


def is_probe(job: Job) -> bool:
    """Whether a job is one of Trimtab's own test jobs."""
    return job.name.startswith(JOB_PREFIX)


def is_person(user: str | None) -> bool:
    """Whether an account may be a person's, as opposed to root or a stand-in."""
    return user not in (*STAND_INS, "root")


def ordinary_user(given: str | None = None) -> str | None:
    """Returns the user who was named, or else the one who logged in.

    If that is root it returns None, since root's job proves nothing about what users may do.
    """
    names = (given, os.environ.get("SUDO_USER"), pwd.getpwuid(os.geteuid()).pw_name)
    return next((name for name in names if name and (name == given or name != "root")), None)


def as_user(user: str | None, environment: Mapping[str, str]) -> dict[str, Any]:
    """Returns Popen's arguments for running a program as this user, with nothing of our own environment."""
    try:
        account = pwd.getpwnam(user) if user else pwd.getpwuid(os.geteuid())
    except KeyError:
        raise TrimtabError(f"there is no user {user} to run the probe as") from None
    env = {"PATH": SYSTEM_PATH, "LC_ALL": "C", "HOME": account.pw_dir, "USER": account.pw_name, **environment}
    if account.pw_uid == os.geteuid():
        return {"cwd": "/", "env": env}
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return {"cwd": "/", "env": env, "user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}


def start_srun(slurm: Slurm, user: str | None, arguments: Sequence[str]) -> subprocess.Popen[bytes]:
    """Starts srun as this user, with a pipe for each of its three streams."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([slurm.program("srun"), *arguments], **pipes, **as_user(user, _job_environment(slurm)))


def _job_environment(slurm: Slurm) -> dict[str, str]:
    return {**slurm.environment, "PATH": f"{slurm.bin_dir}:{SYSTEM_PATH}"}


def submit_held(slurm: Slurm, user: str, options: Sequence[str] = ()) -> Submission:
    """Submits a job to see whether Slurm accepts it. It is held and then cancelled, so it needs and wakes no node.

    `--test-only` would not do: it stores no script, and so passes when StateSaveLocation is full.
    """
    with _submitted(slurm, user, ["--hold", *options], "true", 0) as job:
        return job


def submit_and_wait(
    slurm: Slurm,
    user: str,
    node: str,
    seconds: float,
    options: Sequence[str] = (),
    script: str = "srun true",
    queue_seconds: float = math.inf,
) -> Submission:
    """Runs a script on a node that the caller knows to be free and awake, and waits for it and its epilog.

    The job is cancelled after `seconds`, or after `queue_seconds` if it has not started.
    """
    with _submitted(slurm, user, [f"--nodelist={node}", "--nodes=1", *options], script, seconds) as submission:
        if not submission.job_id:
            return submission
        job, waited = follow_job(slurm, submission.job_id, seconds, queue_seconds, hopeless=".*requeued")
        return replace(submission, state=job.state, reason=job.reason, waited=waited) if job else submission


def follow_job(
    slurm: Slurm, job_id: str, seconds: float, queue_seconds: float, hopeless: str
) -> tuple[Job | None, float | None]:
    """Waits until a test job has ended, is out of time, or waits for a reason that matches the pattern `hopeless`.

    It returns the job as last seen, and the seconds until it was seen to have started.
    """
    slurm, began, pause = slurm.with_timeout(ASK_SECONDS), time.monotonic(), 0.1
    job, waited, priority_raised = None, None, False
    while True:
        time.sleep(pause)
        with suppress(TrimtabError):  # The controller may be restarting.
            job = next(iter(slurm.jobs(ids=[job_id], include_ended=True)), job)
        pause, passed = min(pause * 1.05, 1), time.monotonic() - began
        if job and not job.is_waiting:
            waited = waited or passed
            if job.has_ended or passed > seconds:
                return job, waited
        elif passed > min(seconds, queue_seconds) or (job and re.match(hopeless, job.reason)):
            return job, waited
        elif job and job.reason == "Priority" and not priority_raised:
            # Behind a job that waits for other nodes, only the next backfill would start it, up to minutes later.
            with suppress(TrimtabError):
                slurm.update_job(job_id, f"Priority={TOP_PRIORITY}")
            priority_raised = True


class TimedArray(NamedTuple):
    """How many tasks of an array ended, and in how many seconds from its submission."""

    ended: int
    seconds: float
    refusal: str = ""


def time_short_jobs(slurm: Slurm, user: str, options: Sequence[str], jobs: int, seconds: float) -> TimedArray:
    """Runs an array of jobs that end at once, behind users' own jobs. What is left after `seconds` is cancelled."""
    with _submitted(slurm, user, [f"--array=0-{jobs - 1}", "--nice=10000", *options], "true", seconds) as array:
        submitted, left, passed = time.monotonic(), jobs, 0.0
        while array.job_id and left and passed < seconds:
            time.sleep(0.25)
            left = sum(row.task_count for row in slurm.with_timeout(ASK_SECONDS).jobs(ids=[array.job_id]))
            passed = time.monotonic() - submitted
        return TimedArray(jobs - left, passed, array.refusal)


@contextmanager
def _submitted(slurm: Slurm, user: str, options: Sequence[str], script: str, seconds: float) -> Iterator[Submission]:
    """Submits a job, and cancels whatever is left of it when the block ends."""
    name = f"{JOB_PREFIX}{uuid.uuid4().hex[:12]}"
    minutes = math.ceil(seconds / 60) + 1
    argv = [
        *(slurm.program("sbatch"), "--parsable", f"--job-name={name}", "--chdir=/tmp", "--output=/dev/null"),
        # Should we be killed outright, Slurm itself ends the job.
        *("--no-requeue", "--time=1", f"--deadline=now+{minutes + 5}minutes"),
        *(*options, f"--wrap={script}"),
    ]
    popen_options = as_user(user, _job_environment(slurm))
    try:
        yield _sbatch(user, argv, popen_options)
    finally:
        with suppress(TrimtabError):
            slurm.with_timeout(ASK_SECONDS).cancel_by_name(name)


def _sbatch(user: str, argv: Sequence[str], popen_options: Mapping[str, Any]) -> Submission:
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=ASK_SECONDS,
            check=False,
            **popen_options,
        )
    except subprocess.TimeoutExpired as error:
        # sbatch keeps trying when the controller cannot store the job.
        stderr = (error.stderr or b"").decode(errors="replace").strip()
        return Submission(user, f"sbatch got no job id in {ASK_SECONDS} s. {stderr}".strip())
    except OSError as error:
        return Submission(user, f"cannot run {argv[0]}: {error.strerror}")
    if done.returncode:
        return Submission(user, done.stderr.strip() or f"sbatch ended with status {done.returncode}")
    return Submission(user, job_id=done.stdout.strip().rpartition("\n")[2].partition(";")[0], state="PENDING")
