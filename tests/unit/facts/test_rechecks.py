"""A task may skip a host only if preflight has just made the very same call, and that had nothing to do."""

import json
import os

import pytest

from ansible_collections.trimtab.hpc.plugins.module_utils._base import last_calls
from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils._base.report import REACHED_FACT, report
from ansible_collections.trimtab.hpc.plugins.module_utils._facts.rechecks import recheck
from ansible_collections.trimtab.hpc.plugins.module_utils._service import liveness, manage
from ansible_collections.trimtab.hpc.plugins.module_utils._tuning import munge
from ansible_collections.trimtab.hpc.plugins.plugin_utils._ansible.rechecked import (
    RECHECKED_FACT,
    TRUSTED_VARIABLE,
    rechecked_result,
)

OPTIONS = {"threads": 10, "allow_restart": False, "allow_reload": False, "state": "present"}
IN_ORDER = {"changed": False, "pending": [], "msg": "munged runs 10 threads"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(last_calls, "FOLDER", tmp_path / "calls")
    last_calls.remember_call("munge_threads", OPTIONS)
    return tmp_path / "calls"


def spared(monkeypatch, answer=IN_ORDER, args=None, facts=(), trusted=True):
    def set_threads(threads, _allow_restart, check_mode, _allow_reload):
        assert (threads, check_mode) == (10, True)
        if isinstance(answer, Exception):
            raise answer
        return answer

    monkeypatch.setattr(munge, "set_threads", set_threads)
    known = {RECHECKED_FACT: json.dumps(recheck(["munge_threads", "tune_node"])), REACHED_FACT: os.getppid()}
    variables = {"ansible_facts": known | dict(facts), TRUSTED_VARIABLE: trusted}
    return rechecked_result("munge_threads", munge.OPTIONS, args or {"threads": "10"}, variables)


def test_the_same_call_gets_preflights_result_however_its_arguments_are_written(monkeypatch):
    assert spared(monkeypatch) == IN_ORDER
    assert spared(monkeypatch, facts=report("slurm_provisioning", changed=["slurm.conf: KillWait=44"])) == IN_ORDER


@pytest.mark.parametrize(
    "case",
    [
        {"args": {"threads": 11}},
        {"args": {"threads": 10, "allow_restart": True}},
        {"args": {"threads": 10, "treads": 10}},
        {"answer": {**IN_ORDER, "changed": True}},
        {"answer": {**IN_ORDER, "pending": ["munged needs a restart"]}},
        {"answer": TrimtabError("systemd does not answer")},
        {"facts": report("slurm_munge", restarted=["munge"])},
        {"facts": report("host_all", changed=["packages: nfs-kernel-server"])},
        {"facts": {REACHED_FACT: 0}},
        {"trusted": False},
    ],
    ids=str,
)
def test_any_doubt_sends_the_module_to_the_host(monkeypatch, case):
    assert spared(monkeypatch, **case) is None


@pytest.mark.parametrize("content", ["", '{"version": 2}', '{"version": 1, "options": {"of_another_release": 1}}'])
def test_a_record_that_cannot_be_used_is_passed_over(monkeypatch, folder, content):
    (folder / "munge_threads.json").write_text(content)
    assert spared(monkeypatch) is None


def test_the_liveness_key_is_not_stored_but_is_part_of_the_call(monkeypatch, folder, tmp_path):
    monkeypatch.setattr(liveness, "KEY", tmp_path / "key")
    monkeypatch.setattr(manage, "manage", lambda *_options, **_more: {})
    call = {"services": {"liveness": {}}, "state": "present", "sent": {}, "secrets": json.dumps({"liveness": "sesame"})}
    manage.remember_liveness(call)
    assert "sesame" not in (folder / "services.json").read_text()
    for key in ("sesame", "another"):
        liveness.KEY.write_text(key)
        assert (manage.repeat_liveness(last_calls.last_call("services"))[0] == call) == (key == "sesame")
    manage.remember_liveness({**call, "state": "absent"})
    assert last_calls.last_call("services") is None
