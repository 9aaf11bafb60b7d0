"""Jobs lost and GPU time left idle on two real kubelets: with no cordoner, with the cordoner, and with its guard."""

import random
import sys
import time
from dataclasses import dataclass
from typing import NamedTuple

from lightkube.resources.core_v1 import Pod

from tests.benchmarks.table import conclude
from tests.harness.support import ROOT

sys.path.insert(0, str(ROOT / "collections"))

from tests.harness.kube import workloads as work
from tests.harness.kube.chart import GUARDED, Release
from tests.harness.kube.cluster import Cluster

GPUS, LIVELOCK_JOBS, RETRY_AFTER, SEED = 16, 20, 1, 2
# In a stream of 30, the luck of which pod starts first outweighs what is compared.
STREAM_JOBS = 90
# The seconds between jobs, and a job's own. Each brings about as much work as the GPUs can do.
STREAMS = {
    "even": (0.8, lambda dice: dice.uniform(3, 10)),
    "long-tailed": (0.9, lambda dice: min(40, dice.lognormvariate(1.4, 1))),
}
NOTHING, CORDONER, GUARD = "no cordoner", "cordoner", "guard"


class Result(NamedTuple):
    livelock: int
    burst: int
    #: For each stream.
    lost: tuple[int, ...]
    idle: tuple[float, ...]


@dataclass
class Job:
    gpus: int
    seconds: float
    #: When its owner next acts: to submit it or, once it runs, to end it.
    due: float
    pod: Pod | None = None
    running: bool = False
    rejections: int = 0


def mixed_jobs(gap, length):
    dice = random.Random(SEED)
    return [Job(dice.choice([1, 1, 2, 4]), length(dice), gap * number) for number in range(STREAM_JOBS)]


def advance(cluster, job, status, now):
    """What the job's owner does. Returns whether the job is done. A rejected job is submitted again."""
    if not job.pod:
        job.pod = work.create_pod(cluster, job.gpus) if now >= job.due else None
    elif status.phase == "Failed":
        work.delete_pod(cluster, job.pod)
        job.pod, job.due, job.rejections = None, now + RETRY_AFTER, job.rejections + 1
    elif status.containerStatuses and not job.running:
        job.running, job.due = True, now + job.seconds
    elif job.running and now >= job.due:
        work.delete_pod(cluster, job.pod)
        return True
    return False


def stream(cluster, name):
    """A GPU is idle when no job runs on it although a waiting job asks for one."""
    jobs, start, now, idle = mixed_jobs(*STREAMS[name]), time.monotonic(), 0, 0
    left = list(jobs)
    while left:
        time.sleep(0.1)
        statuses = {pod.metadata.uid: pod.status for pod in cluster.admin.list(Pod)}
        before, now = now, time.monotonic() - start
        waiting = sum(job.gpus for job in left if not job.running and (job.pod or job.rejections))
        idle += (now - before) * min(waiting, GPUS - sum(job.gpus for job in left if job.running))
        left = [job for job in left if not advance(cluster, job, job.pod and statuses[job.pod.metadata.uid], now)]
    return sum(job.rejections > 0 for job in jobs), idle


def livelock(cluster):
    work.fragment(cluster, "a")
    return sum(bool(pod.status.reason) for _ in range(LIVELOCK_JOBS) for pod in work.run_burst(cluster, [4]))


def burst(cluster):
    work.fragment(cluster, "a")
    return sum(bool(pod.status.reason) for pod in work.run_burst(cluster, [4] * 4))


def measure(release, mode):
    def afresh(trial, *arguments):
        if mode == GUARD:
            release.start_reporters()
        if mode != NOTHING:
            release.start_replica()
        try:
            return trial(release.cluster, *arguments)
        finally:
            release.stop_all()
            work.clear(release.cluster)

    if mode != NOTHING:
        release.apply(GUARDED if mode == GUARD else {})
    return Result(afresh(livelock), afresh(burst), *zip(*(afresh(stream, name) for name in STREAMS), strict=True))


def main():
    with Cluster() as cluster:
        cluster.start_gpu_nodes("a", "b")
        release = Release(cluster)
        nothing, cordoner, guard = (measure(release, mode) for mode in (NOTHING, CORDONER, GUARD))

    def row(title, figure, target=""):
        ours, plain = figure(guard), figure(cordoner)
        measured = f"{ours:.0f}; cordoner {plain:.0f}, none {figure(nothing):.0f}"
        return (title, measured, target, ours == 0 if target == "0" else ours < plain) if target else (title, measured)

    yield row(f"Livelock: jobs lost of {LIVELOCK_JOBS}", lambda result: result.livelock, "0")
    yield row("Burst: jobs lost of 4", lambda result: result.burst, "0")
    for at, name in enumerate(STREAMS):
        yield row(f"The {name} stream: jobs lost of {STREAM_JOBS}", lambda result, at=at: result.lost[at])
        yield row(f"The {name} stream: idle GPU-seconds", lambda result, at=at: result.idle[at])
    yield row("Both streams: jobs lost", lambda result: sum(result.lost), "fewer than the cordoner")
    yield row("Both streams: idle GPU-seconds", lambda result: sum(result.idle), "fewer than the cordoner")


if __name__ == "__main__":
    sys.exit(conclude(list(main())))
