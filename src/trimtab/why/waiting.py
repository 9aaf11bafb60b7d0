"""Why a job has not started. Slurm gives one reason at a time, so what can never pass is worked out first."""

from __future__ import annotations

import re
import time
from collections.abc import Callable

from trimtab._shared._slurm.controller import names_in
from trimtab._shared._slurm.hostlist import compress, expand
from trimtab._shared._slurm.listing import parse_minutes
from trimtab._shared._slurm.node_reasons import parse_reason
from trimtab.why import limits, room
from trimtab.why.answer import Answer, amount, moment
from trimtab.why.cluster import Cluster, Record

NEVER = "can never start as it is"
_CHANGE = "change it with `scontrol update JobId={JobArrayID} ...`, or cancel it and submit it again"
# Reasons that need no more looking: the cause's name, what it means, what to do, and whether waiting cannot help.
_PLAIN = {
    "JobHeldUser": ("held", "its owner holds it", "`scontrol release {JobID}`", False),
    "JobHeldAdmin": ("held", "an admin holds it", "ask an admin, who can run `scontrol release {JobID}`", False),
    "JobHoldMaxRequeue": ("held", "it was requeued too often, and is held", "`scontrol release {JobID}`", False),
    "job requeued in held state": ("held", "it was requeued and held", "`scontrol release {JobID}`", False),
    "JobArrayTaskLimit": ("array-limit", "its array runs as many tasks at once as it allows", "wait for one", False),
    "PartitionDown": ("partition-down", "the partition {Partition} is down", "ask an admin, or move it", False),
    "PartitionInactive": ("partition-down", "the partition {Partition} is inactive", "ask an admin, or move it", False),
    "Prolog": ("prolog", "the site's prolog is still running", "wait; tell an admin if it lasts", False),
    "Cleaning": ("cleaning", "its last attempt is still being cleaned up", "wait", False),
    "BadConstraints": ("constraints", "no nodes match what it asks for", _CHANGE, True),
    "MaxMemPerLimit": ("memory-limit", "it asks for more memory than the partition allows", _CHANGE, True),
    "InvalidAccount": ("account", "its user is no longer in the account {Account}", _CHANGE, True),
    "AccountNotAllowed": ("account", "the partition {Partition} does not admit the account {Account}", _CHANGE, True),
    "InvalidQOS": ("qos", "it may no longer use the QOS {QOS}", _CHANGE, True),
    "QOSNotAllowed": ("qos", "the partition {Partition} does not admit the QOS {QOS}", _CHANGE, True),
}


def explain_waiting(job: Record, cluster: Cluster) -> Answer:
    answer = _cause(job, cluster)
    if job["Reason"] != "None":
        answer.details.append(f"Slurm's reason: {job['Reason']}")
    return answer


def _cause(job: Record, cluster: Cluster) -> Answer:
    bars = [_bars(job, partition, cluster) for partition in _partitions(job, cluster)]
    if bars and all(bars):
        details = [line for lines in bars for line in lines]
        return Answer("never", NEVER, details, _CHANGE.format_map(job), True)
    if job["Reason"] in _PLAIN:
        cause, text, step, lasting = _PLAIN[job["Reason"]]
        opening = f"{NEVER}:" if lasting else "waits because"
        return Answer(cause, f"{opening} {text.format_map(job)}", [], step.format_map(job), lasting)
    for pattern, explain in _REASONS:
        if re.match(pattern, job["Reason"]):
            return explain(job, cluster)
    return Answer("other", "waits", [], "see JOB REASON CODES in `man squeue`")


def _partitions(job: Record, cluster: Cluster) -> list[Record]:
    return [cluster.partitions[name] for name in job["Partition"].split(",") if name in cluster.partitions]


def _breaches(job: Record, partition: Record, cluster: Cluster) -> list[limits.Breach]:
    if not cluster.limits_in_force:
        return []
    found = limits.limits_for(job, cluster.limits_in_force, partition.get("QoS", ""), cluster.qos_flags)
    own_time = parse_minutes(job["TimeLimit"]) != parse_minutes(partition["MaxTime"])
    return list(limits.breaches(job, found, own_time or bool(re.search("Wall|Minutes|Mins", job["Reason"]))))


def _bars(job: Record, partition: Record, cluster: Cluster) -> list[str]:
    bars = list(room.partition_bars(job, partition, cluster.qos_flags.get(job["QOS"], "")))
    bars += [breach.text for breach in _breaches(job, partition, cluster) if breach.lasting]
    # A node that joins later may still hold it.
    if cluster.nodes and not bars and int(cluster.config.get("MaxNodeCount", 0)) <= len(cluster.nodes):
        return room.never_fits(job, room.candidates(job, partition, cluster.nodes), partition["PartitionName"])
    return bars


def _limit(job: Record, cluster: Cluster) -> Answer:
    found = [breach.text for part in _partitions(job, cluster) for breach in _breaches(job, part, cluster)]
    spent = any(" spent, " in text for text in found)
    step = "ask an admin for more, or for less time" if spent else "it starts when enough of those jobs have ended"
    details = list(dict.fromkeys(found)) or ["Slurm does not show you that limit, or it has just been lifted."]
    return Answer("limit", "waits at a limit", details, step)


def _dependency(job: Record, cluster: Cluster) -> Answer:
    details = []
    for kind, other in re.findall(r"(\w+):(\d+(?:_\d+)?)", job["Dependency"])[:5]:
        rows = cluster.queued(other) or [row for row in cluster.recorded(other) if "." not in row["JobID"]][-1:]
        states = ", ".join(sorted({row["State"] for row in rows})) or "not shown to you"
        details.append(f"{kind}: job {other} is {states}.")
    if job["Reason"] == "DependencyNeverSatisfied":
        step = f"`scancel {job['JobID']}`, or `scontrol update JobId={job['JobID']} Dependency=` to run it anyway"
        return Answer("never", f"{NEVER}: its dependency has failed", details, step, fault=True)
    return Answer("dependency", f"waits for its dependency, {job['Dependency']}", details, "ask why of those jobs")


def _begin(job: Record, _cluster: Cluster) -> Answer:
    again = ["It was requeued, and Slurm pauses before another attempt."] if job["RestartCnt"] != "0" else []
    step = f"wait, or `scontrol update JobId={job['JobID']} StartTime=now`"
    return Answer("begin-time", f"may not start before {moment(job['EligibleTime'])}", again, step)


def _wanted_licenses(job: Record, cluster: Cluster) -> list[tuple[int, Record]]:
    wanted = re.findall(r"([^,|:*]+)(?:[:*](\d+))?", job["Licenses"])
    return [(int(count or 1), cluster.licenses[name]) for name, count in wanted if name in cluster.licenses]


def _licenses(job: Record, cluster: Cluster) -> Answer:
    details = [
        f"It needs {count} of {known['LicenseName']}; {known['Free']} of {known['Total']} are free."
        for count, known in _wanted_licenses(job, cluster)
    ]
    return Answer("licenses", "waits for licenses", details, "it starts when enough are given back")


def _reservation(job: Record, cluster: Cluster) -> Answer:
    details = [_describe(known) for known in cluster.reservations if known["ReservationName"] == job["Reservation"]]
    if re.search("deleted|invalid|has ended", job["Reason"], re.I):
        return Answer("never", f"{NEVER}: its reservation is gone", [], _CHANGE.format_map(job), True)
    return Answer("reservation", f"waits for the reservation {job['Reservation']}", details, "wait until it begins")


def _describe(reservation: Record) -> str:
    times = f"from {moment(reservation['StartTime'])} to {moment(reservation['EndTime'])}"
    return f"The reservation {reservation['ReservationName']} holds {reservation['Nodes']} {times}."


def _launch_failed(job: Record, cluster: Cluster) -> Answer:
    hooked = [name for name, node in cluster.nodes.items() if parse_reason(node).text.startswith("Prolog")]
    tried = [row["NodeList"] for row in cluster.recorded(job["JobID"]) if row["State"] == "REQUEUED"]
    if tried and "None" not in tried[-1]:
        hooked = sorted(set(hooked) & set(expand(tried[-1])))
    details = [f"The Prolog failed on {compress(hooked)}, which Slurm drained."] if hooked else []
    step = f"tell an admin; `scontrol release {job['JobID']}` tries again"
    details = details or ["A failing prolog is the usual cause."]
    return Answer("hook", "could not be launched, so Slurm requeued it and holds it", details, step, fault=True)


def _nodes(job: Record, cluster: Cluster) -> Answer:
    """Priority, Resources and ReqNodeNotAvail say little apart, so look at the nodes themselves."""
    pools = {p["PartitionName"]: room.candidates(job, p, cluster.nodes) for p in _partitions(job, cluster)}
    nodes = list({node["NodeName"]: node for pool in pools.values() for node in pool}.values())
    if nodes and all(room.waits_for_repair(job, pool) for pool in pools.values()):
        step = "ask an admin when they return; `trimtab why NODE` says more"
        return Answer("nodes-out", "waits for nodes that are out of service", room.out_of_service(nodes), step)
    ends = time.time() + 60 * (parse_minutes(job["TimeLimit"]) or 10**9)
    blocking = [
        known
        for known in cluster.reservations
        if known["ReservationName"] != job["Reservation"] and int(known["StartTime"]) < ends
        if {node["NodeName"] for node in nodes}.intersection(names_in(known["Nodes"]))
    ]
    lacks = [line for name, pool in pools.items() if pool for line in room.lacks_now(job, pool, name)]
    expected = [f"Slurm expects to start it at {moment(job['StartTime'])}."] if job["StartTime"].isdecimal() else []
    if blocking and job["Reason"] != "Priority" and (not lacks or job["Reason"] != "Resources"):
        first = min(blocking, key=lambda known: int(known["StartTime"]))
        left = (int(first["StartTime"]) - time.time()) // 60
        step = f"wait, or ask for less than {amount('time', left)}" if left > 0 else "wait until it ends"
        return Answer("reserved", "would run into a reservation", [_describe(first), *lacks, *expected], step)
    details = [*lacks, *room.out_of_service(nodes), *expected]
    step = "wait; a shorter time limit or a smaller request may start sooner"
    if job["Reason"] == "Priority":
        queue = cluster.in_partition(job["Partition"], "pending")
        ready = [other for other in queue if other["Reason"] in ("Priority", "Resources")]
        ahead = sum(int(other["PriorityLong"]) > int(job["PriorityLong"]) for other in ready)
        place = f"Of the waiting jobs that you can see in {job['Partition']}, {ahead} rank higher."
        return Answer("priority", "waits behind jobs of higher priority", [place, *details], step)
    if cluster.nodes and not lacks and job["Reason"] != "Resources":
        return Answer("new", "has room, and waits for the scheduler's next pass", details, "ask again in a minute")
    return Answer("resources", "waits for resources", details, step)


def _unscheduled(job: Record, cluster: Cluster) -> Answer:
    """The scheduler has not given a reason yet, and on a long queue it may not for minutes."""
    if any(_breaches(job, partition, cluster) for partition in _partitions(job, cluster)):
        return _limit(job, cluster)
    if any(count > int(known["Free"]) for count, known in _wanted_licenses(job, cluster)):
        return _licenses(job, cluster)
    return _dependency(job, cluster) if job["Dependency"] else _nodes(job, cluster)


_REASONS: tuple[tuple[str, Callable[[Record, Cluster], Answer]], ...] = (
    ("(QOS|Assoc)(Grp|Max|Min)|Max.*Per(Account|User)|Association|AccountingPolicy|QOS.*Limit", _limit),
    ("None$|SchedDefer", _unscheduled),
    ("Dependency", _dependency),
    ("BeginTime", _begin),
    ("Licenses", _licenses),
    ("Reservation", _reservation),
    ("(launch|user env retrieval|prolog).*held", _launch_failed),
    ("Priority|Resources|ReqNodeNotAvail|NodeDown|Nodes required|PartitionConfig|PartitionNodeLimit", _nodes),
)
