"""Measures how long a batch job waits beside idle nodes, and how many short jobs run in a second. It finds no fault."""

from __future__ import annotations

import statistics
from dataclasses import dataclass

from .._base.reading import Reading
from .._probe.timeouts import Skip
from .._slurm.submit import time_short_jobs
from .._slurmconf.hostlist import compress
from .._slurmconf.wording import count
from . import batch, user_jobs
from .engine.check import HeadCheck, Phase
from .engine.cluster_context import ClusterContext
from .engine.observations import Observations
from .engine.rules import Judgement

MAX_NODES, MAX_JOBS, MAX_SECONDS = 8, 200, 15


@dataclass
class Pace(Reading, tag="Pace"):
    """How fast Slurm starts jobs."""

    wait_seconds: float
    jobs_per_second: float | None = None  # None if it was not measured.
    nodes: int = 0  # On which the short jobs ran.
    why_no_rate: str = ""


def observe(cluster: ClusterContext) -> Pace:
    """Takes the mean wait of the other probes' batch jobs.

    At the full level it also runs an array of up to 200 jobs that end at once, on up to 8 idle nodes and for up to
    15 s. It leaves that out where jobs can be preempted.
    """
    seen = cluster.seen
    jobs = [*(seen.head_reading(batch.CHECK) or {}).values(), *getattr(seen.head_reading(user_jobs.CHECK), "jobs", ())]
    if not (waits := [job.waited for job in jobs if job.waited is not None]):
        raise Skip("no batch job started")
    pace = Pace(round(statistics.mean(waits), 2))
    if cluster.request.full:
        try:
            pace.jobs_per_second, pace.nodes = _measure_rate(cluster)
        except Skip as reason:
            pace.why_no_rate = str(reason)
    return pace


def _measure_rate(cluster: ClusterContext) -> tuple[float, int]:
    seen = cluster.seen
    if seen.settings.get("preemptmode", "OFF").upper() != "OFF":
        raise Skip("a stream of jobs could preempt one that starts meanwhile")
    if not (jobs := min(MAX_JOBS, seen.int_setting("maxarraysize", 1001))):
        raise Skip("MaxArraySize allows no array")
    placement = cluster.idle_placement()
    nodes = placement.nodes[:MAX_NODES]
    # Before 23.02, each task would need every node of a --nodelist.
    others = [node.name for node in cluster.nodes if placement.partition in node.partitions and node.name not in nodes]
    options = [*placement.options, *([f"--exclude={compress(others)}"] if others else [])]
    timed = time_short_jobs(cluster.slurm, str(placement.user), options, jobs, MAX_SECONDS)
    if timed.refusal or not timed.ended:
        raise Skip(f"Slurm refused the array: {timed.refusal}" if timed.refusal else "no task of the array ended")
    return round(timed.ended / timed.seconds, 1), len(nodes)


def judge(pace: Pace, _seen: Observations) -> Judgement:
    """Yields what was measured. The report gives the figures, beside those of the last run."""
    rate = f", and so was the job rate on {count(pace.nodes, 'node')}" if pace.jobs_per_second else ""
    why_not = f", but not the job rate, as {pace.why_no_rate}" if pace.why_no_rate else ""
    yield f"the wait of batch jobs was measured{rate}{why_not}"


CHECK = HeadCheck("scheduling", "Scheduling", observe, judge, (), when=(Phase.AFTER_JOB,))
