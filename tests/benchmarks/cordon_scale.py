"""What the cordoner costs in a large cluster, without the guard and with it."""

import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

from lightkube.resources.core_v1 import Node, Pod
from lightkube.types import PatchType

from tests.benchmarks.table import conclude
from tests.harness.support import ROOT

sys.path.insert(0, str(ROOT / "collections"))

from tests.harness.kube import topologies
from tests.harness.kube import workloads as work
from tests.harness.kube.chart import Release
from tests.harness.kube.cluster import GPU, Cluster
from tests.harness.kube.processes import until

NODES, PODS, FAILED_PODS, BINDINGS, QUIET = 1000, 20_000, 1000, 100, 12
MOST_SECONDS, MOST_MB = 1, 150


def populate(cluster, nodes):
    """Nodes with no kubelet, and 60 labels. Four of each node's twenty pods hold a GPU, and one has failed."""
    environment = [{"name": f"SETTING_{number}", "value": "x" * 40} for number in range(10)]
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{number}": "true" for number in range(60)}

    def fill(number):
        name = f"node-{number}"
        node = {"metadata": {"name": name, "labels": labels}, "status": {"capacity": {GPU: "8"}}}
        cluster.admin.create(Node.from_dict(node))
        for index in range(FAILED_PODS // NODES, PODS // NODES):
            pod = work.create_pod(cluster, 0, name, containers=[work.container(int(index <= 4)) | {"env": environment}])
            if index <= 4:
                admitted = {"status": {"phase": "Running", "startTime": work.stamp()}}
                cluster.admin.patch(Pod.Status, pod.metadata.name, admitted, patch_type=PatchType.MERGE)
        work.paper_rejection(cluster, name, age=3000)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(fill, range(nodes)))


def memory(mode, *services):
    texts = (Path(f"/proc/{service.child.pid}/status").read_text() for service in services)
    peak = max(int(re.search(r"VmHWM:\s*(\d+)", text)[1]) for text in texts) * 1024 / 1e6
    return f"{mode}: peak memory", f"{peak:.0f} MB", f"under {MOST_MB} MB", peak < MOST_MB


def hold_three(cluster, service, mode, names, before):
    """Rows on three cordons, and on every request since the audit log had `before`."""
    delays = []
    for name in names:
        start = time.monotonic()
        work.paper_rejection(cluster, name)
        until(lambda name=name: work.cordoned(cluster, name), "the cordon", blame=service)
        delays.append(time.monotonic() - start)
    time.sleep(QUIET)
    calls = [(r["verb"], r["objectRef"]["resource"], unquote(r["requestURI"])) for r in cluster.audit()[before:]]
    wide = sum(call[:2] == ("list", "pods") and not re.search("(nodeName|metadata.name)=", call[2]) for call in calls)
    writes = sum(call[:2] == ("patch", "nodes") for call in calls)
    return [
        (f"{mode}: slowest cordon", f"{max(delays):.2f} s", f"within {MOST_SECONDS} s", max(delays) <= MOST_SECONDS),
        (f"{mode}: lists of all pods", f"{wide} of {len(calls)} requests", "0 after the start", not wide),
        (f"{mode}: writes to nodes", f"{writes}", "3, one for each cordon", writes == len(names)),
    ]


def plain(release):
    release.apply({})
    service = release.start_replica()
    rows = hold_three(
        release.cluster, service, "Cordoner", ["node-1", "node-2", "node-3"], len(release.cluster.audit())
    )
    return [memory("Cordoner", service), *rows]


def bind_many(cluster):
    """Every node has 2+2 GPUs free, so a pod of 2 fits and a pod of 3 does not."""
    pods = [work.create_pod(cluster, 2 + number % 2) for number in range(BINDINGS)]

    def bind(number):
        answer = work.bind(cluster, pods[number], f"node-{100 + number}")
        return answer.status_code == (409 if number % 2 else 201), answer.elapsed.total_seconds()

    with ThreadPoolExecutor(4) as threads:
        right, seconds = zip(*threads.map(bind, range(BINDINGS)), strict=True)
    return [
        ("Guard: bindings answered rightly", f"{sum(right)} of {BINDINGS}", "all", all(right)),
        *(
            (f"Guard: a binding that {outcome}", f"median {statistics.median(took):.2f} s, slowest {max(took):.2f} s")
            for outcome, took in (("fits", seconds[::2]), ("fits on no node", seconds[1::2]))
        ),
    ]


def guarded(release):
    cluster = release.cluster
    release.apply({"guard": {"enabled": True}, "settings": {"max_nodes": 6}})
    with topologies.defined(cluster):
        service = release.start_replica()
        before = len(cluster.audit())
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda number: topologies.publish(cluster, f"node-{number}", (2, 2)), range(NODES)))
        service.until(lambda: service.metric("gpu_nodes", zones="known") == NODES, "every node's zones")
        rows = bind_many(cluster) + hold_three(cluster, service, "Guard", ["node-4", "node-5", "node-6"], before)
        return [memory("Guard", service, release.start_replica()), *rows]


def main():
    print(f"{NODES:,} nodes and {PODS:,} pods; three nodes cordoned, then held for {QUIET} s", flush=True)
    with Cluster() as cluster:
        populate(cluster, NODES)
        release = Release(cluster)
        rows = plain(release)
        release.stop_all()
        return rows + guarded(release)


if __name__ == "__main__":
    sys.exit(conclude(main()))
