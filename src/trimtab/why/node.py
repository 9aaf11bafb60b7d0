"""Who took a node out, when, on what evidence, and how it gets back."""

from __future__ import annotations

from contextlib import suppress

from trimtab._shared._base.errors import TrimtabError
from trimtab._shared._slurm.controller import names_in
from trimtab._shared._slurm.node_reasons import Reason, meaning, parse_reason
from trimtab._shared._slurm.scontrol_output import node_states
from trimtab.cli import MisuseError
from trimtab.liveness import status
from trimtab.liveness.config import Config
from trimtab.liveness.slurm import SlurmNode
from trimtab.why.answer import Answer, moment
from trimtab.why.cluster import Cluster, Record
from trimtab.why.room import OUT

_PASSING = {
    "POWERED_DOWN": "is powered down, and Slurm starts it for a job",
    "POWERING_UP": "is powering up",
    "POWERING_DOWN": "is powering down",
    "REBOOT_REQUESTED": "reboots once it is idle",
    "COMPLETING": "is in service, and is cleaning up after a job",
}


def explain_node(name: str, cluster: Cluster) -> tuple[str, str, Answer]:
    if name not in cluster.nodes:
        raise MisuseError(f"{name} is neither a job's id nor a node that Slurm shows you")
    record = cluster.nodes[name]
    answer = _out(record, cluster) if node_states(record) & OUT else _in_service(record, cluster)
    past = [event for event in cluster.events(name, "now-30days") if event["TimeEnd"].isdecimal() and event["Reason"]]
    if past:
        last = f"last at {moment(past[-1]['TimeStart'])}: {past[-1]['Reason']}"
        answer.details.append(f"Earlier times out of service in 30 days: {len(past)}, {last}")
    return f"Node {name}", record["State"], answer


def _in_service(record: Record, cluster: Cluster) -> Answer:
    name, states = record["NodeName"], node_states(record)
    for known in cluster.reservations:
        if known["State"] == "ACTIVE" and name in names_in(known["Nodes"]):
            step = f"it is free again at {moment(known['EndTime'])}"
            return Answer("reserved", f"is held by the reservation {known['ReservationName']}", [], step)
    homes = [cluster.partitions[part] for part in record.get("Partitions", "").split(",") if part in cluster.partitions]
    if not record.get("Partitions") or (homes and all(home["State"] != "UP" for home in homes)):
        step = "an admin puts it in a partition that is up"
        return Answer("partition", "takes no jobs, since it is in no partition that is up", [], step, fault=True)
    headline = next((text for state, text in _PASSING.items() if state in states), "is in service")
    return Answer("in-service", headline, [f"Its state is {record['State']}.", *_monitors_view(name)])


def _out(record: Record, cluster: Cluster) -> Answer:
    name, states, reason = record["NodeName"], node_states(record), parse_reason(record)
    known = meaning("Not responding" if "NOT_RESPONDING" in states and not reason.text else reason.text)
    seen = SlurmNode.read(record)
    ours = seen.ours or bool(seen.hold)
    who = "Trimtab's liveness monitor" if ours else "Slurm" if known and "NHC" not in reason.text else reason.user
    did = "set it down" if "DOWN" in states else "drained it"
    headline = f"is out of service: {who} {did} at {moment(reason.when)}" if reason.when else "is out of service"
    details = [f"Its state is {record['State']}" + (f", with the reason: {reason.text}" if reason.text else ".")]
    details += [f"That is, {known.cause}."] if known else []
    if running := [job["JobArrayID"] for job in cluster.on_node(name)]:
        details.append(f"Jobs still on it: {', '.join(running[:10])}.")
    cause = "liveness" if ours else "slurm" if known else "admin"
    step = _way_back(record, reason, cluster)
    if seen.hold:
        cause = seen.hold.condition
        step = (
            f"mend it; then {step}"
            if "person" in reason.text
            else "it returns once the cause is gone and a job has tested it"
        )
    elif ours:
        step = "the monitor resumes it once it has been sound for a while"
    return Answer(cause, headline, [*details, *_monitors_view(name)], f"{known.cure}; {step}" if known else step, True)


def _way_back(record: Record, reason: Reason, cluster: Cluster) -> str:
    states, policy = node_states(record), cluster.config.get("ReturnToService", "0")
    if "REBOOT_ISSUED" in states:
        return "Slurm has asked it to reboot, and waits for its slurmd"
    lost = reason.text == "Not responding"
    automatic = (
        "DOWN" not in states or (policy == "1" and lost) or (policy == "2" and (lost or "rebooted" in reason.text))
    )
    if automatic and not states & {"DRAIN", "FAIL", "FUTURE"}:
        return "it returns by itself when its slurmd registers"
    return f"an admin brings it back with `scontrol update NodeName={record['NodeName']} State=RESUME`"


def _monitors_view(name: str) -> list[str]:
    """The monitor answers only root, on the head node."""
    with suppress(TrimtabError, KeyError):
        found = status.fetch(Config())
        node, faults = found["nodes"][name], found.get("hardware", {}).get("findings", ())
        hardware = [f"Its agent finds on {each['device']}: {each['text']}." for each in faults if each["node"] == name]
        return [f"The liveness monitor finds it {node['verdict']}: {node['evidence']}.", *hardware]
    return []
