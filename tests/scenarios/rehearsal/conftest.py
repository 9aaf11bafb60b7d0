import os

import pytest

from tests.harness.lab.cluster import new_or_running

from .site import Site


@pytest.fixture(scope="package")
def busy_site(tmp_path_factory):
    """Built on the lab that is up if TRIMTAB_LAB=running, else on a new one of the RELEASE."""
    with new_or_running(2, os.environ.get("RELEASE", "trixie"), slurm=True, extra=["login"]) as lab:
        folder = tmp_path_factory.mktemp("site") / "inventory"
        folder.mkdir()
        site = Site(lab, folder)
        site.apply(site.draft())
        site.put_to_use()
        yield site


@pytest.fixture
def site(busy_site):
    """The cluster in use. Whatever a test does to it, its jobs must survive and its users must be able to work."""
    yield busy_site
    busy_site.assert_works()
