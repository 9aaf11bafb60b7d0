"""Changes to real files, with no daemon. The molecule scenarios cover the daemons."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils._change.decision import Decision
from ansible_collections.trimtab.hpc.plugins.module_utils._change.edit import ConfigEdit
from ansible_collections.trimtab.hpc.plugins.module_utils._change.lease import BusyError, identify
from ansible_collections.trimtab.hpc.plugins.module_utils._change.local import LocalChange
from ansible_collections.trimtab.hpc.plugins.module_utils._change.request import SlurmFiles
from ansible_collections.trimtab.hpc.plugins.module_utils._change.store import Store
from ansible_collections.trimtab.hpc.plugins.module_utils._change.target import Target
from tests.harness.changes import change_files as change
from tests.harness.changes import target_in

MAIN = b"ClusterName=a\nSlurmctldHost=h\nKillWait=9\nInclude more.conf\nSchedulerParameters=defer,max_rpc_cnt=8 # ours"
MORE = b"killwait = 10\r\nMessageTimeout=010  # octal\r\n"
TUNING = SlurmFiles({"MessageTimeout": "30", "TCPTimeout": "5"}, {"SchedulerParameters": ["x=1"]}, owner="tuning")
REVERT = SlurmFiles(revert=("tuning",))


@pytest.fixture
def target(tmp_path):
    (tmp_path / "slurm.conf").write_bytes(MAIN)
    (tmp_path / "more.conf").write_bytes(MORE)
    return Target(None, tmp_path / "slurm.conf", Store(tmp_path / "slurm.conf", tmp_path / "state"))


def files(target):
    return tuple(target.load().files.values())


def leave_open(target, run):
    LocalChange(None, target.path, target.store, run).begin(
        Decision(target.propose(target.parse_edit(TUNING), {})).plan
    )


VALUES = st.dictionaries(
    st.sampled_from(["KillWait", "MessageTimeout", "TreeWidth"]), st.sampled_from([None, "7", "8"])
)
ITEMS = st.sampled_from([["max_rpc_cnt=1"], {"add": ["y"], "remove": ["defer"]}, {"remove": ["defer", "max_rpc_cnt"]}])


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(VALUES, ITEMS), min_size=1, max_size=3))
def test_any_series_of_changes_settles_at_once_and_reverts_to_the_same_bytes(target, series):
    for values, items in series:
        request = SlurmFiles(values, {"SchedulerParameters": items}, owner="tuning")
        change(target, request)
        assert not change(target, request).changed
    change(target, REVERT)
    assert files(target) == (MAIN, MORE)


def test_revert_keeps_what_the_admin_did_since(target):
    change(target, TUNING)
    edited = target.path.read_bytes().replace(b"TCPTimeout=5", b"TCPTimeout=6").replace(b"defer,", b"defer,theirs,")
    target.path.write_bytes(b"# A note.\n" + edited)
    change(target, REVERT)
    assert files(target) == (b"# A note.\n" + MAIN.replace(b"defer,", b"defer,theirs,") + b"\nTCPTimeout=6", MORE)


def test_an_edit_between_two_of_ours_is_kept_too(target):
    change(target, TUNING)
    target.path.write_bytes(b"# A note.\n" + target.path.read_bytes())
    change(target, replace(TUNING, settings={"MessageTimeout": "30", "TCPTimeout": "7"}))
    change(target, REVERT)
    assert target.path.read_bytes().rstrip() == b"# A note.\n" + MAIN


def test_a_key_that_an_owner_drops_is_put_back(target):
    change(target, TUNING)
    change(target, replace(TUNING, settings={"TCPTimeout": "5"}))
    assert files(target)[1] == MORE


def test_check_mode_writes_nothing_at_all(target):
    assert len(change(target, TUNING, check_mode=True).diffs) == 2
    assert sorted(os.listdir(target.path.parent)) == ["more.conf", "slurm.conf"]  # noqa: PTH208


def test_owner_mode_and_symlink_stay_and_the_backup_has_the_old_bytes(target):
    link = target.path.with_name("more.conf")
    real = link.rename(link.with_name("real"))
    link.symlink_to("real")
    real.chmod(0o640)
    owner = (12, 34) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(real, *owner)
    backup = Path(change(target, TUNING).backup)
    assert link.is_symlink()
    assert (real.stat().st_uid, real.stat().st_gid, real.stat().st_mode & 0o777) == (*owner, 0o640)
    assert (backup / real.relative_to("/")).read_bytes() == MORE


def test_a_live_run_keeps_others_out_until_it_dies(target):
    with subprocess.Popen(["sleep", "60"]) as other:
        leave_open(target, identify(other.pid))
        with pytest.raises(BusyError):
            change(target, SlurmFiles())
        other.kill()
    assert change(target, SlurmFiles()).recovered
    assert files(target) == (MAIN, MORE)


def test_a_run_on_another_machine_is_taken_over_only_by_name(target):
    leave_open(target, "elsewhere:1:2")
    with pytest.raises(BusyError, match="slurm_apply_take_over=elsewhere:1:2"):
        change(target, SlurmFiles())
    change(target, SlurmFiles(), take_over=["elsewhere:1:2"])
    assert files(target) == (MAIN, MORE)


def test_a_file_that_the_admin_fixed_after_a_kill_is_left_to_them(target):
    leave_open(target, "elsewhere:1:2")
    fixed = target.path.read_bytes() + b"\n# Fixed.\n"
    target.path.write_bytes(fixed)
    change(target, SlurmFiles(), take_over=["elsewhere:1:2"])
    assert files(target) == (fixed, MORE)
    change(target, REVERT)
    assert files(target) == (MAIN + b"\n# Fixed.\n", MORE)


def test_state_in_format_1_opens_whole(target):
    """The file is as the first release wrote it, with a committed change and an open one."""
    stored = (Path(__file__).parent / "formats" / "slurm-conf-state-1.json").read_text()
    target.store.folder.mkdir(parents=True)
    target.store.file.write_text(stored.replace("/FOLDER", str(target.path.parent)))
    _, left_open = target.store.load()
    for path, write in left_open.writes.items():
        path.write_bytes(write.after)
    change(target, REVERT, take_over=[left_open.run])
    assert files(target) == (MAIN, MORE)


def test_an_open_change_is_stored_under_the_names_that_earlier_releases_read(target):
    leave_open(target, "elsewhere:1:2")
    assert sorted(json.loads(target.store.file.read_text())["open"]) == [
        *("folders", "late", "ledger", "move", "moved", "owed", "reloaded", "restarted", "run", "running", "serving"),
        *("touched", "writes"),
    ]


def test_state_from_a_later_release_is_refused(target):
    change(target, TUNING)
    target.store.file.write_text(target.store.file.read_text().replace('"version": 1', '"version": 9'))
    with pytest.raises(TrimtabError, match="format version 9"):
        change(target, REVERT)


@pytest.mark.parametrize(("version", "held"), [((22, 5), ["MaxJobCount", "PrologSlurmctld"]), ((24, 11), [])])
def test_without_consent_a_key_that_needs_a_restart_is_not_written(target, version, held):
    edit = ConfigEdit({"MessageTimeout": "30", "MaxJobCount": "9", "PrologSlurmctld": "/bin/true"})
    proposal = replace(target, slurm=SimpleNamespace(version=version)).propose_within_consent(edit, {})
    assert sorted(proposal.held) == held
    assert edit.keys - proposal.after.settings.keys() == set(held)


def test_a_key_in_a_file_of_parallelclusters_is_pending_for_a_playbook_and_refused_ad_hoc(target):
    generated = target.path.with_name("more.conf").rename(target.path.with_name("slurm_parallelcluster.conf"))
    target.path.write_bytes(MAIN.replace(b"more.conf", generated.name.encode()))
    with pytest.raises(TrimtabError, match="ParallelCluster regenerates"):
        change(target, replace(TUNING, owner=None))
    assert "MessageTimeout is set in" in change(target, TUNING).plan.pending[0]
    assert generated.read_bytes() == MORE
    assert target.load().settings["TCPTimeout"] == "5"


def test_a_new_cluster_that_starts_tuned_is_the_same_as_one_that_is_tuned_afterwards(tmp_path):
    provisioning = SlurmFiles({"KillWait": "9"}, owner="provisioning", seed="ClusterName=a\nSlurmctldHost=h\n")
    at_once, in_turn = (target_in(tmp_path / name) for name in ("at-once", "in-turn"))
    change(at_once, replace(provisioning, followed_by=TUNING))
    change(in_turn, provisioning)
    untuned = files(in_turn)
    change(in_turn, TUNING)
    assert files(at_once) == files(in_turn) != untuned
    assert not change(at_once, provisioning).changed
    assert not change(at_once, TUNING).changed
    change(at_once, REVERT)
    assert files(at_once) == untuned
