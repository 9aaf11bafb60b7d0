"""The accounting database, as sacct and sacctmgr show it. Get one from `Slurm.accounting`."""

from __future__ import annotations

import shlex
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._base.errors import TrimtabError
from .._slurmconf.hostlist import compress, expand
from . import listing
from .installation import Installation
from .node_events import ClusterEvent, NodeEvent, event_end
from .scontrol_output import parse_config

EARLIEST = 86400  # The earliest time to ask for, as Slurm takes the time 0 for "not given".
_WRITE_SECONDS = 600
# What sacctmgr says, and fails with, if a command has nothing to do or must wait for another.
_NO_EFFECT = ("Nothing modified", "Nothing deleted", "can not remove the default account")
_FIRST_WITH_COLUMN = {"SubmitLine": (21, 8), "LimitFactor": (21, 8), "Licenses": (23, 2)}
_FIRST_TO_RECORD_OUTPUT = (24, 5)
_UTC = {"TZ": "UTC"}  # Times are given in UTC, because a local time may occur twice.


class CpuUsage(NamedTuple):
    """The cluster's CPU-seconds in some period."""

    allocated: int = 0  # Those that jobs held.
    reported: int = 0  # All that the cluster had.


@dataclass(frozen=True)
class Accounting:
    """Every method raises TrimtabError if slurmdbd does not answer."""

    slurm: Installation

    def table(
        self, what: Sequence[str], columns: Sequence[str], env: Mapping[str, str] | None = None
    ) -> list[list[str]]:
        """Returns the rows of `sacctmgr show WHAT`. Only the last column may hold free text, of one line.

        A column that this release does not have is empty.
        """
        if (known := self.known_columns(columns)) != list(columns):
            by_column = (dict(zip(known, row)) for row in self.table(what, known, env))
            return [[row.get(column, "") for column in columns] for row in by_column]
        query = ("--noheader", "--parsable2", "show", *what, f"format={','.join(columns)}")
        done = self.slurm.run("sacctmgr", *query, env=env, check=False)
        if done.returncode or self._reports_failure(done.stderr):
            raise TrimtabError(f"`sacctmgr show {what[0]}` failed: {done.stderr.strip() or done.stdout.strip()}")
        rows = (line.split("|", len(columns) - 1) for line in done.stdout.removesuffix("\n").split("\n"))
        return [row for row in rows if len(row) == len(columns)] if done.stdout else []

    def change(self, *command: str) -> str:
        """Runs one of sacctmgr's `add`, `modify` and `delete` commands, and returns an empty string if it took effect.

        If it had nothing to do, or would remove a user's default account too early, sacctmgr's message is returned.
        """
        done = self.slurm.run("sacctmgr", "--immediate", *command, timeout=_WRITE_SECONDS, check=False)
        if not done.returncode:
            return ""
        message = " ".join((done.stderr + done.stdout).split())[:600]
        if not any(words in message for words in _NO_EFFECT):
            raise TrimtabError(f"`sacctmgr {shlex.join(command)[:300]}` failed: {message}")
        return message

    def load(self, text: str) -> str:
        """Runs `sacctmgr load` on a file with this text, and returns what `change` does."""
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="trimtab-", suffix=".cfg") as file:
            file.write(text)
            file.flush()
            return self.change("load", f"file={file.name}")

    def config(self) -> dict[str, str]:
        """Returns the settings that slurmdbd runs with, by lower-case key."""
        own_section = self.slurm.run("sacctmgr", "show", "config").stdout.partition("SlurmDBD configuration")[2]
        return {key.lower(): value for key, value in parse_config(own_section).items()}

    def clusters(self) -> list[str]:
        """Returns the names of the clusters in the database, in lower case."""
        return [name.lower() for (name,) in self.table(["clusters"], ["Cluster"])]

    def accounts_by_user(self, cluster: str) -> dict[str, set[str]]:
        """Returns the accounts in which each user has an association on this cluster."""
        accounts: dict[str, set[str]] = {}
        for user, account in self.table(["associations", f"cluster={cluster.lower()}"], ["User", "Account"]):
            if user:
                accounts.setdefault(user, set()).add(account)
        return accounts

    def has_changed_since(self, since: int) -> bool:
        """Whether anyone has added, changed or removed an account, a user or a QOS since that time."""
        actions = self.table(["transactions", f"start={_timestamp(since)}"], ["Action"], env=_UTC)
        return any("Clusters" not in action for (action,) in actions)  # slurmctld registers anew at each start.

    def is_operator(self, user: str) -> bool:
        """Whether the user's AdminLevel lets them see what PrivateData hides from others."""
        levels = self.table(["user", f"name={user}"], ["AdminLevel"])
        return any(level in ("Operator", "Administrator") for (level,) in levels)

    def job_records(self, columns: Sequence[str], *options: str) -> list[dict[str, str]]:
        """Returns the rows of sacct, by column. A value that Slurm lacks is an empty string."""
        return listing.sacct(self.slurm, columns, *options)

    def known_columns(self, columns: Iterable[str]) -> list[str]:
        """Returns those of the columns that this release's sacct or sacctmgr has."""
        return [
            one for one in columns if one not in _FIRST_WITH_COLUMN or self.slurm.version >= _FIRST_WITH_COLUMN[one]
        ]

    def attempts_between(
        self, since: int, until: int, columns: Sequence[str], *options: str, uid: int | None = None
    ) -> Iterator[list[str]]:
        """Yields a row for each attempt in the period, of one user or of all, without holding them all in memory."""
        everything = ("--local", "--allusers" if uid is None else f"--uid={uid}", "--allocations", "--duplicates")
        period = (f"--starttime={_timestamp(since)}", f"--endtime={_timestamp(until)}")
        return listing.sacct_rows(self.slurm, columns, *everything, *period, *options, env=_UTC)

    def job_paths(self, job_id: str) -> dict[str, str]:
        """Returns the WorkDir of a job's last attempt and, where the database keeps them, its StdOut and StdErr."""
        return self.paths_of_jobs([job_id]).get(job_id, {})

    def paths_of_jobs(self, job_ids: Sequence[str]) -> dict[str, dict[str, str]]:
        """Returns what `job_paths` does for several jobs, by each job's own number."""
        columns, options = ["JobIDRaw", "WorkDir"], ["--allocations", f"--jobs={','.join(job_ids)}"]
        if self.slurm.version >= _FIRST_TO_RECORD_OUTPUT:
            columns += ["StdOut", "StdErr"]
            options.append("--expand-patterns")
        return {row["JobIDRaw"]: row for row in self.job_records(columns, *options)}

    def node_events(self, since: int, until: int | None = None, nodes: Collection[str] = ()) -> list[NodeEvent]:
        """Returns the events that overlap the period, oldest first, of the given nodes or else of all."""
        rows = self._events("node", since, until, ["NodeName", "StateRaw", "Reason"], nodes)
        return sorted(
            NodeEvent(int(start), event_end(end), name, int(state), reason)
            for start, end, name, state, reason in rows
            if start.isdecimal() and state.isdecimal()  # A reason may run over several lines.
        )

    def last_known_tres(self, nodes: Collection[str], until: int) -> dict[str, str]:
        """Returns the resources that each node had at its last event. It may have left the cluster since."""
        rows = sorted(self._events("node", EARLIEST, until, ["NodeName", "TRES"], nodes), key=lambda row: int(row[0]))
        return {name: tres for _start, _end, name, tres in rows}

    def cluster_events(self, since: int, until: int) -> list[ClusterEvent]:
        """Returns the cluster's nodes and resources over the period, oldest first."""
        rows = self._events("cluster", since, until, ["ClusterNodes", "TRES"])
        # An event without nodes only says that slurmctld was disconnected.
        return sorted(
            ClusterEvent(int(start), event_end(end), expand(nodes), tres) for start, end, nodes, tres in rows if nodes
        )

    def cluster_change_times(self, until: int) -> set[int]:
        """Returns every time at which the cluster's nodes or resources changed."""
        rows = self._events("cluster", EARLIEST, until, ["StateRaw"])
        return {int(start) for start, _end, state in rows if state in ("", "0")}

    def cpu_usage(self, since: int, until: int) -> CpuUsage:
        """Returns sreport's hourly sums, which outlive the records that they were made from. Give it whole hours."""
        options = ("--local", "--noheader", "--parsable2", "--tres=cpu", "-t", "seconds")
        query = ("cluster", "utilization", f"start={_timestamp(since)}", f"end={_timestamp(until)}")
        printed = self.slurm.run("sreport", *options, *query, "format=Allocated,Reported", env=_UTC).stdout
        allocated, _bar, reported = printed.strip().partition("|")
        return CpuUsage(int(allocated), int(reported)) if allocated.isdecimal() and reported.isdecimal() else CpuUsage()

    def _reports_failure(self, stderr: str) -> bool:
        """Whether sacctmgr failed although it exited with 0, as it may if it loses its connection half way.

        It also calls harmless flaws in slurm.conf errors. It prints those even for `--version`, so they do not count.
        """
        errors = {line for line in stderr.splitlines() if "error" in line}
        if errors:
            errors -= set(self.slurm.run("sacctmgr", "--version", check=False).stderr.splitlines())
        return bool(errors)

    def _events(
        self, kind: str, since: int, until: int | None, columns: Sequence[str], nodes: Collection[str] = ()
    ) -> list[list[str]]:
        """Returns rows that begin with each event's start and end."""
        what = ["event", f"event={kind}", f"start={_timestamp(since)}"]
        if until is not None:
            what.append(f"end={_timestamp(until)}")
        if nodes:
            what.append(f"nodes={compress(sorted(nodes))}")
        return self.table(what, ["Start", "End", *columns], env=_UTC)


def _timestamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
