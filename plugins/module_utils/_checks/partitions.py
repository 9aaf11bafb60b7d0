"""The check that each partition has a working node, and that the one that users' jobs go to takes jobs."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from .._base.reading import Reading
from .._probe.timeouts import Skip
from .._slurm.listing import parse_minutes
from .._slurm.scontrol_output import names_in
from .._slurmconf.wording import count, grouped, hosts
from .engine.check import HeadCheck
from .engine.cluster_context import ClusterContext
from .engine.observations import NodeSummary, Observations
from .engine.rules import FAILED, WARNING, Judgement, Rule

DEAD = Rule(
    "partition-dead",
    FAILED,
    "The partition {name} has no working node.",
    "`sinfo -R` has the reasons. Fix them, then run `scontrol update NodeName={hostlist!q} State=RESUME`.",
    symptom=True,
    general=True,
)
EMPTY = replace(
    DEAD,
    cause="The default partition, {name}, has no node.",
    next_step="Give it Nodes= in slurm.conf.",
    explains=("job-refused",),
)
CLOSED = Rule(
    "partition-closed",
    FAILED,
    "The partition {name} is {state}, so no new job starts in it.",
    "Run `scontrol update PartitionName={name!q} State=UP`, and correct slurm.conf if it says otherwise.",
    explains=("job-refused", "jobs-wait", "ability-lost"),
    general=True,
)
NO_DEFAULT = Rule(
    "no-default-partition",
    WARNING,
    "The only partition, {name}, is not the default, so a job that names none is refused.",
    "Give it Default=YES in slurm.conf.",
)
UNUSABLE = Rule(
    "partition-unusable",
    FAILED,
    "The partition {name} has {limits}, so a job that asks for nothing special never starts.",
    "Correct that in slurm.conf, and run `scontrol reconfigure`.",
    explains=("job-refused", "job-never-starts", "jobs-wait"),
)
RESERVED = Rule(
    "all-reserved",
    WARNING,
    "Every node is in a reservation, so no other job starts.",
    "`scontrol show reservation` says whose it is and when it ends. To probe within it, set probe_reservation.",
)


@dataclass
class PartitionNodes(Reading, tag="Members"):
    """Each partition's nodes, the partition that the admin named, and whether they named a reservation."""

    nodes: dict[str, list[str]]
    named: str | None
    in_reservation: bool


def observe(cluster: ClusterContext) -> PartitionNodes:
    """Reads each partition's state and nodes from slurmctld."""
    if cluster.seen.controller_error:
        raise Skip(cluster.seen.no_jobs)
    members = {name: names_in(found.get("Nodes", "")) for name, found in cluster.seen.partitions.items()}
    return PartitionNodes(members, cluster.request.partition, bool(cluster.request.reservation))


def judge(members: PartitionNodes, seen: Observations) -> Judgement:
    """Yields a finding for each partition in which no job can start.

    A partition that an admin has closed is no fault while users' jobs go to another.
    """
    states = {name: seen.partitions.get(name, {}).get("State", "UP") for name in members.nodes}
    defaults = [name for name, found in seen.partitions.items() if found.get("Default") == "YES"]
    for name, names in members.nodes.items():
        nodes = {node: seen.nodes[node] for node in names if node in seen.nodes}
        if states[name] != "UP":
            if name in ([members.named] if members.named else defaults) or "UP" not in states.values():
                yield CLOSED.on([seen.head], name=name, state=states[name])
        elif nodes and all(map(_is_out, nodes.values())):
            reasons = [f"{hosts(alike)}: {state}." for state, alike in grouped(nodes, lambda node: node.state).items()]
            yield DEAD.on([node for node in nodes if nodes[node].broken] or nodes, *reasons[:5], name=name)
        elif names and (limits := _contradiction(seen.partitions.get(name, {}), len(names))):
            yield UNUSABLE.on([seen.head], name=name, limits=limits).with_severity(
                FAILED if name in defaults else WARNING
            )
        elif not names and name in defaults and seen.nodes:
            yield EMPTY.on([seen.head], name=name)
    if len(seen.partitions) == 1 and not defaults and seen.settings.get("jobsubmitplugins", "(null)") == "(null)":
        yield NO_DEFAULT.on([seen.head], name=min(seen.partitions))
    reserved = all(re.search("reserved|maintenance", node.state) for node in seen.nodes.values())
    if seen.nodes and reserved and not members.in_reservation:
        yield RESERVED.on(seen.nodes)
    yield f"{count(len(members.nodes), 'partition')}, and each that is up has a working node"


def _contradiction(limits: dict[str, str], size: int) -> str:
    """Returns the partition's limits that no plain job can meet, in words, or an empty string."""
    usual, most = (parse_minutes(limits.get(key, "")) for key in ("DefaultTime", "MaxTime"))
    if usual and most is not None and usual > most:
        return f"DefaultTime={limits['DefaultTime']}, which is over its MaxTime={limits['MaxTime']}"
    if int(limits.get("MinNodes", 0)) > size:
        return f"MinNodes={limits['MinNodes']}, and only {count(size, 'node')}"
    return "MaxNodes=0" if limits.get("MaxNodes") == "0" else ""


def _is_out(node: NodeSummary) -> bool:
    return bool({"down", "drain", "fail"} & set(node.flags)) or (node.broken and node.state != "unknown")


CHECK = HeadCheck("partitions", "Partition", observe, judge, (DEAD, EMPTY, CLOSED, NO_DEFAULT, UNUSABLE, RESERVED))
