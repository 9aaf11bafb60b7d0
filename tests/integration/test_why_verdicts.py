"""`trimtab why` as a command, with Slurm's answers made up."""

import json
import os

import pytest

from tests.harness import fake_slurm
from trimtab import cli
from trimtab.drains.reasons import repair_reason

T = 1_700_000_000
IDLE, DOWN, DRAINED, POWERED_DOWN = 2, 1, 2 | 1 << 9, 2 | 1 << 12
JOB = {
    **{"JobID": "7", "JobArrayID": "7", "State": "PENDING", "Reason": "Priority", "Partition": "gpu", "Name": "train"},
    **{"UserName": "ann", "UserID": str(os.getuid()), "Account": "optics", "QOS": "normal", "AssocID": "5"},
    **{"tres-alloc": "cpu=1,mem=1G,node=1", "MinCpus": "1", "MinMemory": "1G", "OverSubscribe": "OK"},
    **{"TimeLimit": "1:00:00", "PriorityLong": "10", "RestartCnt": "0"},
}
RAN = {**JOB, "NodeList": "g1", "StartTime": T, "EndTime": T + 100, "Reason": "None"}
RECORD = {"JobID": "7", "JobIDRaw": "7", "UID": JOB["UserID"], "NodeList": "g1", "Start": T, "End": T + 100}
PARTITION = {"PartitionName": "gpu", "Nodes": "g[1-2]", "MaxTime": "UNLIMITED", "TotalNodes": 2, "State": "UP"}
ENFORCED = {"AccountingStorageEnforce": "limits"}


def node(name, gres="(null)", memory="64G", **more):
    sizes = {"Gres": gres, "CfgTRES": f"cpu=32,mem={memory}", "AllocTRES": "cpu=32"}
    return {"NodeName": name, "State": "ALLOCATED", "Partitions": "gpu", **sizes, **more}


def limits(association="", normal="", long=""):
    own = f"ClusterName=c Account=optics UserName=ann(2001) ID=5 ParentAccount= {association}"
    return {"config": ENFORCED, "assoc_mgr": f"{own}\nQOS=normal(1) {normal}\nQOS=long(2) {long}"}


@pytest.fixture
def why(tmp_path, monkeypatch, capsys):
    def ask(subject="7", **cluster):
        usual = {"nodes": [node("g1"), node("g2")], "partitions": [PARTITION]}
        fake_slurm.install(tmp_path, monkeypatch, **{**usual, **cluster})
        status = cli.main(["why", subject, "--json"])
        answer = json.loads(capsys.readouterr().out)
        assert status == answer["fault"]
        return {**answer, "text": " ".join([answer["headline"], *answer["details"], answer["next"]])}

    return ask


CAN_START = {
    "a type that begins with a digit": (
        {"tres-per-node": "gres:gpu:4"},
        {"nodes": [node("g1", "gpu:2080ti:4(S:0,1)"), node("g2")]},
    ),
    "MIG slices": ({"tres-per-node": "gres/gpu:7"}, {"nodes": [node("g1", "gpu:1g.10gb:7"), node("g2")]}),
    "a type in another case": ({"tres-per-node": "gres/gpu:a100=1"}, {"nodes": [node("g1", "gpu:A100:1"), node("g2")]}),
    "a count with a unit": (
        {"tres-per-node": "gres/tmp:10737418240"},
        {"nodes": [node("g1", "tmp:no_consume:100G"), node("g2")]},
    ),
    "--mem=0 on unequal nodes": (
        {"MinMemory": "0", "tres-alloc": "cpu=2,mem=1T,node=2"},
        {"nodes": [node("g1", memory="512G"), node("g2")]},
    ),
    "--mem=0 under a limit": ({"MinMemory": "0", "tres-alloc": "mem=512G,node=1"}, limits("MaxTRESPJ=mem=65536")),
    "--time-min under MaxTime": (
        {"Reason": "PartitionTimeLimit"},
        {"partitions": [{**PARTITION, "MaxTime": "30:00"}], "job_lines": ["RunTime=0 TimeLimit=1:00:00 TimeMin=10:00"]},
    ),
    "an admin's leave to pass MaxTime": ({}, {"partitions": [{**PARTITION, "MaxTime": "30:00"}]}),
    "that leave, while another partition's job has the nodes": (
        {"Reason": "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions"},
        {"partitions": [{**PARTITION, "MaxTime": "30:00"}]},
    ),
    "a hidden cloud node": ({"MinMemory": "100G"}, {"nodes": [node("g1"), node("g2", memory="1T", hidden=True)]}),
    "a hidden second partition": (
        {"Partition": "gpu,secret", "MinCpus": "64"},
        {},
    ),
    "--nodelist and more tasks than it holds": ({"ReqNodes": "g1", "tres-alloc": "cpu=64,node=1"}, {}),
    "--prefer in place of --constraint": (
        {"Feature": "h100"},
        {"nodes": [node("g1", AvailableFeatures="a100"), node("g2")], "job_lines": ["Prefer=a100"]},
    ),
    "one of two QOS lifts the limit": ({"QOS": "normal,long"}, limits("MaxWallPJ=30", long="MaxWallPJ=600")),
    "too long for one of two partitions": (
        {"Partition": "gpu,short", "Reason": "PartitionTimeLimit"},
        {"partitions": [PARTITION, {**PARTITION, "PartitionName": "short", "MaxTime": "5:00"}]},
    ),
    "not admitted to one of two partitions": (
        {"Partition": "gpu,owned", "Reason": "AccountNotAllowed"},
        {"partitions": [PARTITION, {**PARTITION, "PartitionName": "owned", "AllowAccounts": "chemistry"}]},
    ),
    "not admitted to one of two partitions, without a QOS": (
        {"Partition": "gpu,owned", "Reason": "AccountNotAllowed", "QOS": "(null)"},
        {"partitions": [PARTITION, {**PARTITION, "PartitionName": "owned", "AllowAccounts": "chemistry"}]},
    ),
    "no such nodes in one of two partitions": ({"Partition": "gpu,cpu", "Reason": "BadConstraints"}, {}),
    "a hidden QOS": ({"QOS": "secret"}, limits("MaxWallPJ=30")),
    "a LimitFactor": (
        {"tres-alloc": "cpu=8,node=1"},
        {**limits("MaxTRESPJ=cpu=4"), "qos": [{"name": "normal", "usagefactor": "1.0", "LimitFactor": "2.0"}]},
    ),
    "a UsageFactor": (
        {},
        {**limits("MaxTRESMinsPJ=cpu=40"), "qos": [{"name": "normal", "usagefactor": "0.5", "LimitFactor": ""}]},
    ),
    "tasks that can spread": ({"tres-alloc": "cpu=16,node=1"}, limits("MaxTRESPN=cpu=8")),
    "a minimum that rounding up meets": ({}, limits(normal="MinTRESPJ=cpu=2")),
    "InvalidAccount without accounting": ({"Reason": "InvalidAccount"}, {"config": {"AccountingStorageType": ""}}),
}


@pytest.mark.parametrize("name", CAN_START)
def test_a_job_that_can_start_waits_its_turn(why, name):
    job, cluster = CAN_START[name]
    answer = why(queue=[{**JOB, **job}], **cluster)
    assert "waits" in answer["headline"]
    assert "never" not in answer["text"]
    assert not answer["fault"]


@pytest.mark.parametrize(
    ("job", "cluster", "headline"),
    [
        ({"tres-per-node": "gres/gpu:5"}, {"nodes": [node("g1", "gpu:2080ti:4"), node("g2")]}, "never start as it is."),
        ({"Reason": "PartitionTimeLimit"}, {"partitions": [{**PARTITION, "MaxTime": "30:00"}]}, "start as it is."),
        (
            {"Reason": "PartitionTimeLimit"},
            {"partitions": [{**PARTITION, "MaxTime": "5:00"}], "job_lines": ["RunTime=0 TimeMin=10:00"]},
            "never start as it is.",
        ),
        ({"ReqNodes": "g1", "tres-alloc": "cpu=64,node=1"}, {"job_lines": ["NumNodes=1-1"]}, "never start as it is."),
        ({"QOS": "normal,long"}, limits("MaxWallPJ=30"), "unless an admin has exempted it"),
        ({"Reason": "PartitionConfig"}, {}, "may never start"),
        ({"Reason": "QOSMaxGRESPerJob"}, {}, "may never start"),
        ({"Reason": "BadConstraints", "Partition": "gpu,cpu", "PriorityLong": "0"}, {}, "can never start"),
        ({"Reason": "MaxMemPerLimit", "Partition": "gpu,cpu"}, {}, "may never start"),
    ],
)
def test_never_is_said_as_firmly_as_it_is_known(why, job, cluster, headline):
    answer = why(queue=[{**JOB, **job}], **cluster)
    assert headline in answer["headline"]
    assert answer["fault"]


@pytest.mark.parametrize(
    ("state", "cause", "words", "fault"),
    [
        ("STAGE_OUT", "stage_out", "burst buffer", False),
        ("SIGNALING", "signaling", "is running", False),
        ("RESIZING", "resizing", "is running", False),
        ("REVOKED", "revoked", "another cluster", False),
        ("SPECIAL_EXIT", "held", "special exit", False),
        ("REQUEUE_HOLD", "held", "requeued and held", False),
        ("RESV_DEL_HOLD", "never", "reservation is gone", True),
        ("EXPEDITING", "resources", "first in line", False),
        ("REQUEUE_FED", "resources", "waits", False),
        ("HIBERNATING", "unknown", "does not know", True),
        ("FAILED", "exit", "recorded no exit status", True),
    ],
)
def test_each_state_is_told_as_it_is(why, state, cause, words, fault):
    answer = why(queue=[{**RAN, "State": state}])
    assert (answer["state"], answer["cause"], answer["fault"]) == (state, cause, fault)
    assert words in answer["text"]
    assert "exit status 0" not in answer["text"]


@pytest.mark.parametrize("state", ["RUNNING", "SUSPENDED", "PENDING", "REQUEUED", "RESIZING"])
def test_a_record_with_no_end_has_no_outcome(why, state):
    answer = why(records=[{**RECORD, "State": state, "End": "Unknown", "ExitCode": "0:0"}])
    assert (answer["cause"], answer["fault"]) == ("unknown", True)
    assert "runawayjobs" in answer["next"]


def test_older_jobs_of_the_same_priority_rank_higher(why):
    queue = [{**JOB, "JobID": number, "JobArrayID": number} for number in ("5", "6", "7", "10")]
    assert "2 rank higher" in why(queue=queue)["text"]


def test_what_a_job_lacks_is_said_once(why):
    full = node("g1", "gpu:2080ti:2", AllocTRES="cpu=1,gres/gpu=2,gres/gpu:2080ti=2")
    answer = why(queue=[{**JOB, "Reason": "Resources", "tres-per-node": "gres/gpu:2080ti:2"}], nodes=[full])
    assert answer["details"][:-1] == ["It needs 1 node with 2 2080ti GPUs; nodes that are free for it in gpu: 0."]


def test_the_component_that_was_asked_for_is_explained(why):
    failed = {**RECORD, "JobID": "7+0", "State": "FAILED", "ExitCode": "3:0"}
    completed = {**RECORD, "JobID": "7+1", "JobIDRaw": "8", "State": "COMPLETED", "ExitCode": "0:0"}
    assert why("7+1", records=[failed, completed])["cause"] == "completed"
    assert why("7", records=[failed, completed])["cause"] == "exit"


def test_a_failed_task_counts_after_the_controller_has_forgotten_it(why):
    failed = {**RECORD, "JobID": "7_1", "JobIDRaw": "8", "State": "FAILED", "ExitCode": "3:0"}
    answer = why(queue=[{**RAN, "JobArrayID": "7_2", "State": "COMPLETED"}], records=[failed])
    assert answer["headline"] == "Job 7_1 () failed with exit status 3."


@pytest.mark.parametrize(
    ("state", "exit_code", "headline"),
    [
        ("FAILED", "124:0", "was stopped by `trimtab run`"),
        ("COMPLETED", "0:0", "completed with exit status 0, and its output says that `trimtab run` stopped a command"),
    ],
)
def test_the_verdict_of_trimtab_run_is_quoted(why, tmp_path, state, exit_code, headline):
    (tmp_path / "out").write_text("epoch 1\n0: trimtab run: stopped the command: no progress for 60 s\nsrun: done\n")
    os.utime(tmp_path / "out", (T, T + 100))
    lines = [f"Requeue=1 ExitCode={exit_code}", f"StdOut={tmp_path}/out"]
    answer = why(queue=[{**RAN, "State": state}], job_lines=lines)
    assert (answer["cause"], answer["fault"]) == ("stalled", True)
    assert headline in answer["headline"]
    assert answer["details"][0] == "Its verdict: no progress for 60 s"


@pytest.mark.parametrize(
    ("job", "field", "name", "written", "cause"),
    [
        ("7", None, "slurm-7.out", 100, "stalled"),
        ("5_2", None, "slurm-5_2.out", 100, "stalled"),
        ("7", "StdOut", "train.log", 100, "stalled"),
        ("7", "StdErr", "train.err", 100, "stalled"),
        pytest.param("7", "StdOut", "train.log", 4000, "exit", id="a later job wrote the same file"),
        pytest.param("7", None, "train.log", 100, "exit", id="the database does not name the file"),
    ],
)
def test_the_output_is_found_after_the_controller_has_forgotten_the_job(
    why, tmp_path, job, field, name, written, cause
):
    (tmp_path / name).write_text("trimtab run: stopped the command: no progress for 60 s\n")
    os.utime(tmp_path / name, (T, T + written))
    paths = {"WorkDir": str(tmp_path), **({field: str(tmp_path / name)} if field else {})}
    answer = why(job, records=[{**RECORD, "JobID": job, "State": "FAILED", "ExitCode": "124:0", **paths}])
    assert answer["cause"] == cause
    assert ("slurm-" in answer["next"]) == name.startswith("slurm-")


def test_nobody_is_told_to_read_dev_null(why):
    answer = why(queue=[{**RAN, "State": "FAILED"}], job_lines=["Requeue=1 ExitCode=3:0", "StdErr=/dev/null"])
    assert "/dev/null" not in answer["text"]


def event(start, end, state, reason):
    return {
        "NodeName": "g1",
        "Start": T + start,
        "End": T + end if end else "Unknown",
        "StateRaw": state,
        "Reason": reason,
    }


@pytest.mark.parametrize(
    ("when", "state", "reason", "blamed", "mentioned"),
    [
        (101, DOWN, "rack move", False, False),
        (100, DOWN, "rack move", False, False),
        (50, DRAINED, "new firmware", False, False),
        (130, DRAINED, "trimtab maintenance: g1 waits for its jobs to end", False, False),
        (100, DRAINED, "Epilog error", False, False),
        (130, DRAINED, "trimtab gpu: g1 is being rebooted (xid-79)", False, True),
        (99, DRAINED, "trimtab gpu: g1 is being rebooted (xid-79)", True, True),
        (50, DOWN, "Not responding", True, True),
    ],
)
def test_a_node_is_blamed_only_for_a_fault_during_the_job(why, when, state, reason, blamed, mentioned):
    failed = {**RECORD, "State": "FAILED", "ExitCode": "3:0"}
    answer = why(records=[failed], node_events=[event(when, None, state, reason)])
    assert ("likely cause" in answer["text"], reason in answer["text"]) == (blamed, mentioned)


def test_the_steps_of_one_outage_count_once_and_saving_power_not_at_all(why):
    def step(note):
        return repair_reason("g1", "maintenance", "maintenance", note)

    events = [
        event(0, 10, DRAINED, "bad fan"),
        event(10, 20, DOWN, "bad fan : Not responding"),
        event(50, 90, POWERED_DOWN, "Powered down after SuspendTimeout"),
        event(100, 110, DRAINED, step("waits")),
        event(110, 120, DRAINED, step("ready")),
        event(150, 160, DRAINED, step("test-failed")),
        event(200, 210, DRAINED, "still out"),
        event(210, None, DOWN, "still out"),
    ]
    answer = why("g1", node_events=events, nodes=[node("g1", State="DOWN", Reason="still out")])
    assert answer["details"][-1].startswith("Earlier times out of service in 30 days: 2, ")
    assert answer["details"][-1].endswith(step("waits"))


def test_a_cloud_node_that_the_list_leaves_out_is_found(why):
    assert "powered down" in why("g2", nodes=[node("g2", State="IDLE+CLOUD+POWERED_DOWN", hidden=True)])["headline"]


def test_the_verdict_of_a_requeue_outlasts_the_controllers_memory(why):
    comment = "mine [trimtab run v1: requeue 2, after attempt 3: no heartbeat for 60 s]"
    answer = why(records=[{**RECORD, "State": "COMPLETED", "ExitCode": "0:0", "Comment": comment}])
    assert "has requeued it 2 times. Its verdict on attempt 3: no heartbeat for 60 s" in answer["text"]
