"""Slurm's defaults, SchedMD's high-throughput advice and our plan with cost tags on, side by side on one cluster.

Each gets a trickle of long jobs, an array of short ones, a storm of submissions, and a launch on all nodes. EC2 is a
stand-in. SLURM_FROM names the Debian releases and NODES the labs' sizes. HOOKS=1 also gives one turn to /bin/true as
each of the controller's hooks.
"""

import os
import random
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from tests.harness.ec2 import StandIn
from tests.harness.lab.cluster import ADDRESSES, Lab, down
from tests.harness.lab.jobs import eventually
from tests.harness.lab.network import MACHINE
from tests.harness.lab.system import STATE

from .table import Row, conclude, show

SLOTS = 64  # In the whole cluster, whatever its size.
TRICKLE_JOBS, MEAN_PAUSE = 15, 0.6
ARRAY_JOBS = 400
STORM_JOBS, SUBMITTERS = 400, 8
LAUNCHES = 5
REPEATS = int(os.environ.get("REPEATS", "3"))
DEFAULTS, ADVICE, OURS = "Slurm's defaults", "SchedMD's advice", "site.yml with cost tags"
# The set that Slurm's High Throughput Computing Administration Guide gives as a starting point.
ADVISED = (
    "SchedulerParameters=batch_sched_delay=20,bf_continue,bf_interval=300,bf_min_age_reserve=10800,bf_resolution=600,"
    "bf_yield_interval=1000000,partition_job_depth=500,sched_max_job_start=200,sched_min_interval=2000000\n"
)
CONF, JOB_STATE = "/etc/slurm/slurm.conf", "/var/lib/slurm/slurmctld/job_state"
SBATCH = "sbatch --quiet --mem=1 --chdir=/tmp --output=/dev/null"
# Each job notes when it ran, so that the controller need not be asked while the clock runs.
NOTE_THE_TIME = "date +%s.%N >>/shared/times"
STORM = f"""seq {STORM_JOBS} | xargs --max-procs={SUBMITTERS} -I@ {SBATCH} --wrap true & storm=$!
while {NOTE_THE_TIME}; kill -0 $storm 2>/dev/null; do squeue >/dev/null; done
wait $storm"""


class Turn(NamedTuple):
    """What one configuration took in one turn. Times are in seconds."""

    wait_to_start: float
    array: float
    busy: float  # The share of the machine's CPU time that was used during the array. Near 1, that is the limit.
    storm: float
    squeue: float
    launch: float


def node_count(lab):
    return len(lab.hosts) - 1


def switch(lab, conf, with_services):
    for host in lab.hosts:
        units = "trimtab-tagger trimtab-liveness-monitor" if host == "head" else "trimtab-liveness-agent"
        lab.run(host, f"cat >{CONF}; systemctl {'start' if with_services else 'stop'} {units}", stdin=conf)
    # slurmctld keeps ended jobs for five minutes, and they would slow the next turn down.
    lab.run("head", f"systemctl stop slurmctld; rm -f {JOB_STATE}*; systemctl start slurmctld; scontrol reconfigure")
    eventually(lambda: lab.run("head", "sinfo -h -o '%T %D'", check=False).split() == ["idle", str(node_count(lab))])
    time.sleep(4)


def times_noted(lab, script, lines=0):
    """Runs a user's script, waits until that many lines are noted, and empties the queue. Returns each line's times."""
    times = STATE / "shared/times"
    times.write_text("")
    times.chmod(0o666)
    lab.run("head", "cd /tmp; runuser -u researcher -- bash -e", stdin=script)
    eventually(lambda: times.read_text().count("\n") >= lines, 600)
    lab.run("head", "scancel --user=researcher --state=PENDING; scancel --user=researcher", check=False)
    eventually(lambda: not lab.run("head", "squeue --noheader"))
    return [[float(word) for word in line.split()] for line in times.read_text().splitlines()]


def mean_wait_to_start(lab, seed):
    """Long jobs arrive at random times, and there is room for each."""
    chance = random.Random(seed)
    submit = f'{SBATCH} --wrap "echo $(date +%s.%N) \\$(date +%s.%N) >>/shared/times; exec sleep 600"'
    script = "".join(f"sleep {chance.uniform(0, 2 * MEAN_PAUSE):.3f}; {submit}\n" for _ in range(TRICKLE_JOBS))
    return statistics.mean(started - submitted for submitted, started in times_noted(lab, script, TRICKLE_JOBS))


def idle_cpu_seconds():
    return float(Path("/proc/uptime").read_text().split()[1])


def run_the_array(lab):
    """Returns the seconds until the last job started, and how busy the machine was until the queue was empty."""
    started, idle = time.monotonic(), idle_cpu_seconds()
    script = f"{NOTE_THE_TIME}; {SBATCH} --array=1-{ARRAY_JOBS} --wrap '{NOTE_THE_TIME}'"
    times = [when for (when,) in times_noted(lab, script, 1 + ARRAY_JOBS)]
    return max(times) - min(times), 1 - (idle_cpu_seconds() - idle) / (time.monotonic() - started) / os.cpu_count()


def storm(lab):
    """Returns the seconds to submit the jobs to a full cluster, and those of an average squeue meanwhile."""
    fill = f"salloc --quiet --no-shell --exclusive --nodes={node_count(lab)} --mem=1 </dev/null"
    times = [when for (when,) in times_noted(lab, f"{fill}\n{STORM}")]
    seconds = times[-1] - times[0]
    return seconds, seconds / (len(times) - 1)


def seconds_to_launch(lab):
    """Returns the median time from srun to the start of the last task, with a task in every slot."""
    srun = f"srun --quiet --ntasks={SLOTS} --mem=1 --cpu-bind=none"  # There are more slots than real CPUs to bind to.
    script = f"{NOTE_THE_TIME}; {srun} sh -c '{NOTE_THE_TIME}' </dev/null"
    launches = ([when for (when,) in times_noted(lab, script, 1 + SLOTS)] for _ in range(LAUNCHES))
    return statistics.median(max(times) - min(times) for times in launches)


def measure(lab, ec2):
    site = {
        "trimtab_allow_restart": True,
        "slurm_settings": {"SlurmdParameters": "config_overrides"},
        "slurm_node_settings": {"CPUs": -(-SLOTS // node_count(lab))},
    }
    lab.playbook("playbooks/provision.yml", **site)
    confs = {DEFAULTS: lab.run("head", f"cat {CONF}")}
    # No tags and no VPC are given, as by a new user: the tagger finds the head's own VPC.
    lab.playbook("site.yml", "--skip-tags=validate", **site, **ec2.tagger_variables({}))
    confs[OURS] = lab.run("head", f"cat {CONF}")
    confs[ADVICE] = confs[DEFAULTS] + ADVISED
    hooks = ("PrologSlurmctld", "EpilogSlurmctld") if os.environ.get("HOOKS") else ()
    confs |= {key: f"{confs[DEFAULTS]}{key}=/bin/true\n" for key in hooks}
    turns = defaultdict(list)
    for repeat in range(REPEATS):
        # They take turns, in alternating order, so that the machine's load weighs on both. The slow ones get one turn.
        pair = (OURS, DEFAULTS) if repeat % 2 else (DEFAULTS, OURS)
        for name in pair if repeat else (*pair, ADVICE, *hooks):
            switch(lab, confs[name], with_services=name == OURS)
            wait, array = mean_wait_to_start(lab, seed=repeat), run_the_array(lab)
            turns[name].append(Turn(wait, *array, *storm(lab), seconds_to_launch(lab)))
            print(f"{name:<25}", *(f"{figure:7.3f}" for figure in turns[name][-1]), flush=True)
    return turns


def cells(turns):
    """Returns the median of each measure, with its range."""
    measures = (
        ([turn.wait_to_start for turn in turns], ".2f"),
        ([ARRAY_JOBS / turn.array for turn in turns], ".1f"),
        ([turn.busy for turn in turns], ".0%"),
        ([STORM_JOBS / turn.storm for turn in turns], ".0f"),
        ([1000 * turn.squeue for turn in turns], ".0f"),
        ([turn.launch for turn in turns], ".2f"),
    )
    return [f"{statistics.median(each):{form}} ({min(each):{form}} to {max(each):{form}})" for each, form in measures]


def comparisons(turns):
    """Where the target is only to be no worse, our median must not be slower than every turn of Slurm's defaults."""
    targets = {
        "From sbatch to the start": ("wait_to_start", 2),
        "Short jobs": ("array", 1.2),
        "Submissions in a storm": ("storm", None),
        "squeue in a storm": ("squeue", None),
        "A launch on all nodes": ("launch", None),
    }
    for what, (field, least) in targets.items():
        defaults = [getattr(turn, field) for turn in turns[DEFAULTS]]
        ours = statistics.median(getattr(turn, field) for turn in turns[OURS])
        gain = statistics.median(defaults) / ours
        target, met = (f"{least} x", gain >= least) if least else ("no worse", ours <= max(defaults))
        yield Row(what, f"{gain:.2f} x as fast as Slurm's defaults", target, met)


def compare_on(release, nodes):
    lab = Lab.up(nodes, release, slurm=True)
    with StandIn(MACHINE, latency=0.15) as ec2:
        ec2.launch([ADDRESSES[name] for name in lab.hosts])
        turns = measure(lab, ec2)
        tag_calls = sum(count for call, count in ec2.proxy.calls.items() if "CreateTags" in call)
    where = f"{release}, {nodes} nodes"
    columns = ["Seconds to start", "Short jobs/s", "CPU busy", "Submissions/s", "Ms for squeue", "Seconds to launch"]
    show([[where, *columns], *([name, *cells(each)] for name, each in turns.items())])
    rows = [*comparisons(turns), Row("CreateTags calls meanwhile", tag_calls, "at least 1", tag_calls > 0)]
    return [row._replace(what=f"{where}: {row.what}") for row in rows]


def main():
    releases, sizes = os.environ.get("SLURM_FROM", "bookworm trixie").split(), os.environ.get("NODES", "4 32").split()
    try:
        return conclude([row for release in releases for nodes in sizes for row in compare_on(release, int(nodes))])
    finally:
        down()


if __name__ == "__main__":
    sys.exit(main())
