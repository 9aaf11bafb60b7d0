"""The work of the module services: it turns the options into services, installs them, and reports what changed."""

from __future__ import annotations

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from .._base.bytecode import add_bytecode, build_digest
from .._base.files import read_if_present
from .._base.last_calls import remember_call
from .._base.report import report
from . import cordoner, liveness
from .catalog import describe
from .converge import ServiceInstaller, WheelsNeededError
from .model import COMMAND, UNITS_DIR, File

OPTIONS: dict[str, Any] = {
    "services": {"type": "dict"},
    "state": {"type": "str", "choices": ["present", "prepared", "stopped", "absent"], "default": "present"},
    "python": {"type": "str"},
    "allow_reload": {"type": "bool", "default": False},
    "secrets": {"type": "str", "no_log": True},
    "sent": {"type": "dict", "default": {}},
}


def manage(params: dict[str, Any], check_mode: bool, verified: str = "") -> dict[str, Any]:
    """Returns the module's result. It has only `needs` if the command or a wheelhouse must be sent first.

    `verified` is the SHA-256 of an installed command that is known to be the build which the options ask for.
    """
    state, sent, wanted = params["state"], params["sent"], params["services"] or {}
    if params["services"] is None and state == "absent":
        wanted = {
            name: {}
            for name in ("tagger", "daily_status", "liveness", *([] if cordoner.CONFIG.exists() else ["command"]))
        }
    for name, secret in json.loads(params["secrets"] or "{}").items():
        wanted = {**wanted, name: {**wanted[name], "secret": secret}}
    services = describe(wanted, wanted=state != "absent")
    command = read_if_present(Path(sent.get("command", COMMAND))) if "sha256" in sent else None
    if "sha256" in sent and _sha256(command) != verified and build_digest(command) != sent["sha256"]:
        return {"needs": "command"}
    if command and "command" in sent and not check_mode:
        command = add_bytecode(command, params["python"], COMMAND)
    installer = ServiceInstaller(
        check_mode, params["allow_reload"], python=params["python"] or sys.executable, wheels=sent
    )
    try:
        if state == "stopped":
            for service in services:
                installer.stop(service)
        else:
            installer.converge(services, command, prepare=state == "prepared")
    except WheelsNeededError as wheelhouse:
        return {"needs": str(wheelhouse)}
    status = {"restarted": installer.restarted, "pending": installer.pending}
    diffs = {str(after.path): _file_diff(before, after) for before, after in installer.edits}
    headlines = [warning.partition("\n")[0] for warning in installer.warnings]
    subject = "_".join(["services", state, *wanted])
    return {
        **status,
        "changed": bool(installer.changed or installer.restarted),
        "changes": installer.changed,
        "warnings": installer.warnings,
        "diff": [diffs.get(change, {"prepared": f"{change}\n"}) for change in installer.changed],
        "ansible_facts": report(subject, changed=_for_summary(installer.changed), warnings=headlines, **status),
    }


def _file_diff(before: File, after: File) -> dict[str, str]:
    public = all(file.kind == "file" and file.mode == 0o644 for file in (before, after))
    if not public or before.content == after.content:
        return {"prepared": f"{after.path} is {'removed' if after.content is None else 'written'}\n"}
    old, new = ((file.content or b"").decode(errors="replace") for file in (before, after))
    return {"before_header": str(after.path), "after_header": str(after.path), "before": old, "after": new}


def _for_summary(changes: list[str]) -> list[str]:
    """Names units as systemd does, and leaves out the link that enables a unit which is named anyway."""
    names = [change.removeprefix(f"{UNITS_DIR}/") for change in changes]
    return [name for name in names if name.partition(".wants/")[2] not in names]


def remember_liveness(params: dict[str, Any]) -> None:
    """Remembers the one call that every host gets, which is for the liveness services, without their key."""
    if params["state"] != "present" and "liveness" in (params["services"] or ["liveness"]):
        remember_call("services", None)
    elif list(params["services"] or ()) == ["liveness"]:
        sent = {name: value for name, value in params["sent"].items() if name == "sha256"}
        options = {**params, "sent": sent, "secrets": bool(params["secrets"])}
        remember_call("services", {**options, "verified": _sha256(read_if_present(COMMAND))})


def repeat_liveness(remembered: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Repeats the remembered call in check mode, with the key that this host has. Returns its options and result."""
    key = (read_if_present(liveness.KEY) or b"").decode(errors="replace")
    options = {**remembered, "secrets": json.dumps({"liveness": key}) if remembered["secrets"] else None}
    verified = options.pop("verified")
    return options, manage(options, check_mode=True, verified=verified)


def _sha256(content: bytes | None) -> str:
    return hashlib.sha256(content or b"").hexdigest()
