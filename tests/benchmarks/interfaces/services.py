"""The commands that go with the tagger, on the stand-in for EC2, and with the cordoner, on a real Kubernetes API."""

import subprocess
import sys
from functools import partial

from tests.benchmarks.cordon_scale import populate
from tests.harness.ec2 import StandIn
from tests.harness.kube import workloads
from tests.harness.kube.cluster import Cluster
from tests.harness.stopwatch import here
from tests.harness.tagger_support import JOB, Head, address, eventually
from trimtab.tagger.decide import Allocation

from .installed import install
from .timing import Floor, bare_python, call, compare

DESCRIBE = """import boto3, sys
boto3.client("ec2", region_name=sys.argv[1], endpoint_url=sys.argv[2]).describe_instances()"""


def measure_tagger(scale, folder):
    nodes = {f"n{number}": address(number) for number in range(100 * scale)}
    with StandIn(latency=0.15) as ec2:
        instances = ec2.launch(nodes.values(), tags={"cluster": "big"})
        head = Head(folder, ec2, nodes, instance_tags={"cluster": "big"})
        install(head.command, sys.executable)
        run, given = partial(here, env=head.environment), f"{len(nodes):,} nodes"
        boto3 = Floor("boto3's list of them", call(run, sys.executable, "-I", "-c", DESCRIBE, ec2.region, ec2.url))

        def tagger(*words, **signs):
            return call(run, *head.argv(*words), **signs)

        head.set_jobs([Allocation(1, tuple(nodes), "ann", "gpu", "lab")])
        head.start()
        try:
            subprocess.run([head.prolog], env={}, check=True)
            eventually(lambda: all(JOB in ec2.tags(instance) for instance in instances))
            for name in ("status", "verify", "policy"):
                yield compare(f"trimtab tagger {name}", given, tagger(name), bare_python(run))
            yield compare("trimtab tagger check", given, tagger("check"), boto3)
            yield compare("trimtab tagger tags", given, tagger("tags", f"n[0-{len(nodes) - 1}]", says="ann"), boto3)
        finally:
            head.kill()
        yield compare("trimtab tagger clear", given, tagger("clear"), boto3, once=True)
        assert JOB not in ec2.tags(instances[0])


def measure_cordoner(scale, folder):
    trimtab, nodes = install(folder / "trimtab", sys.executable), 10 * scale
    with Cluster() as cluster:
        populate(cluster, nodes)
        workloads.paper_rejection(cluster, "node-1")
        argv, env = cluster.tool("kubectl", "get", "nodes")
        floor, given = (
            Floor("kubectl get nodes", call(here, "env", *map("=".join, env.items()), *argv)),
            f"{nodes} nodes",
        )
        for words, once in ((("run", "--once"), True), (("status",), False), (("release",), True)):
            ours = call(here, trimtab, "cordoner", *words, f"--kubeconfig={cluster.kubeconfig}", says="node-1")
            yield compare(f"trimtab cordoner {' '.join(words)}", given, ours, floor, once=once)
