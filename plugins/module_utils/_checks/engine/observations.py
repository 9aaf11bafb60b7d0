"""All the readings of one diagnosis."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..._base.reading import Answer, Reading, values_of
from ..._probe.request import Thresholds
from ..._slurm.authentication import uses_munge
from .check import HeadCheck, HostCheck
from .host import parse_controllers

R = TypeVar("R")
HOOKS = ("Prolog", "Epilog", "PrologSlurmctld", "EpilogSlurmctld", "TaskProlog", "TaskEpilog")
# What the probes have been able to do, by place and action. A value is 0, or when the action was first seen to fail.
Abilities = dict[str, dict[str, float]]


@dataclass
class NodeSummary(Reading, tag="Node"):
    """What the checks need to know of Slurm's record of a node."""

    state: str  # In words, with Slurm's reason.
    hostname: str
    address: str
    port: int = 6818
    gpus: int | None = 0
    broken: bool = False  # Slurm has taken it out, or cannot reach it.
    away: bool = False  # Powered down, or taken out by an admin. It is not looked at.
    reason: str = ""
    since: float = 0  # When it got that reason.
    partitions: str = ""
    memory: int = 0  # RealMemory, in MiB, if known.

    @property
    def flags(self) -> list[str]:
        """The parts of its state, such as `down` and `powered down`."""
        return self.state.partition(" (")[0].split("+")


@dataclass
class HostBaseline(Reading, tag="Baseline"):
    """When a host last passed, the digests of its facts then, and the errors that its daemons' starts had logged."""

    at: float
    digests: dict[str, str]
    errors_at_start: dict[str, list[str]] = field(default_factory=dict)  # By daemon, if its start was seen.


@dataclass
class FailedRun(Reading, tag="FailedRun"):
    """The last diagnosis with jobs, if it did not pass: its times, and the digests of the faulty hosts' facts then.

    A later diagnosis tells by it which logged errors its jobs caused, and whether anything has been changed since.
    """

    started: float = 0
    ended: float = 0
    digests: dict[str, dict[str, str]] = field(default_factory=dict)  # By host, then by group.


@dataclass
class Observations(Reading, tag="Seen"):
    """The cluster's settings and nodes, and each check's readings.

    A check's `judge` gets nothing else, so saved readings can be judged again.
    """

    head: str
    limits: Thresholds
    level: str = "quick"
    started: float = 0
    audit: bool = False
    scripts: list[str] = field(default_factory=list)
    # Slurm's settings by lower-case key, as the controller has them. If it does not answer, as the files do.
    settings: dict[str, str] = field(default_factory=dict)
    addresses: list[str] = field(default_factory=list)  # The head's.
    controller_error: str = ""
    pings: dict[str, bool] = field(default_factory=dict)  # By controller, the primary first.
    nodes: dict[str, NodeSummary] = field(default_factory=dict)
    partitions: dict[str, dict[str, str]] = field(default_factory=dict)
    ordinary_user: str | None = None  # The person whose jobs the probes would submit.
    user: str | None = None  # The account that did submit them.
    partition: str | None = None
    no_jobs: str = "no job was asked for"  # Why a check that needs a job has no answer.
    looked_inside: list[str] = field(default_factory=list)  # Nodes on which our program ran in a job.
    unfit: dict[str, str] = field(default_factory=dict)  # Nodes that took the job, but cannot run our program.
    to_visit: list[str] = field(default_factory=list)  # Nodes that Ansible should also read over SSH.
    no_agents: str = ""  # Why no agent could be asked.
    ended: float = 0
    mode: str = ""  # Whether the cluster is provisioned or adopted, if the command knows.
    named_rules: bool = True  # If false, only the general rules make findings.
    login_hosts: list[str] = field(default_factory=list)  # As the inventory names them.
    probe_jobs: list[str] = field(default_factory=list)  # The ids of the jobs that this diagnosis submitted.
    answers: dict[str, dict[str, Answer[Any]]] = field(default_factory=dict)  # By check, then by host.
    baseline: dict[str, HostBaseline] = field(default_factory=dict)  # By host.
    failed_run: FailedRun = field(default_factory=FailedRun)
    tables: dict[str, dict[str, str]] = field(default_factory=dict)  # The facts of now and then, by their digests.

    def head_reading(self, check: HeadCheck[R]) -> R | None:
        """Returns a head check's reading, or None if it has none yet."""
        answer: Answer[R] = self.answers.get(check.name, {}).get(self.head, Answer())
        return answer.value

    def host_readings(self, check: HostCheck[R]) -> dict[str, R]:
        """Returns a host check's readings, by the names of the hosts that gave one."""
        return values_of(self.answers.get(check.name, {}))

    def add(self, host: str, answers: dict[str, Answer[Any]], sent: float, received: float) -> None:
        """Records one host's answers by check, in place of any earlier ones. A node that is `away` is ignored."""
        if host == self.head or not (host in self.nodes and self.nodes[host].away):
            for name, answer in answers.items():
                answer.sent, answer.received = sent, received
                self.answers.setdefault(name, {})[host] = answer

    def add_missing(self, host: str, answers: dict[str, Answer[Any]], sent: float, received: float) -> None:
        """Records a host's answers for those checks for which it has given no reading yet."""
        known = {name for name, given in self.answers.items() if host in given and given[host].value is not None}
        self.add(host, {name: answer for name, answer in answers.items() if name not in known}, sent, received)

    def outliers(self, found: dict[str, R]) -> tuple[R | None, list[str]]:
        """Given a value for each host, returns the usual value and the hosts that differ from it.

        The usual value is the head node's, unless several other hosts all agree on another.
        """
        others = [value for host, value in found.items() if host != self.head]
        agreed = len(others) > 1 and all(value == others[0] for value in others) and others[0] != ""
        usual = others[0] if agreed else found.get(self.head)
        return usual, [host for host, value in found.items() if value != usual and usual is not None]

    @property
    def hooks(self) -> dict[str, list[str]]:
        """The paths of each kind of prolog and epilog. From 24.05, scontrol prints Prolog[0], Prolog[1] and so on."""
        named = [(key.partition("[")[0], value) for key, value in self.settings.items() if value != "(null)"]
        return {hook: paths for hook in HOOKS if (paths := [value for key, value in named if key == hook.lower()])}

    def site_hooks(self, *keys: str) -> list[tuple[str, str]]:
        """Returns the key and the path of each hook of these kinds that is the site's own, and not Trimtab's."""
        return [(key, path) for key in keys for path in self.hooks.get(key, ()) if "/trimtab/" not in path]

    @property
    def controllers(self) -> list[tuple[str, str]]:
        return parse_controllers(self.settings)

    @property
    def uses_munge(self) -> bool:
        return uses_munge(self.settings)

    def int_setting(self, key: str, default: int) -> int:
        """Returns the number that a setting starts with, as in `30 sec`. The key is in lower case."""
        found = re.match(r"\d+", self.settings.get(key, ""))
        return int(found[0]) if found else default
