"""Two real runs of Ansible never upgrade at once, and one that was killed keeps nobody out."""

import json
import subprocess
import sys

import pytest

from tests.harness.private_host import private_host
from tests.harness.support import BIN, ansible_environment

pytestmark = pytest.mark.slow
PLAYBOOK = """
- hosts: localhost
  gather_facts: false
  tasks:
    - trimtab.hpc.slurm_upgrade: {step: take_lease}
    - ansible.builtin.shell: touch {{ playbook_dir }}/begun; until [ -e {{ playbook_dir }}/go ]; do sleep 0.1; done
    - trimtab.hpc.slurm_upgrade: {step: resume}
    - trimtab.hpc.slurm_upgrade: {step: release_lease}
"""


@pytest.fixture
def host(tmp_path):
    with private_host(tmp_path) as host:
        yield host


@pytest.fixture
def first_run(host, tmp_path):
    (tmp_path / "run.yml").write_text(PLAYBOOK)
    argv = [BIN / "ansible-playbook", "-e", f"ansible_python_interpreter={sys.executable}", tmp_path / "run.yml"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*host.prefix, *argv], env=ansible_environment(None), text=True, **streams) as run:
        try:
            host.run(f"timeout 60 sh -c 'until [ -e {tmp_path}/begun ]; do sleep 0.1; done'")
            yield run
        finally:
            (tmp_path / "go").touch()


def test_a_second_run_is_refused_until_the_first_has_ended(host, first_run, tmp_path):
    for step in ("check_lease", "take_lease", "tidy", "release_lease"):
        assert "another run of upgrade.yml is under way" in host.module("slurm_upgrade", {"step": step})["msg"]
    assert not host.module("slurm_upgrade", {"step": "take_lease"}, "--check")["failed"]
    (tmp_path / "go").touch()
    assert first_run.wait() == 0
    host.run("test ! -e /run/trimtab-upgrade-lease.json")


def test_a_run_that_was_killed_is_taken_over_at_once(host, first_run):
    first_run.kill()
    assert not host.module("slurm_upgrade", {"step": "take_lease"})["failed"]


def test_a_run_that_was_wrongly_taken_for_dead_goes_no_further(host, first_run, tmp_path):
    holder = host.module("slurm_upgrade", {"step": "check_lease"})["holder"]
    assert not host.module("slurm_upgrade", {"step": "take_lease", "take_over": [holder]})["failed"]
    # The run that took over has ended by now, so it is replaced by one on another machine.
    record = {**json.loads(host.run("cat /run/trimtab-upgrade-lease.json")), "holder": "elsewhere:1:1"}
    host.run(f"echo '{json.dumps(record)}' >/run/trimtab-upgrade-lease.json")
    (tmp_path / "go").touch()
    assert "upgrade_take_over=elsewhere:1:1" in first_run.communicate()[0]
    assert first_run.returncode
