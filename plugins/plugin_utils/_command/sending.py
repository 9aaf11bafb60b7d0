# SPDX-License-Identifier: GPL-3.0-or-later
"""Runs a module, and sends it a large file only if it asks for one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ansible.errors import AnsibleActionFail


def run_and_send_what_it_needs(
    action: Any,
    args: Mapping[str, Any],
    task_vars: dict[str, Any] | None,
    content_of: Callable[[str], bytes],
    first: str | None = None,
) -> dict[str, Any]:
    """Runs the action's module until its result has no `needs`, and returns that result.

    What `needs` names is copied to the host, and its path there is added to the module's option `sent`. `first` is sent
    without asking.
    """
    sent, needed = dict(args["sent"]), first
    while True:
        if needed:
            content, shell = content_of(needed), action._connection._shell
            sent[needed] = shell.join_path(shell.tmpdir or action._make_tmp_path(), f"part{len(sent)}")
            action._transfer_data(sent[needed], content)
            if action._is_become_unprivileged():
                action._fixup_perms2([shell.tmpdir, sent[needed]])
        result: dict[str, Any] = action._execute_module(module_args={**args, "sent": sent}, task_vars=task_vars)
        if not (needed := result.get("needs")):
            return result
        if needed in sent:
            raise AnsibleActionFail(f"{sent[needed]} did not arrive whole")
