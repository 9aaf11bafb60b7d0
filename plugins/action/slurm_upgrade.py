# SPDX-License-Identifier: GPL-3.0-or-later
"""Takes a step of an upgrade. The plan is made here, and every other step is taken on a host."""

from __future__ import annotations

import getpass
import os
import socket
from dataclasses import asdict
from typing import Any

from ansible.plugins.action import ActionBase

from ansible_collections.trimtab.hpc.plugins.module_utils._change.lease import identify
from ansible_collections.trimtab.hpc.plugins.plugin_utils._ansible.package_source import run_with_source
from ansible_collections.trimtab.hpc.plugins.plugin_utils._change.lease_wait import run_when_free
from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.facts import facts_of, node_name
from ansible_collections.trimtab.hpc.plugins.plugin_utils._preflight.preflight import slurm_hosts
from ansible_collections.trimtab.hpc.plugins.plugin_utils._upgrade.plan import Cluster, plan_upgrade


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        if self._task.args["step"] == "plan":
            return self._plan(self._task.args["given"], task_vars or {})
        return run_when_free(lambda dead_run: self._take_step(dead_run, task_vars or {}), lock_timeout="0s")

    def _take_step(self, dead_run: str | None, task_vars: dict[str, Any]) -> dict[str, Any]:
        # Each task runs in a worker that ansible-playbook forks.
        args = {**self._task.args, "run": identify(os.getppid())}
        args["take_over"] = [run for run in (*args.get("take_over", ()), dead_run) if run]
        if args["step"] == "take_lease":
            args["given"] = {"started_by": f"{getpass.getuser()} on {socket.gethostname()}"}
        return run_with_source(self, args, task_vars)

    def _plan(self, given: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        groups = task_vars["groups"]
        hosts = {host: task_vars["hostvars"][host] for host in task_vars["ansible_play_hosts"]}
        surveys = {host: variables["__prepared"]["survey"] for host, variables in hosts.items()}
        compute = (host for host in groups.get("slurm_compute", ()) if host in hosts)
        names = {host: node_name(host, facts_of(hosts[host])) for host in compute}
        cluster = Cluster(given["version"], groups["slurm_head"], slurm_hosts(groups), surveys, names, given["at_once"])
        plan = plan_upgrade(cluster)
        head = surveys.get(cluster.heads[0], {})
        found = {
            **asdict(plan),
            "lines": [*plan.lines, *(f"Warning: {warning}" for warning in plan.warnings)],
            "node_names": names,
            "databases": cluster.running("slurmdbd"),
            "head_is_due": bool(head.get("new")),
        }
        return {"changed": False, "plan": found}
