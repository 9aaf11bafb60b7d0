import pytest

from ansible_collections.trimtab.hpc.plugins.module_utils.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils.probe.job import Outcome
from ansible_collections.trimtab.hpc.plugins.module_utils.probe.launch import judge
from ansible_collections.trimtab.hpc.plugins.module_utils.probe.nodes import choose

STATES = ["IDLE", "IDLE+CLOUD", "IDLE+CLOUD+POWERED_DOWN", "IDLE~", "MIXED", "IDLE+DRAIN", "IDLE*", "IDLE+RESERVED"]
NODES = [{"NodeName": f"n{i}", "State": state, "Partitions": "all,closed"} for i, state in enumerate(STATES)]
PARTITIONS = {"closed": {"State": "DOWN", "Default": "YES"}, "all": {"State": "UP", "MaxNodes": "UNLIMITED"}}
BOTH = [(0.2, "trimtab-task a"), (0.3, "a line from a task prolog"), (0.9, "trimtab-task b")]


def test_only_idle_powered_up_nodes_of_an_open_partition_are_used():
    choice = choose(NODES, PARTITIONS, None, None)
    assert (choice.partition, choice.nodes) == ("all", ["n0", "n1"])
    assert choice.unused["powered down"] == "n[2-3]"
    assert choose(NODES, PARTITIONS, None, 1).nodes == ["n0"]
    assert choose(NODES, PARTITIONS, "closed", None).nodes == []
    assert choose(NODES, PARTITIONS, None, None, reservation="mine").nodes == ["n7"]


def test_a_cluster_with_no_working_node_is_told_from_a_busy_one():
    def broken(*states):
        return choose([{"NodeName": "n", "State": state} for state in states], PARTITIONS, None, None).all_broken

    assert broken("DOWN*", "UNKNOWN+NOT_RESPONDING", "IDLE+DRAIN+INVALID_REG")
    assert not broken("DOWN*", "ALLOCATED")
    assert not broken("IDLE+DRAIN")


def test_an_unknown_partition_lists_the_real_ones():
    with pytest.raises(TrimtabError, match="there are: closed, all"):
        choose(NODES, PARTITIONS, "gpu", None)


@pytest.mark.parametrize(
    ("outcome", "status", "reason"),
    [
        (Outcome(BOTH, exit_status=0, freed=1.5), "passed", "first task after 0.20 s, last after 0.90 s"),
        (Outcome(state="PENDING", reason="Resources"), "skipped", "pending after 9 s (Resources)"),
        (Outcome(BOTH[:1], state="RUNNING", reason="Prolog"), "failed", "no task started on b within 9 s"),
        (Outcome(errors="Socket timed out on send/recv", exit_status=1, freed=2), "failed", "Socket timed out"),
        (Outcome(BOTH, exit_status=0, state="COMPLETING"), "failed", "not free after 9 s"),
    ],
)
def test_the_verdict(outcome, status, reason):
    result = judge(outcome, ["a", "b"], 9)
    assert result["status"] == status
    assert reason in result["reason"]
