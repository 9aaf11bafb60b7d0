"""What a declaration of accounts means, and what would be done for it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.trimtab.hpc.plugins.module_utils._accounts import enforcement
from ansible_collections.trimtab.hpc.plugins.module_utils._accounts.commands import sacctmgr_commands
from ansible_collections.trimtab.hpc.plugins.module_utils._accounts.plan import History, plan
from ansible_collections.trimtab.hpc.plugins.module_utils._accounts.tree import (
    Entry,
    export_declaration,
    parse_declaration,
)
from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from tests.scenarios.operations.trees import EVERYTHING

PHYSICS, ANN = Entry("account", "physics"), Entry("member", "ann", "physics")
STOCK = {"qos": ["normal", "short"], "accounts": {"root": {"QOS": "normal", "users": ["root", "admin"]}}}


def tree(mapping):
    return parse_declaration(mapping).tree


def physics(**settings):
    return {"accounts": {"physics": settings}}


def applied(*mappings, now=None, in_use=(), **options):
    now, ledger = now or tree(STOCK), History()
    for mapping in mappings:
        planned = plan(now, tree(mapping), ledger, dict.fromkeys(in_use, "it has a job"), **options)
        sacctmgr_commands(now, planned.target, "lab", {})
        now, ledger = planned.target, planned.history
    return planned


@pytest.mark.parametrize(
    "spellings",
    [
        [{"MaxWall": 60}, {"maxwall": "01:00:00"}, {"MaxWallDurationPerJob": "1h"}, {"MaxWall ": "59:30"}],
        [{"GrpWall": "2-0"}, {"GrpWall": "48:00:00"}, {"GrpWall": "1-24:00"}, {"GrpWall": 2880}],
        [{"GrpTRES": "mem=1G, CPU=4"}, {"GrpTRES": {"cpu": "4", "mem": 1024}}, {"GrpTRES": ["cpu=4", "mem=1GiB"]}],
        [{"QOS": "b, A"}, {"QosLevel": ["a", "b"]}],
        [{"MaxJobs": -1}, {"MaxJobs": None}, {"MaxJobs": "UNLIMITED"}],
        [{"users": ["ann", "bob"]}, {"Users": "ann, bob"}, {"users": {"ann": None, "Bob": {}}}],
    ],
)
def test_values_compare_by_meaning(spellings):
    assert all(tree(physics(**each)) == tree(physics(**spellings[0])) for each in spellings)


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ({"account": {}}, "has account, and takes only"),
        (physics(MaxJob=1), "did you mean MaxJobs?"),
        (physics(MaxJobs="many"), "MaxJobs=many is not a whole number"),
        (physics(MaxJobs=True), "is not a whole number"),
        (physics(MaxWall="soon"), "is not a time"),
        (physics(GrpTRES="8"), "is not like cpu=64"),
        (physics(MaxTRES="cpu=1", MaxTRESPerJob="cpu=2"), "twice, under two names"),
        (physics(Parent="nowhere"), "names the account nowhere"),
        (physics(QOS="long"), "names the qos long"),
        (physics(DefaultQOS="short"), "its QOS must list that too"),
        (physics(users=["a b"]), "is not a valid name in Slurm"),
        (physics(users=["a,b"]), "is not a valid name in Slurm"),
        (physics(users=[["a"]]), "must be a mapping by name"),
        (physics(users={"ann": {"DefaultAccount": "root"}}), "is not among that account's users"),
        (physics(Description="it's"), "no quote marks"),
        ({"accounts": {"a": {"Parent": "b"}, "b": {"Parent": "a"}}}, "is its own ancestor"),
        ({"accounts": {"a": None, "A": None}}, "declared twice"),
        ({"users": {"ann": {"AdminLevel": "admin"}}}, "is in no account"),
        ({"qos": {"a": {"Flags": "NoDekay"}}}, "is none of"),
    ],
)
def test_bad_input_is_refused_by_name(mapping, cause):
    with pytest.raises(TrimtabError, match=re.escape(cause)):
        applied(mapping)


def test_an_export_declares_the_same_tree():
    found = applied(EVERYTHING).target
    assert tree(export_declaration(found)) == found
    assert (
        sacctmgr_commands(
            found, plan(found, tree(export_declaration(found)), History(), {}, prune=True).target, "lab", {}
        )
        == []
    )


LIMITS = st.dictionaries(st.sampled_from(["MaxJobs", "Fairshare", "MaxWall"]), st.sampled_from([None, 2, 3]))
MEMBERS = st.dictionaries(st.sampled_from(["ann", "bob"]), LIMITS)
ACCOUNTS = st.dictionaries(
    st.sampled_from(["physics", "optics"]), st.builds(lambda a, b: {**a, "users": b}, LIMITS, MEMBERS)
)


@given(ACCOUNTS, st.lists(ACCOUNTS, max_size=4))
def test_whatever_was_declared_an_empty_mapping_takes_back(theirs, ours):
    before = applied({"accounts": theirs}).target
    after = applied(*({"accounts": each} for each in ours), {}, now=before)
    assert (after.target, after.history) == (before, History())


def test_an_admins_later_value_stays_when_ours_is_taken_out():
    first = applied(physics(MaxJobs=1))
    first.target[PHYSICS]["MaxJobs"] = "5"
    assert plan(first.target, tree(physics()), first.history, {}).target[PHYSICS]["MaxJobs"] == "5"


def test_an_association_with_jobs_keeps_all_that_it_needs_even_when_pruning():
    mapping = {"qos": ["long"], **physics(users={"ann": {"QOS": "long"}, "bob": None})}
    planned = applied(mapping, {}, in_use=[ANN], prune=True)
    assert {str(entry) for entry in planned.kept} == {"user ann in physics", "account physics", "qos long"}
    assert Entry("member", "bob", "physics") not in planned.target


def test_pruning_leaves_root_the_qos_that_all_inherit():
    assert applied({"accounts": {"root": None}}, prune=True).target[Entry("account", "root")] == {"QOS": "normal"}


def test_like_users_share_a_command_and_parents_come_first():
    mapping = {"accounts": {"leaf": {"Parent": "trunk", "users": [f"u{n}" for n in range(900)]}, "trunk": None}}
    steps = sacctmgr_commands(tree(STOCK), applied(mapping).target, "lab", {})
    assert [" ".join(step[:3])[:22] for step in steps] == [
        *("add account name=trunk", "add account name=leaf", "add user name=u0,u1,u2", "add user name=u500,u50"),
    ]


def test_settings_that_slurm_would_ignore_are_named():
    wanted, live = tree(physics(MaxJobs=1, Fairshare=2)), {"prioritytype": "priority/multifactor"}
    assert [said.split()[1] for said in enforcement.unenforced_setting_warnings(wanted, live)] == ["limits", "shares"]
    live |= {"accountingstorageenforce": "associations,limits", "priorityweightfairshare": "10"}
    assert not list(enforcement.unenforced_setting_warnings(wanted, live))


def test_many_different_additions_are_loaded_from_files_and_text_that_a_file_would_cut_is_not():
    accounts = {f"team{n}": {"MaxWall": 60, "users": [f"user{n}"]} for n in range(10)}
    steps = sacctmgr_commands(
        tree(STOCK), applied({"accounts": {**accounts, "odd": {"Description": "no. #1"}}}).target, "lab", {}
    )
    of_accounts, odd, of_users = steps
    assert of_accounts.text.startswith("Cluster - 'lab'\nParent - 'root'\nAccount - 'team0':MaxWall='01:00:00'\n")
    assert odd == ["add", "account", "name=odd", "Parent=root", "cluster=lab", "Description=no. #1"]
    assert of_users.text.endswith("Parent - 'team9'\nUser - 'user9'\n")


def test_what_could_put_a_default_qos_out_of_reach_is_not_loaded_as_slurm_would_not_check_it():
    users = {f"user{n}": {"MaxJobs": n} for n in range(10)}
    users |= {"own": {"DefaultQOS": "normal"}, "narrow": {"QOS": "-normal"}}
    target = applied({"accounts": {"team": {"DefaultQOS": "normal", "users": users}}}).target
    _account, loaded, *added = sacctmgr_commands(tree(STOCK), target, "lab", {})
    assert loaded.text.count("User - ") == 10
    assert [command[2] for command in added] == ["name=own", "name=narrow"]
