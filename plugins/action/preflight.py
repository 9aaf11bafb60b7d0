# SPDX-License-Identifier: GPL-3.0-or-later
"""Takes one of preflight's three steps. Only `facts` runs for each host. The options are in modules/preflight.py."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils._base.report import REACHED_FACT, REPORT_FACT_PREFIX, report
from ansible_collections.trimtab.hpc.plugins.plugin_utils._ansible.gather_facts import gather_facts
from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.inventory import InventoryVariables
from ansible_collections.trimtab.hpc.plugins.plugin_utils._preflight import preflight
from ansible_collections.trimtab.hpc.plugins.plugin_utils._preflight.accounts import has_login_restrictions
from ansible_collections.trimtab.hpc.plugins.plugin_utils._preflight.chosen_version import version_warnings
from ansible_collections.trimtab.hpc.plugins.plugin_utils._preflight.slurm_keys import (
    slurm_user,
    unknown_inventory_keys,
)
from ansible_collections.trimtab.hpc.plugins.plugin_utils._site.plan import SitePlanner

OPTIONS = {
    "step": {"type": "str", "required": True, "choices": ["inventory", "facts", "check"]},
    "path": {"type": "str"},
    "controller": {"type": "bool", "default": False},
    "live": {"type": "bool", "default": False},
    "recheck": {"type": "list", "elements": "str", "default": []},
    "head": {"type": "bool", "default": False},
    "builds": {"type": "bool", "default": True},
    "undoing": {"type": "bool", "default": False},
    "services": {"type": "bool", "default": True},
}


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        variables = task_vars or {}
        args = self.validate_argument_spec(OPTIONS)[1]
        return self._gather_facts(args, variables) if args["step"] == "facts" else self._check(args, variables)

    def _gather_facts(self, args: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        delegate = self._task.delegate_to
        earlier = (task_vars["hostvars"].raw_get(delegate) if delegate else task_vars).get("ansible_facts", {})
        # A fact cache, or an earlier playbook of this run, may have left these.
        facts: dict[str, Any] = {
            name: None for name in earlier if name.startswith((REPORT_FACT_PREFIX, "preflight_refusal"))
        }
        wanted = {name: args[name] for name in ("path", "controller", "live", "recheck")}
        with suppress(AnsibleError):
            wanted["users"] = [slurm_user(self._templar.template(task_vars.get("slurm_settings"))) or "slurm"]
        if args["controller"]:
            wanted["keys"] = unknown_inventory_keys(self._inventory(task_vars, "facts").hosts)
        result = gather_facts(self, task_vars, wanted)
        facts.update({"preflight_refusal": str(result["msg"])} if result.get("failed") else result["ansible_facts"])
        return {"changed": False, "ansible_facts": {**facts, REACHED_FACT: os.getppid()}}

    def _check(self, args: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        """Checks the inventory and, in the step `check`, the hosts' facts too.

        Both steps check the inventory, because --limit leaves out the play on localhost that has the first.
        """
        groups, inventory = task_vars["groups"], self._inventory(task_vars, args["step"])
        problems = inventory.problems() or list(preflight.inventory_problems(groups, inventory.hosts))
        if args["head"] and not problems and not groups.get("slurm_head"):
            problems = ["the group slurm_head has no host"]
        warnings = inventory.warnings()
        facts: dict[str, Any] = {"trimtab_gated_logins": has_login_restrictions(inventory.hosts.values())}
        if args["step"] == "check":
            problems = problems or list(preflight.host_problems(groups, inventory.hosts))
            unfit = [] if problems else preflight.build_problems(groups, inventory.hosts, services=args["services"])
            try:
                facts.update({} if problems else _site_facts(groups, inventory, undoing=args["undoing"]))
            except TrimtabError as error:
                unfit = [*unfit, str(error)]
            if args["builds"]:
                problems.extend(unfit)
                warnings.extend(version_warnings(inventory.hosts))
            else:
                warnings.extend(unfit)
        if problems:
            return {"failed": True, "msg": "\n".join(problems)}
        for sentence in warnings:
            self._display.warning(sentence)
        return {"changed": False, "ansible_facts": facts}

    def _inventory(self, task_vars: dict[str, Any], step: str) -> InventoryVariables:
        unread = () if step == "check" else ("cluster_users",)  # It may be huge, and only the last step uses it.
        return InventoryVariables(self._templar, task_vars, preflight.managed_hosts(task_vars["groups"]), unread)


def _site_facts(groups: preflight.Groups, inventory: InventoryVariables, *, undoing: bool) -> dict[str, Any]:
    """Returns the plan for the hosts' people, shared files and software, and what the summary is to say of it."""
    if not groups.get("slurm_head"):
        return {}
    hostvars = {host: {**inventory.of_play, **inventory.hosts[host]} for host in preflight.slurm_hosts(groups)}
    planner = SitePlanner(groups, hostvars, undoing=undoing)
    plan = {**planner.plan(), "run": os.getppid()}
    return {"trimtab_site": plan, **report("site", pending=planner.pending, warnings=planner.warnings)}
