"""Each fault in turn, on a cluster that site.yml has set up. The top finding must name it and its nodes."""

import json
import struct

import pytest

from tests.harness.ec2.standin import StandIn
from tests.harness.lab.cluster import ADDRESSES, new_or_running
from tests.harness.lab.network import MACHINE
from tests.harness.lab.system import STATE
from tests.scenarios.faults.sites import await_idle, leftovers, planted, probes, script, top, validate

pytestmark = pytest.mark.slow
NODES = ["n1", "n2", "n3", "n4"]
SITE = {"probe_user": "researcher", "probe_shared_dir": "/shared"}
FULL = {**SITE, "probe_level": "full"}
HARMLESS = "#!/bin/sh\ntrue\n"
FLOOD = """#!/bin/bash
PATH=/shared/bin:/usr/bin:/bin
for host in $(scontrol show hostnames "$SLURM_NODELIST"); do
    address=$(getent hosts "$host" | cut -d' ' -f1)
    instance=$(aws ec2 describe-instances --filters "Name=private-ip-address,Values=$address" --output text)
    owner=$(squeue --noheader --job "$SLURM_JOB_ID" --format %u)
    aws ec2 create-tags --resources "$instance" --tags "Key=owner,Value=$owner"
done
true
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """With TRIMTAB_LAB=running, the lab that an earlier such run has left up."""
    with new_or_running(len(NODES), slurm="mpi", extra=["db"]) as lab, StandIn(MACHINE, 4566) as ec2:
        ec2.launch([ADDRESSES[node] for node in NODES], tags={"cluster": "lab"})
        if not lab.run("head", "command -v trimtab", check=False):
            deploy(lab, ec2, tmp_path_factory.mktemp("deployed"))
        yield lab, ec2


def deploy(lab, ec2, folder):
    # The AWS command is a stand-in that only takes as long as a throttled call.
    lab.run("head", "mkdir -p /shared/bin; " + script("/shared/bin/aws", "#!/bin/sh\nsleep 2\n"))
    for hook in ("prolog", "epilog"):
        lab.run("head", script(f"/shared/{hook}.sh", HARMLESS))
    report = validate(
        lab,
        folder,
        playbook="site.yml",
        slurm_settings={"Prolog": "/shared/prolog.sh", "Epilog": "/shared/epilog.sh"},
        tagger_enabled="on",
        tagger_region=ec2.region,
        tagger_endpoint_url=ec2.url,
        tagger_instance_tags={"cluster": "lab"},
        tagger_environment=ec2.environment,
        **SITE,
    )
    assert report["verdict"] == "passed", report["findings"]
    assert "The tagging hook fired at the start of a real job" in report["output"]
    assert {"MessageTimeout", "txqueuelen:eth0"} <= {
        row["name"] for row in report["tuning"] if row["before"] != row["after"]
    }


@pytest.fixture
def lab(site):
    await_idle(site[0])
    yield site[0]
    assert not leftovers(site[0])


def hook(lab, name, text):
    return planted(lab, "head", script(f"/shared/{name}.sh", text), script(f"/shared/{name}.sh", HARMLESS))


def mounted(lab, node, option):
    return planted(lab, node, f"bindfs {option} /shared /shared", "umount --lazy /shared")


def test_a_healthy_cluster_gives_no_failure_or_warning_in_ten_runs(lab, tmp_path):
    for run in range(10):
        full = run % 5 == 4
        report = validate(lab, tmp_path, **FULL if full else SITE)
        assert (report["verdict"], report["findings"]) == ("passed", [])
        assert probes(report, "skipped") == {"gpus", "nccl", "ena", "associations", "rails"} | (
            set() if full else {"files", "throughput", "pairs", "mpi"}
        )
        assert [rung["size"] for rung in report["ladder"]] == [1, 2, 4]
        assert bool(report["previous"]) == bool(run)
    assert "on 4 ranks, correctly, over eth0" in report["output"]


def test_a_prolog_that_floods_the_controller(lab, tmp_path):
    with hook(lab, "prolog", FLOOD):
        report = validate(lab, tmp_path, **SITE)
    assert top(report) == ("hook-flood", NODES)
    assert "/shared/prolog.sh, lines 4, 5, 6, 7" in report["headline"]
    assert "RPCs for one launch grow faster than its nodes" in report["output"]


def test_a_slow_epilog(lab, tmp_path):
    with hook(lab, "epilog", '#!/bin/sh\n[ "$SLURMD_NODENAME" != n2 ] || /bin/sleep 16\n'):
        report = validate(lab, tmp_path, **SITE)
    assert top(report) == ("slow-epilog", ["n2"])
    assert "/shared/epilog.sh" in report["headline"]
    assert [rung["size"] for rung in report["ladder"]] == [1, 2]


def test_a_node_that_cannot_resolve_the_head(lab, tmp_path):
    with planted(lab, "n3", "sed -i 's/ head$/ former/' /etc/hosts", "sed -i 's/ former$/ head/' /etc/hosts"):
        assert top(validate(lab, tmp_path, fails=True, **SITE)) == ("head-unresolved", ["n3"])


def test_a_stale_shared_mount(lab, tmp_path):
    with mounted(lab, "n2", "-o negative_timeout=600"), mounted(lab, "n4", "-o negative_timeout=600"):
        assert top(validate(lab, tmp_path, **SITE)) == ("stale-mount", ["n2", "n4"])


def test_a_truncated_shard(lab, tmp_path):
    model = STATE / "shared/model"
    model.mkdir(exist_ok=True)
    header = json.dumps({"w": {"dtype": "U8", "shape": [1 << 20], "data_offsets": [0, 1 << 20]}}).encode()
    for name, size in (("1", 1 << 20), ("2", 1 << 19), ("3", 1 << 20)):
        (model / f"{name}.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(size))
    report = validate(lab, tmp_path, fails=True, probe_read_paths=["/shared/model"], **FULL)
    assert top(report) == ("bad-file", NODES)
    assert report["headline"] == "/shared/model/2.safetensors is truncated."


def test_one_slow_reader(lab, tmp_path):
    with mounted(lab, "n3", "--read-rate=4M"):
        assert top(validate(lab, tmp_path, **FULL)) == ("slow-reader", ["n3"])


def test_a_dead_slurmd(lab, tmp_path):
    with planted(lab, "n2", "systemctl kill --signal=KILL slurmd; systemctl stop slurmd", "systemctl start slurmd"):
        report = validate(lab, tmp_path, fails=True, **SITE)
    assert top(report) == ("slurmd-dead", ["n2"])
    assert [node["status"] for node in report["nodes"]] == ["passed", "failed", "passed", "passed"]


def test_a_tagger_without_permission(lab, site, tmp_path):
    site[1].proxy.denied = {"CreateTags"}
    try:
        report = validate(lab, tmp_path, **SITE)
    finally:
        site[1].proxy.denied = set()
        lab.run("head", "systemctl restart trimtab-tagger")
    assert (top(report), report["verdict"]) == (("tagger-denied", ["head"]), "warning")


def test_a_blocked_database_port(lab, tmp_path):
    rule = "sport 6819 blackhole"
    with planted(lab, "db", f"ip rule add {rule}", f"ip rule del {rule}"):
        report = validate(lab, tmp_path, fails=True, **SITE)
    assert top(report) == ("database-unreachable", [ADDRESSES["db"]])
    assert f"6819 on {ADDRESSES['db']}, is blocked" in report["headline"]
