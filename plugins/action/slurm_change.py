# SPDX-License-Identifier: GPL-3.0-or-later
"""Takes one phase of a change across hosts. It connects the coordinator to Ansible's variables and modules."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleActionFail, AnsibleConnectionFailure, AnsibleError
from ansible.parsing.vault import is_encrypted
from ansible.plugins.action import ActionBase

from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils._change import phases
from ansible_collections.trimtab.hpc.plugins.module_utils._change.coordinator import Coordinator
from ansible_collections.trimtab.hpc.plugins.module_utils._change.host_steps import Answer, ControllerPreview, Step
from ansible_collections.trimtab.hpc.plugins.module_utils._change.journal import FileJournal
from ansible_collections.trimtab.hpc.plugins.module_utils._change.lease import identify
from ansible_collections.trimtab.hpc.plugins.module_utils._change.plan import ClusterPlan
from ansible_collections.trimtab.hpc.plugins.module_utils._change.request import ChangeRequest
from ansible_collections.trimtab.hpc.plugins.module_utils._change.serialization import dumps, loads
from ansible_collections.trimtab.hpc.plugins.module_utils._change.writes import is_private, mode_of
from ansible_collections.trimtab.hpc.plugins.module_utils._slurmconf.wording import host_range
from ansible_collections.trimtab.hpc.plugins.plugin_utils._ansible.unlogged import unlogged
from ansible_collections.trimtab.hpc.plugins.plugin_utils._change.lease_wait import run_when_free
from ansible_collections.trimtab.hpc.plugins.plugin_utils._change.results import task_result
from ansible_collections.trimtab.hpc.plugins.plugin_utils._change.role_request import read_request, read_subject
from ansible_collections.trimtab.hpc.plugins.plugin_utils._change.supplied import supplied_files
from ansible_collections.trimtab.hpc.plugins.plugin_utils._change.up_to_date import has_controllers_files, nothing_to_do
from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.facts import Facts, facts_of, node_name
from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.retyping import require_as_typed
from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.vault import has_vault_value


class ActionModule(ActionBase):  # type: ignore[misc]
    """It is also the coordinator's Connection to the host that the task runs on."""

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self._variables = task_vars or {}
        self._journal = FileJournal(Path(constants.DEFAULT_LOCAL_TMP, "trimtab-change"))
        args = self._task.args
        try:
            return self._plan(args["request"]) if args["phase"] == "plan" else self._run(phases.BY_NAME[args["phase"]])
        except TrimtabError as error:
            return {"failed": True, "msg": str(error)}

    def _plan(self, given: Mapping[str, Any]) -> dict[str, Any]:
        no_work = {"changed": False, "work": False, "pending": []}
        if not given:
            return no_work
        require_as_typed(settings=given["settings"], flags=given["flags"])
        hostvars, controller, hosts = self._variables["hostvars"], given["controller"], list(given["hosts"])
        if controller not in hostvars:
            raise TrimtabError(f"slurm_apply_controller is {controller}, which is not in the inventory")
        facts = {host: facts_of(hostvars[host]) for host in {controller, *hosts}}
        taking_part = [facts[host] for host in hosts]
        supplied = supplied_files(
            given["supplied"] or {}, self._read_source, self._is_private_source, self._is_from_vault
        )
        subject = read_subject(given, supplied, limited="ansible_limit" in self._variables)
        run = identify(os.getppid())  # Each task runs in a worker that ansible-playbook forks.
        outside_limit, path = self._outside_limit(), self._conf_path_in(hostvars[controller])
        request = read_request(given, subject, taking_part, run=run, path=path, outside_limit={*outside_limit})
        if nothing_to_do(subject, taking_part, facts[controller]):
            return no_work

        def is_up_to_date(host: str, preview: ControllerPreview) -> bool:
            bundle = preview.report.plan.bundle
            return bundle is not None and has_controllers_files(facts[host], preview.fingerprint, bundle)

        node_names = {host: node_name(host, facts[host]) for host in hosts}
        logins = [node_name(host, facts_of(hostvars[host])) for host in given["login_hosts"]]
        request = replace(request, login_names=[name.partition(".")[0] for name in logins])
        plan = ClusterPlan(request, controller, node_names, list(given["login_hosts"]), outside_limit)
        if given["about"].get("subject") == "interrupted":
            outcome = self._coordinator(plan).plan_recovery()
        else:
            outcome = self._coordinator(plan).plan_change(is_up_to_date)
        if plan.controller.plan.blocked and given["seed"]:
            _require_all_set_up({host: facts[host] for host in hosts}, outcome.pending)
        return task_result(outcome, subject, diff_mode=bool(self._task.diff))

    def _outside_limit(self) -> list[str]:
        """Returns the inventory's hosts that are not in this play, if the run has a --limit."""
        if "ansible_limit" not in self._variables:
            return []
        return sorted({*self._variables["groups"]["all"]} - {*self._variables["ansible_play_hosts_all"]})

    def _run(self, phase: phases.Phase) -> dict[str, Any]:
        plan = self._journal.load_plan()
        outcome = phases.run_phase(phase, self._coordinator(plan), self._variables["inventory_hostname"])
        result = task_result(outcome, plan.request.subject, diff_mode=bool(self._task.diff))
        if outcome.fingerprint and (facts := facts_of(self._variables)):
            fingerprint = {**facts.get("fingerprint", {}), **outcome.fingerprint}
            result.setdefault("ansible_facts", {})["trimtab"] = {**facts, "fingerprint": fingerprint}
        return result

    def _coordinator(self, plan: ClusterPlan) -> Coordinator:
        return Coordinator(plan, self._journal, self, check_mode=bool(self._task.check_mode))

    def send(self, step: Step[Answer], request: ChangeRequest) -> Answer:
        """Has the slurm_change module take a step on the task's host."""

        def run_module(dead_run: str | None) -> dict[str, Any]:
            sent = replace(request, take_over=[dead_run]) if dead_run else request
            arguments = {"phase": self._task.args["phase"], "request": {"change": dumps(sent), "step": dumps(step)}}
            with unlogged(self):
                result: dict[str, Any] = self._execute_module(module_args=arguments, task_vars=self._variables)
            return result

        try:
            result = run_when_free(run_module, request.lock_timeout)
        except AnsibleConnectionFailure as error:
            if not self._task.run_once:
                raise
            # Ansible would blame the host that the task was for, and let the others go on.
            raise TrimtabError(f"the controller cannot be reached: {error}") from None
        except AnsibleActionFail as error:
            raise TrimtabError(error.message) from None
        if result.get("failed"):
            raise TrimtabError(f"{result.get('msg')} {result.get('module_stderr', '')}".strip())
        answer: Answer = loads(result["answer"])
        return answer

    def conf_path(self) -> str | None:
        return self._conf_path_in(self._variables)

    def _conf_path_in(self, variables: Mapping[str, Any]) -> str | None:
        """Returns a host's slurm.conf: the one that the inventory gives, or else the one that preflight found."""
        found = facts_of(variables).get("slurm", {})
        given = None if found.get("configless") else self._templar.template(variables.get("slurm_conf_path"))
        return given or found.get("conf") or None

    def _find_source(self, source: str) -> str:
        """Finds a file of slurm_files as `copy` does, and also beside the inventory or in the current folder."""
        folders = [*self._task.get_search_path(), self._variables.get("inventory_dir") or ".", str(Path.cwd())]
        return str(self._loader.path_dwim_relative_stack(folders, "files", source))

    def _is_private_source(self, source: str) -> bool:
        found = Path(self._find_source(source))
        return is_private(mode_of(found)) or is_encrypted(found.read_bytes())

    def _is_from_vault(self, text: str) -> bool:
        return has_vault_value(text, self._variables)

    def _read_source(self, source: str) -> bytes:
        """Returns the content of a file of slurm_files, decrypted if it is in Ansible Vault."""
        try:
            return Path(self._loader.get_real_file(self._find_source(source))).read_bytes()
        except (AnsibleError, OSError):
            raise TrimtabError(
                f"cannot read {source} on the Ansible controller. For the text itself, use content"
            ) from None


def _require_all_set_up(hosts: Mapping[str, Facts], pending: Sequence[str]) -> None:
    """Raises if provisioning is held back while a host has no slurm.conf yet, since its daemons could not start."""
    if new := [host for host, facts in hosts.items() if "text" not in facts.get("fingerprint", {})]:
        raise TrimtabError(f"{host_range(new)} cannot join the cluster yet, as {'; '.join(pending)}")
