"""Finding what a user can do on this host with no free node: log in, ask Slurm, and have each partition take a job."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._base.reading import Reading
from .._logins.ssh_refusal import why_refused
from .._slurm.client import Slurm
from .._slurm.login_session import LoginSession
from .._slurm.submit import STAND_INS, is_person
from .job_plan import JobPlan, PartitionPlan
from .timeouts import attempt_within

COMMAND_SECONDS = 20


@dataclass
class Admission(Reading, tag="Admission"):
    """How one partition answered a user's submissions. Refusals are in sbatch's words."""

    refusal: str  # Of a job that asks for nothing.
    needs: list[str] | None  # The options with which a job was accepted, or None if none was.
    usual_refused: dict[str, str] = field(default_factory=dict)  # By the options of a kind of job that ran lately.
    kinds: dict[str, str] = field(default_factory=dict)  # For each of the plan's kinds, its refusal if any.


@dataclass
class Access(Reading, tag="Access"):
    """What a user could do on one host."""

    login_error: str = ""
    command_errors: dict[str, str] = field(default_factory=dict)
    partitions: dict[str, Admission] = field(default_factory=dict)
    variables: list[str] = field(default_factory=list)  # Those of Slurm's that the login sets.
    by_default: Admission | None = None  # For a job that names no partition.
    ssh_refusal: str | None = None  # Empty if sshd would let the user in, and None if it was not asked.
    shell_noise: str | None = None  # What the shell prints before a remote command, if that was tried.


def short_time(plan: JobPlan) -> str:
    """Returns the option for a time limit that is just long enough for a probe."""
    return f"--time={math.ceil(plan.timeout / 60) + 1}"


def try_access(slurm: Slurm, plan: JobPlan) -> Access:
    """Runs the commands that people use every day, and submits jobs that never start to each partition."""
    session = LoginSession(slurm, plan.user)
    results = session.try_queries(COMMAND_SECONDS, with_accounting=plan.has_accounting)
    if results["sinfo"].login_failed:
        return Access(login_error=results["sinfo"].error)
    errors = {command: result.error for command, result in results.items() if result.error}
    variables = session.slurm_variables()
    if "squeue" in errors:  # sbatch would only keep trying.
        return Access(command_errors=errors, variables=variables)
    # One at a time, since the user may be allowed only one job in the queue.
    admissions = {partition.name: _admission(session, plan, partition) for partition in plan.partitions}
    unnamed = PartitionPlan("", [], 1, [], [], [])
    by_default = _admission(session, plan, unnamed) if plan.tries_default else None
    noise = None if plan.user in STAND_INS else session.printed_before_a_remote_command()[:100]
    return Access("", errors, admissions, variables, by_default, shell_noise=noise)


def ssh_refusal(user: str) -> str | None:
    """Returns why sshd would refuse a person here, an empty string if it would not, or None if that cannot be told."""
    if os.geteuid() or not is_person(user):
        return None
    return attempt_within(COMMAND_SECONDS, lambda: why_refused(user)).value


def _admission(session: LoginSession, plan: JobPlan, partition: PartitionPlan) -> Admission:
    where = [f"--partition={partition.name}"] if partition.name else []
    where += [f"--nodes={partition.least_nodes}"] if partition.least_nodes > 1 else []

    def refusal_of(options: Sequence[str]) -> str:
        # A held job would not do: Slurm does not compare its request with the nodes.
        later = ["--begin=now+1day", "--output=/dev/null", "--no-requeue"]
        with session.job_name() as name:
            arguments = [f"--job-name={name}", *later, *where, *options, *plan.options]
            return session.submit(arguments, "#!/bin/sh\n").error

    needs: list[str] | None = []
    if refusal := refusal_of([]):  # The site may demand a time limit, or a GPU.
        others = [[short_time(plan)], *([[short_time(plan), *partition.shape]] if partition.shape else [])]
        needs = None if "did not end" in refusal else next((one for one in others if not refusal_of(one)), None)
    if needs is None:
        return Admission(refusal, None)
    usual = {" ".join(options): refusal_of([*needs, *options]) for options in partition.usual_requests}
    kinds = {option: refusal_of([*needs, option]) for option in partition.kinds}
    return Admission(refusal, needs, {options: said for options, said in usual.items() if said}, kinds)
