"""The questions that only a bill puts to Slurm's database. The client runs the commands."""

from __future__ import annotations

import os
import pwd
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from trimtab._shared._base.errors import TrimtabError
from trimtab._shared._slurm.accounting import CpuUsage
from trimtab._shared._slurm.client import Slurm
from trimtab._shared._slurm.listing import parse_seconds
from trimtab._shared._slurmconf.hostlist import compress, expand
from trimtab.cost.ledger import HOUR, Interval

TIMEOUT_SECONDS = 600
_IDS_IN_A_COMMAND = 5000  # More would not fit in one argument.


class Database:
    """Slurm's accounting, with a timeout that allows for a long period. `accounting` answers the general questions."""

    def __init__(self, slurm: Slurm) -> None:
        self.accounting = slurm.with_timeout(TIMEOUT_SECONDS).accounting

    @cached_property
    def settings(self) -> dict[str, str]:
        """The settings that slurmdbd runs with, by lower-case key."""
        return self.accounting.config()

    def hides(self, kind: str) -> bool:
        """Whether PrivateData hides other users' `jobs`, or the nodes' `events`, from the caller."""
        return kind in self.settings.get("privatedata", "").lower() and self._caller_is_ordinary

    @cached_property
    def _caller_is_ordinary(self) -> bool:
        uid = os.geteuid()
        if uid == 0 or self.settings.get("slurmuser", "").endswith(f"({uid})"):
            return False
        with suppress(KeyError):
            return not self.accounting.is_operator(pwd.getpwuid(uid).pw_name)
        return True

    def seconds_suspended(self, job_ids: Collection[str], period: Interval) -> dict[tuple[str, int], int]:
        """Returns for how much of the period each attempt was suspended, by its job and its start within the period."""
        found, ids = {}, sorted(job_ids)
        for first in range(0, len(ids), _IDS_IN_A_COMMAND):
            options = ("--truncate", f"--jobs={','.join(ids[first : first + _IDS_IN_A_COMMAND])}")
            rows = self.accounting.attempts_between(*period, ("JobIDRaw", "Start", "Suspended"), *options)
            for job, start, suspended in rows:
                if start.isdecimal():
                    found[job, int(start)] = parse_seconds(suspended)
        return found

    def job_starts(self, nodes: Collection[str], period: Interval) -> dict[str, list[int]]:
        """Returns, for each of these nodes, the start of every attempt that ran on it in the period."""
        starts: dict[str, list[int]] = {name: [] for name in nodes}
        rows = self.accounting.attempts_between(*period, ("Start", "NodeList"), f"--nodelist={compress(sorted(nodes))}")
        for start, nodelist in rows:
            if start.isdecimal() and not nodelist.startswith("None"):
                for name in starts.keys() & expand(nodelist):
                    starts[name].append(int(start))
        return starts

    def usage_within(self, interval: Interval) -> CpuUsage:
        """Returns the sums for the whole hours inside the interval. They are zero if they are hidden or purged."""
        first_hour = (interval[0] + HOUR - 1) // HOUR * HOUR
        # In some time zones the database's hours begin at half past, so one hour is left out at the end.
        last_hour = interval[1] // HOUR * HOUR - HOUR
        with suppress(TrimtabError):
            if first_hour < last_hour:
                return self.accounting.cpu_usage(first_hour, last_hour)
        return CpuUsage()
