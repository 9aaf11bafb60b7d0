"""A probe's dealings with a real slurmctld that has no slurmd."""

import shlex

import pytest

from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils._base.reading import Answer
from ansible_collections.trimtab.hpc.plugins.module_utils._checks import nccl
from ansible_collections.trimtab.hpc.plugins.module_utils._checks.engine.agent_query import AgentQuery
from ansible_collections.trimtab.hpc.plugins.module_utils._checks.engine.runner import CheckRunner
from ansible_collections.trimtab.hpc.plugins.module_utils._probe.job import Placement, run_job
from ansible_collections.trimtab.hpc.plugins.module_utils._probe.launch import find_nodes
from ansible_collections.trimtab.hpc.plugins.module_utils._probe.request import Request, Thresholds
from ansible_collections.trimtab.hpc.plugins.module_utils._probe.timeouts import Skip
from ansible_collections.trimtab.hpc.plugins.module_utils._slurm.client import Slurm
from tests.harness.liveness_site import site


@pytest.fixture(scope="module")
def slurm():
    with site("n[1-3]", "SelectType=select/cons_tres\nGresTypes=gpu") as cluster:
        for name, nodes in (("theirs", "n1"), ("mine", "n2")):
            cluster.scontrol(
                "create",
                "reservation",
                f"ReservationName={name}",
                "StartTime=now",
                "Duration=9",
                "Users=root",
                f"Nodes={nodes}",
            )
        clients = cluster.folder / "clients"
        clients.mkdir()
        for name in ("scontrol", "srun", "squeue", "scancel"):
            inside = shlex.join(cluster.inside("head", ["chroot", cluster.folder / "root", f"/usr/bin/{name}"]))
            (clients / name).write_text(f'#!/bin/sh\nexec {inside} "$@"\n')
            (clients / name).chmod(0o755)
        yield Slurm(clients, cluster.conf)


def test_only_the_named_reservations_nodes_are_used(slurm):
    assert find_nodes(slurm, Placement((), reservation="mine"), None, 20).nodes == ["n2"]
    with pytest.raises(TrimtabError, match="cannot use the reservation other"):
        find_nodes(slurm, Placement((), reservation="other"), None, 20)


def test_a_job_leaves_the_queue_long_before_its_deadline(slurm):
    outcome = run_job(slurm, Placement(["n1"], "all", queue_seconds=0.5), ["true"], 600)
    assert (outcome.state, outcome.polls) == ("PENDING", 1)
    assert "still pending" in outcome.why_not_run
    assert not slurm.run("squeue", "--noheader").stdout


def test_a_refused_job_is_skipped_in_slurms_words(slurm):
    request = Request(True, None, 20, Thresholds(), mpi_type="none")
    runner = CheckRunner(AgentQuery(slurm, request), {"program": "", "scripts": {}})
    site = runner._cluster
    site.ask_controller()
    site.seen.nodes["n3"].gpus, site.placement = 8, Placement(["n3"], "all")
    site.seen.answers["nccl"] = {site.seen.head: Answer(nccl.NcclRun({"n3": ["true", ""]}))}
    with pytest.raises(Skip, match="Unable to allocate resources"):
        nccl.observe(site)
    site.placement = Placement(["n3"], "all", user="root", srun_options=["--mem=1T"])
    with pytest.raises(Skip, match="configuration is not available"):
        runner._run_checks_in_job(["n3"])
