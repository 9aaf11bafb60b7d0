"""What site.yml costs beside a ping of all hosts, and how much it prints. NODES="8 64" chooses the labs' sizes.

The hosts have Slurm's packages and nothing else, so the first run installs only slurmdbd, MariaDB and PMIx. After each
size it prints where the time went.
"""

import json
import os
import re
import statistics
import sys
import time

from tests.harness.lab.cluster import Lab, down
from tests.harness.lab.system import STATE
from tests.harness.support import QUIET_OUTPUT, ROOT, ansible

from .table import Row, conclude, show

PING = ("ansible", "all", "-m", "ping")
SITE = ("ansible-playbook", "site.yml")
UNPROBED = (*SITE, "--skip-tags=validate")
FIRST, ONE_KEY, NOTHING = "First run, with the probes", "One key changed", "Nothing to change"
MOST_PINGS = {(FIRST, 8): 20, (ONE_KEY, 8): 6, (NOTHING, 8): 4, (NOTHING, 64): 3}
TASK_TIMES = STATE / "task-times.json"
PROFILED = {
    "ANSIBLE_CALLBACK_PLUGINS": str(ROOT / "tests/harness/callback"),
    "ANSIBLE_CALLBACKS_ENABLED": "task_times",
    "TRIMTAB_TASK_TIMES": str(TASK_TIMES),
}
LEAST_SHARE = 0.03  # Of a run's time, for a task to be named in the profile.


def run(lab, command, changes):
    """Returns the seconds, and the lines printed."""
    started = time.monotonic()
    done = ansible(*command, "-i", lab.inventory, env=QUIET_OUTPUT | PROFILED, timeout=3600)
    seconds, output = time.monotonic() - started, done.stdout + done.stderr
    assert done.returncode == 0, output[-8000:]
    assert bool(re.search(r"changed=[1-9]", output)) == changes, output[-8000:]
    return seconds, len(output.splitlines())


def printed_lines():
    lab = Lab.up(2, slurm=True)
    for command, most in (((*SITE, "--check", "--diff"), 200), (SITE, 60)):
        _seconds, lines = run(lab, command, changes=True)
        yield Row(f"Lines of the first `{' '.join(command[1:])}`, 3 hosts", lines, f"at most {most}", lines <= most)


def profile(lab, command, changes):
    """Returns a run's seconds, and those of each task."""
    return run(lab, command, changes)[0], json.loads(TASK_TIMES.read_text())


def show_profile(what, seconds, tasks, ping):
    longest = {name: taken for name, taken in tasks.items() if taken >= LEAST_SHARE * seconds}
    parts = {**longest, "Ansible's start, and all other tasks": seconds - sum(longest.values())}
    show([[what, "Pings"], *([f"  {name}", f"{taken / ping:.1f}"] for name, taken in parts.items())])


def measure(nodes):
    """The runs take turns with the ping, so that a change in the machine's speed falls on both."""
    lab = Lab.up(nodes, slurm=True)
    run(lab, PING, changes=False)  # This connects SSH.
    runs, pings = {FIRST: [profile(lab, SITE, changes=True)], ONE_KEY: [], NOTHING: []}, []
    for turn in range(3 if nodes < 20 else 1):
        with_key = (*UNPROBED, "-e", f'{{"slurm_settings": {{"KillWait": {41 + turn}}}}}')
        runs[ONE_KEY].append(profile(lab, with_key, changes=True))
        pings.append(run(lab, PING, changes=False)[0])
        runs[NOTHING].append(profile(lab, with_key, changes=False))
    ping = statistics.median(pings)
    for what, turns in runs.items():
        taken, tasks = sorted(turns, key=lambda one: one[0])[len(turns) // 2]
        show_profile(f"{what}, {nodes + 1} hosts", taken, tasks, ping)
        measured, most = f"{taken:.1f} s, {taken / ping:.1f} pings of {ping:.1f} s", MOST_PINGS.get((what, nodes))
        target = (f"at most {most} pings", taken <= most * ping) if most else ()
        yield Row(f"{what}, {nodes + 1} hosts", measured, *target)


def main():
    try:
        sizes = map(int, os.environ.get("NODES", "8 64 128").split())
        return conclude([*printed_lines(), *(row for nodes in sizes for row in measure(nodes))])
    finally:
        down()


if __name__ == "__main__":
    sys.exit(main())
