"""Choosing nodes that a probe may use without getting in anyone's way. Pure functions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..errors import TrimtabError
from ..hostlist import compress
from ..scontrol_output import node_states

# Flags that say what a node is, and nothing against using it.
_HARMLESS = {"CLOUD", "DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE"}
BROKEN = {"DOWN", "UNKNOWN", "NOT_RESPONDING", "INVALID_REG", "INVAL"}


@dataclass(frozen=True)
class Choice:
    partition: str | None
    nodes: list[str]
    # Host lists of the nodes that were passed over, by the reason.
    unused: dict[str, str]
    # Whether every node is out of order, as against busy, reserved, powered down or drained on purpose.
    all_broken: bool


def choose(
    nodes: Sequence[dict[str, str]],
    partitions: Mapping[str, Mapping[str, str]],
    partition: str | None,
    max_nodes: int | None,
    reservation: str | None = None,
) -> Choice:
    """The idle, powered-up nodes of the partition given, or else of the open one that has the most."""
    if partition and partition not in partitions:
        raise TrimtabError(f"there is no partition {partition}; there are: {', '.join(partitions)}")
    free: dict[str, list[str]] = defaultdict(list)
    unused: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        if why := obstacle(node, reservation):
            unused[why].append(node["NodeName"])
        else:
            for name in node.get("Partitions", "").split(","):
                free[name].append(node["NodeName"])

    def usable(name: str) -> list[str]:
        limits = partitions[name]
        most = int(limits["MaxNodes"]) if limits.get("MaxNodes", "").isdigit() else None
        chosen = free[name][:most][:max_nodes]
        return chosen if limits.get("State") == "UP" and len(chosen) >= int(limits.get("MinNodes", 0)) else []

    candidates = [partition] if partition else list(partitions)
    best = max(candidates, key=lambda name: (len(usable(name)), partitions[name].get("Default") == "YES"), default=None)
    all_broken = bool(nodes) and all(node_states(n) & BROKEN and "CLOUD" not in node_states(n) for n in nodes)
    passed_over = {why: compress(names) for why, names in unused.items()}
    return Choice(best, usable(best) if best else [], passed_over, all_broken)


def is_registering(node: dict[str, str]) -> bool:
    """For a moment after slurmctld or slurmd starts, a sound node has no state yet."""
    return node_states(node) - _HARMLESS - {"NOT_RESPONDING"} == {"UNKNOWN"}


def obstacle(node: dict[str, str], reservation: str | None) -> str | None:
    states = node_states(node) - _HARMLESS - ({"RESERVED", "MAINTENANCE"} if reservation else set())
    if reservation and node.get("ReservationName", reservation) != reservation:
        return "in another reservation"
    if reservation and "RESERVED" not in node_states(node):
        return "outside the reservation"
    if states == {"IDLE"}:
        return None
    said = "+".join(sorted(states - {"IDLE"})).lower().replace("_", " ")
    return f"{said} ({node['Reason']})" if node.get("Reason") and states & {"DOWN", "DRAIN", "FAIL"} else said


def gpus_in_gres(node: dict[str, str]) -> int | None:
    """None where the GPUs are cut into MIG slices, whose number says nothing of the cards."""
    entries = [entry.split(":") for entry in re.sub(r"\(.*?\)", "", node.get("Gres", "")).split(",")]
    gpus = [entry for entry in entries if entry[0] == "gpu"]
    if any(re.search(r"\dg\.\d+gb", part) for entry in gpus for part in entry):
        return None
    return sum(int(entry[-1]) if entry[-1].isdecimal() else 1 for entry in gpus)
