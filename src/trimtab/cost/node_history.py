"""When each node was part of the cluster, powered down or out of service."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from trimtab._shared._slurm.accounting import EARLIEST
from trimtab._shared._slurm.node import Node
from trimtab._shared._slurm.node_events import ClusterEvent, NodeEvent
from trimtab._shared._slurmconf.wording import hosts
from trimtab.cost import uncertainty
from trimtab.cost.database import Database
from trimtab.cost.ledger import Interval, Ledger
from trimtab.cost.uncertainty import Uncertainty, overlaps

IntervalsByNode = dict[str, list[Interval]]


class NodeHistory:
    """The intervals in which each node was present, powered off or out of service, by the database's events.

    `uncertainties` lists where those events are missing, or disagree with the jobs that ran or the nodes' state now.
    """

    def __init__(
        self, database: Database, ledger: Ledger, period: Interval, now: int, nodes: Mapping[str, Node]
    ) -> None:
        self._database, self._ledger, self._period, self._now, self._nodes = database, ledger, period, now, nodes
        self.cluster_events: list[ClusterEvent] = []
        self.present: IntervalsByNode = defaultdict(list)
        self.powered_off: IntervalsByNode = defaultdict(list)
        self.out_of_service: IntervalsByNode = defaultdict(list)
        self.uncertainties: list[Uncertainty] = []
        if not database.hides("events"):
            self._read_events()
            return
        self.present.update({name: [period] for name in {*nodes, *ledger.nodes}})
        text = (
            "PrivateData in slurmdbd.conf hides from you when the nodes were in service; run this as root or a Slurm"
            " operator"
        )
        self.uncertainties.append(uncertainty.on_all_nodes(text, period, self.present))

    def _read_events(self) -> None:
        self.cluster_events = self._database.accounting.cluster_events(*self._period)
        self._read_membership()
        for event in self._database.accounting.node_events(*self._period):
            intervals = self.powered_off if event.switched_off else self.out_of_service
            intervals[event.node].append((event.start, event.end))

    def _read_membership(self) -> None:
        for event in self.cluster_events:
            for name in event.nodes:
                self.present[name].append((event.start, event.end))
        for gap in uncertainty.uncovered(((event.start, event.end) for event in self.cluster_events), self._period):
            if self._events_are_missing(gap):
                self._assume_present(gap)
        for name in self._ledger.nodes:
            if name not in self.present:
                self.present[name].append(self._period)
            # The database hears of a new node some minutes late, and the node's jobs must pay for those too.
            for gap in uncertainty.uncovered(self.present[name], self._period):
                self.present[name] += [
                    interval for interval, _size in self._ledger.attempts_on(name) if overlaps(interval, gap)
                ]

    def _events_are_missing(self, gap: Interval) -> bool:
        """Whether a time without cluster events is a hole in the records, and not simply before the cluster began."""
        began = self.cluster_events[0].start if self.cluster_events else self._now
        horizon = uncertainty.purge_horizon(self._database.settings.get("purgeeventafter", ""), self._now)
        if gap == self._period or gap[0] >= began or gap[0] < horizon:
            return True
        return self._ledger.first_start < gap[1] or self._database.usage_within(gap).reported > 0

    def _assume_present(self, gap: Interval) -> None:
        """Fills a gap in the cluster's events with the nodes of the next event, which are the best guess."""
        names = next((event.nodes for event in self.cluster_events if event.start >= gap[1]), list(self._nodes))
        for name in names:
            self.present[name].append(gap)
        since, until = map(uncertainty.format_time, gap)
        text = f"the database has no record of the cluster's nodes from {since} to {until}; choose another period"
        self.uncertainties.append(uncertainty.on_all_nodes(text, gap, {*names, *self._ledger.nodes}))

    def correct_power_downs(self, saves_power: bool) -> None:
        """Corrects the recorded power-downs where that can be done, and adds an uncertainty where it cannot."""
        unknown: IntervalsByNode = defaultdict(list)
        states = {name: node.states for name, node in self._nodes.items() if name in self.present}
        off_now = {name for name, state in states.items() if "POWERED_DOWN" in state}
        # Slurm reports a CLOUD node's power-down again by itself, so its long history need not be read.
        to_check = {
            name for name, state in states.items() if "CLOUD" not in state and (saves_power or self.powered_off[name])
        }
        if off_now:
            open_events = self._database.accounting.node_events(self._now, self._now + 1)
            to_check |= off_now - {event.node for event in open_events}
        if to_check:
            self._find_unrecorded_power_downs(to_check, off_now, unknown)
        for name in filter(self.powered_off.get, self._ledger.nodes):
            jobs = (interval for interval, _size in self._ledger.attempts_on(name))
            self.powered_off[name], contradicted = uncertainty.split_power_downs(self.powered_off[name], jobs)
            unknown[name] += contradicted
        unknown = {
            name: intervals
            for name, intervals in unknown.items()
            if any(overlaps(one, self._period) for one in intervals)
        }
        text = f"the database does not say when {hosts(unknown)} had power, so time without jobs may have cost nothing"
        self.uncertainties.append(Uncertainty(text, unknown))

    def _find_unrecorded_power_downs(
        self, names: Collection[str], off_now: Collection[str], unknown: IntervalsByNode
    ) -> None:
        """Reads all past events of these nodes, to find power-downs that no event covers. Adds to `unknown`."""
        events: dict[str, list[NodeEvent]] = {name: [] for name in names}
        for event in self._database.accounting.node_events(EARLIEST, self._now + 1, names):
            events.get(event.node, []).append(event)
        changes = self._database.accounting.cluster_change_times(self._now + 1)
        unrecorded: IntervalsByNode = {}
        for name, own in events.items():
            intervals = list(uncertainty.unrecorded_power_downs(own, changes, self._now))
            last_known = own[-1].end if own else 0
            if name in off_now and last_known < self._now and (last_known, self._now) not in intervals:
                unknown[name].append((self._last_job_end(name, last_known), self._now))
            if relevant := [interval for interval in intervals if overlaps(interval, self._period)]:
                unrecorded[name] = relevant
        if unrecorded:
            self._resolve_unrecorded(unrecorded, off_now, unknown)

    def _last_job_end(self, name: str, earliest: int) -> int:
        return max([earliest, *(interval[1] for interval, _size in self._ledger.attempts_on(name))])

    def _resolve_unrecorded(
        self, unrecorded: Mapping[str, Sequence[Interval]], off_now: Collection[str], unknown: IntervalsByNode
    ) -> None:
        """Decides whether each node stayed off after its power-down event was closed.

        A node that is still off and has run nothing did. Any other came on at an unknown time.
        """
        every = [interval for intervals in unrecorded.values() for interval in intervals]
        starts = self._database.job_starts(
            unrecorded, (min(interval[0] for interval in every), max(interval[1] for interval in every))
        )
        for name, intervals in unrecorded.items():
            for since, next_event in intervals:
                first_job = min((start for start in starts[name] if since <= start < next_event), default=None)
                if first_job is None and next_event == self._now and name in off_now:
                    self.powered_off[name].append((since, self._now))
                else:
                    unknown[name].append((since, first_job or next_event))
