"""The check that Slurm and its jobs can write to the folders that they need."""

from __future__ import annotations

import os
import pwd
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .._base.permissions import ENTER, WRITE, may_access
from .._base.reading import Reading
from .._base.sizes import format_size
from .._probe.timeouts import attempt, attempt_each_within
from .._slurm.authentication import uses_munge
from .._slurmconf.wording import count
from .engine.check import HostCheck
from .engine.host import Host
from .engine.observations import Observations
from .engine.rules import FAILED, START_FAILURES, WARNING, Judgement, Rule

MIN_FREE_BYTES, PATH_SECONDS = 256 << 10, 2
_FIX = "Check its space and permissions with `df {path!q}`, `df -i` and `namei -l` on {node}, and fix what is wrong."
UNUSABLE = Rule(
    "folder-unfit",
    FAILED,
    "{what}, {path}, {problem} on {nodes}.",
    f"{_FIX} A temporary folder needs `chmod 1777`.",
    explains=(*START_FAILURES, "controller-down", "workspace-unwritable"),
    stops_jobs=True,
)
LOG_FOLDER_UNUSABLE = replace(
    UNUSABLE, id="log-folder-unfit", severity=WARNING, next_step=_FIX, explains=START_FAILURES, stops_jobs=False
)
HOME_UNUSABLE = Rule(
    "home-unfit",
    WARNING,
    "{what}, {path}, {problem} on {nodes}.",
    f"{_FIX} Jobs start there, and write their output there.",
    explains=("workspace-unwritable",),
)
MISSING = "is missing"


@dataclass
class FolderProblem(Reading, tag="Folder"):
    """A folder that cannot be used: what it is for, its path and what is wrong with it."""

    what: str
    path: str
    problem: str
    user: str = ""  # Whose home it is.
    detail: str = ""


def observe(host: Host) -> list[FolderProblem]:
    """Reads the space, inodes, mount flags and permissions of Slurm's folders, /tmp and homes. It writes nothing."""
    wanted = {path: (what, user, need) for what, path, user, need in _required_folders(host)}
    answers = attempt_each_within(
        PATH_SECONDS, lambda path: _problem(host.outside_sandbox(path), *wanted[path]), wanted
    )
    found = []
    for path, answer in answers.items():
        if problem := "hangs" if answer.hung else answer.value:
            what, user, _need = wanted[path]
            detail = "" if answer.hung else attempt(partial(_detail, host.outside_sandbox(path))).value
            found.append(FolderProblem(what, path, problem, user if what.startswith("The home") else "", detail or ""))
    return found


def _detail(path: Path) -> str:
    status, disk = path.stat(), os.statvfs(path)
    free = f"{format_size(disk.f_bavail * disk.f_frsize)} and {disk.f_favail:,} inodes free"
    return f"mode {stat.S_IMODE(status.st_mode):o}, owner {status.st_uid}:{status.st_gid}, and {free}"


def _required_folders(host: Host) -> Iterator[tuple[str, str, str, int]]:
    """Yields each folder's purpose and path, the user who needs it, and the access that this user needs."""
    if uses_munge(host.config.settings):
        yield "munge's socket folder", str(host.munge_socket.parent), "nobody", ENTER
    if host.is_controller:
        slurm_user = host.setting("SlurmUser", "root")
        yield "StateSaveLocation", host.setting("StateSaveLocation", "/var/spool"), slurm_user, WRITE
    if host.node:
        yield "SlurmdSpoolDir", host.expand_path(host.setting("SlurmdSpoolDir", "/var/spool/slurmd")), "root", WRITE
        yield from (("The jobs' temporary folder", path, "nobody", WRITE) for path in ("/tmp", "/dev/shm"))
    for daemon, runs_here in (("slurmctld", host.is_controller), ("slurmd", host.node)):
        if runs_here and (log := host.log_file(daemon)):
            yield f"The log folder of {daemon}", str(log.parent), "root", WRITE
    for user in host.question.users:
        with suppress(KeyError):
            yield f"The home of {user}", pwd.getpwnam(user).pw_dir, user, WRITE


def _problem(path: Path, what: str, user: str, need: int) -> str:
    """Returns what keeps this user from using the folder, or an empty string."""
    try:
        if not stat.S_ISDIR(path.stat().st_mode):
            return "is not a folder"
        disk = os.statvfs(path)
    except FileNotFoundError:
        return MISSING if need == WRITE else ""
    except OSError as error:
        return "" if isinstance(error, PermissionError) else f"cannot be read ({error.strerror})"
    free, is_spool = (disk.f_bfree if user == "root" else disk.f_bavail) * disk.f_frsize, what == "SlurmdSpoolDir"
    problems = {
        "is read-only": need == WRITE and disk.f_flag & os.ST_RDONLY,
        "is full": need == WRITE and disk.f_blocks and free < MIN_FREE_BYTES,
        "has no inodes left": need == WRITE and disk.f_files and not disk.f_favail,
        f"is closed to {'ordinary users' if user == 'nobody' else user}": not may_access(user, path, need),
        "is mounted noexec, so batch scripts cannot run": is_spool and disk.f_flag & os.ST_NOEXEC,
        "is closed to ordinary users, so batch scripts cannot run": is_spool and not may_access("nobody", path, ENTER),
    }
    return next((problem for problem, holds in problems.items() if holds), "")


def _rule_for(folder: FolderProblem) -> Rule:
    if folder.user:
        return HOME_UNUSABLE
    return LOG_FOLDER_UNUSABLE if "log folder" in folder.what else UNUSABLE


def judge(found: dict[str, list[FolderProblem]], seen: Observations) -> Judgement:
    """Yields a finding for each unusable folder, except for another user's home that no node has."""
    nodes = found.keys() & seen.nodes.keys()
    homeless = Counter(folder.user for host in nodes for folder in found[host] if folder.problem == MISSING)
    for host, folders in found.items():
        for folder in folders:
            rule = _rule_for(folder)
            evidence = folder.detail and f"On {host} it has {folder.detail}."
            finding = rule.on([host], evidence, what=folder.what, path=folder.path, problem=folder.problem)
            # A home that no node has may be an admin's, who submits from elsewhere.
            nowhere = folder.problem == MISSING and (host not in nodes or homeless[folder.user] == len(nodes))
            if not folder.user or not nowhere:
                yield finding.with_severity(FAILED) if folder.user and folder.user == seen.ordinary_user else finding
            elif folder.user == seen.ordinary_user and host in nodes:
                yield finding
    yield f"Slurm's folders, /tmp and the homes can be written on {count(len(found), 'host')}"


CHECK = HostCheck("folders", "Folder", observe, judge, (UNUSABLE, LOG_FOLDER_UNUSABLE, HOME_UNUSABLE))
