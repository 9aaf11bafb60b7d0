"""The cluster as the caller may see it. Nothing here needs a privilege, and each list is asked for only once."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from .._base.errors import TrimtabError
from .._slurm.association_cache import read_enforced_limits
from .._slurm.client import Slurm
from .._slurm.enforced_limits import EnforcedLimits
from .._slurm.job import Job
from .._slurm.job_details import read_job_details
from .._slurm.node import Node
from .._slurm.node_events import NodeEvent
from .._slurm.reservation import Reservation
from .._slurmconf.accounting import enforced_by, uses_slurmdbd

TIMEOUT_SECONDS = 60
SacctRow = dict[str, str]  # An attempt of a job, or one of its steps, by the columns below.
Partition = dict[str, str]  # A partition's settings, as scontrol prints them.
_SACCT_COLUMNS = (
    *("JobID", "JobIDRaw", "State", "ExitCode", "User", "UID", "NodeList", "Start", "End", "Timelimit", "AllocTRES"),
    *("MaxRSS", "JobName", "Comment"),
)
# What `why` needs of squeue beyond the columns that every Job has.
_SQUEUE_COLUMNS = (
    *("AssocID", "TimeLimit", "tres-alloc", "tres-per-node", "MinCpus", "MinMemory", "OverSubscribe", "Feature"),
    *("ReqNodes", "Dependency", "Reservation", "Licenses", "EligibleTime", "PriorityLong", "RestartCnt"),
)
_T = TypeVar("_T")


def _if_shown(ask: Callable[[], _T], otherwise: _T) -> _T:
    """Returns Slurm's answer, or `otherwise` if it refuses. The explanation then does without that evidence."""
    try:
        return ask()
    except TrimtabError:
        return otherwise


class ClusterView:
    """Asks Slurm for the evidence that an explanation needs, when it first needs it."""

    def __init__(self, slurm: Slurm, timeout: float = TIMEOUT_SECONDS) -> None:
        self.slurm = slurm.with_timeout(timeout)

    @cached_property
    def config(self) -> dict[str, str]:
        """The settings in force, by lower-case key."""
        return self.slurm.config()

    @cached_property
    def has_accounting(self) -> bool:
        return uses_slurmdbd(self.config)

    @property
    def hides_others_jobs(self) -> bool:
        """Whether PrivateData may keep other users' jobs from the caller."""
        return bool(os.geteuid()) and "jobs" in self.config.get("privatedata", "")

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """The nodes by name. PrivateData may hide them all."""
        may_be_hidden = "nodes" in self.config.get("privatedata", "")
        nodes: list[Node] = _if_shown(self.slurm.nodes, []) if may_be_hidden else self.slurm.nodes()
        return {node.name: node for node in nodes}

    def node(self, name: str) -> Node | None:
        """Returns one node, even a powered-down cloud node that Slurm 22.05 leaves out of its list."""
        if name not in self.nodes and re.fullmatch(r"\w[\w.-]*", name):
            return _if_shown(lambda: self.slurm.node(name), None)
        return self.nodes.get(name)

    @cached_property
    def partitions(self) -> dict[str, Partition]:
        return _if_shown(self.slurm.partitions, {})

    @cached_property
    def reservations(self) -> list[Reservation]:
        return _if_shown(self.slurm.reservations, [])

    @cached_property
    def licenses(self) -> dict[str, dict[str, str]]:
        return _if_shown(self.slurm.licenses, {})

    @cached_property
    def enforced_limits(self) -> EnforcedLimits | None:
        """The limits of each QOS and association, or None if Slurm enforces none or will not show them."""
        if "limits" not in enforced_by(self.config):
            return None
        return _if_shown(lambda: read_enforced_limits(self.slurm), None)

    @cached_property
    def qos_flags(self) -> dict[str, str]:
        """The flags of each QOS, such as OverPartQOS, as a list with commas."""
        return {row[0]: row[1] for row in self._qos_table("flags")}

    @cached_property
    def qos_factors(self) -> dict[str, list[str]]:
        """The UsageFactor and LimitFactor of each QOS."""
        return {name: factors for name, *factors in self._qos_table("usagefactor", "LimitFactor")}

    def _qos_table(self, *columns: str) -> list[list[str]]:
        if not self.has_accounting:
            return []
        return _if_shown(lambda: self.slurm.accounting.table(["qos"], ["name", *columns]), [])

    def node_events(self, nodes: list[str], since: int) -> list[NodeEvent]:
        """Returns the times at which these nodes were out of service or powered down, oldest first."""
        if not self.has_accounting:
            return []
        return _if_shown(lambda: self.slurm.accounting.node_events(since, nodes=nodes), [])

    @cached_property
    def queue(self) -> list[Job]:
        """Every job that the controller remembers, including those that have ended lately."""
        return self.slurm.jobs(include_ended=True, columns=[*_SQUEUE_COLUMNS, "exit_code", "AllocNodes", "WorkDir"])

    @cached_property
    def jobs_on_nodes(self) -> list[Job]:
        """The jobs that hold nodes, whether they run or are being cleaned up."""
        return [job for job in self.queue if not job.is_waiting and not job.has_ended]

    @cached_property
    def nodes_with_free_cpus(self) -> list[Node]:
        """The nodes in service that have a CPU which no job holds."""
        return [
            node
            for node in self.nodes.values()
            if not (node.is_out_of_service or node.is_silent) and int(node.field("CPUAlloc") or 0) < node.usable_cpus
        ]

    def remembered_jobs(self, job_id: str) -> list[Job]:
        """Returns the job, or each part of an array or a heterogeneous job, while the controller remembers it."""
        return self.slurm.jobs(ids=[job_id], include_ended=True, columns=_SQUEUE_COLUMNS)

    def with_details(self, job: Job) -> Job:
        """Returns the job with the fields added that only `scontrol show job` prints."""
        details: dict[str, str] = _if_shown(lambda: read_job_details(self.slurm, job.id), {})
        return Job({**details, **job.fields})

    def jobs_waiting_in(self, partitions: list[str]) -> list[Job]:
        return [job for job in self.queue if job.is_waiting and not set(partitions).isdisjoint(job.partitions)]

    def sacct_rows(self, job_id: str) -> list[SacctRow]:
        """Returns every attempt of the job, each followed by its steps, oldest first. This needs accounting."""
        if not self.has_accounting:
            return []
        return self.slurm.accounting.job_records(_SACCT_COLUMNS, "--duplicates", f"--jobs={job_id}")

    def recorded_paths(self, job_id: str) -> dict[str, str]:
        """Returns the job's WorkDir, StdOut and StdErr, as far as the database has them."""
        return _if_shown(lambda: self.slurm.accounting.job_paths(job_id), {})


def is_step(row: SacctRow) -> bool:
    """Whether the row describes a step, such as `7.batch`, and not an attempt of the job itself."""
    return "." in row["JobID"]
