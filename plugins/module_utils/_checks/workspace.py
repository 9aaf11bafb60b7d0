"""The check that a job can write to its temporary folder and its user's home.

Unlike the folders check it really writes, so it meets quotas, ACLs and the file server.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from .._base.reading import Answer, values_of
from .._slurm.submit import is_person
from .._slurmconf.wording import count
from .engine.check import HeadCheck, Phase, no_answer_findings
from .engine.cluster_context import ClusterContext
from .engine.observations import Observations
from .engine.rules import FAILED, Judgement, Rule

UNWRITABLE = Rule(
    "workspace-unwritable",
    FAILED,
    "A job of {user} cannot write in {path} on {nodes}: {error}.",
    "Run `touch` there as {user} on {node}, and look at the quota, the permissions and the mount.",
    explains=("job-step-failed",),
    general=True,
    cause_unknown=True,
)


def observe(cluster: ClusterContext) -> dict[str, Answer[dict[str, str]]]:
    """Writes a block to a file without a name, in the job's temporary folder and in the user's home."""
    return cluster.session.ask(try_writing, 10, home=is_person(cluster.seen.user))


def try_writing(home: bool) -> dict[str, str]:
    """Writes to each folder on this node, and returns the errors by folder. A missing home is passed over."""
    homes = [os.environ["HOME"]] if home and Path(os.environ["HOME"]).exists() else []
    failures = {}
    for folder in [os.environ.get("TMPDIR", "/tmp"), *homes]:
        try:
            with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
                file.write(bytes(4096))
                os.fsync(file.fileno())
        except OSError as error:
            failures[folder] = str(error.strerror)
    return failures


def judge(found: dict[str, Answer[dict[str, str]]], seen: Observations) -> Judgement:
    """Yields a finding for each folder that the job could not write to."""
    for node, failures in values_of(found).items():
        yield from (UNWRITABLE.on([node], user=seen.user, path=path, error=error) for path, error in failures.items())
    yield from no_answer_findings(CHECK.title, found)
    yield f"a job of {seen.user} can write on {count(len(found), 'node')}"


CHECK: HeadCheck[dict[str, Answer[dict[str, str]]]] = HeadCheck(
    "workspace", "Workspace", observe, judge, (UNWRITABLE,), when=(Phase.IN_JOB,)
)
