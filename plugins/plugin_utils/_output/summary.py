# SPDX-License-Identifier: GPL-3.0-or-later
"""Writes the lines that end a run: what changed, what restarted, what is pending, and what to do next.

Tasks report in two ways. Ours return `_base.report.report`. One of Ansible's is registered under a name such as
`__munge_changed_munge_key` or `__slurmdbd_restarted_mariadb`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from ansible_collections.trimtab.hpc.plugins.module_utils._base.report import REACHED_FACT, REPORT_FACT_PREFIX
from ansible_collections.trimtab.hpc.plugins.module_utils._slurmconf.wording import host_range
from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.facts import facts_of
from ansible_collections.trimtab.hpc.plugins.plugin_utils._output.changes import (
    group_by_hosts,
    join_into_lines,
    named_by_register,
)
from ansible_collections.trimtab.hpc.plugins.plugin_utils._output.other_stages import (
    left_to_other_stages,
    stages_left_out,
)
from ansible_collections.trimtab.hpc.plugins.plugin_utils._preflight.preflight import Groups, managed_hosts

Variables = Mapping[str, Any]
# The label of a change, and the sentence for no change, by whether the run is a preview and whether it is a revert.
_WORDING = {
    (False, False): ("Changed", "Nothing changed."),
    (True, False): ("Would change", "Nothing would change."),
    (False, True): ("Reverted", "There was nothing to undo."),
    (True, True): ("Would revert", "There is nothing to undo."),
}


def summary(
    groups: Groups,
    hostvars: Mapping[str, Variables],
    finished: Collection[str],
    preview: bool = False,
    undoing: bool = False,
    stages: Collection[str] | None = None,
    tags: Collection[str] = ("all",),
    skipped_tags: Collection[str] = (),
) -> list[str]:
    """Returns the lines of the summary.

    `finished` has the hosts that reached the end of the run, and `stages` those that the playbook includes.
    """
    hosts = {host: hostvars[host] for host in managed_hosts(groups)}
    head = hosts[groups["slurm_head"][0]] if groups.get("slurm_head") else {}
    # A fact cache may hold an earlier run's reports, for a host that this one did not reach.
    runs = {host: variables.get("ansible_facts", {}).get(REACHED_FACT) for host, variables in hosts.items()}
    this_run = {runs[host] for host in finished}
    reports = {host: _reports(hosts[host]) if runs[host] in this_run else {} for host in hosts}

    _drop_overtaken_settings(reports, hosts, head)

    def reported(kind: str) -> list[str]:
        return group_by_sentence(reports, lambda report: report.get(kind, ()))

    changed, restarted, pending = _things(reports, "changed"), _things(reports, "restarted"), reported("pending")
    verb, nothing = _WORDING[bool(preview), bool(undoing)]
    lines = [headline(facts_of(head))] if head else []
    lines += [f"{verb}: {thing}" for thing in changed]
    lines += [f"{'Would restart' if preview else 'Restarted'}: {thing}" for thing in restarted]
    if not changed and not restarted:
        lines.append(nothing)
    lines += [f"Warning: {warning}" for warning in reported("warnings")]
    if plan := next(filter(None, (hosts[host].get("slurm_tuning_plan") for host in finished)), None):
        lines += [f"Warning: {warning}" for warning in plan["warnings"]]
        lines += parallelcluster_lines(facts_of(head), plan)
    lines += [f"Hooks: {line}" for line in hook_audit_lines(hosts)]
    left_out = [] if stages is None else stages_left_out(stages, tags, skipped_tags)
    not_applied, not_checked = left_to_other_stages(head, hosts.values(), left_out)
    lines += [f"Pending: {line}" for line in (*pending, *not_applied)]
    lines += [f"Not applied or checked: {line}" for line in not_checked]
    if missed := [host for host in hosts if host not in finished]:
        lines.append(
            f"Not finished, and so perhaps out of date: {host_range(missed)}. They failed, could not be reached, or"
            " were left out by --limit. Run again with them."
        )
    probes = head.get("probe_result", {})
    lines += probes.get("lines", ())
    unproved = bool(head and (changed or restarted)) and "verdict" not in probes
    steps = reported("next") or _default_next_steps(preview and bool(changed or restarted), bool(pending), unproved)
    return [*lines, *(f"Next: {step}" for step in steps)]


def _drop_overtaken_settings(
    reports: Mapping[str, dict[str, list[str]]], hosts: Mapping[str, Variables], head: Variables
) -> None:
    """Takes out of the reports those values that provisioning copied from the head, and tuning then replaced.

    That happens to a timeout that someone has lowered on the head by hand.
    """

    def changes(variables: Variables, subject: str) -> list[str]:
        said = variables.get("ansible_facts", {}).get(f"{REPORT_FACT_PREFIX}slurm_{subject}") or {}
        return [line for line in said.get("changed", ()) if line.startswith("slurm.conf: ")]

    tuned = re.findall(r" (\w+)=", " ".join(changes(head, "tuning")))
    for host, report in reports.items() if tuned else ():
        for line in (line for line in changes(hosts[host], "provisioning") if line in report.get("changed", ())):
            rest = re.sub(rf" ({'|'.join(tuned)})=\S*", "", line)
            at = report["changed"].index(line)
            report["changed"][at : at + 1] = [rest] if rest != "slurm.conf:" else []


def _things(reports: Mapping[str, Variables], kind: str) -> list[str]:
    """Returns the lines that name what was changed, or restarted, each with its hosts unless it holds for all."""
    things = ((host, thing) for host, report in reports.items() for thing in report.get(kind, ()))
    return [
        line if len(hosts) == len(reports) else f"{line} (on {host_range(hosts)})"
        for hosts, shared in group_by_hosts(things).items()
        for line in join_into_lines(shared)
    ]


def _default_next_steps(previewed: bool, pending: bool, unproved: bool) -> list[str]:
    if previewed:
        return ["nothing was touched. To go ahead, run the same command without --check."]
    if pending:
        return ["do what the Pending lines say, and run this again."]
    return ["test the cluster with real jobs: run validate.yml."] if unproved else []


def _reports(variables: Variables) -> dict[str, list[str]]:
    """Returns all that one host's tasks have reported, by kind."""
    facts = variables.get("ansible_facts", {})
    found: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys([*facts, *variables]):
        if name.startswith(REPORT_FACT_PREFIX):
            for kind, lines in ((facts[name] if name in facts else variables[name]) or {}).items():
                found[kind] += lines
        elif (registered := named_by_register(name)) and variables[name].get("changed"):
            kind, thing = registered
            found[kind].append(thing)
    found["pending"] += variables.get("slurm_apply_pending", ())
    found["pending"] += variables.get("slurm_tuning_munge", {}).get("pending", ())
    found["pending"] += variables.get("trimtab_hook_pending", ())
    return found


def headline(facts: Variables) -> str:
    """Returns the first line, with the cluster's name, release and size."""
    if "cluster" not in facts:
        return "No Slurm is installed yet."
    cluster = facts["cluster"]
    platform = ", AWS ParallelCluster" if cluster["platform"] == "parallelcluster" else ""
    noun = "nodes" if cluster["size"] > 1 else "node"
    return (
        f"Cluster {cluster['settings'].get('ClusterName')} ({facts['mode']}{platform}):"
        f" Slurm {facts['slurm']['release']}, {cluster['size']} {noun}"
    )


def parallelcluster_lines(facts: Variables, plan: Variables) -> Iterator[str]:
    """Yields advice on how to make the tuning plan outlast a rebuild, if the cluster is a ParallelCluster."""
    if facts.get("cluster", {}).get("platform") == "parallelcluster":
        custom = plan["parallelcluster"]
        yield f"To keep the tuning through a rebuild, put this in the cluster's configuration:\n{custom['yaml']}"
        if custom["refused"]:
            yield f"CustomSlurmSettings refuses {', '.join(custom['refused'])}: run site.yml again after a rebuild."


def hook_audit_lines(hosts: Mapping[str, Variables]) -> list[str]:
    """Returns the findings of the hook audit, from the first host that has any."""
    names = ("slurm_hooks_node_audit", "slurm_hooks_controller_audit")
    for variables in hosts.values():
        if audits := [variables[name] for name in names if variables.get(name)]:
            return [line for audit in audits for line in audit.get("summary", ())]
    return []


def group_by_sentence(hosts: Mapping[str, Variables], sentences: Callable[[Variables], Iterable[str]]) -> list[str]:
    """Returns each of the hosts' sentences once, with its hosts unless it holds for all."""
    where: dict[str, dict[str, None]] = defaultdict(dict)
    for host, variables in hosts.items():
        for sentence in sentences(variables):
            where[sentence][host] = None
    return [text if len(on) == len(hosts) else f"{text} (on {host_range(on)})" for text, on in where.items()]
