"""A large cluster after a busy day, with the `trimtab` command installed.

slurmctld, slurmdbd and the monitor are real, on a lone controller. The nodes exist only in slurm.conf, and the jobs'
records and samples are written straight into the database and the history.
"""

import random
import shutil
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.harness.lab.jobs import eventually
from tests.harness.lone_controller import SETTINGS, LoneController, lone_controller
from trimtab._shared._slurmconf.hostlist import compress
from trimtab.liveness_config import Config
from trimtab.usage.batch import HOUR, Batch, JobSamples
from trimtab.usage.history import DAY, History

JOBS_FOR_EACH_WAITING, NODES_FOR_EACH_OUTAGE = 20, 10
FIRST_UID, USERS = 2000, 200
# Slurm's own way to list the day's jobs.
SACCT = ("sacct", "--allusers", "--allocations", "--duplicates", "--parsable2", "--starttime=now-25hours")
# Slurm's numbers for a state, each with the status that wait() gave.
ENDINGS = [(3, 0)] * 85 + [(5, 1 << 8)] * 7 + [(5, 127 << 8), (5, 11), (6, 0), (6, 0), (8, 0), (7, 0), (4, 0), (11, 0)]
CONF = """{settings}MaxJobCount=50000
GresTypes=gpu
AccountingStorageTRES=gres/gpu
NodeName=g[1-{nodes}] CPUs=96 RealMemory=1000000 Gres=gpu:8 State=IDLE
PartitionName=big Nodes=ALL Default=YES State=DOWN
"""
# Takes the number of nodes.
CONFIGURE = f"""
for n in $(seq $1); do echo 127.1.$((n / 250)).$((n % 250 + 1)) g$n; done >>/etc/hosts
for uid in $(seq {FIRST_UID} {FIRST_UID + USERS - 1}); do echo user$uid:x:$uid:100::/tmp:/bin/false; done >>/etc/passwd
mkdir -p /etc/trimtab {Config.state_dir}
echo '{{"version": 1, "prices": {{"g[1-'$1']": 30}}}}' >/etc/trimtab/cost.json
echo '{{"version": 1, "monitor_address": "10.0.0.1"}}' >/etc/trimtab/liveness.json
od -An -N32 -tx1 /dev/urandom | tr -d ' \\n' | install -m 600 /dev/stdin {Config.key_file}
"""
# Takes the number of jobs. A change gives each task of an array a record of its own, as separate jobs have.
QUEUE = """
for n in $(seq $(($1 / 500))); do
    scontrol update JobId="$(sbatch --parsable --array=0-500 --wrap=true)_[1-500]" Nice=1
done
"""


class Job(NamedTuple):
    id: int
    uid: int
    start: int
    end: int
    nodes: list
    gpus: int  # On each node.
    used: int
    ending: tuple


def make_jobs(job_count, node_count, since):
    dice = random.Random(1)
    for number in range(job_count):
        start, count = since + 60 + number * (DAY - 600) // job_count, dice.choice([1] * 16 + [2, 2, 4, 16])
        first, gpus = dice.randrange(1, node_count - count + 2), dice.choice([1, 1, 2, 8])
        end = min(start + 10 + int(dice.expovariate(1 / 1800)), since + DAY - 300)
        nodes, used = [f"g{first + n}" for n in range(count)], dice.choice([gpus] * 8 + [1, 0])
        yield Job(
            10**6 + number, FIRST_UID + dice.randrange(USERS), start, end, nodes, gpus, used, dice.choice(ENDINGS)
        )


def records_as_sql(jobs, nodes, cluster, since):
    def row(job):
        count = len(job.nodes)
        tres = f"1={12 * job.gpus * count},2={100000 * job.gpus * count},4={count},1001={job.gpus * count}"
        ready = job.start - job.id % 600
        where = compress(job.nodes), count, tres, tres
        return str(
            (
                job.id,
                job.id,
                job.uid,
                f"train{job.id % 99}",
                "big",
                ready,
                ready,
                job.start,
                job.end,
                *where,
                *job.ending,
            )
        )

    columns = (
        "job_db_inx, id_job, id_user, job_name, `partition`, time_submit, time_eligible, time_start, time_end,"
        " nodelist, nodes_alloc, tres_alloc, tres_req, state, exit_code"
    )
    yield "SET sql_mode = '';"
    for first in range(0, len(jobs), 5000):
        yield f"INSERT INTO {cluster}_job_table ({columns}) VALUES {','.join(map(row, jobs[first : first + 5000]))};"
    yield f"UPDATE {cluster}_event_table SET time_start = {since - DAY} WHERE node_name = '';"
    outages = nodes // NODES_FOR_EACH_OUTAGE
    starts = (since + n * (DAY - 2000) // outages for n in range(outages))
    events = (str((f"g{n * 7 % (nodes // 2) + 1}", at, at + 1200, 1, "Not responding")) for n, at in enumerate(starts))
    columns = "node_name, time_start, time_end, state, reason"
    yield f"INSERT INTO {cluster}_event_table ({columns}) VALUES {','.join(events)};"


def write_history(history, jobs, nodes, since):
    """Stores a batch for each node and hour, which leaves the same rows as a batch for each minute would."""
    samples = defaultdict(list)
    for job in jobs:
        for hour in range(job.start // HOUR * HOUR, job.end, HOUR):
            first, last = max(job.start, hour), min(job.end, hour + HOUR)
            seconds, used = last - first, (last - first) * job.used
            one = JobSamples(job.id, job.uid, first, last, 50_000, 7.3 * seconds, seconds, used, 0.8 * used)
            for node in job.nodes:
                samples[hour, node].append(one)
    for hour in range(since // HOUR * HOUR, since + DAY, HOUR):
        first, last = max(hour, since), min(hour + HOUR, since + DAY)
        # Once a day, each node has a GPU in use for no known job, which begins a row of its own.
        clear = {f"g{n}": (n + hour // HOUR) % 24 > 0 for n in range(1, nodes + 1)}
        history.add((node, Batch(first, last, 5, clear[node], samples[hour, node])) for node in clear)


class BusyDay(NamedTuple):
    host: LoneController
    jobs: list
    since_option: str
    history_bytes: int


@contextmanager
def busy_day(nodes, job_count):
    since = int(time.time()) - DAY
    jobs = list(make_jobs(job_count, nodes, since))
    with lone_controller(CONF.format(settings=SETTINGS, nodes=nodes)) as host, tempfile.TemporaryDirectory() as folder:
        host.install_command()
        host.run(CONFIGURE, str(nodes))
        host.start_controller()
        eventually(lambda: host.run("sacctmgr --noheader show events event=cluster"))
        host.run("mariadb slurm_acct_db", stdin="\n".join(records_as_sql(jobs, nodes, "lone", since)))
        write_history(History(Path(folder)), jobs, nodes, since)
        shutil.copytree(folder, host.path(Config().history_dir))
        host.run(QUEUE, str(job_count // JOBS_FOR_EACH_WAITING))
        host.run("trimtab liveness monitor >/var/log/monitor.log 2>&1 &")
        eventually(lambda: "DBD Agent queue size: 0" in host.run("sdiag"))
        eventually(lambda: host.run("trimtab liveness status || true"))
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        yield BusyDay(host, jobs, f"--since={time.strftime('%FT%TZ', time.gmtime(since))}", size)
