import os

import pytest

from tests.harness.lab.cluster import new_or_running

from .cluster import Cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Built on the lab that is up if TRIMTAB_LAB=running, else on a new one."""
    with new_or_running(2, os.environ.get("RELEASE", "bookworm"), slurm=True) as lab:
        folder = tmp_path_factory.mktemp("site") / "inventory"
        folder.mkdir()
        cluster = Cluster(lab, folder)
        cluster.apply(cluster.draft())
        cluster.put_to_use()
        yield cluster
