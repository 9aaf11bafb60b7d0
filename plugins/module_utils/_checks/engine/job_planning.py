"""Making the plan for the probes that stand for users' jobs, from what the head node has seen so far."""

from __future__ import annotations

import os
import pwd
import re
import shlex
import stat
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..._base.reading import values_of
from ..._jobs.history import JobRun
from ..._jobs.shapes import mpi_types_used
from ..._probe import job_script
from ..._probe.job_plan import MAX_NODES, JobPlan, basic_kinds, plan_partition
from ..._probe.job_script import Step
from ..._probe.nodes import choose_in_one_fabric, is_open
from ..._probe.scratch import shared_folder
from ..._probe.session import after_setup, python_command
from ..._probe.timeouts import Skip, attempt, attempt_each_within
from ..._site.pmix import missing_library
from ..._slurm.discovery import PROVISIONED_MARKER
from ..._slurm.login_session import LoginSession
from ..._slurm.plugins import plugin_folder
from ..._slurm.submit import is_person
from ..._slurmconf.accounting import uses_slurmdbd
from .. import mounts
from .cluster_context import ASK_SECONDS, ClusterContext

MAX_FOLDERS, MAX_NAMED_PATHS, MAX_KINDS = 4, 12, 24
USUAL_MPI_TYPES = ("pmix", "pmi2")


def make_job_plan(cluster: ClusterContext, user: str) -> JobPlan:
    """Returns the plan for this user's jobs. It leaves out the nodes with a known fault that stops jobs."""
    request, seen, runs = cluster.request, cluster.seen, _runs_if_shown(cluster)
    usable = [node for node in cluster.nodes if node.name not in cluster.unfit]
    by_name = {node.name: node for node in usable}
    partitions, licenses = [], list(attempt(cluster.slurm.with_timeout(ASK_SECONDS).licenses).value or ())
    for name in partitions_to_prove(cluster, user):
        least = int(seen.partitions[name].get("MinNodes", 1))
        most = min(request.max_nodes or max(MAX_NODES, least), max(MAX_NODES, least))
        idle = choose_in_one_fabric(cluster.layout, usable, seen.partitions, name, most, cluster.reserved).nodes
        planned = plan_partition(seen.partitions[name], [by_name[node] for node in idle], runs)
        members = [node for node in cluster.nodes if name in node.partitions]
        planned.kinds = list(dict.fromkeys([*_accepted_earlier(cluster, name), *basic_kinds(members, licenses)]))
        partitions.append(planned)
    offered = attempt(cluster.slurm.with_timeout(ASK_SECONDS).mpi_plugins).value or set()
    kinds = dict.fromkeys([*required_mpi_types(cluster), *(kind for kind in USUAL_MPI_TYPES if kind in offered)])
    meet = {"pmix": python_command(job_script.MEET_BY_PMIX)} if _has_our_pmix(cluster) else {}
    mpi = [job_script.mpi_step(kind, meet.get(kind, ["/bin/true"])) for kind in kinds]
    # Where slurm.conf overrides the hardware, several of a job's CPUs may be the same one.
    cpus = [] if "config_overrides" in seen.settings.get("slurmdparameters", "") else [job_script.USE_CPUS]
    options = replace(cluster.placement, partition=None).options
    return JobPlan(
        user=user,
        options=options,
        shared_folder=shared_folder(request.shared_dir, user) or "",
        partitions=partitions,
        steps=[
            *_node_steps(cluster, user),
            job_script.START_TASKS,
            *job_script.WITH_SLURM,
            *mpi,
            *([job_script.epilog_step(options)] if seen.site_hooks("Epilog") else []),
            *_site_steps(cluster),
        ],
        wide_steps=[job_script.START_TASKS, *cpus, job_script.USE_GPUS, *job_script.ACROSS_NODES, *mpi],
        has_accounting=uses_slurmdbd(seen.settings),
        has_interactive_step="use_interactive_step" in seen.settings.get("launchparameters", "") and is_person(user),
        reserved=None if cluster.reserved is None else sorted(cluster.reserved),
        limits=request.limits,
        timeout=request.timeout,
        tries_default=not request.partition,
    )


def submit_place(partition: str, host: str) -> str:
    """Returns the place under which the record of abilities keeps what a partition accepts from a host."""
    return f"the partition {partition}, from {host}"


def submit_action(options: str) -> str:
    return f"submit a job with `{options}`"


def _accepted_earlier(cluster: ClusterContext, partition: str) -> list[str]:
    """Returns the kinds of job that the partition has accepted, as the feature or licence of one may be gone.

    A job on all nodes is left out, since a partition may shrink.
    """
    actions = cluster.abilities.get(submit_place(partition, cluster.seen.head), {})
    return [action.split("`")[1] for action in actions if "`" in action and "--nodes" not in action][:MAX_KINDS]


def partitions_to_prove(cluster: ClusterContext, user: str) -> list[str]:
    """Returns the partition that the admin named, or else all that are up and meant for users.

    Slurm decides whether an ordinary user may use a restricted one. It would let root into any, so root does not try.
    """
    if cluster.request.partition:
        return [cluster.request.partition]
    in_reservation = cluster.reserved is not None
    in_use = {cluster.seen.partition, *partitions_used_by(cluster, user)}

    def is_for_users(partition: Mapping[str, str]) -> bool:
        unrestricted = {key: value for key, value in partition.items() if not key.startswith("Allow")}
        return is_open(partition if user == "root" else unrestricted, in_reservation)

    names = [
        name
        for name, partition in cluster.seen.partitions.items()
        if partition.get("State") == "UP"
        and partition.get("TotalNodes") != "0"
        and (is_for_users(partition) or name in in_use)
    ]
    return sorted(names, key=lambda name: name != cluster.seen.partition)


def partitions_used_by(cluster: ClusterContext, user: str) -> list[str]:
    """Returns the partitions in which an ordinary user's own jobs have run lately."""
    return sorted({run.partition for run in _runs_if_shown(cluster) if run.user == user and is_person(user)})


def required_mpi_types(cluster: ClusterContext) -> list[str]:
    """Returns the MPI plugins that must work: the one that the admin named, those that jobs have used, and ours."""
    used = mpi_types_used(run for run in _runs_if_shown(cluster) if run.state == "COMPLETED")
    ours = ["pmix"] if _has_our_pmix(cluster) else []
    return [kind for kind in dict.fromkeys([cluster.request.mpi_type, *used, *ours]) if kind]


def _has_our_pmix(cluster: ClusterContext) -> bool:
    """Returns whether provisioning has given Slurm's PMIx plugin the distribution's library."""
    folder = plugin_folder(cluster.slurm.bin_dir) if PROVISIONED_MARKER.exists() else None
    return bool(folder and (folder / "mpi_pmix.so").exists() and not missing_library(folder))


def _runs_if_shown(cluster: ClusterContext) -> list[JobRun]:
    with suppress(Skip):
        return cluster.recent_runs()
    return []


def _node_steps(cluster: ClusterContext, user: str) -> list[Step]:
    settings, steps = cluster.seen.settings, list(job_script.ON_EACH_NODE)
    if "overmemorykill" in settings.get("jobacctgatherparams", "").lower():
        steps.append(job_script.KEEP_WITHIN_MEMORY)
    for folder in _work_folders(_runs_if_shown(cluster), user):
        steps += job_script.folder_steps(folder)
    mounted = cluster.seen.host_readings(mounts.CHECK).get(cluster.seen.head, {})
    tops = [path for path, mount in mounted.items() if not mount.problem][:MAX_FOLDERS]
    for folder, inode in values_of(attempt_each_within(2, lambda path: Path(path).stat().st_ino, tops)).items():
        steps += job_script.mount_steps(folder, inode)
    if is_person(user):
        steps += job_script.AS_A_PERSON
        named = LoginSession(cluster.slurm, user).named_paths()
        for path in sorted(named, key=lambda path: named[path].endswith("PATH"))[:MAX_NAMED_PATHS]:
            steps += job_script.variable_steps(named[path], path)
        # The controller looks a job's groups up, unless this parameter leaves that to each node.
        if cluster.host.is_controller and "disable_send_gids" not in settings.get("launchparameters", ""):
            steps += job_script.group_steps(os.getgrouplist(user, pwd.getpwnam(user).pw_gid))
    return steps


def _work_folders(runs: list[JobRun], user: str) -> list[str]:
    """Returns the folders in which most jobs have lately succeeded, of those that are this user's or open to all."""
    uses = Counter(
        run.folder for run in runs if run.state == "COMPLETED" and re.fullmatch(r"(/[\w.+@-]+)+", run.folder)
    )

    def is_ours(folder: str) -> bool:
        status = Path(folder).stat()
        return bool(status.st_mode & stat.S_IWOTH) or (is_person(user) and status.st_uid == pwd.getpwnam(user).pw_uid)

    answers = attempt_each_within(2, is_ours, [folder for folder, _jobs in uses.most_common(MAX_FOLDERS)])
    return [folder for folder, answer in answers.items() if answer.value]


def _site_steps(cluster: ClusterContext) -> list[Step]:
    request = cluster.request
    commands = {name: after_setup(request.setup, ["/bin/bash", "-c", text]) for name, text in request.job_steps}
    return [
        Step(f"run {name}", shlex.join(argv), seconds=request.limits.script_time) for name, argv in commands.items()
    ]
