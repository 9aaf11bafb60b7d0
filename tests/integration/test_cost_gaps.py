"""`trimtab cost` as a command, on records that are incomplete or misleading. A node costs 1 an hour."""

import json
import time
from datetime import datetime

import pytest

from tests.harness import fake_slurm
from trimtab import cli

HOUR = 3600
START = int(time.time()) // HOUR * HOUR - 100 * 24 * HOUR  # The period is the ten hours from here.
POWERED_DOWN = 2 | 1 << 12
WHOLE, TRACKED = "cpu=192,mem=1T", "cpu=192,mem=1T,gres/gpu=8"
SAVES_POWER = {"SuspendProgram": "/bin/off"}


def at(hour):
    return "Unknown" if hour is None else START + int(hour * HOUR)


def job(user, start, end, tres=WHOLE, number=7, **more):
    state = "RUNNING" if end is None else "COMPLETED"
    known = {"User": user, "JobIDRaw": str(number), "State": state, "NodeList": "g1", "Timelimit": "UNLIMITED"}
    return {**known, "Start": at(start), "End": at(end), "AllocTRES": tres, **more}


def members(start, end=None, tres=WHOLE, nodes="g1"):
    return {"Start": at(start), "End": at(end), "ClusterNodes": nodes, "TRES": tres, "StateRaw": 0}


def off(start, end):
    return {"Start": at(start), "End": at(end), "NodeName": "g1", "StateRaw": POWERED_DOWN}


def node(**more):
    return [{"NodeName": "g1", "State": "IDLE", "CfgTRES": WHOLE, "Gres": "(null)", **more}]


def queued(state, start, end=None):
    return [{"JobID": "7", "State": state, "StartTime": at(start), "EndTime": at(end), "NodeList": "g1"}]


@pytest.fixture
def cost(tmp_path, monkeypatch, capsys):
    def bill(*options, **cluster):
        fake_slurm.install(tmp_path, monkeypatch, **{"nodes": node(), "cluster_events": [members(-999)], **cluster})
        (tmp_path / "cost.json").write_text(json.dumps({"version": 1, "prices": {"g[1-2]": 1}}))
        since, until = (time.strftime("%FT%TZ", time.gmtime(at(hour))) for hour in (0, 10))
        period = f"--since={since}", f"--until={until}"
        status = cli.main(["cost", "--json", f"--config={tmp_path}/cost.json", *period, *options])
        found = json.loads(capsys.readouterr().out)
        lines = {line["name"]: round(line["cost"], 3) for line in found["lines"] if round(line["cost"], 3)}
        return lines, " ".join(found["warnings"]), status

    return bill


RIGHT = {
    "a job that still runs": (
        {"records": [job("ann", 4, None)], "queue": queued("RUNNING", 4)},
        {"ann": 6, "(idle)": 4},
    ),
    "an end that is still on its way to the database": (
        {"records": [job("ann", 4, None)], "queue": queued("COMPLETED", 4, 5)},
        {"ann": 1, "(idle)": 9},
    ),
    "a record with no end whose time limit passed long ago": (
        {"records": [job("ann", -50, None, Timelimit="1-00:00:00")]},
        {"(idle)": 10},
    ),
    "a job that was suspended for another": (
        {"records": [job("ann", 0, 6, Suspended="02:00:00"), job("bob", 1, 3, number=8)]},
        {"ann": 4, "bob": 2, "(idle)": 4},
    ),
    "a job that an admin suspended": ({"records": [job("ann", 0, 6, Suspended="05:00:00")]}, {"ann": 1, "(idle)": 9}),
    "jobs that took turns": (
        {"records": [job("ann", 0, 10, Suspended="04:00:00"), job("bob", 0, 5, number=8, Suspended="01:00:00")]},
        {"ann": 6, "bob": 4},
    ),
    "a suspension across the start of the period": (
        {"records": [job("ann", -30, 6, Suspended="1-01:00:00", truncated={"Start": at(0), "Suspended": "02:00:00"})]},
        {"ann": 4, "(idle)": 6},
    ),
    "a job that was resized and then requeued, which resets its last record's start": (
        {"records": [job("ann", 0, 4, "cpu=96", State="RESIZING"), job("ann", 0, 8, "cpu=48", State="REQUEUED")]},
        {"ann": 2, "ann (requeued)": 1, "(idle)": 7},
    ),
    "a node that grew before the first job": (
        {"cluster_events": [members(-999, 2, "cpu=96,mem=1T"), members(2)], "records": [job("ann", 4, 10)]},
        {"ann": 6, "(idle)": 4},
    ),
    "fed_display": ({"siblings_records": [job("eve", 0, 10)]}, {"(idle)": 10}),
    "a power-down that a change of the cluster cut short": (
        {
            "nodes": node(State="IDLE+POWERED_DOWN"),
            "cluster_events": [members(-999, -5), members(-5, 2), members(2)],
            "node_events": [off(-9, -5)],
        },
        {},
    ),
    "power saving with whole records": (
        {"config": SAVES_POWER, "node_events": [off(-9, 2), off(5, None)], "records": [job("ann", 2, 4)]},
        {"ann": 2, "(idle)": 1},
    ),
    "a cluster that began within the period": ({"cluster_events": [members(6)]}, {"(idle)": 4}),
    "a node that ran a job before the database heard of it": (
        {"cluster_events": [members(-9, 2, nodes="g0"), members(2)], "records": [job("ann", 1.95, 3)], "unpriced": 1},
        {"ann": 1.05, "(idle)": 7},
    ),
    "purging that has not reached the period": (
        {"slurmdbd": {"PurgeJobAfter": "12 months*", "PurgeEventAfter": "NONE"}},
        {"(idle)": 10},
    ),
    "GresTypes without a GPU": (
        {"config": {"GresTypes": "gpu"}, "records": [job("ann", 0, 10, "cpu=96")]},
        {"ann": 5, "(idle)": 5},
    ),
    "untracked GPUs under jobs that take whole nodes": (
        {"nodes": node(Gres="gpu:8"), "records": [job("ann", 0, 10)]},
        {"ann": 10},
    ),
    "shards of GPUs": (
        {
            "config": {"AccountingStorageTRES": "gres/gpu,gres/shard"},
            "nodes": node(Gres="gpu:8,shard:64", CfgTRES=f"{TRACKED},gres/shard=64"),
            "cluster_events": [members(-999, tres=TRACKED)],
            "records": [job("ann", 0, 10, "cpu=1,gres/shard=32")],
        },
        {"ann": 5, "(idle)": 5},
    ),
    "a node that has left, with its size in an old event": (
        {"nodes": [], "node_events": [{**off(-9, -8), "TRES": WHOLE}], "records": [job("ann", 0, 10, "cpu=96")]},
        {"ann": 5, "(idle)": 5},
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_bill_that_can_be_right_is(cost, name):
    cluster, expected = RIGHT[name]
    lines, warnings, status = cost(**cluster)
    assert lines == expected
    assert (warnings, status) == (
        ("cost_prices has no price for g0, so the bill leaves that out", 1) if "unpriced" in cluster else ("", 0)
    )


@pytest.mark.parametrize(
    ("tres", "suspended", "paid"),
    [
        pytest.param("cpu=208", "00:00:00", 20, id="--exclusive"),
        pytest.param("cpu=208", "05:00:00", 10, id="--exclusive, and suspended"),
        pytest.param("cpu=2,mem=1088G", "00:00:00", 20, id="--mem=0"),
        pytest.param("cpu=112", "00:00:00", 15, id="more tasks than the small node holds"),
        pytest.param("cpu=16,gres/gpu=8", "00:00:00", 15, id="GPUs that only one node has"),
        pytest.param("cpu=24", "00:00:00", 8.125, id="equal parts that fit"),
    ],
)
def test_what_a_small_node_cannot_hold_of_a_job_is_on_its_other_nodes(cost, tres, suspended, paid):
    lines, _warnings, status = cost(
        nodes=[*node(Gres="gpu:8", CfgTRES=TRACKED), *node(NodeName="g2", CfgTRES="cpu=16,mem=64G")],
        config={"AccountingStorageTRES": "cpu,gres/gpu"},
        cluster_events=[members(-999, tres=TRACKED, nodes="g[1-2]")],
        records=[job("ann", 0, 10, tres, NodeList="g[1-2]", Suspended=suspended)],
    )
    assert (lines["ann"], status) == (paid, 0)


DOUBTFUL = {
    "purged jobs": (
        {"slurmdbd": {"PurgeJobAfter": "30 days"}, "records": [job("ann", 8, 9999)]},
        {"ann": 2, "(unknown)": 8},
        "PurgeJobAfter is 30 days",
    ),
    "purged events": (
        {"slurmdbd": {"PurgeEventAfter": "1 months*"}, "cluster_events": [members(999)], "records": [job("ann", 0, 2)]},
        {"ann": 2, "(unknown)": 8},
        "PurgeEventAfter is 1 months",
    ),
    "events purged by hand": (
        {"cluster_events": [members(6)], "records": [job("ann", 0, 2)]},
        {"ann": 2, "(unknown)": 4, "(idle)": 4},
        "no record of the cluster's nodes",
    ),
    "jobs purged by hand": (
        {"usage": ["691200|6912000"], "records": [job("ann", 6, 8)]},
        {"ann": 2, "(unknown)": 6, "(idle)": 2},
        "has lost jobs",
    ),
    "a period before any record": ({"cluster_events": [members(999)]}, {"(unknown)": 10}, "no record"),
    "a record with no end": (
        {"records": [job("ann", 2, None), job("bob", 4, 6, number=8)]},
        {"bob": 2, "(unknown)": 6, "(idle)": 2},
        "sacctmgr show runawayjobs",
    ),
    "a running job that has not reached the database": (
        {"queue": queued("RUNNING", 4)},
        {"(unknown)": 6, "(idle)": 4},
        "job 7 is running, but the database has no record",
    ),
    "no jobs are recorded": ({"config": {"AccountingStorageEnforce": "nojobs"}}, {"(unknown)": 10}, "nojobs"),
    "an earlier attempt with no end": (
        {"records": [job("ann", 0, None, Timelimit="02:00:00"), job("ann", 5, None)], "queue": queued("RUNNING", 5)},
        {"ann": 5, "(unknown)": 2, "(idle)": 3},
        "no end for job 7",
    ),
    "a suspension that may lie on either side of the period's start": (
        {"slurmdbd": {"PurgeSuspendAfter": "1 days"}, "records": [job("ann", -5, 6, Suspended="02:00:00")]},
        {"ann": 4, "(unknown)": 2, "(idle)": 4},
        "job 7 was suspended",
    ),
    "a node that woke after its power-down was cut short": (
        {
            "config": SAVES_POWER,
            "cluster_events": [members(-999, 2), members(2)],
            "node_events": [off(-9, 2)],
            "records": [job("ann", 6, 8)],
        },
        {"ann": 2, "(unknown)": 4, "(idle)": 2},
        "when g1 had power",
    ),
    "a node that is powered down with no event": (
        {"nodes": node(State="IDLE+POWERED_DOWN"), "records": [job("ann", 1, 2)]},
        {"ann": 1, "(unknown)": 8, "(idle)": 1},
        "when g1 had power",
    ),
    "a job on a node that is recorded as powered down": (
        {"node_events": [off(-9, None)], "records": [job("ann", 6, 8)]},
        {"ann": 2, "(unknown)": 2},
        "when g1 had power",
    ),
    "untracked GPUs": (
        {
            "config": {"AccountingStorageTRES": "cpu,mem,energy,node,billing,fs/disk,vmem,pages,license/solver"},
            "nodes": node(Gres="gpu:h100:8"),
            "records": [job("ann", 0, 6, "cpu=16")],
        },
        {"ann": 0.5, "(unknown)": 5.5, "(idle)": 4},
        'add `AccountingStorageTRES: "gres/gpu,license/solver"` to slurm_settings',
    ),
    "GPUs that are tracked only since the job": (
        {
            "config": {"AccountingStorageTRES": "cpu,gres/gpu"},
            "nodes": node(Gres="gpu:8", CfgTRES=TRACKED),
            "cluster_events": [members(-999, 6), members(6, tres=TRACKED)],
            "records": [job("ann", 0, 6, "cpu=16"), job("bob", 6, 10, "cpu=96", number=8)],
        },
        {"ann": 0.5, "bob": 2, "(unknown)": 5.5, "(idle)": 2},
        "lacked gres/gpu when they started",
    ),
    "a node that has grown since the period": (
        {"cluster_events": [members(-999, 50, "cpu=96,mem=1T"), members(50)], "records": [job("ann", 0, 10, "cpu=96")]},
        {"ann": 5, "(idle)": 5},
        "of some node changed",
    ),
    "a node of unknown size": ({"nodes": [], "records": [job("ann", 0, 10, "cpu=1")]}, {"ann": 10}, "the size of g1"),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_bill_that_may_be_wrong_says_so_and_exits_1(cost, name):
    cluster, expected, words = DOUBTFUL[name]
    lines, warnings, status = cost(**cluster)
    assert (lines, status) == (expected, 1)
    assert words in warnings


@pytest.mark.parametrize(("uid", "level", "status"), [(0, "None", 0), (1, "Operator", 0), (1, "None", 1)])
def test_private_data_matters_only_to_those_it_hides_jobs_from(cost, monkeypatch, uid, level, status):
    monkeypatch.setattr("os.geteuid", lambda: uid)
    lines, _warnings, found = cost(slurmdbd={"PrivateData": "jobs,usage"}, user=[{"AdminLevel": level}])
    assert (lines, found) == ({"(unknown)" if status else "(idle)": 10}, status)


def test_a_user_from_whom_events_are_hidden_gets_the_jobs_cost_and_the_reason(cost, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1)
    hidden = {"slurmdbd": {"PrivateData": "events"}, "denies_events": True, "config": SAVES_POWER}
    lines, warnings, status = cost(records=[job("ann", 1, 5)], nodes=node(State="IDLE+POWERED_DOWN"), **hidden)
    assert (lines, status) == ({"ann": 4, "(unknown)": 6}, 1)
    assert warnings.startswith("PrivateData in slurmdbd.conf hides")
    assert "the database" not in warnings


def test_a_bill_by_project_needs_the_comments(cost):
    assert cost("--by=project")[2] == 1
    assert cost("--by=project", config={"AccountingStoreFlags": "job_comment"})[2] == 0


@pytest.mark.parametrize(
    ("setting", "horizon"),
    [("2 hours", "2026-03-15T08:00"), ("20 days*", "2026-02-23T00:00"), ("3 months", "2025-12-01T00:00")],
)
def test_purging_counts_back_from_the_start_of_the_hour_day_or_month(setting, horizon):
    from trimtab.cost.uncertainty import purge_horizon

    now = int(datetime.fromisoformat("2026-03-15T10:30").timestamp())
    assert purge_horizon(setting, now) == datetime.fromisoformat(horizon).timestamp()
