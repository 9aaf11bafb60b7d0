"""The attempts of jobs that ran in the period, from accounting and from the controller's memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from operator import attrgetter

from trimtab._shared._slurm.client import Slurm
from trimtab._shared._slurm.job import Job
from trimtab._shared._slurm.listing import parse_seconds
from trimtab.cost.attempts import NEVER_SUSPENDED, expanded
from trimtab.cost.ledger import Interval
from trimtab.usage.measure import Use, held_in

_COLUMNS = (
    *("JobIDRaw", "JobID", "UID", "State", "ExitCode", "Eligible", "Start", "End", "Suspended", "NodeList"),
    *("AllocTRES", "Reason", "JobName"),
)
_END = _COLUMNS.index("End")
SLICES, _IDS_IN_A_QUESTION = 4, 2000


@dataclass
class Attempt(Use):
    """One attempt of a job. Its `start` and `end` are cut to the period, and `started` and `ended` are not."""

    display_id: str
    user: str
    name: str
    state: str  # sacct adds "by UID" to CANCELLED.
    exit_code: str
    nodelist: str
    tres: str
    reason: str  # The last thing that it waited for, other than free nodes and its turn.
    eligible: int
    started: int
    ended: int | None  # None while it runs.
    suspended: float  # In seconds, over its whole life. Slurm does not record when that was.
    is_resized: bool  # It goes on from an earlier record, in which the job had another size.

    @property
    def running_share(self) -> float:
        """The share of its time in which it was not suspended."""
        if not self.suspended:
            return 1
        return max(0, 1 - self.suspended / max(1, (self.ended or self.end) - self.started))


def recorded_attempts(slurm: Slurm, period: Interval, uid: int | None) -> list[Attempt]:
    """Returns the attempts that accounting has, of one user or of all."""
    since, until = period
    edges = sorted({since + (until - since) * part // SLICES for part in range(SLICES + 1)})
    slices = [_rows_that_end_in(slurm, one, period, uid) for one in zip(edges, edges[1:])]
    # sacct prints nothing until it has all its records. So the next slices are fetched while one is worked through.
    with ThreadPoolExecutor(2) as pool:
        first_rows = pool.map(lambda rows: list(islice(rows, 1)), slices)
        attempts = list(_from_rows(chain.from_iterable(map(chain, first_rows, slices)), period))
    _name_users(slurm, attempts)
    return attempts


def _rows_that_end_in(slurm: Slurm, part: Interval, period: Interval, uid: int | None) -> Iterator[list[str]]:
    """Yields the records that end in a part of the period. Those that have not ended count for its last part."""
    is_last = part[1] == period[1]
    # sacct leaves out what happened in the first and the last second.
    for row in slurm.accounting.attempts_between(max(period[0], part[0] - 1), part[1] + 1, _COLUMNS, uid=uid):
        end = int(row[_END]) if row[_END].isdecimal() else period[1]
        if part[0] <= end and (is_last or end < part[1]):
            yield row


def _name_users(slurm: Slurm, attempts: Sequence[Attempt]) -> None:
    """Replaces each attempt's uid by the user's name. sacct would look a name up anew for every job."""
    examples = {attempt.user: str(attempt.job) for attempt in attempts}
    names = {}
    for batch in range(0, len(examples), _IDS_IN_A_QUESTION):
        jobs = ",".join(islice(examples.values(), batch, batch + _IDS_IN_A_QUESTION))
        records = slurm.accounting.job_records(["UID", "User"], "--allocations", "--duplicates", f"--jobs={jobs}")
        names.update({record["UID"]: record["User"] for record in records if record["User"]})
    for attempt in attempts:
        attempt.user = names.get(attempt.user, attempt.user)


def remembered_attempts(queue: Iterable[Job], period: Interval, uid: int | None) -> list[Attempt]:
    """Returns the attempts in `ClusterView.queue`, of one user or of all."""
    rows = (_as_row(job) for job in queue if not job.is_waiting and uid in (None, job.uid))
    return list(_from_rows(rows, period))


def combine(
    recorded: Iterable[Attempt], remembered: Iterable[Attempt], knows_queue: bool
) -> tuple[list[Attempt], list[str]]:
    """Returns each attempt once, the earliest first, and the ids of the jobs whose record never ended.

    Accounting knows more of an attempt, but may not yet have its start or its end. A record without an end, of a job
    that the controller does not have, is left out: nobody knows how long it ran.
    """
    live = {attempt.job: attempt for attempt in remembered}
    attempts, runaways = [], []
    for attempt in recorded:
        same = live.get(attempt.job)
        if attempt.ended is not None:
            attempts.append(attempt)
            if same and attempt.state != "RESIZING" and attempt.started >= same.started:
                del live[attempt.job]
        elif same and (same.started <= attempt.started or same.state == "CONFIGURING"):
            del live[attempt.job]
            if same.ended is not None:
                attempt.state, attempt.exit_code = same.state, same.exit_code
                attempt.ended, attempt.end = same.ended, max(attempt.start, same.end)
            attempts.append(attempt)
        elif knows_queue:
            runaways.append(attempt.display_id)
        else:
            attempts.append(attempt)
    return sorted([*attempts, *live.values()], key=attrgetter("start")), runaways


def _as_row(job: Job) -> list[str]:
    """Returns the _COLUMNS as sacct would print them, but with the user's name."""
    fields, exit_code = job.fields, job.fields["exit_code"]
    if exit_code.isdecimal():  # Some releases print the status that wait() gave.
        exit_code = f"{int(exit_code) >> 8}:{int(exit_code) & 0x7F}"
    end = "" if job.is_active else fields["EndTime"]
    return [
        *(job.id, job.display_id, job.user, job.state, exit_code, fields["EligibleTime"], fields["StartTime"], end),
        *(NEVER_SUSPENDED, job.nodelist, fields["tres-alloc"], "", job.name),
    ]


def _from_rows(rows: Iterable[Sequence[str]], period: Interval) -> Iterator[Attempt]:
    since, until = period
    resized_at: dict[str, int] = {}
    for row in rows:
        job, display_id, user, state, exit_code, eligible, began, finish, suspended, nodelist, tres, reason, name = row
        if not began.isdecimal() or not nodelist or nodelist.startswith("None"):
            continue
        started, ended = int(began), int(finish) if finish.isdecimal() else None
        is_resized = job in resized_at
        if is_resized:  # If a resized job is requeued, its last record has the start of the whole job.
            started = max(started, resized_at.pop(job))
        if state == "RESIZING" and ended is not None:
            resized_at[job] = ended
        # This loop may run a million times, and a comparison is quicker than max and min.
        start = started if started > since else since
        end = ended if ended is not None and ended < until else until
        if end < start:
            continue
        ready = int(eligible) if eligible.isdecimal() and eligible != "0" else started
        yield Attempt(
            *(int(job), start, end, expanded(nodelist), held_in(tres)),
            *(display_id, user, name, state, exit_code, nodelist, tres, reason),
            *(ready, started, ended),
            suspended=0 if suspended == NEVER_SUSPENDED else parse_seconds(suspended),
            is_resized=is_resized,
        )
