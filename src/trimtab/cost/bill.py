"""Making a period's bill from the job attempts and node events in Slurm's database."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from trimtab._shared._base.errors import TrimtabError
from trimtab._shared._base.text import join_first_few
from trimtab._shared._slurm.client import Slurm
from trimtab._shared._slurm.listing import parse_amount
from trimtab._shared._slurm.node import Node
from trimtab._shared._slurm.tres import count_gpus
from trimtab._shared._slurmconf import records
from trimtab._shared._slurmconf.accounting import uses_slurmdbd
from trimtab._shared._slurmconf.config import Config
from trimtab._shared._slurmconf.hostlist import compress
from trimtab._shared._slurmconf.releases import parse_version
from trimtab._shared._slurmconf.wording import hosts
from trimtab.cost import attempts, prices, uncertainty
from trimtab.cost.attempts import KINDS, SuspendedAttempt
from trimtab.cost.database import Database
from trimtab.cost.ledger import BilledNode, Interval, Ledger, Resources
from trimtab.cost.node_history import NodeHistory
from trimtab.cost.sizes import resources_of
from trimtab.cost.uncertainty import Uncertainty, overlaps
from trimtab.cost.use import NOTHING_KNOWN, UseOfLines, use_of_lines

_COLUMNS = {"user": "User", "account": "Account", "project": "Comment", "job": "JobID"}
GROUPS = tuple(_COLUMNS)
# The first Slurm release whose accounting records when nodes are powered down.
FIRST_TO_RECORD_POWER = (21, 8)


class BillLine(NamedTuple):
    """One line of a bill. `kind` is one of KINDS, or else idle, drained or unknown."""

    name: str
    kind: str
    cost: float
    node_hours: float
    # The parts of the cost that paid for what the jobs are known to have used, and to have held without using it.
    used_cost: float = 0
    unused_cost: float = 0

    @property
    def use_shares(self) -> tuple[float, float] | None:
        """The shares of the cost that went unused and whose use is unknown, or None if nothing is known of it."""
        if not self.used_cost + self.unused_cost:
            return None
        return self.unused_cost / self.cost, max(0, 1 - (self.used_cost + self.unused_cost) / self.cost)


class Bill(NamedTuple):
    """What a period cost. The jobs' lines are kept as four parallel columns, as there may be a million of them."""

    period: Interval
    by: str  # One of GROUPS.
    names: Sequence[str]
    kinds: Sequence[int]  # Indexes into KINDS.
    costs: Sequence[float]
    hours: Sequence[float]
    unused: Mapping[str, Sequence[float]]  # The cost and the node-hours of each kind of time that no job claimed.
    warnings: Sequence[str]  # Each is a reason why the bill may be wrong.
    unpriced: Sequence[str]  # The nodes that are left out, as they have no price.
    use: UseOfLines = NOTHING_KNOWN

    @property
    def total(self) -> float:
        return sum(self.costs) + sum(cost for cost, _hours in self.unused.values())

    def lines(self) -> Iterator[BillLine]:
        """Yields the jobs' lines, the dearest first, and then those for the time that no job used."""
        for index in sorted(range(len(self.names)), key=self.costs.__getitem__, reverse=True):
            name, kind = self.names[index], KINDS[self.kinds[index]]
            label = name if kind == "work" else f"{name} ({kind})"
            yield BillLine(label, kind, self.costs[index], self.hours[index], *self.use.of_line(index))
        for kind, (cost, hours) in self.unused.items():
            yield BillLine(f"({kind})", kind, cost, hours)


def make_bill(slurm: Slurm, settings: prices.Settings, period: Interval, by: str, key: str) -> Bill:
    """Returns the period's bill, with a line for each user, account, project or job, as `by` says.

    `key` is the key in a job's comment that names its project.
    """
    config = slurm.config()
    if not uses_slurmdbd(config):
        raise TrimtabError("this cluster has no accounting, so past jobs are not known; it needs slurmdbd")
    database, ledger = Database(slurm), Ledger(period)
    now = max(int(time.time()), period[1])
    shown_nodes = {node.name: node for node in slurm.nodes()}
    nodes = {**_nodes_in_slurm_conf(slurm), **shown_nodes}
    node_sizes = {name: resources_of(node.field("CfgTRES")) for name, node in nodes.items()}

    # What the jobs held.
    queue = {job.id: job for job in slurm.jobs(include_ended=True)}
    rows = database.accounting.attempts_between(*period, [*attempts.SACCT_COLUMNS, _COLUMNS[by]])
    entered = attempts.enter_attempts(rows, ledger, period, by, key, queue, node_sizes)
    uncertainties = [
        uncertainty.runaways(entered.runaways, period),
        uncertainty.unrecorded((queue[job] for job in entered.unrecorded), period, now),
        _enter_suspended(entered.suspended, database, ledger, period, now),
    ]

    # What the nodes cost, and when.
    history = NodeHistory(database, ledger, period, now, shown_nodes)
    if not database.hides("events"):
        history.correct_power_downs(_saves_power(config))
        uncertainties.append(uncertainty.resized_nodes(ledger, database.accounting.cluster_events(period[0], now + 1)))
    priced = prices.price_of_each_node(settings.prices, history.present, nodes)
    sizes = {name: node_sizes.get(name, Resources()) for name in priced}
    uncertainties.append(_recover_sizes(sizes, database, ledger, period))
    gpu_nodes = {name: size for name, size in sizes.items() if name in nodes and count_gpus(nodes[name].gres)}
    tracked_tres = config.get("accountingstoragetres", "")
    uncertainties.append(uncertainty.untracked_gpus(ledger, gpu_nodes, tracked_tres, history.cluster_events))
    uncertainties += [*_missing_records(database, ledger, period, now, config, priced), *history.uncertainties]

    def billed_node(name: str) -> BilledNode:
        unknown = [item.intervals.get(name, ()) for item in uncertainties if item.unclaimed_is_unknown]
        return BilledNode(
            price=priced.get(name, 0),
            size=sizes.get(name, Resources()),
            present=history.present[name],
            powered_off=history.powered_off[name],
            out_of_service=history.out_of_service[name],
            unknown=list(chain.from_iterable(unknown)),
        )

    without_price = history.present.keys() - priced.keys()
    unpriced = sorted(name for name in without_price if ledger.was_ever_powered(billed_node(name)))
    warnings = [item.text for item in uncertainties if _concerns(item, priced, period)]
    if unpriced:
        warnings.append(f"cost_prices has no price for {compress(unpriced)}, so the bill leaves that out")
    if by == "project" and not _keeps_comments(config):
        warnings.append(
            "Slurm keeps no job comments, so jobs have no project; to have those of later jobs kept, add"
            " `AccountingStoreFlags: job_comment` to slurm_settings and run site.yml"
        )
    costs, hours, unused = ledger.divide_costs({name: billed_node(name) for name in priced}, len(entered.names))
    use = use_of_lines(ledger, entered, database, config, period)
    return Bill(period, by, entered.names, entered.kinds, costs, hours, unused, warnings, unpriced, use)


def _concerns(item: Uncertainty, nodes: Collection[str], period: Interval) -> bool:
    """Whether the uncertainty touches any of these nodes within the period."""
    return any(
        overlaps(interval, period)
        for name, intervals in item.intervals.items()
        if name in nodes
        for interval in intervals
    )


def _saves_power(config: Mapping[str, str]) -> bool:
    return config.get("suspendprogram", "(null)") != "(null)"


def _keeps_comments(config: Mapping[str, str]) -> bool:
    """Whether the database stores jobs' comments. Before 21.08 the setting had a name of its own."""
    return (
        "job_comment" in config.get("accountingstoreflags", "").lower()
        or config.get("accountingstorejobcomment") == "Yes"
    )


def _enter_suspended(
    suspended: Sequence[SuspendedAttempt], database: Database, ledger: Ledger, period: Interval, now: int
) -> Uncertainty:
    """Enters the attempts that were suspended, and returns the uncertainty about how long they ran."""
    # sacct leaves out a suspension that has not ended, or that slurmdbd has purged.
    unclear = {
        attempt.job
        for attempt in suspended
        if attempts.billable_time(attempt, period, now).may_have_run and not attempt.still_suspended
    }
    if unclear and uncertainty.purge_horizon(database.settings.get("purgesuspendafter", ""), now) > period[0]:
        unclear = set()
    within = database.seconds_suspended(unclear, period)
    jobs, intervals = [], {}
    for attempt in suspended:
        seconds = within.get((attempt.job, max(attempt.interval[0], period[0])))
        share = attempts.billable_time(attempt, period, now, seconds)
        ledger.add_suspended(share, attempt.nodes)
        if share.may_have_run:
            jobs.append(attempt.job)
            intervals.update({name: [share.interval] for name in attempt.nodes})
    text = f"job {join_first_few(jobs)} was suspended, and the database does not say for how much of this period"
    return Uncertainty(text, intervals, unclaimed_is_unknown=False)


def _missing_records(
    database: Database, ledger: Ledger, period: Interval, now: int, config: Mapping[str, str], nodes: Collection[str]
) -> Iterator[Uncertainty]:
    """Yields an uncertainty for each kind of record that the database has dropped, hides or never had."""
    for key in ("PurgeJobAfter", "PurgeEventAfter"):
        yield uncertainty.purged(key, database.settings.get(key.lower(), ""), now, nodes)
    # An admin can also purge by hand. Any job that ended before the oldest one left may then be gone.
    if database.usage_within((period[0], ledger.first_start)).allocated:
        until = ledger.first_end
        text = f"the database has lost jobs that ran before {uncertainty.format_time(until)}; give a later --since"
        yield uncertainty.on_all_nodes(text, (period[0], until), nodes)
    if "nojobs" in config.get("accountingstorageenforce", "").lower():
        yield uncertainty.on_all_nodes("AccountingStorageEnforce has nojobs, so Slurm records no jobs", period, nodes)
    if database.hides("jobs"):
        text = "PrivateData in slurmdbd.conf hides other users' jobs from you; run this as root or a Slurm operator"
        yield uncertainty.on_all_nodes(text, period, nodes)
    if (
        _saves_power(config)
        and "slurm_version" in config
        and parse_version(config["slurm_version"]) < FIRST_TO_RECORD_POWER
    ):
        yield uncertainty.on_all_nodes("Slurm before 21.08 does not record when nodes are powered down", period, nodes)


def _recover_sizes(sizes: dict[str, Resources], database: Database, ledger: Ledger, period: Interval) -> Uncertainty:
    """Fills in the sizes of nodes that have left the cluster, and returns the uncertainty about the rest."""
    departed = {name for name in ledger.nodes & sizes.keys() if not any(sizes[name])}
    can_ask = departed and not database.hides("events")
    former = database.accounting.last_known_tres(departed, period[1]) if can_ask else {}
    sizes.update({name: resources_of(former[name]) for name in departed & former.keys()})
    unknown = {name: [period] for name in departed - former.keys()}
    text = f"Slurm no longer knows the size of {hosts(unknown)}, so each job there is billed for the whole node"
    return Uncertainty(text, unknown, unclaimed_is_unknown=False)


def _nodes_in_slurm_conf(slurm: Slurm) -> dict[str, Node]:
    """Returns the features and sizes that slurm.conf gives the nodes, in the form in which scontrol would show them.

    scontrol hides FUTURE nodes, and in 22.05 also cloud nodes that are powered down.
    """
    found = {}
    with suppress(TrimtabError, OSError):  # Then they have only their names, and any without a price is named.
        for name, line in (Config.load(slurm.conf).nodes if slurm.conf else {}).items():
            cpus = line.get("CPUs") or records.cores(line) * int(parse_amount(line.get("ThreadsPerCore", "1")))
            gres = line.get("Gres", "")
            tres = f"cpu={cpus},mem={line.get('RealMemory', 1)},gres/gpu={count_gpus(gres)}"
            features = line.get("Features", "")
            found[name] = Node({"NodeName": name, "AvailableFeatures": features, "CfgTRES": tres, "Gres": gres})
    return found
