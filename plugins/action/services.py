# SPDX-License-Identifier: GPL-3.0-or-later
"""Sends the command or a wheelhouse only to a host that asks for it. The options are in modules/services.py."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

from ansible_collections.trimtab.hpc.plugins.module_utils._service.manage import OPTIONS
from ansible_collections.trimtab.hpc.plugins.plugin_utils._ansible.rechecked import rechecked_result
from ansible_collections.trimtab.hpc.plugins.plugin_utils._command.archive import build_command
from ansible_collections.trimtab.hpc.plugins.plugin_utils._command.sending import run_and_send_what_it_needs
from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.facts import facts_of


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        args = dict(self._task.args)
        if args.get("services"):
            args["services"] = {name: dict(options or {}) for name, options in args["services"].items()}
            secrets = {name: options.pop("secret") for name, options in args["services"].items() if "secret" in options}
            args["secrets"] = json.dumps(secrets) if secrets else None
        installs = args.get("python") and args.get("state", "present") == "present"
        command = build_command(args["python"]) if installs else b""
        args["sent"] = {"sha256": hashlib.sha256(command).hexdigest()} if installs else {}
        if known := rechecked_result("services", OPTIONS, args, task_vars or {}):
            return known
        facts = facts_of(task_vars or {})
        lacks_command = installs and facts and "command" not in facts["parts"] and not self._task.delegate_to
        return run_and_send_what_it_needs(
            self,
            args,
            task_vars,
            lambda name: command if name == "command" else self._wheels(name),
            first="command" if lacks_command and list(args.get("services") or ()) == ["liveness"] else None,
        )

    def _wheels(self, wheelhouse: str) -> bytes:
        places = (Path(base, files) for base in self._task.get_search_path() for files in ("files", ""))
        found = (sorted((place / Path(wheelhouse).expanduser()).glob("*.whl")) for place in (*places, Path()))
        wheels = next(filter(None, found), None)
        if not wheels:
            raise AnsibleActionFail(f"The wheelhouse is {wheelhouse}, and the controller has no wheels there.")
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w", strict_timestamps=False) as archive:
            for wheel in wheels:
                archive.write(wheel, wheel.name)
        return stream.getvalue()
