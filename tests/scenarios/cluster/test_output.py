"""What a run prints with the callback that ansible.cfg names, and what preflight refuses of real hosts."""

import json

import pytest

from tests.harness.lab.jobs import live
from tests.harness.support import QUIET_OUTPUT, ansible

pytestmark = pytest.mark.slow


def quietly(lab, playbook, *options, **variables):
    arguments = ["-i", lab.inventory, playbook, "-e", json.dumps(variables), *options]
    done = ansible("ansible-playbook", *arguments, env=QUIET_OUTPUT)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_run_that_changes_nothing_says_so_in_60_lines(lab):
    output = quietly(lab, "site.yml")
    assert "\n  Nothing changed.\n" in output
    assert " changed=0 " in output.splitlines()[-1]
    assert len(output.splitlines()) <= 60, output


def test_a_preview_and_the_change_itself_are_summed_up_differently(lab):
    change = {"slurm_settings": {"MessageTimeout": 25}}
    said = "slurm.conf: BatchStartTimeout=50 MessageTimeout=25"
    # The plan never lowers a timeout, so the later tests get theirs back only by name.
    before = {key: int(live(lab, key)) for key in ("MessageTimeout", "BatchStartTimeout", "UnkillableStepTimeout")}
    try:
        assert f"\n  Would change: {said}" in quietly(lab, "playbooks/tune.yml", "--check", **change)
        assert f"Changed: {said}" in lab.playbook("playbooks/tune.yml", **change)
    finally:
        lab.playbook("playbooks/tune.yml", slurm_settings=before)


def test_another_uid_of_the_slurm_user_stops_a_change_but_not_a_revert(lab):
    lab.run("n1", "cp /etc/passwd /root/passwd; sed -i s/^slurm:x:64030/slurm:x:990/ /etc/passwd")
    try:
        assert "has the uid 990 on n1, but 64030 on head" in lab.playbook("site.yml", fails=True)
        preview = quietly(lab, "playbooks/revert.yml", "--check")
        assert "[WARNING]: the SlurmUser slurm has the uid 990" in preview
        assert "\n  Would revert: " in preview
    finally:
        lab.run("n1", "cat /root/passwd >/etc/passwd")


def test_a_run_that_changes_nothing_sends_one_module_to_a_node_and_still_finds_what_has_drifted(lab):
    quietly(lab, "site.yml", "--skip-tags=validate")
    sent = quietly(lab, "site.yml", "--skip-tags=validate", "-vvv").count("<10.77.1.3> SSH: EXEC")
    assert sent == 1
    lab.run("n1", "ip link set eth0 txqueuelen 500; systemctl stop trimtab-liveness-agent")
    lab.run("n2", "printf %064d 1 >/etc/trimtab/liveness.key; systemctl restart trimtab-liveness-agent")
    output = quietly(lab, "site.yml", "--skip-tags=validate")
    assert "changed n1: txqueuelen:eth0" in output
    assert "changed n2: /etc/trimtab/liveness.key" in output
    assert "restarted n[1-2]: trimtab-liveness-agent" in output
