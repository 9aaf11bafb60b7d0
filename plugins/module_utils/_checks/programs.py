"""The check that the hooks and plugins named in the configuration exist and can run."""

from __future__ import annotations

import glob
import os
import re
import stat
from dataclasses import dataclass, replace
from pathlib import Path

from .._base.permissions import ENTER, READ, may_access
from .._base.reading import Reading
from .._probe.timeouts import attempt
from .._slurmconf.hook_paths import hook_path
from .._slurmconf.wording import count
from . import power
from .engine.check import HostCheck
from .engine.host import Host
from .engine.observations import Observations
from .engine.rules import FAILED, START_FAILURES, WARNING, Judgement, Rule

UNUSABLE = Rule(
    "program-unfit",
    FAILED,
    "The {what} {path} {problem} on {nodes}.",
    "Fix it on {node}, or take it out of the configuration. Then resume any node that it drained.",
    explains=START_FAILURES,
    stops_jobs=True,
)
UNUSABLE_BUT_JOBS_RUN = replace(UNUSABLE, severity=WARNING, stops_jobs=False, explains=("hook-failed",))
CANNOT_RESUME = replace(UNUSABLE_BUT_JOBS_RUN, explains=(power.PROGRAM_FAILS.id, *power.PROGRAM_FAILS.explains))
# Each with the user who runs it. No job waits for those in _NOT_NEEDED_BY_JOBS.
_ON_NODES = {
    "Prolog": "root",
    "Epilog": "root",
    "TaskProlog": "nobody",
    "TaskEpilog": "nobody",
    "HealthCheckProgram": "root",
}
_ON_CONTROLLERS = ("PrologSlurmctld", "EpilogSlurmctld", "ResumeProgram", "SuspendProgram")
_NOT_NEEDED_BY_JOBS = (
    "HealthCheckProgram",
    "EpilogSlurmctld",
    "TaskEpilog",
    "SuspendProgram",
    "SrunProlog",
    "SrunEpilog",
)


@dataclass
class ProgramProblem(Reading, tag="Flaw"):
    """A program that cannot run: what it is for, its path and what is wrong with it."""

    what: str
    path: str
    problem: str


def observe(host: Host) -> list[ProgramProblem]:
    """Reads the mode and first line of each hook where it runs, and of the shells, srun and slurmstepd."""
    users = dict(_ON_NODES) if host.node else {}
    if host.is_controller:
        users.update(dict.fromkeys(_ON_CONTROLLERS, host.setting("SlurmUser", "root")))
        users.update(SrunProlog="nobody", SrunEpilog="nobody")
    flaws = []
    for key, user in users.items():
        for line in host.config.all(key):
            pattern = hook_path(key, line.value, host.config.path)
            paths = glob.glob(pattern) if glob.has_magic(pattern) else [pattern]  # noqa: PTH207
            flaws += [ProgramProblem(key, path, _problem(Path(path), user)) for path in paths if path.startswith("/")]
    if host.node and (slurmd := Path(host.slurm.program("slurmd"))).exists():
        stepd = slurmd.resolve().with_name("slurmstepd")
        flaws.append(ProgramProblem("step daemon", str(stepd), _problem(stepd, "root")))
    if host.node:
        needed = {"/bin/sh": "shell", "/bin/bash": "shell", str(host.slurm.bin_dir / "srun"): "command"}
        flaws += [ProgramProblem(what, path, _problem(Path(path), "nobody")) for path, what in needed.items()]
        null = host.outside_sandbox(os.devnull)
        usable = null.is_char_device() and may_access("nobody", null, READ | 2)
        flaws.append(ProgramProblem("device", os.devnull, "" if usable else "is not a device that everyone may use"))
    stack = host.config.path.parent / host.setting("PlugStackConfig", "plugstack.conf")
    plugins = attempt(lambda: stack.read_text(errors="replace")).value or ""
    required = re.findall(r"^\s*required\s+(/\S+)", plugins, re.MULTILINE)
    flaws += [ProgramProblem("SPANK plugin", path, "is missing") for path in required if not Path(path).exists()]
    return [flaw for flaw in flaws if flaw.problem]


def _problem(path: Path, user: str) -> str:
    """Returns what keeps this user from running the program, or an empty string."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return "is not a file"
        who = "ordinary users" if user == "nobody" else user
        if closed := next((folder for folder in reversed(path.parents) if not may_access(user, folder, ENTER)), None):
            return f"is in {closed}, which is closed to {who}"
        if not may_access(user, path, ENTER) or os.statvfs(path).f_flag & os.ST_NOEXEC:
            return "is not executable" if user == "root" else f"is not executable by {who}"
        with path.open("rb") as file:
            first = file.readline(256)
    except FileNotFoundError:
        return "is missing"
    except PermissionError:
        return ""
    if not first.startswith(b"#!"):
        return "" if first.startswith(b"\x7fELF") else "has no #! line"
    if first.endswith(b"\r\n"):
        return "has Windows line ends"
    interpreter = os.fsdecode(b"".join(first[2:].split()[:1]))
    return "" if Path(interpreter).is_file() else f"needs {interpreter}, which is missing"


def judge(flaws: dict[str, list[ProgramProblem]], seen: Observations) -> Judgement:
    """Yields a finding for each program that cannot run. It is only a warning if no job waits for that program."""
    for host, found in flaws.items():
        for flaw in found:
            if flaw.what == "ResumeProgram":
                severity = FAILED if power.no_node_is_up(seen) else WARNING
                yield CANNOT_RESUME.on([host], wide=True, **vars(flaw)).with_severity(severity)
            else:
                yield (UNUSABLE_BUT_JOBS_RUN if flaw.what in _NOT_NEEDED_BY_JOBS else UNUSABLE).on([host], **vars(flaw))
    yield f"the hooks and plugins are in place on {count(len(flaws), 'host')}"


CHECK = HostCheck("programs", "Program", observe, judge, (UNUSABLE,))
