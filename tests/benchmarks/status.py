"""`trimtab status` for a day of 100,000 jobs on 2,000 nodes: its time, memory and sums, and a month's history."""

import json
import statistics
import sys

from tests.harness.busy_day import SACCT, busy_day
from tests.harness.stopwatch import lap
from trimtab.usage.batch import HOUR

from .table import conclude

NODES, JOBS, RUNS, TARGET = 2000, 100_000, 3, 5


def measure(day):
    def timed(*argv):
        laps = [lap(day.host.run, *argv) for _ in range(RUNS)]
        return statistics.median(one.seconds for one in laps), laps[-1]

    yield "sacct alone for the same jobs, s", f"{timed(*SACCT)[0]:.1f}"
    for form in ((), ("--html",), ("--json",)):
        seconds, last = timed("trimtab", "status", day.since_option, *form)
        yield " ".join(("status", *form)) + ", s", f"{seconds:.1f}", f"under {TARGET}", seconds < TARGET
    report, month = json.loads(last.printed), 31 * day.history_bytes / 1e6
    unused = sum((job.gpus - job.used) * len(job.nodes) * (job.end - job.start) for job in day.jobs) / HOUR
    error, counted = abs(report["waste"]["total"]["gpu_hours"] / unused - 1), sum(report["jobs"].values())
    yield "peak memory, MB", f"{last.megabytes:.0f}"
    yield "jobs counted", f"{counted:,}", f"at least {JOBS:,}", counted >= JOBS
    yield "error in the unused GPU-hours, %", f"{100 * error:.2f}", "under 1", error < 0.01
    yield "31 such days of history, MB", f"{month:.0f}", "under 1,000", month < 1000


def main():
    with busy_day(NODES, JOBS) as day:
        return conclude(list(measure(day)))


if __name__ == "__main__":
    sys.exit(main())
