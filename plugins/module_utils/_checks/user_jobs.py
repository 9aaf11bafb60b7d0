"""The check that jobs like those which people run here work from their submission to their end, in each partition."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from .._base.reading import values_of
from .._jobs.failures import describe_ending
from .._probe.job_script import HAVE_GROUPS, NOT_REPORTED, OUTLIVE_AN_EPILOG, mpi_action
from .._probe.timeouts import Skip
from .._probe.user_job import UserJob
from .._probe.user_jobs import UserJobRunner, UserJobs
from .._slurm.job_states import ENDED
from .._slurm.submit import STAND_INS
from .._slurmconf.wording import count, hosts
from . import access, batch, launch, logs, submit, waits
from .engine.check import HeadCheck, Phase
from .engine.cluster_context import ClusterContext
from .engine.job_planning import required_mpi_types
from .engine.observations import Observations
from .engine.rules import FAILED, PASSED, SKIPPED, WARNING, Finding, Judgement, Rule
from .evidence.log_messages import HARMLESS

REASON_SECONDS = 6
STEP_FAILS = Rule(
    "job-step-failed",
    FAILED,
    "On {nodes}, a job cannot {action}: {said}",
    "As {user}, try that in a job on {node}. If the cause is a limit, a library or a plugin, restart slurmd there"
    " after you fix it, since jobs inherit those from slurmd.",
    symptom=True,
    general=True,
    cause_unknown=True,
)
MPI_FAILS = replace(
    STEP_FAILS,
    next_step="Install on {hostlist} what this MPI plugin needs, which for pmix is the libpmix that Slurm was built"
    " with. Then run `systemctl restart slurmd` there, since slurmd loads the plugin only when it starts.",
)
FAILS_FROM_HOST = replace(
    STEP_FAILS,
    cause="A job that is submitted from {nodes} cannot {action}: {said}",
    next_step="The same job works from the head node. Jobs take their limits and variables from the login, so compare"
    " `ulimit -a` and `env` of {user} on {node} with the head's, and then Slurm's files and the firewall.",
)
GROUPS_MISSING = replace(
    STEP_FAILS,
    severity=WARNING,
    next_step="slurmctld keeps users' groups for GroupUpdateTime. Run `systemctl restart slurmctld` to refresh them.",
)
GROUPS_ONLY_ON_HOST = replace(
    FAILS_FROM_HOST,
    severity=WARNING,
    next_step="A job gets the groups that its user has on the controller. Add {user} to that group on every host, and"
    " run `systemctl restart slurmctld`.",
)
EPILOG_CLEANS_TOO_MUCH = replace(
    STEP_FAILS,
    severity=WARNING,
    next_step="Have the Epilog remove a user's files only when `squeue --user` shows no other job of theirs on the"
    " node, or give each job a /tmp of its own with job_container/tmpfs.",
)
_RULE_BY_ACTION = {HAVE_GROUPS: GROUPS_MISSING, OUTLIVE_AN_EPILOG: EPILOG_CLEANS_TOO_MUCH}
JOB_FAILS = Rule(
    "batch-failed",
    FAILED,
    "A batch job in {partition} fails on {nodes}{origin}, though a simpler job runs: {how}.",
    "Log in as {user}, run `sbatch -p {partition!q} -w {hostlist!q} --wrap 'srun true'`, and read its output and"
    " slurmd's log on {node}.",
    symptom=True,
    certain=False,
    general=True,
    cause_unknown=True,
)
NOT_ADMITTED = Rule(
    "job-never-starts",
    WARNING,
    "The partition {partition} accepts a job of {user}, but never starts it: {reason}.",
    "Compare the partition's AllowGroups, AllowAccounts and AllowQos with the user's. If it is meant to be closed to"
    " this user, set probe_user or probe_partition.",
    general=True,
)
SRUN_FAILS = Rule(
    "interactive-failed",
    FAILED,
    "An interactive job fails on {nodes}, though batch jobs run: {said}",
    "Try `srun --pty bash` and `salloc` on {node}. Tasks connect back to it, so the nodes must reach it on the ports of"
    " SrunPortRange, or on all if that is not set. salloc also uses InteractiveStepOptions.",
    symptom=True,
    general=True,
    cause_unknown=True,
)
OUTPUT_LOST = Rule(
    "output-lost",
    FAILED,
    "What a job writes in {folder} cannot be read on {nodes}, where it was submitted.",
    "Compare `findmnt --target {folder!q}` on {node} with the compute nodes', and mount the shared filesystem there.",
    general=True,
    cause_unknown=True,
)
# srun's words when this host lacks what the plugin needs. Packages bring the plugin for PMIx even without PMIx.
_NOT_INSTALLED = re.compile(r"Invalid MPI type|[Cc]annot create context|can not load PMIx|Cannot find mpi plugin")
_HAD_TO_WAIT = re.compile(r"busy|not available|[Ii]mmediate|timed out|temporarily|QOS policy")


def observe(cluster: ClusterContext) -> UserJobs:
    """Submits a batch job from a login shell of the user to up to 8 idle nodes of each partition, with its defaults.

    The job uses memory, processes, files and a terminal, and starts tasks, also under PMIx and PMI-2. Then one job in
    the partition's usual shape spans those nodes. validate.yml also submits from each login host.
    """
    seen, found = cluster.seen, cluster.seen.head_reading(access.CHECK)
    if not found or not cluster.job_plan:
        raise Skip(seen.no_jobs)
    rungs = getattr(seen.head_reading(launch.CHECK), "rungs", ())
    simple_jobs = (seen.head_reading(batch.CHECK) or {}).values()
    if any(rung.status not in (PASSED, SKIPPED) for rung in rungs) or any(job.failed for job in simple_jobs):
        cluster.job_plan = replace(cluster.job_plan, partitions=[])
        raise Skip("a simpler job has already failed or was slow")
    plan = cluster.job_plan
    if any(map(launch.limit_that_held, rungs)):  # These jobs need wait only until Slurm has given them a reason.
        plan = replace(plan, limits=replace(plan.limits, queue_time=min(plan.limits.queue_time, REASON_SECONDS)))
    result = UserJobRunner(cluster.slurm, plan, found.access.partitions).run_everywhere()
    seen.probe_jobs += [job.id for job in result.jobs if job.id]
    return replace(result, required_steps=list(map(mpi_action, required_mpi_types(cluster))))


def jobs_by_host(seen: Observations) -> dict[str, UserJobs]:
    """Returns the jobs that were submitted from the head node, and from each login host that was visited."""
    return values_of(seen.answers.get(CHECK.name, {}))


def judge(on_head: UserJobs, seen: Observations) -> Judgement:
    """Yields a finding for each job or step that failed, and for each plain job that waits with no good reason."""
    by_host = jobs_by_host(seen)
    jobs = [job for found in by_host.values() for job in found.jobs]
    done = [job for job in jobs if job.completed]
    # While another of the user's jobs runs, one that never starts is only a warning.
    yield from (finding if done else finding.with_severity(FAILED) for finding in _judge_waits(jobs, seen))
    for host, found in by_host.items():
        for job in found.jobs:
            yield from _judge_job(job, host, on_head, seen)
        if found.srun_error and not _is_refused_on_purpose(found, seen):
            yield SRUN_FAILS.on([host], found.srun_error, said=submit.gist_of(found.srun_error))
    if not done:
        raise Skip("no job could be started")
    nodes, partitions = {name for job in done for name in job.nodes}, {job.partition for job in done}
    yield f"{count(len(done), 'job')} of {seen.user} ran on {hosts(nodes)}, in {count(len(partitions), 'partition')}"


def _judge_waits(jobs: list[UserJob], seen: Observations) -> Iterator[Finding]:
    """Yields a finding for each partition that never starts the user's jobs, and each cause of a plain job's wait."""
    used = getattr(seen.head_reading(access.CHECK), "used_by_user", ())
    # A cause that users' own jobs show keeps the words of their finding, so that the two are merged.
    of_users = {group.cause: group for group in seen.head_reading(waits.CHECK) or () if group.problem}
    reported = set()
    for job in jobs:
        if job.not_admitted and seen.user not in STAND_INS and job.partition in (seen.partition, *used):
            yield NOT_ADMITTED.on([seen.head], partition=job.partition, user=seen.user, reason=job.reason)
        if job.wait and job.wait.problem and not job.request and job.wait.cause not in reported:
            reported.add(job.wait.cause)
            summary = f"A plain job of {seen.user} in {job.partition} did not start."
            yield waits.wait_finding(of_users.get(job.wait.cause, job.wait), summary, seen)


def _is_refused_on_purpose(found: UserJobs, seen: Observations) -> bool:
    """Whether the interactive job only had to wait, or met the rules of a site that may allow only batch jobs."""
    return found.srun_got_no_nodes and (access.has_filter(seen) or bool(_HAD_TO_WAIT.search(found.srun_error)))


def _judge_job(job: UserJob, host: str, on_head: UserJobs, seen: Observations) -> Judgement:
    # What fails from the head node too is the node's fault. What fails only from elsewhere is that host's.
    known = [other for other in on_head.jobs if host != seen.head and not set(other.nodes).isdisjoint(job.nodes)]
    origin = "" if host == seen.head else f" if it is submitted from {host}"
    for action, said in job.failed_steps.items():
        if not fails_from_the_head_too(action, job, host, seen) and is_fault(action, job, on_head):
            yield _step_finding(job, action, said, host, on_head, seen)
    if job.failed and not job.failed_steps and not any(other.failed for other in known):
        how = describe_ending(job.state, job.exit_code) if job.state in ENDED else f"it stays {job.state}"
        evidence = (_describe(job), job.output and f"Its output: {job.output}")
        yield from logs.explain_failure(seen, job.nodes, seen.started, job.output)
        yield JOB_FAILS.on(job.nodes, *evidence, partition=job.partition, origin=origin, how=how, user=seen.user)
    if job.lost_output and host != seen.head:  # On the head node, the visibility check finds that.
        yield OUTPUT_LOST.on([host], _describe(job), folder=job.lost_output.rpartition("/")[0])


def fails_from_the_head_too(action: str, job: UserJob, host: str, seen: Observations) -> bool:
    """Whether a step of a job from a login host also failed on its nodes in a job from the head node."""
    others = jobs_by_host(seen)[seen.head].jobs if host != seen.head else []
    return any(action in other.failed_steps and not set(other.nodes).isdisjoint(job.nodes) for other in others)


def is_fault(action: str, job: UserJob, on_head: UserJobs) -> bool:
    """Whether a failed step matters. What a site may do without, such as an MPI plugin, matters if peers have it."""
    if action in on_head.remembered_steps:
        return False
    said = job.failed_steps[action]
    unused_mpi = "--mpi=" in action and action not in on_head.required_steps
    may_lack = unused_mpi and (said == NOT_REPORTED or _NOT_INSTALLED.search(said))
    if may_lack or action in on_head.compared_steps:
        return bool(_nodes_that_can(action, job.partition, on_head))
    return True


def _nodes_that_can(action: str, partition: str, found: UserJobs) -> set[str]:
    jobs = (job for job in found.jobs if job.completed and job.partition == partition and action in job.tried)
    return {name for job in jobs if action not in job.failed_steps for name in job.nodes}


def _step_finding(job: UserJob, action: str, said: str, host: str, on_head: UserJobs, seen: Observations) -> Finding:
    rule = MPI_FAILS if "--mpi=" in action else _RULE_BY_ACTION.get(action, STEP_FAILS)
    able = _nodes_that_can(action, job.partition, on_head)
    contrast = f"A job on one node can do that on {hosts(able)}." if able else ""
    evidence, gist = f"{_describe(job)} That step said: {said}", gist_of_step(said)
    from_host = GROUPS_ONLY_ON_HOST if action == HAVE_GROUPS else FAILS_FROM_HOST
    rule, where = (rule, _nodes_at_fault(job, said, seen)) if host == seen.head else (from_host, [host])
    finding = rule.on(where, evidence, contrast, action=action, said=gist, user=seen.user)
    return finding.with_severity(WARNING if job.completed and action in on_head.minor_steps else rule.severity)


def _nodes_at_fault(job: UserJob, said: str, seen: Observations) -> list[str]:
    """Returns the job's nodes that a step's error names, or else those whose slurmd logged an error, or else all."""
    errors = " ".join(line for line in said.split("; ") if not HARMLESS.search(line))  # Not where it was cancelled.
    named = [name for name in job.nodes if name in re.split(r"[^\w.-]", errors)]
    return named or [name for name in job.nodes if logs.lines_since(seen, name, "slurmd", seen.started)] or job.nodes


def gist_of_step(said: str) -> str:
    """Returns a step's error without job ids and temporary names, which would keep alike findings from merging."""
    gist = re.sub(r"(?i)(StepId=|Job ?(?:Id=)?|step )\d+(\.\d+)?", r"\1N", submit.gist_of(said))
    return re.sub(r"\.trimtab-probe-\w+", "FILE", gist)


def _describe(job: UserJob) -> str:
    request = f" with {' '.join(job.request)}" if job.request else ""
    return f"Job {job.id} ran in {job.partition} on {hosts(job.nodes)}{request}, and was last {job.state}."


RULES = (
    STEP_FAILS,
    MPI_FAILS,
    FAILS_FROM_HOST,
    GROUPS_MISSING,
    GROUPS_ONLY_ON_HOST,
    EPILOG_CLEANS_TOO_MUCH,
    JOB_FAILS,
    NOT_ADMITTED,
    SRUN_FAILS,
    OUTPUT_LOST,
)
CHECK: HeadCheck[UserJobs] = HeadCheck("user-jobs", "User job", observe, judge, RULES, when=(Phase.LAUNCH,))
