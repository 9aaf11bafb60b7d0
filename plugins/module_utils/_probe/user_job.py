"""Running one probe that stands for a user's job, from its submission until its nodes are free again."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from .._base.errors import TrimtabError
from .._base.reading import Reading
from .._jobs.cluster import ClusterView
from .._jobs.permanent_blocks import NOT_ADMITTED_REASON, PER_JOB_LIMIT_REASON
from .._jobs.survey import WaitingGroup, explain_alike
from .._slurm.client import Slurm
from .._slurm.job_details import read_job_details
from .._slurm.job_states import WAITING
from .._slurm.login_session import LoginSession
from .._slurm.submit import ASK_SECONDS, follow_job
from .._slurmconf.hostlist import compress
from .job_plan import JobPlan
from .job_script import FINISHED, Step, failed_steps, script_of

# Slurm's reasons that will not pass while we wait.
_LASTING_REASON = (
    f"{PER_JOB_LIMIT_REASON}|{NOT_ADMITTED_REASON}|ReqNodeNotAvail|Reserv|Partition|JobHeld|BadConstraints|.*held"
)
_NO_FAULT = {"", "COMPLETED", "PREEMPTED", *WAITING}


@dataclass
class UserJob(Reading, tag="UserJob"):
    """What became of one job. It has no `id` if it was refused."""

    partition: str
    nodes: list[str]
    request: list[str]  # Its options, but for the partition and the nodes.
    refusal: str = ""
    id: str = ""
    state: str = ""  # As last seen. A job that had not ended by then was cancelled.
    reason: str = ""
    exit_code: str = ""
    tried: list[str] = field(default_factory=list)  # The actions of its steps.
    failed_steps: dict[str, str] = field(default_factory=dict)  # What each said, by its action.
    output: str = ""  # The end of it, if the job failed and this host can read it.
    lost_output: str = ""  # The file that the job wrote, if that did not show on this host.
    wait: WaitingGroup | None = None  # Why it did not start.
    waited: float | None = None  # The seconds until it did.

    @property
    def completed(self) -> bool:
        return self.state == "COMPLETED"

    @property
    def not_admitted(self) -> bool:
        """Whether Slurm accepted it, but would never start it, as the partition is closed to its user."""
        return self.state in WAITING and bool(re.match(NOT_ADMITTED_REASON, self.reason))

    @property
    def failed(self) -> bool:
        """Whether it was started, and then failed or did not end."""
        return self.state not in _NO_FAULT or "requeued" in self.reason


def run_user_job(
    slurm: Slurm, plan: JobPlan, partition: str, nodes: Sequence[str], request: Sequence[str], steps: Sequence[Step]
) -> UserJob:
    """Submits a batch job from a login shell to nodes that are known to be idle, and follows it to its end."""
    session = LoginSession(slurm, plan.user, plan.shared_folder or "/tmp")
    result = UserJob(partition, list(nodes), list(request), tried=[step.action for step in steps])
    with session.job_name(with_output=bool(plan.shared_folder)) as name:
        output = session.output_of(name) if plan.shared_folder else "/dev/null"
        where = [f"--partition={partition}", f"--nodelist={compress(nodes)}", f"--nodes={len(nodes)}"]
        options = [f"--job-name={name}", f"--output={output}", "--no-requeue", *where, *request, *plan.options]
        submitted = session.submit(options, script_of(steps, 2 * plan.limits.launch_time, slurm.bin_dir))
        if submitted.error:
            result.refusal = submitted.error
            return result
        result.id = submitted.output
        job, result.waited = follow_job(slurm, result.id, plan.timeout, plan.limits.queue_time, _LASTING_REASON)
        if not job:
            return result
        result.state, result.reason = job.state, job.reason
        with suppress(TrimtabError):
            if job.is_waiting:
                result.wait = _explain_wait(slurm, job.id, plan.limits.queue_time - 1)
            elif not result.completed:
                result.exit_code = read_job_details(slurm, job.id).get("ExitCode", "")
        result.failed_steps = failed_steps(steps, job.comment, result.exit_code)
        if plan.shared_folder and not job.is_waiting:
            _read_output(session, output, result, plan.limits.visibility_time)
    return result


def _explain_wait(slurm: Slurm, job_id: str, patience: float) -> WaitingGroup | None:
    cluster = ClusterView(slurm, ASK_SECONDS)
    waiting = [job for job in cluster.remembered_jobs(job_id) if job.is_waiting]
    return explain_alike(waiting, cluster, patience) if waiting else None


def _read_output(session: LoginSession, path: str, result: UserJob, patience: float) -> None:
    """Reads the job's output as its user would. A shared filesystem may take a moment to show it."""
    deadline = time.monotonic() + patience
    while True:
        text = session.run("tail", "-c", "600", "--", path, seconds=patience + 5).output
        if not result.completed:
            result.output = text.strip()
            return
        if FINISHED in text:
            return
        if time.monotonic() > deadline:
            result.lost_output = path
            return
        time.sleep(0.5)
