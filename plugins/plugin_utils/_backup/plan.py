# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether an archive may be restored onto the cluster as it now is, and what that would cost. Pure functions."""

from __future__ import annotations

import ipaddress
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ansible_collections.trimtab.hpc.plugins.module_utils._backup.restoring import require_readable
from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils._base.text import some
from ansible_collections.trimtab.hpc.plugins.module_utils._slurm.hostlist import compress, expand
from ansible_collections.trimtab.hpc.plugins.plugin_utils._backup.archive import DATABASE, HEAD
from ansible_collections.trimtab.hpc.plugins.plugin_utils._cluster.facts import node_name

JOBS_NAMED = 200


@dataclass(frozen=True)
class Host:
    facts: Mapping[str, Any]
    sight: Mapping[str, Any]

    @property
    def node(self) -> str:
        return node_name("", self.facts)


@dataclass(frozen=True)
class Wishes:
    head: str
    database: str
    id_gap: int
    old_database: bool
    old_state: bool = True


def plan(parts: Mapping[str, Any], hosts: Mapping[str, Host], wishes: Wishes, now: float) -> dict[str, Any]:
    """`hosts` are those that were reached. `harm` has a sentence for each thing that needs consent."""
    cluster = parts[HEAD]["cluster"]
    if problem := next(_obstacles(parts, hosts, wishes), None):
        raise TrimtabError(f"{problem}. Nothing was changed")
    head, nodes = hosts[wishes.head], set(expand(cluster["nodes"]))
    unseen = nodes - {host.node for host in hosts.values()}
    where = defaultdict(set)
    for host in hosts.values():
        for job in host.sight["jobs"]:
            where[job].add(host.node)
    alive = [job for job in where if job in cluster["running"] and where[job] <= {*expand(cluster["running"][job])}]
    harm = (
        list(_harm_to_jobs({job: where[job] for job in where if job not in alive}, unseen)) if wishes.old_state else []
    )
    if wishes.old_state and (age := head.sight["state_age"]):
        newer = ", which is newer than the backup; restore_state=false keeps it" * (age > cluster["taken"])
        harm.append(f"replace the controller's state in {cluster['state']}, of {_when(age)}{newer}")
    if head.sight["has_conf"]:
        harm.append(f"replace {cluster['conf']}, the files beside it and the munge key")
    # The database that was saved has the later history too, so it stays.
    found = hosts[wishes.database].sight["clusters"] or {} if DATABASE in parts else {}
    survived = bool(found) and found.get(cluster["name"]) == parts[DATABASE]["born"]
    loads = DATABASE in parts and (wishes.old_database or not survived)
    if loads and found:
        harm.append(f"replace the accounting database, which holds {', '.join(found)}")
    highest = max(cluster["next_job"], *(host.sight["highest"] for host in hosts.values()))
    return {
        "harm": harm,
        "alive": alive,
        "steps": sorted({step for host in hosts.values() for step in host.sight["steps"]}),
        "loads_state": wishes.old_state,
        "unseen": compress(sorted(unseen)) if unseen else "",
        "serving": [host.node for host in hosts.values() if "slurmd" in host.facts["services"] and host.node in nodes],
        "is_node": "slurmd" in parts[HEAD]["units"],
        "loads_database": loads,
        # Jobs that never left the queue have left no trace.
        "first_job": highest + wishes.id_gap + max(int(now) - cluster["taken"], 0),
    }


def _obstacles(parts: Mapping[str, Any], hosts: Mapping[str, Host], wishes: Wishes) -> Iterator[str]:
    cluster = parts[HEAD]["cluster"]
    for name, host in hosts.items():
        if host.sight["controls"] or host.sight["answers"]:
            at = name if host.sight["controls"] else host.sight["answers"][0]
            yield f"a controller runs on {at}, and its state is newer than any backup. Stop it, to lose that"
    for needed in (wishes.head, *([wishes.database] if DATABASE in parts else [])):
        if needed not in hosts:
            yield f"{needed} was not reached"
    if not wishes.old_state and not hosts[wishes.head].sight["state_age"]:
        yield f"restore_state is false, but {cluster['state']} holds no state to keep"
    facts, (name, *address) = hosts[wishes.head].facts, cluster["controllers"][0]
    if facts["hostname"] != name.partition(".")[0]:
        yield f"the backup's controller is called {name}, and {wishes.head} is called {facts['hostname']}"
    with suppress(ValueError, IndexError):
        if str(ipaddress.ip_address(address[0])) not in facts["addresses"]:
            yield f"the nodes look for their controller at {address[0]}, an address that {wishes.head} does not have"
    if release := facts["slurm"]["release"]:
        require_readable(release, cluster)
    elif not cluster["provisioned"]:
        yield f"the cluster was adopted, so install Slurm {cluster['release']} and munge on {wishes.head} first"


def _harm_to_jobs(doomed: Mapping[str, set[str]], unseen: set[str]) -> Iterator[str]:
    named = [f"{job} on {compress(sorted(doomed[job]))}" for job in sorted(doomed, key=int)]
    if named:
        yield f"end the jobs that started after the backup: {some(named, JOBS_NAMED)}"
    if unseen:
        yield f"end any job that started after the backup on {compress(sorted(unseen))}, which could not be asked"


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(moment))
