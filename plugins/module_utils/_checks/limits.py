"""The check that slurmd's hard resource limits, which no job can exceed, are high enough."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path

from .._base.reading import Reading
from .._hardware.traffic import rdma_bytes_sent
from .._probe.timeouts import Skip
from .._slurmconf.wording import count
from .engine.check import HostCheck
from .engine.host import Host
from .engine.observations import Observations
from .engine.rules import WARNING, Judgement, Rule

LOW = Rule(
    "limit-low",
    WARNING,
    "slurmd's limit on {what} is {value} on {nodes}, and jobs inherit it.",
    "On {node}, `systemctl cat slurmd` shows which file sets {setting}. Set it to infinity there, or with"
    " `systemctl edit slurmd` if none does, and restart slurmd.",
)
# The least that jobs commonly need, and systemd's name for it.
_NEEDS = {
    "open files": (1024, "LimitNOFILE"),
    "processes": (512, "LimitNPROC"),
    "locked memory": (64 << 20, "LimitMEMLOCK"),
    "stack size": (8 << 20, "LimitSTACK"),
    "address space": (1 << 40, "LimitAS"),
    "file size": (1 << 40, "LimitFSIZE"),
    "cpu time": (1 << 30, "LimitCPU"),
}


@dataclass
class SlurmdLimits(Reading, tag="Limits"):
    """Those of slurmd's limits that are low, and whether the node has an RDMA port."""

    low: dict[str, int]
    rdma: bool


def observe(host: Host) -> SlurmdLimits:
    """Reads /proc for the running slurmd."""
    if not (host.node and (process := host.daemon("slurmd"))):
        raise Skip("no running slurmd was seen")
    hard = re.findall(r"^Max ([a-z ]+?) {2,}\S+ +(\d+)", Path(f"/proc/{process.pid}/limits").read_text(), re.MULTILINE)
    return SlurmdLimits(
        {what: int(value) for what, value in hard if what in _NEEDS and int(value) < _NEEDS[what][0]},
        bool(rdma_bytes_sent()),
    )


def judge(found: dict[str, SlurmdLimits], _seen: Observations) -> Judgement:
    """Yields a finding for each low limit. Locked memory counts only with RDMA, or where other nodes have more."""
    most = max(limits.low.get("locked memory", math.inf) for limits in found.values())
    for host, limits in found.items():
        for what, value in limits.low.items():
            if what != "locked memory" or limits.rdma or value < most:
                yield LOW.on([host], what=what, value=f"{value:,}", setting=_NEEDS[what][1])
    yield f"slurmd's limits leave jobs room on {count(len(found), 'node')}"


CHECK = HostCheck("limits", "Limit", observe, judge, (LOW,))
