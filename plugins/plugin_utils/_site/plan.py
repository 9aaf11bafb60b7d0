# SPDX-License-Identifier: GPL-3.0-or-later
"""Turns the inventory and the hosts' facts into a request for each host, and finds the hosts that need any work."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from ansible_collections.trimtab.hpc.plugins.module_utils._accounts.people_stamp import digest_of
from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils._base.text import join_first_few
from ansible_collections.trimtab.hpc.plugins.module_utils._site import wanted
from ansible_collections.trimtab.hpc.plugins.module_utils._site.wanted import User
from ansible_collections.trimtab.hpc.plugins.plugin_utils._cluster.job_settings import (
    enforces_associations,
    job_settings,
    may_filter_submissions,
    setting_after_run,
    with_added_flags,
)
from ansible_collections.trimtab.hpc.plugins.plugin_utils._cluster.provisioning import address_of
from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.facts import Facts, facts_of, uncatalogued_keys
from ansible_collections.trimtab.hpc.plugins.plugin_utils._site import options
from ansible_collections.trimtab.hpc.plugins.plugin_utils._site.entries import path_of, switch_of
from ansible_collections.trimtab.hpc.plugins.plugin_utils._site.filesystems import (
    SharedFolder,
    parse_mounts,
    parse_nfs,
    require_distinct,
)
from ansible_collections.trimtab.hpc.plugins.plugin_utils._site.users import group_ids, parse_users

DEFAULT_HOME, DEFAULT_ENROOT_DIR = "/home", "/var/lib/enroot"
# The keys of a request that ask for something, unless they are empty.
_PARTS = (
    *("exports", "nfs_mounts", "mounts", "clocks", "firewall", "packages", "containers"),
    *("gpu_packages", "gpu_persistence"),
)
_OUR_HOLDS = {"cluster_packages", "gpus"}


def _entries_of(variables: Mapping[str, Any], name: str, empty: object) -> Any:
    """Returns a variable, or None if it is not set. YAML makes null of one whose last entry has been deleted."""
    return empty if name in variables and variables[name] is None else variables.get(name)


def _host_code() -> bytes:
    """Returns the code that sets a host up. After an upgrade it may write other files for the same inventory."""
    return b"".join(path.read_bytes() for path in sorted(Path(wanted.__file__).parent.glob("*.py")))


class SitePlanner:
    """Plans one run. `hostvars` has our variables and the facts of each of the cluster's hosts, with the head first.

    With `undoing`, all is taken back but people, shared files and what a cluster that we provisioned depends on.
    """

    def __init__(
        self, groups: Mapping[str, Sequence[str]], hostvars: Mapping[str, Mapping[str, Any]], *, undoing: bool = False
    ) -> None:
        self._groups, self._hostvars, self._undoing = groups, hostvars, undoing
        self._head = groups["slurm_head"][0]
        self._variables = hostvars[self._head]
        self._facts = {host: found for host in hostvars if "site" in (found := facts_of(hostvars[host]))}
        self._provisioned = self._facts[self._head]["mode"] != "adopted"
        self._compute = set(groups.get("slurm_compute", ()))
        self.pending: list[str] = []
        self.warnings: list[str] = []

    def plan(self) -> dict[str, Any]:
        """Returns the fact trimtab_site, which the plays read. Raises TrimtabError for a mistake in the inventory."""
        own = {host: self._own_request(host) for host in self._facts}
        common = self._common_request(own)
        common_text = json.dumps(common)
        common_digest = hashlib.sha256(common_text.encode() + _host_code()).hexdigest()
        for request in own.values():
            digest = hashlib.sha256(json.dumps([common_digest, request]).encode()).hexdigest()
            request["digest"] = None if self._undoing else digest  # A revert leaves no stamp behind.
        withdrawing = [host for host in own if self._has_exports_to_withdraw(host, own[host])]
        asked = [host for host in own if host in withdrawing or self._needs_work(host, own[host])]
        hosts = list(dict.fromkeys([*asked, *filter(self._may_lack_pmix, own)]))
        if self._users and any(user.uid is None for user in self._users):
            asked = hosts = list(own)  # Only a look at all hosts shows that a directory's users are the same on each.
        return {
            "hosts": hosts,
            "hosts_to_check": asked,
            "servers": [one for one in asked if own[one]["exports"] or (one == self._head and own[one]["clocks"])],
            "withdrawing": withdrawing,
            # As text, which costs Ansible nothing to carry around.
            "common": common_text if hosts else "",
            "own": json.dumps({host: own[host] for host in hosts}),
            "members": self._members(),
            "has_people": None if self._users is None else bool(self._users),
            "containers": options.parse_runtimes(self._variables.get("slurm_containers")),
            "adopted_slurm": self._adopted_slurm(),
        }

    @cached_property
    def _users(self) -> list[User] | None:
        given = _entries_of(self._variables, "cluster_users", {})
        homes = path_of("cluster_home", self._variables.get("cluster_home") or DEFAULT_HOME)
        return None if given is None or self._undoing else parse_users(given, homes)

    @cached_property
    def _departed(self) -> list[str]:
        """The people who are absent, or whom an earlier run set up and the inventory no longer lists."""
        users, earlier = self._users or (), json.loads(self._facts[self._head]["site"].get("people", "[]"))
        return sorted({*earlier, *(user.name for user in users)} - {user.name for user in users if user.present})

    @cached_property
    def _shared(self) -> list[SharedFolder] | None:
        given = _entries_of(self._variables, "cluster_nfs", [])
        hosts = list(dict.fromkeys([self._head, *self._hostvars]))
        return None if given is None or self._undoing else parse_nfs(given, hosts, self._groups)

    @cached_property
    def _clocks(self) -> bool:
        """Whether the hosts follow the head's clock. A new cluster's do, unless all are kept right already."""
        head = self._facts[self._head]
        # Any host can tell, since a head that was restored has no record.
        is_on = any("clock" in facts["site"]["parts"] for facts in self._facts.values())
        if self._undoing:
            return is_on and self._provisioned
        if (asked := self._variables.get("cluster_clocks")) is not None:
            return switch_of("cluster_clocks", asked)
        is_new = self._provisioned and "cluster" not in head
        adrift = any(facts["site"]["clock"] == "free" for facts in self._facts.values())
        return is_on or bool(self._variables.get("cluster_time_servers")) or (is_new and adrift)

    def _own_request(self, host: str) -> dict[str, Any]:
        """Returns the fields of `Wanted` that may differ from host to host."""
        kept = self._provisioned or not self._undoing
        variables = self._hostvars[host]
        extras = {} if self._undoing else variables
        packages, held = options.parse_packages("cluster_packages", extras.get("cluster_packages"))
        gpu_packages = options.parse_packages("cluster_gpu_packages", extras.get("cluster_gpu_packages"))[0]
        has_gpus = gpu_packages or any(gpu["vendor"] == "nvidia" for gpu in self._facts[host]["gpus"])
        persistence = variables.get("cluster_gpu_persistence")
        persistence = self._provisioned and bool(has_gpus) if persistence is None else persistence
        return {
            "roles": self._roles(host),
            **self._filesystems(host, _entries_of(extras, "cluster_mounts", [])),
            "clocks": self._clocks,
            "firewall": switch_of("cluster_firewall", extras.get("cluster_firewall") or False),
            "firewall_ports": options.parse_ports(extras.get("cluster_firewall_ports")),
            "packages": packages,
            "held_packages": held,
            "containers": options.parse_runtimes(variables.get("slurm_containers")) if kept else [],
            "enroot_dir": path_of("slurm_enroot_dir", variables.get("slurm_enroot_dir") or DEFAULT_ENROOT_DIR),
            "gpu_packages": gpu_packages if host in self._compute else [],
            "gpu_persistence": switch_of("cluster_gpu_persistence", persistence) and kept and host in self._compute,
        }

    def _roles(self, host: str) -> list[str]:
        members = {
            "head": [self._head],
            "controller": self._groups["slurm_head"],
            "compute": self._compute,
            "login": self._groups.get("slurm_login") or [self._head],
        }
        return [role for role, hosts in members.items() if host in hosts]

    def _filesystems(self, host: str, given: object) -> dict[str, Any]:
        mounts = None if given is None else parse_mounts(given)
        imported = [folder.mount for folder in self._shared or () if host in folder.clients]
        exported = [folder.export for folder in self._shared or () if host == folder.server]
        require_distinct([mount.path for mount in (*imported, *(mounts or ()))])
        return {
            "exports": None if self._shared is None else list(map(asdict, exported)),
            "nfs_mounts": None if self._shared is None else list(map(asdict, imported)),
            "mounts": None if mounts is None else list(map(asdict, mounts)),
        }

    def _common_request(self, own: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Returns the fields of `Wanted` that are the same for all hosts."""
        users, variables = self._users, self._variables
        on_hosts = {host: json.loads(facts["site"]["groups"]) for host, facts in self._facts.items() if users}
        has_firewall = any(request["firewall"] for request in own.values())
        networks = options.parse_networks(variables.get("cluster_trusted_networks"))
        if has_firewall and not networks:
            self._require_all_nodes_in_inventory()
        return {
            "head": self._head,
            "provisioned": self._provisioned,
            **(self._peers() if self._shared or self._clocks or has_firewall else {}),
            "trusted_networks": networks,
            "users": None if users is None else list(map(vars, users)),
            "group_ids": {} if users is None else group_ids(users, variables.get("cluster_group_ids") or {}, on_hosts),
            "state_folder": setting_after_run("StateSaveLocation", variables),
            "time_servers": options.parse_time_servers(variables.get("cluster_time_servers")),
        }

    def _peers(self) -> dict[str, Any]:
        """Returns the hosts' addresses. One that several hosts have, like Docker's bridge, tells none of them apart."""
        counts = Counter(address for facts in self._facts.values() for address in facts["addresses"])
        peers = {}
        for host, facts in self._facts.items():
            first = address_of(host, self._hostvars[host])
            addresses = sorted(one for one in facts["addresses"] if counts[one] == 1 or len(self._facts) == 1)
            is_address = first.replace(".", "").isdecimal()  # slurm_address may be a name.
            peers[host] = list(dict.fromkeys([*([first] if is_address else []), *addresses])) or facts["addresses"]
        # A node that has left the inventory may run jobs until it has left slurm.conf too.
        known = {host: node["address"] for host, node in self._facts[self._head].get("known_nodes", {}).items()}
        listed = {host: str(variables.get("ansible_host") or host) for host, variables in self._hostvars.items()}
        return {
            "peers": peers,
            "unreached": {host: name for host, name in {**listed, **known}.items() if host not in peers},
        }

    def _require_all_nodes_in_inventory(self) -> None:
        size = self._facts[self._head].get("cluster", {}).get("size", 0)
        if not self._provisioned and size > len(self._compute):
            raise TrimtabError(
                f"Slurm has {size} nodes and the inventory {len(self._compute)}, so cluster_firewall would shut the"
                " others out. List them in slurm_compute, or give their network in cluster_trusted_networks"
            )

    def _needs_work(self, host: str, request: Mapping[str, Any]) -> bool:
        facts = self._facts[host]
        is_asked = self._users or any(request[part] for part in _PARTS)
        has_parts = facts["site"]["parts"] or _OUR_HOLDS & facts["holds"].keys()
        return bool(is_asked or has_parts) and facts["site"]["matches"] != request["digest"]

    def _has_exports_to_withdraw(self, host: str, request: Mapping[str, Any]) -> bool:
        exported = {*self._facts[host]["site"]["exports"]}
        return request["exports"] is not None and bool(exported - {export["path"] for export in request["exports"]})

    def _may_lack_pmix(self, host: str) -> bool:
        facts: Facts = self._facts[host]
        is_unknown = not facts["slurm"]["release"]  # Only the Slurm that is about to be installed can tell.
        return self._provisioned and not self._undoing and (is_unknown or facts["site"]["lacks_pmix"])

    def _members(self) -> str | None:
        """Returns what slurm_accounts needs of cluster_users, as JSON, or None if it needs nothing."""
        head = self._facts[self._head]
        if self._undoing and (
            parts := {"users", "mounts", "exports"}
            & {one for facts in self._facts.values() for one in facts["site"]["parts"]}
        ):
            self.warnings.append(
                f"people and shared files stay ({', '.join(sorted(parts))}). To remove them too, run provision.yml with"
                " cluster_users: {}, cluster_nfs: [] and cluster_mounts: []"
            )
        if self._users is None:
            return None
        self._note_who_can_still_submit()
        will_get_database = self._provisioned and self._groups.get("slurm_db")
        if not will_get_database and "slurmdbd" not in setting_after_run("AccountingStorageType", self._variables):
            if asking := [user.name for user in self._users if user.accounts and user.present]:
                raise TrimtabError(
                    f"cluster_users gives {asking[0]} an account, which needs slurmdbd, and there is none. On a new"
                    " cluster, put a host in the group slurm_db"
                )
            return None
        self._require_names_that_slurmdbd_keeps(self._users)
        members = {
            **{user.name: {"accounts": user.accounts, "admin": user.admin} for user in self._users if user.accounts},
            **dict.fromkeys(self._departed),
        }
        text = json.dumps(members)
        # A directory may have given someone another uid, which only a closer look shows.
        is_in_order = digest_of(text) == head["site"].get("members") and all(user.uid for user in self._users)
        return text if (members or head["site"]["has_members"]) and not is_in_order else None

    def _require_names_that_slurmdbd_keeps(self, users: Sequence[User]) -> None:
        """Raises for a name with capitals, which slurmdbd would store as another user's. We know only our own's way."""
        database = self._groups.get("slurm_db") if self._provisioned else None
        if not database or "preservecaseuser" in str(self._hostvars[database[0]].get("slurmdbd_settings")).lower():
            return
        if names := [user.name for user in users if user.present and user.accounts and user.name != user.name.lower()]:
            raise TrimtabError(
                f"cluster_users: {join_first_few(names)} could not use an account, as slurmdbd puts names in lower"
                " case. Write the name in lower case, or set `slurmdbd_settings: {Parameters: PreserveCaseUser}`"
            )

    def _note_who_can_still_submit(self) -> None:
        is_filtered = self._provisioned and may_filter_submissions(self._variables)
        if self._departed and not is_filtered and not enforces_associations(self._variables):
            self.pending.append(
                f"Slurm still takes jobs from {join_first_few(self._departed)}, from a session or a job that has not"
                " ended. To refuse them, set AccountingStorageEnforce=limits in slurm_settings"
            )

    def _adopted_slurm(self) -> dict[str, Any]:
        """Returns what tuning adds to an adopted cluster's files. On our own clusters, provisioning does that."""
        if self._undoing:
            return {}
        nodes = [facts for host, facts in self._facts.items() if host in self._compute]
        found = job_settings(self._variables, nodes)  # On any cluster, so that a mistake is refused before any change.
        if self._provisioned:
            return {}
        self.pending += found.notes
        given, known = self._variables.get("slurm_flags") or {}, uncatalogued_keys(self._variables, "settings")
        merged = with_added_flags(given, found.flags, known)
        return {"settings": found.settings, "flags": {key: merged[key] for key in found.flags}, "files": found.files}
