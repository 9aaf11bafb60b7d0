"""The little that the guard remembers of a pod and of a node."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trimtab.cordoner.fit import Ask
from trimtab.cordoner.pods import Object, Reference, amount, asks, parse_time, reference

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_UNPLACED = "Unschedulable"


class GpuPod(NamedTuple):
    reference: Reference
    version: str
    asks: Mapping[str, Ask]
    node: str = ""
    #: When its kubelet admitted it, or 0.
    started: float = 0
    nominated: str = ""
    #: Until it is bound, its node selector, required node affinity and tolerations, as JSON. Many pods share one text.
    wishes: str = ""
    #: Since when it has waited, if the scheduler's last try found it no node.
    unplaced_since: float = 0

    @classmethod
    def read(cls, pod: Object, resources: Sequence[str]) -> GpuPod:
        spec, status = pod["spec"], pod["status"]
        node, started = spec.get("nodeName", ""), status.get("startTime")
        terms = spec.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED, {}).get("nodeSelectorTerms", [])
        unplaced = (c.get("lastTransitionTime") for c in status.get("conditions", ()) if c.get("reason") == _UNPLACED)
        return cls(
            reference(pod),
            pod["metadata"]["resourceVersion"],
            asks(spec, resources),
            node,
            parse_time(started) if started else 0,
            status.get("nominatedNodeName", ""),
            "" if node else sys.intern(json.dumps([spec.get("nodeSelector", {}), terms, spec.get("tolerations", [])])),
            max(map(parse_time, filter(None, unplaced)), default=0),
        )


class GpuNode(NamedTuple):
    name: str
    allocatable: Mapping[str, int]
    labels: Mapping[str, str]
    #: Those that keep pods off.
    taints: tuple[Object, ...] = ()
    cordoned: bool = False
    uid: str = ""

    @classmethod
    def read(cls, node: Object, resources: Sequence[str]) -> GpuNode:
        offered = {name: amount(node["status"].get("allocatable", {}), name) for name in resources}
        return cls(
            node["metadata"]["name"],
            {name: count for name, count in offered.items() if count},
            {sys.intern(key): sys.intern(value) for key, value in node["metadata"].get("labels", {}).items()},
            tuple(taint for taint in node["spec"].get("taints", []) if taint["effect"] != "PreferNoSchedule"),
            node["spec"].get("unschedulable", False),
            node["metadata"]["uid"],
        )
