"""The verdict of a diagnosis: what was found, what was proved and what was not. These are pure functions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..._slurmconf.accounting import uses_slurmdbd
from ..._slurmconf.wording import count, grouped, hosts
from .. import access, launch, records, submit, user_jobs
from .diagnosis import CheckResult
from .observations import NodeSummary, Observations
from .rules import PASSED, SKIPPED, Finding

MAX_NAMED = 3


class Verdict(NamedTuple):
    """The overall status and its headline, which names the parts that were not proved and the nodes that are out."""

    status: str
    headline: str
    not_proved: list[str]  # Each completes the words "Not proved:".
    out_of_service: list[str]  # Host lists, each with its state and reason.


class _Gap(NamedTuple):
    """A part of a user's work that was not proved."""

    text: str
    by_policy: bool = False  # The site does not let the probe's user do it, so no run as that user could prove it.


def reach_verdict(seen: Observations, results: Mapping[str, CheckResult], findings: Sequence[Finding]) -> Verdict:
    """Returns the verdict. It is `passed` only if jobs ran wherever the probe's user may run them."""
    out, gaps = nodes_out_of_service(seen), list(_gaps(seen, results))
    not_proved = [gap.text for gap in gaps]
    if findings:
        return Verdict(findings[0].severity, findings[0].cause, not_proved, out)
    status = PASSED if all(gap.by_policy for gap in gaps) else SKIPPED
    ran = f"Real jobs ran on {count(len(nodes), 'node')}" if (nodes := _nodes_that_ran_jobs(seen)) else ""
    opening = f"{ran}, and no probe found a fault." if ran else "No fault was found."
    return Verdict(status, " ".join([opening, *caveats(not_proved, out)]), not_proved, out)


def caveats(not_proved: Sequence[str], out_of_service: Sequence[str]) -> list[str]:
    """Returns a sentence on what was not proved, and one on the nodes that are out of service, where there are any."""
    sentences = []
    for label, items in (("Not proved", not_proved), ("Out of service", out_of_service)):
        more = [f"and {len(items) - MAX_NAMED} more"] if items[MAX_NAMED:] else []
        sentences += [f"{label}: {'; '.join([*items[:MAX_NAMED], *more])}."] if items else []
    return sentences


def nodes_out_of_service(seen: Observations) -> list[str]:
    """Returns words for each group of nodes that are out of service for the same reason, the largest group first."""

    def why(name: str, node: NodeSummary) -> str:
        if not (node.broken or {"down", "drain", "fail", "maintenance", "reserved"} & set(node.flags)):
            return "" if node.partitions or node.away or not seen.partitions else "in no partition"
        # Trimtab's own reasons hold the node's name and a checksum.
        reason = re.sub(r" \[[a-z-]+:[0-9a-f]{6}\]", "", node.reason).replace(f": {name} ", ": it ")
        return ", ".join(filter(None, ["+".join(node.flags), reason]))

    groups = grouped({name: why(name, node) for name, node in seen.nodes.items()})
    return [f"{hosts(names)} ({reason})" for reason, names in sorted(groups.items(), key=lambda item: -len(item[1]))]


def _nodes_that_ran_jobs(seen: Observations) -> set[str]:
    rungs = getattr(seen.head_reading(launch.CHECK), "rungs", ())
    jobs = [job for found in user_jobs.jobs_by_host(seen).values() for job in found.jobs if job.completed]
    return {name for job in (*jobs, *(rung for rung in rungs if rung.status == PASSED)) for name in job.nodes}


def _gaps(seen: Observations, results: Mapping[str, CheckResult]) -> Iterator[_Gap]:
    if not _nodes_that_ran_jobs(seen):
        reason = results["launch"].reason if "launch" in results else seen.no_jobs
        yield _Gap(f"that jobs run ({reason})")
        return
    for name, part in (("launch", "launching tasks"), ("submit", "submitting"), ("batch", "batch jobs")):
        if results[name].status == SKIPPED and "no job on one node" not in results[name].reason:
            yield _Gap(f"{part} ({results[name].reason})")
    if not seen.looked_inside:
        yield _Gap(f"the nodes themselves, as no node was looked at ({seen.no_jobs})")
    if access.CHECK.name not in seen.answers:  # Readings that an earlier release saved.
        return
    if not (on_head := seen.head_reading(access.CHECK)):
        yield _Gap(f"a user's own jobs ({results[access.CHECK.name].reason})")
        return
    yield from _partition_gaps(seen, on_head)
    yield from _submit_host_gaps(seen, on_head)
    if uses_slurmdbd(seen.settings) and results[records.CHECK.name].status == SKIPPED:
        yield _Gap(f"that jobs reach accounting ({results[records.CHECK.name].reason})")


def _submit_host_gaps(seen: Observations, on_head: access.HeadAccess) -> Iterator[_Gap]:
    submitted = {host for host, found in user_jobs.jobs_by_host(seen).items() if any(j.completed for j in found.jobs)}
    if untried := [host for host in on_head.submit_hosts if host not in submitted]:
        visited = not set(untried).isdisjoint(access.access_by_host(seen))
        how = "no job could be started from there" if visited else "playbooks/validate.yml tries that, over SSH"
        yield _Gap(f"jobs submitted from {hosts(untried)} ({how})")
    for host, admitted in access.access_by_host(seen).items():
        if admitted.ssh_refusal:  # sshd was asked about a login from the host itself, which its rules may single out.
            yield _Gap(f"that {seen.user} can log in to {host} with SSH ({admitted.ssh_refusal})", by_policy=True)
    for host, found in user_jobs.jobs_by_host(seen).items():
        if found.srun_got_no_nodes:
            said = submit.gist_of(found.srun_error).removesuffix(".")
            yield _Gap(f"interactive jobs from {host} ({said})", by_policy=True)


def _partition_gaps(seen: Observations, on_head: access.HeadAccess) -> Iterator[_Gap]:
    jobs = [job for found in user_jobs.jobs_by_host(seen).values() for job in found.jobs]
    answers = [item for one in access.access_by_host(seen).values() for item in one.partitions.items()]
    for name, partition in seen.partitions.items():
        if (state := partition.get("State", "UP")) != "UP" and name not in on_head.partitions:
            yield _Gap(f"the partition {name} (it is {state})", by_policy=True)
    for name in on_head.partitions:
        here, admissions = [job for job in jobs if job.partition == name], [one for at, one in answers if at == name]
        if any(job.completed for job in here):
            continue
        if not admissions:
            yield _Gap(f"the partition {name} (it takes jobs only from {seen.partitions[name].get('AllocNodes')})")
        elif all(one.needs is None for one in admissions):
            said = submit.gist_of(admissions[0].refusal).removesuffix(".")
            yield _Gap(f"the partition {name} ({seen.user} may not use it: {said})", by_policy=True)
        elif here and here[-1].not_admitted:
            yield _Gap(f"the partition {name} ({seen.user} may not use it: {here[-1].reason})", by_policy=True)
        elif here:
            yield _Gap(f"the partition {name} (its job did not complete: {here[-1].refusal or here[-1].reason})")
        else:
            yield _Gap(f"the partition {name} (it accepts jobs, but no job was sent to an idle node of it)")
