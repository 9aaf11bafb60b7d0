# SPDX-License-Identifier: GPL-3.0-or-later
"""Spares a host the call of a module that preflight has found to have nothing to do. See `_facts/rechecks.py`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, ClassVar

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.plugins.action.normal import ActionModule as PlainAction

from ansible_collections.trimtab.hpc.plugins.module_utils._base.last_calls import digest_of_call
from ansible_collections.trimtab.hpc.plugins.module_utils._base.report import REACHED_FACT, REPORT_FACT_PREFIX

RECHECKED_FACT = "trimtab_rechecked"
# Our own playbooks set this. In anyone else's, other tasks may have changed the host since preflight.
TRUSTED_VARIABLE = "__only_our_tasks_since_preflight"
# The reports of the changes to Slurm's files, on which none of these modules depends.
_SLURMS_FILES = f"{REPORT_FACT_PREFIX}slurm_"


def rechecked_result(
    module: str, spec: Mapping[str, Any], args: Mapping[str, Any], task_vars: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Returns what the module would return for these arguments, or None if it has to be called."""
    facts = task_vars.get("ansible_facts", {})
    is_of_this_run = facts.get(REACHED_FACT) == os.getppid()  # A fact cache may hold an earlier run's.
    if not (is_of_this_run and task_vars.get(TRUSTED_VARIABLE)) or _has_changed_since_preflight(facts):
        return None
    found = json.loads(facts.get(RECHECKED_FACT) or "{}").get(module)
    if not found:
        return None
    checked = ArgumentSpecValidator(spec).validate(dict(args))
    if checked.error_messages or digest_of_call(checked.validated_parameters) != found["call"]:
        return None
    return {key: value for key, value in found["result"].items() if key not in ("diff", "warnings")}


def _has_changed_since_preflight(facts: Mapping[str, Any]) -> bool:
    return any(
        report.get("restarted") or (report.get("changed") and not name.startswith(_SLURMS_FILES))
        for name, report in facts.items()
        if name.startswith(REPORT_FACT_PREFIX) and report
    )


class RecheckedAction(PlainAction):  # type: ignore[misc]
    """The action for a module that needs nothing else from the Ansible controller."""

    module: ClassVar[str]
    spec: ClassVar[Mapping[str, Any]]

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        known = rechecked_result(self.module, self.spec, self._task.args, task_vars or {})
        return known or dict(super().run(tmp, task_vars))
