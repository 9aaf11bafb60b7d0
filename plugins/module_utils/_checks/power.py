"""The check that Slurm can power nodes up. It judges Slurm's own attempts, and powers up no node."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from .._base.reading import Reading
from .._probe.timeouts import Skip, attempt
from .._slurmconf.wording import count, hosts
from . import logs
from .engine.check import HeadCheck
from .engine.cluster_context import ClusterContext
from .engine.observations import Observations
from .engine.rules import FAILED, WARNING, Judgement, Rule
from .evidence.logged_errors import DAY_SECONDS

_NEXT_STEP = (
    "Read the log of {program}. To try it, run `scontrol update NodeName={sample!q} State=POWER_UP`, which may cost"
    " money. Then resume the nodes that are down."
)
PROGRAM_FAILS = Rule(
    "resume-failed",
    WARNING,
    "The ResumeProgram {program} has failed, and no node has come up since.",
    _NEXT_STEP,
    explains=("node-not-resumed", "node-down", "partition-dead", "jobs-wait", "jobs-held"),
)
NOT_RESUMED = Rule(
    "node-not-resumed",
    WARNING,
    "Slurm tried to power up {nodes}, and slurmd did not start there in time.",
    _NEXT_STEP,
    explains=("node-down", "partition-dead"),
    general=True,
)
# The second reason is ParallelCluster's.
_FAILED_TO_COME_UP = re.compile("ResumeTimeout|Failure when resuming nodes")
_PROGRAM_FAILED = re.compile(r"(?i)resume_?prog\w* .*(exit status|killed)")
_EITHER_PROGRAM_FAILED = re.compile("power_save: program (exit status|signaled)")  # Before 23.02.


@dataclass
class PowerSaving(Reading, tag="PowerSaving"):
    """The nodes that are powered down or on their way up, and the times after which an earlier failure is past."""

    asleep: list[str]
    program_changed: float
    last_came_up: float  # When a slurmd last started, on any node.


def observe(cluster: ClusterContext) -> PowerSaving:
    """Reads which nodes are powered down and why, and the ResumeProgram's failures in slurmctld's log.

    It powers up no node, so it cannot know of a program that fails until Slurm has run it.
    """
    if cluster.seen.controller_error:
        raise Skip(cluster.seen.no_jobs)
    if (program := cluster.seen.settings.get("resumeprogram", "(null)")) == "(null)":
        raise Skip("there is no ResumeProgram")
    return PowerSaving(
        [node.name for node in cluster.nodes if node.is_asleep],
        attempt(lambda: Path(program).stat().st_mtime).value or 0,
        max((node.slurmd_started_at or 0 for node in cluster.nodes), default=0),
    )


def no_node_is_up(seen: Observations) -> bool:
    """Whether every job has to wait for a node to be powered up."""
    power = seen.head_reading(CHECK)
    return bool(power and power.asleep) and all(node.away or node.broken for node in seen.nodes.values())


def judge(power: PowerSaving, seen: Observations) -> Judgement:
    """Yields a finding for Slurm's failed attempts. It is a failure if no node is up, and none has come up since."""
    since = max(power.program_changed, power.last_came_up, seen.started - DAY_SECONDS)
    lost = {
        name: node
        for name in power.asleep
        if _FAILED_TO_COME_UP.search((node := seen.nodes[name]).reason) and "down" in node.flags
    }
    words = {"program": seen.settings["resumeprogram"], "sample": next(iter(lost or power.asleep), "NODE")}
    if lost:
        states = (f"Slurm's state for {name}: {node.state}." for name, node in lost.items())
        is_last_attempt = any(node.since > since for node in lost.values())
        severity = FAILED if is_last_attempt and no_node_is_up(seen) else WARNING
        yield NOT_RESUMED.on(lost, *states, wide=False, **words).with_severity(severity)
    was_tried = lost or any("powering up" in seen.nodes[name].flags for name in power.asleep)
    failures = [
        logs.quote(seen.head, "slurmctld", line)
        for line in logs.lines_since(seen, seen.head, "slurmctld", since)
        if _PROGRAM_FAILED.search(line.text) or (was_tried and _EITHER_PROGRAM_FAILED.search(line.text))
    ]
    if failures and power.asleep:
        finding = PROGRAM_FAILS.on([seen.head], *failures, f"Not up: {hosts(power.asleep)}.", wide=True, **words)
        yield finding.with_severity(FAILED if no_node_is_up(seen) else WARNING)
    yield f"{count(len(power.asleep), 'node')} powered down, and no attempt to power one up is known to have failed"


CHECK: HeadCheck[PowerSaving] = HeadCheck("power", "Power saving", observe, judge, (PROGRAM_FAILS, NOT_RESUMED))
