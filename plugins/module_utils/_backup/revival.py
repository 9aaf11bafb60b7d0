"""Making old state safe before any node hears of it.

A rehearsal does that: slurmctld on a copy of the state, on a port that no node knows, with every partition down.
"""

from __future__ import annotations

import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from .._base.errors import TrimtabError
from .._base.text import some
from .._slurm import controller, listing, state_folder
from .._slurm.companions import companions
from .._slurm.hostlist import expand
from .._slurm.install import Slurm
from .._slurmconf.config import Config
from .._slurmconf.keys import redact
from . import files

BATCH = 500
# What would act on the world, and so is left out of the rehearsal.
_LEFT_OUT = re.compile(
    r"\s*(Suspend\w+|Resume\w+|\w+Slurmctld|SlurmctldPrimary\w+|Resv(Pro|Epi)log|HealthCheck\w+|JobComp\w+|Backup\w+"
    r"|Slurmctld(Port|PidFile|LogFile|Addr)|StateSaveLocation|FirstJobId|MailProg|ReconfigFlags)\s*=",
    re.IGNORECASE,
)


_COLUMNS = ["JobID", "State", "PriorityLong", "NodeList", "BatchFlag", "ArrayJobID", "ArrayTaskID", "HetJobID"]


@dataclass
class Revived:
    kept: list[str]
    held: list[str]
    closed: list[str]  # They were running, and their end was never recorded.
    unknown: list[str]  # Their nodes could not be asked, or would show nothing of them.
    stale: list[str]  # Kept, with a step on record that has ended. Slurm has no way to clear that.


@dataclass(frozen=True)
class Sighted:
    jobs: Collection[str]
    steps: Collection[str]
    unseen: set[str]  # The nodes that could not be asked.


def revive(slurm: Slurm, config: Config, archive: Path, sighted: Sighted, first: int) -> Revived:
    """Put the archive's state in place, with `first` as the next job id."""
    user, home = config.slurm_user, config.state_location
    state_folder.prepare(home, user)
    with tempfile.TemporaryDirectory(prefix="trimtab-restore-", dir="/var/tmp") as scratch:
        Path(scratch).chmod(0o755)
        saved, played = Path(scratch, "saved"), Path(scratch, "played")
        for folder in (saved, played):
            state_folder.prepare(folder, user)
            files.unpack(archive, files.STATE, folder)
        for live_wire in [*played.glob("trigger_state*"), *played.glob("part_state*")]:
            live_wire.unlink()
        with _rehearsal(slurm, config, played, first) as private:
            revived = _settle(private, sighted, first)
        for stale in saved.glob("job_state*"):  # slurmctld would fall back on the .old one.
            stale.unlink()
        for path in (played / "job_state", *played.glob("dbd.messages")):
            path.replace(saved / path.name)
        state_folder.copy(saved, home)
    return revived


@contextmanager
def _rehearsal(slurm: Slurm, config: Config, state: Path, first: int) -> Iterator[Slurm]:
    conf, log = state.with_name("slurm.conf"), state / "rehearsal.log"
    with socket.create_server(("", 0)) as spare:
        port = spare.getsockname()[1]
    own = {"StateSaveLocation": state, "SlurmctldPort": port, "FirstJobId": first, "MailProg": "/bin/true"}
    own.update(SlurmctldPidFile=state / "rehearsal.pid", SlurmctldLogFile=log)
    lines = [*_closed_down(config), *(f"{key}={value}" for key, value in own.items())]
    conf.write_text("\n".join([*lines, ""]), errors="surrogateescape")
    conf.chmod(0o640)
    shutil.chown(conf, state.owner())
    for path in {*config.path.parent.iterdir(), *companions(config, {})}:
        if path.parent == config.path.parent and path.name != conf.name and not conf.with_name(path.name).exists():
            conf.with_name(path.name).symlink_to(path)
    private = replace(slurm, conf=conf)
    quiet = subprocess.DEVNULL
    argv = [slurm.program("slurmctld"), "-D", "-f", str(conf)]
    with subprocess.Popen(argv, env=private.environment, stdin=quiet, stdout=quiet, stderr=quiet) as child:
        try:
            controller.await_loaded(private, lambda: child.poll() is None)
            yield private
            child.terminate()  # It saves its state on the way out.
            if child.wait(controller.START_SECONDS):
                raise TrimtabError(f"slurmctld ended with status {child.returncode}")
        except (TrimtabError, subprocess.TimeoutExpired) as error:
            said = log.read_text(errors="replace").splitlines()[-12:] if log.exists() else []
            raise TrimtabError(
                redact("\n".join([f"the saved state could not be made safe: {error}", *said]))
            ) from error
        finally:
            child.kill()


def _closed_down(config: Config) -> Iterator[str]:
    controllers = 0
    for line in config.flatten()[0].decode(errors="surrogateescape").splitlines():
        key = line.partition("=")[0].strip().lower()
        controllers += key == "slurmctldhost"
        if key == "partitionname":
            yield re.sub(r"(?i)\s(State|SuspendTime)\s*=\s*\S+", "", line) + " State=DOWN"
        elif not _LEFT_OUT.match(line) and not (key == "slurmctldhost" and controllers > 1):
            yield line


def _settle(slurm: Slurm, sighted: Sighted, first: int) -> Revived:
    jobs = {job["JobID"]: job for job in listing.squeue(slurm, _COLUMNS)}
    # A job of scrontab's is meant to run again. It cannot be held, and to cancel it would switch it off.
    recurring = re.findall(r"^JobId=(\d+) .* CronJob=Yes", slurm.run("scontrol", "-o", "show", "jobs").stdout, re.M)
    placed = [number for number, job in jobs.items() if job["State"] not in ("PENDING", "COMPLETING")]
    living = {jobs[number]["HetJobID"] for number in placed if number in sighted.jobs} - {"", "0"}
    kept = [number for number in placed if number in sighted.jobs or jobs[number]["HetJobID"] in living]
    doubtful = sorted({*placed} - {*kept, *recurring})
    closed = [number for number in doubtful if _has_ended(jobs[number], sighted.unseen)]
    for number in (number for number in doubtful if jobs[number]["BatchFlag"] != "0"):
        slurm.run("scontrol", "update", f"JobId={_alone(jobs[number])}", "Requeue=0", check=False)
    for start in range(0, len(closed), BATCH):
        slurm.run("scancel", "--ctld", *(_alone(jobs[number]) for number in closed[start : start + BATCH]))
    held = _hold(slurm, [jobs[number] for number in jobs.keys() - {*placed, *recurring}], recurring)
    if int(controller.live_config(slurm)["next_job_id"]) < first:
        raise TrimtabError(f"job ids do not go on from {first}; is that above MaxJobId? Lower restore_id_gap")
    numbers = {_alone(job): number for number, job in jobs.items()}
    steps = re.findall(r"^(\S+)\.(\d+)$", slurm.run("squeue", "--all", "--steps", "--format=%i").stdout, re.M)
    stale = {numbers.get(job, job) for job, step in steps if f"{numbers.get(job)}.{step}" not in sighted.steps}
    return Revived(kept, held, closed, [*{*doubtful} - {*closed}], [*stale.intersection(kept)])


def _has_ended(job: Mapping[str, str], unseen: set[str]) -> bool:
    """One that waited for its nodes would be launched again. An salloc between two steps leaves no trace on them."""
    return job["State"] == "CONFIGURING" or (job["BatchFlag"] != "0" and not unseen & {*expand(job["NodeList"])})


def _alone(job: Mapping[str, str]) -> str:
    """The last task of an array has the number that also stands for all its tasks."""
    return f"{job['ArrayJobID']}_{job['ArrayTaskID']}" if job["ArrayTaskID"].isdecimal() else job["JobID"]


def _hold(slurm: Slurm, jobs: list[dict[str, str]], recurring: Collection[str]) -> list[str]:
    """The owner can lift such a hold. One that an admin had placed stays the admin's."""
    jobs = [job for job in jobs if job["PriorityLong"] != "0"]
    for start in range(0, len(jobs), BATCH):
        slurm.run("scontrol", "uhold", ",".join(map(_alone, jobs[start : start + BATCH])), check=False)
    waiting = listing.squeue(slurm, ["JobID", "PriorityLong"], "--states=PENDING")
    if free := [job["JobID"] for job in waiting if job["PriorityLong"] != "0" and job["JobID"] not in recurring]:
        raise TrimtabError(f"Slurm would not hold job {some(free)}")
    return [job["JobID"] for job in jobs if job["State"] == "PENDING"]
