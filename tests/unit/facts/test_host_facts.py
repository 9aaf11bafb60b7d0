"""What preflight finds of a host, and how others read it."""

from ansible_collections.trimtab.hpc.plugins.filter.maintenance_hosts import maintenance_hosts
from ansible_collections.trimtab.hpc.plugins.module_utils._facts.host import PARTS
from ansible_collections.trimtab.hpc.plugins.module_utils._logins import pam_files
from ansible_collections.trimtab.hpc.plugins.module_utils._service import cost, liveness, model, tagger
from tests.harness.cluster_facts import host


def test_the_sign_of_each_part_is_something_that_it_installs():
    assert PARTS["pam_slurm_adopt"] == pam_files.PAM_FOLDER / pam_files.RULES_FILE_NAME
    assert PARTS["command"] == model.COMMAND
    assert PARTS["cost"] == cost.describe({})[0].files[0].path
    assert PARTS["liveness"] == liveness.CONFIG
    assert PARTS["tagger"] == tagger.describe({})[0].libraries.path


def test_a_node_is_maintained_by_the_name_that_its_slurmd_was_given():
    hostvars = {"a": host("ip-10-0-0-7", slurmd_name="gpu-st-1"), "b": host("b"), "unreached": {}}
    assert maintenance_hosts("gpu-st-1", list(hostvars), hostvars) == {"gpu-st-1": "a"}
    assert maintenance_hosts("all", list(hostvars), hostvars) == {"gpu-st-1": "a", "b": "b"}
