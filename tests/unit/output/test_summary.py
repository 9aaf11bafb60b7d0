"""The lines that end a run."""

import pytest

from ansible_collections.trimtab.hpc.plugins.module_utils._base.report import REACHED_FACT, report
from ansible_collections.trimtab.hpc.plugins.module_utils._slurmconf.keys import redact_value
from ansible_collections.trimtab.hpc.plugins.plugin_utils._cluster.hook_plan import DISPATCHERS
from ansible_collections.trimtab.hpc.plugins.plugin_utils._output.other_stages import STAGES
from ansible_collections.trimtab.hpc.plugins.plugin_utils._output.summary import summary
from tests.harness.cluster_facts import host

NODES = [f"n{number}" for number in range(1, 65)]
GROUPS = {"slurm_head": ["head"], "slurm_compute": NODES}
CLUSTER = {"settings": {"ClusterName": "lab"}, "size": 64, "platform": "none"}
TUNED = report("tuning", changed=["slurm.conf: MessageTimeout=30"], restarted=["slurmd"])


def lines(on_nodes=(), finished=("head", *NODES), on_head=(), **run):
    hosts = {name: host(name) for name in NODES}
    for variables in hosts.values():
        variables["ansible_facts"].update({REACHED_FACT: 1, **dict(on_nodes)})
    hosts["head"] = host("head", dict(on_head), mode="provisioned", cluster=CLUSTER, slurm={"release": "24.11.5"})
    hosts["head"]["ansible_facts"][REACHED_FACT] = 1
    first, *rest = summary(GROUPS, hosts, finished, **run)
    assert first == "Cluster lab (provisioned): Slurm 24.11.5, 64 nodes"
    return rest


def test_a_preview_a_first_run_and_a_second_each_say_what_is_true():
    assert lines(TUNED, preview=True) == [
        "Would change: slurm.conf: MessageTimeout=30 (on n[1-64])",
        "Would restart: slurmd (on n[1-64])",
        "Next: nothing was touched. To go ahead, run the same command without --check.",
    ]
    assert lines(TUNED) == [
        "Changed: slurm.conf: MessageTimeout=30 (on n[1-64])",
        "Restarted: slurmd (on n[1-64])",
        "Next: test the cluster with real jobs: run validate.yml.",
    ]
    assert lines(report("tuning")) == ["Nothing changed."]
    assert lines(preview=True) == ["Nothing would change."]


def test_revert_says_what_it_undid():
    assert lines(TUNED, undoing=True)[0] == "Reverted: slurm.conf: MessageTimeout=30 (on n[1-64])"
    assert lines(undoing=True) == ["There was nothing to undo."]


@pytest.mark.parametrize(("changed", "said"), [(True, "Changed: munge key (on head)"), (False, "Nothing changed.")])
def test_one_of_ansibles_tasks_speaks_through_the_name_it_is_registered_under(changed, said):
    assert lines(on_head={"__munge_changed_munge_key": {"changed": changed}})[0] == said


def test_what_is_pending_comes_with_a_next_step():
    waiting = {"trimtab_report_munge": {"pending": ["munged must restart"], "next": ["consent"]}}
    assert lines(on_head=waiting)[1:] == ["Pending: munged must restart (on head)", "Next: consent (on head)"]


def test_a_host_that_failed_on_the_way_is_named_and_its_changes_count():
    said = lines(TUNED, finished=["head", *NODES[:60]])
    assert "Restarted: slurmd (on n[1-64])" in said
    assert any(line.startswith("Not finished, and so perhaps out of date: n[61-64].") for line in said)


def test_an_earlier_runs_reports_in_a_fact_cache_do_not_count():
    assert lines({**TUNED, REACHED_FACT: 0}, finished=["head"])[0] == "Nothing changed."


def test_an_inventory_of_kubernetes_alone_has_a_summary_too():
    admin = {"ansible_facts": report("services", restarted=["trimtab-cordoner"])}
    assert summary({"k8s_admin": ["admin"]}, {"admin": admin}, ["admin"]) == ["Restarted: trimtab-cordoner"]


def partial(variables, stages=("tune",), mode="provisioned", on_file=(), earlier=(), **run):
    cluster = {**CLUSTER, "settings": {"ClusterName": "lab", **dict(on_file)}, "earlier": dict(earlier)}
    head = host("head", variables, mode=mode, cluster=cluster, slurm={"release": "24.11.5"})
    said = summary({"slurm_head": ["head"]}, {"head": head}, ["head"], stages=stages, **run)
    return [line for line in said if line.startswith(("Pending", "Not applied"))]


@pytest.mark.parametrize(
    ("variables", "run", "key", "stage"),
    [
        ({"slurm_settings": {"prologslurmctld": "/bin/true"}}, {}, "PrologSlurmctld", "services"),
        ({"slurm_settings": {"KillWait": 44}}, {}, "KillWait", "provision"),
        ({"slurm_settings": {"KillWait": None}}, {"on_file": {"KillWait": "44"}}, "KillWait", "provision"),
        ({"slurm_settings": {"KillWait": 44}}, {"mode": "adopted", "stages": ["services"]}, "KillWait", "tune"),
        ({"slurm_settings": {"TCPTimeout": 4}}, {"stages": STAGES, "tags": ["accounts"]}, "TCPTimeout", "tune"),
        ({"slurm_settings": {"TCPTimeout": 4}}, {"stages": STAGES, "skipped_tags": ["tune"]}, "TCPTimeout", "tune"),
        (
            {"slurm_flags": {"PrologFlags": {"remove": "x11"}}},
            {"on_file": {"PrologFlags": "X11"}},
            "PrologFlags",
            "provision",
        ),
        (
            {},
            {"on_file": {"EpilogSlurmctld": "/a"}, "earlier": {"EpilogSlurmctld": None}},
            "EpilogSlurmctld",
            "services",
        ),
    ],
)
def test_a_setting_that_another_stage_has_yet_to_apply_is_pending(variables, run, key, stage):
    (line,) = partial(variables, **run)
    assert line.startswith(
        f"Pending: slurm.conf does not yet have the inventory's {key}. That is left to the stage {stage}"
    )


def test_nothing_is_said_of_settings_that_are_on_file_or_whose_stage_ran():
    settings = {"KillWait": "0x10", "SchedulerParameters": "defer", "Prolog": ["/a", "/b"], "JobRequeue": None}
    on_file = {"KillWait": "16", "SchedulerParameters": "defer,max_rpc_cnt=64", "Prolog": ["/a", "/b"]}
    assert partial({"slurm_settings": settings}, stages=["services"], on_file=on_file) == []
    assert partial({"slurm_settings": settings, "liveness_drain": True}, stages=STAGES) == []
    assert partial({"slurm_settings": settings}, stages=None) == []


def test_a_variable_that_two_stages_read_is_named_for_the_one_that_did_not_run():
    assert partial({"liveness_load_size": "1T"}, stages=["services"]) == [
        "Not applied or checked: liveness_load_size, left to the stage tune (tune.yml)"
    ]


def test_what_cannot_be_compared_is_named_without_its_value():
    settings = {"PrologSlurmctld": "/a", "JobCompPass": "hunter2"}
    on_file = {"PrologSlurmctld": DISPATCHERS["PrologSlurmctld"], "JobCompPass": redact_value("JobCompPass", "old")}
    variables = {"slurm_settings": settings, "liveness_drain": True, "slurm_accounts": {}, "slurm_files": {}}
    assert partial(variables, on_file=on_file) == [
        "Not applied or checked: JobCompPass, slurm_files, left to the stage provision (provision.yml)",
        "Not applied or checked: slurm_accounts, left to the stage accounts (site.yml --tags accounts)",
        "Not applied or checked: PrologSlurmctld, liveness_drain, left to the stage services (services.yml)",
    ]


@pytest.mark.parametrize(
    ("copied", "left"), [("SlurmdTimeout=200", ""), ("KillWait=9 SlurmdTimeout=200", "KillWait=9")]
)
def test_a_value_that_tuning_has_replaced_is_not_given_as_the_result(copied, left):
    hosts = {"head": host("head", mode="provisioned", cluster=CLUSTER, slurm={"release": "24.11.5"}), "n1": host("n1")}
    hosts["head"]["ansible_facts"] |= report("slurm_tuning", changed=["slurm.conf: SlurmdTimeout=1374"])
    hosts["n1"]["ansible_facts"] |= report("slurm_provisioning", changed=[f"slurm.conf: {copied}"])
    said = summary({"slurm_head": ["head"], "slurm_compute": ["n1"]}, hosts, hosts)
    assert [line for line in said if line.startswith("Changed")] == [
        "Changed: slurm.conf: SlurmdTimeout=1374 (on head)",
        *([f"Changed: slurm.conf: {left} (on n1)"] if left else []),
    ]
