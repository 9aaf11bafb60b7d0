"""What a phase of a change tells its caller. Unlike the plan, none of it is secret."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from .._slurmconf.wording import host_range
from .fingerprint import Fingerprint
from .plan import HostReport

RECOVERED = "this host had missed the end of an earlier change, which was finished or undone here first"
CAUSES_SHOWN = 5


@dataclass(frozen=True)
class HostSummary:
    """What a change has done on one host, for the summary at the end of the run."""

    changes: Sequence[str]
    restarted: Sequence[str]
    warnings: Sequence[str]

    @classmethod
    def of(cls, report: HostReport, restarted: Iterable[str] = (), more_warnings: Iterable[str] = ()) -> HostSummary:
        changes = report.changes
        if not changes and report.plan.action != "none":
            changes = ["slurmctld's loaded configuration"]
        return cls(changes, list(restarted), list(dict.fromkeys([*report.plan.warnings, *more_warnings])))


@dataclass(frozen=True)
class Outcome:
    """The result of one phase, from which its Ansible task's result is made."""

    skipped: bool = False
    changed: bool = False
    diffs: Sequence[Mapping[str, str]] = ()
    # Whether the host first closed a change that the other hosts had ended without it.
    recovered: bool = False
    # What became of an interrupted run's change, if that is what the phases have ended. The request is still to come.
    recovery: str | None = None
    # Whether the phases that follow have anything to do. None from a phase that does not decide that.
    has_work: bool | None = None
    # Whether the change has failed, and must be rolled back.
    must_roll_back: bool = False
    # What was not written, and what it waits for.
    pending: Sequence[str] = ()
    summary: HostSummary | None = None
    # Of the host's files after the commit.
    fingerprint: Fingerprint | None = None

    @classmethod
    def showing(cls, report: HostReport) -> Outcome:
        """Returns the outcome that shows a host's plan to the admin."""
        return cls(changed=report.changed, diffs=report.diffs, recovered=report.recovered)

    @classmethod
    def of_recovery(cls, failure: str | None) -> Outcome:
        """Returns the outcome for an interrupted run's change, which was undone unless `failure` is None."""
        ending = "finished" if failure is None else "undone"
        because = f", because its test failed: {failure}" if failure else ""
        return cls(changed=True, recovery=f"an earlier run was interrupted, and its change is now {ending}{because}")


SKIPPED = Outcome(skipped=True)


def group_by_cause(failures: Mapping[str, str]) -> str:
    """Returns each cause once, with its hosts. Their logs differ in times and pids, so only the first is shown."""
    hosts: dict[str, list[str]] = defaultdict(list)
    for host, failure in failures.items():
        hosts[failure.partition("\n")[0]].append(host)
    groups = list(hosts.values())
    lines = [f"{host_range(names)}: {failures[names[0]]}" for names in groups[:CAUSES_SHOWN]]
    if rest := [host for names in groups[CAUSES_SHOWN:] for host in names]:
        lines.append(f"and for other causes: {host_range(rest)}")
    return "\n".join(lines)
