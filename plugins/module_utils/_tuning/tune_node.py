"""The work of the module tune_node: it reads the host, makes a plan, and carries that out whole or not at all."""

from __future__ import annotations

import difflib
import os
import re
import resource
import stat
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from .._base.errors import TrimtabError
from .._base.files import locked, remove_if_empty
from .._base.report import report
from .._base.systemd import reload_systemd, systemctl, systemd_is_running
from .._hardware import kernel
from .._hardware.links import read_links
from .conflicts import find_conflicts
from .desired_values import DesiredValue, desired_values
from .file_edits import FileEdit
from .persistence import (
    BOOT_PROGRAM,
    BOOT_VALUES_FILE,
    ORIGINAL_VALUES_FILE,
    UNIT,
    UNIT_LINK,
    boot_edits,
    load_history,
    original_value_edits,
)
from .plan import KnobChange, LiveValue, plan_absent, plan_present
from .profiles import NOFILE_FLOOR, queue_floor

LOCK = Path("/run/trimtab-tune-node.lock")
OPTIONS: dict[str, Any] = {
    "profile": {"type": "str", "choices": ["head", "compute", "login"]},
    "cluster_size": {"type": "int"},
    "interfaces": {"type": "list", "elements": "str"},
    "txqueuelen": {"type": "int"},
    "rx_ring": {"type": "int"},
    "tx_ring": {"type": "int"},
    "sysctl": {"type": "dict"},
    "persist": {"type": "bool", "default": True},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
}


def tune(options: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    """Tunes this host, or with `state=absent` undoes that, and returns the module's result."""
    with nullcontext() if check_mode else locked(LOCK):
        return _remove(check_mode) if options["state"] == "absent" else _set(options, check_mode)


def _set(options: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    desired = desired_values(options, read_links())
    live = {name: _read_knob(name) for name in desired}
    ringless = [] if options["interfaces"] else _unsupported_rings(desired, live)
    desired = {name: wanted for name, wanted in desired.items() if name not in ringless}
    steps, history = plan_present(desired, live, load_history(), options["persist"])
    steps += [KnobChange(name, None, None, live[name].obstacle, "skipped") for name in ringless]
    if options["profile"]:
        steps += _report_only_checks(options["profile"], desired)
    record = original_value_edits(history.origins)
    persist = options["persist"] and bool(history.kept)
    edits = boot_edits(history.kept) if persist else []
    enable = persist and not UNIT_LINK.is_symlink()
    conflicts = find_conflicts(history.kept) if persist else []
    if not check_mode:
        with ExitStack() as undo:
            # The way back is on disk before anything changes, in case this process is killed.
            for edit in record:
                edit.apply(undo)
            links = kernel.link_states_before_ring_change(step.name for step in steps if step.status == "changed")
            for step in steps:
                _apply_change(step, undo)
            if lost := kernel.wait_for_links(links):
                raise TrimtabError("; ".join(lost))
            _change_boot(edits, enable, undo)
            undo.pop_all()
    return _report(steps, edits, bool(record), "enabled" if enable else None, conflicts)


def _remove(check_mode: bool) -> dict[str, Any]:
    history = load_history()
    steps = plan_absent({name: _read_knob(name) for name in history.origins}, history)
    record, edits, disable = original_value_edits({}), boot_edits({}), UNIT_LINK.is_symlink()
    if not check_mode:
        with ExitStack() as undo:
            if disable:
                UNIT_LINK.unlink()
                undo.callback(UNIT_LINK.symlink_to, UNIT)
            if UNIT.is_file() and systemd_is_running():
                _stop_unit()
            _change_boot(edits, False, undo)
            steps = [_restore_original(step, undo) for step in steps]
            for edit in record:
                edit.apply(undo)
            undo.pop_all()
        if edits or record:
            remove_if_empty(BOOT_VALUES_FILE.parent, ORIGINAL_VALUES_FILE.parent)
    return _report(steps, edits, bool(record), "disabled" if disable else None, [])


def _read_knob(name: str) -> LiveValue:
    setting, _colon, interface = name.partition(":")
    if interface:
        value = kernel.read(name)
        if value is None:
            return LiveValue(None, f"{interface} has no such setting")
        return LiveValue(value, maximum=kernel.ring_maximum(name) if setting in kernel.RING_MAXIMUM else None)
    path = kernel.sysctl_path(name)
    if not path.is_file():
        near = difflib.get_close_matches(path.name, [each.name for each in path.parent.glob("*")], 1, cutoff=0.85)
        hint = f" (the nearest name is {name.rpartition('.')[0]}.{near[0]})" if near else ""
        return LiveValue(None, f"this kernel or container has no such sysctl{hint}")
    mode = path.stat().st_mode
    if not mode & stat.S_IRUSR:
        return LiveValue(None, "it is write-only: an action, not a setting that can be kept or undone")
    writable = mode & stat.S_IWUSR and not os.statvfs(path).f_flag & os.ST_RDONLY
    return LiveValue(kernel.read(name), "" if writable else "it is read-only on this host")


def _unsupported_rings(desired: Mapping[str, DesiredValue], live: Mapping[str, LiveValue]) -> list[str]:
    """Returns the ring knobs to pass over: those of interfaces without rings, such as a bond, if another has them."""
    passed = []
    for ring in kernel.RING_CURRENT:
        names = [name for name in desired if name.startswith(f"{ring}:")]
        lacking = [name for name in names if live[name].value is None]
        if lacking != names:
            passed += lacking
    return passed


def _report_only_checks(profile: str, desired: Mapping[str, DesiredValue]) -> list[KnobChange]:
    """Returns results for the parts of a profile that are checked but never set."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    reason = f"srun needs a hard limit of at least {NOFILE_FLOOR} open files for large jobs"
    if hard < NOFILE_FLOOR:
        reason += "; raise it in /etc/security/limits.conf, which can hold exact values but no floors"
    steps = [KnobChange("nofile", str(hard), str(hard), reason, "skipped" if hard < NOFILE_FLOOR else "ok")]
    if not any(name.startswith("txqueuelen:") for name in desired):
        reason = f"found no NIC that is up, so name `interfaces`; the floor is {queue_floor(profile).value}"
        steps.append(KnobChange("txqueuelen", None, None, reason, "skipped"))
    return steps


def _write(name: str, value: str) -> None:
    try:
        kernel.write(name, value)
    except OSError as error:
        raise TrimtabError(f"the kernel refused {name}={value}: {error.strerror}") from error


def _apply_change(step: KnobChange, undo: ExitStack) -> None:
    if step.status != "changed" or step.before is None or step.after is None:
        return
    # Registered first: a refused write of several numbers can still have stored some of them.
    undo.callback(_revert, step.name, step.before)
    _write(step.name, step.after)
    if (stored := kernel.read(step.name)) != step.after:
        raise TrimtabError(f"the kernel turned {step.name}={step.after} into {stored}; ask for a value that it keeps")


def _revert(name: str, value: str) -> None:
    if kernel.read(name) != value:
        _write(name, value)


def _restore_original(step: KnobChange, undo: ExitStack) -> KnobChange:
    """Applies a change, and marks it as skipped if the kernel refuses it.

    Some sysctls move only one way, and that must not make our files impossible to remove.
    """
    try:
        _apply_change(step, undo)
    except TrimtabError as error:
        return replace(step, after=kernel.read(step.name), reason=f"{error}; a reboot resets it", status="skipped")
    return step


def _stop_unit() -> None:
    """Stops our unit, which systemd would otherwise list as active or failed until the next boot."""
    if systemctl("list-units", "--no-legend", "--state=failed", UNIT.name).strip():
        systemctl("reset-failed", UNIT.name)
    systemctl("stop", UNIT.name)


def _change_boot(edits: Sequence[FileEdit], enable: bool, undo: ExitStack) -> None:
    for edit in edits:
        edit.apply(undo)
    if enable:
        UNIT_LINK.parent.mkdir(exist_ok=True)
        UNIT_LINK.symlink_to(UNIT)
        undo.callback(UNIT_LINK.unlink)
    # The unit works at boot, when systemd reads it anyway, so nothing is pending if this reload is held back.
    if systemd_is_running() and any(edit.path == UNIT and edit.before is not None for edit in edits):
        reload_systemd()


def _as_number_if_possible(value: str | None) -> int | str | None:
    return int(value) if value and re.fullmatch(r"0|-?[1-9][0-9]*", value) else value


def _report(
    steps: Sequence[KnobChange],
    edits: Sequence[FileEdit],
    recorded: bool,
    unit: str | None,
    conflicts: list[dict[str, object]],
) -> dict[str, Any]:
    changed = [step for step in steps if step.status == "changed"]
    diff = []
    if changed:
        before = "".join(f"{step.name} = {step.before}\n" for step in changed)
        after = "".join(f"{step.name} = {step.after}\n" for step in changed)
        diff.append({"before_header": "live values", "after_header": "live values", "before": before, "after": after})
    for edit in edits:
        if edit.path == BOOT_PROGRAM:
            diff.append({"prepared": f"{BOOT_PROGRAM} is {'written' if edit.after else 'removed'}\n"})
        else:
            diff.append(edit.diff())
    if unit:
        diff.append({"prepared": f"{UNIT.name} is {unit}\n"})
    if recorded:
        diff.append(
            {"prepared": f"{ORIGINAL_VALUES_FILE}, the record of what was first found, is brought up to date\n"}
        )
    knobs = [
        {**asdict(step), "before": _as_number_if_possible(step.before), "after": _as_number_if_possible(step.after)}
        for step in steps
    ]
    things = [
        ", ".join(step.name for step in changed),
        UNIT.name if edits or unit else "",
        str(ORIGINAL_VALUES_FILE) if recorded else "",
    ]
    return {
        "changed": bool(diff),
        "ansible_facts": report("node_tuning", changed=filter(None, things)),
        "knobs": knobs,
        "skipped_knobs": [{"name": step.name, "reason": step.reason} for step in steps if step.status == "skipped"],
        "conflicts": conflicts,
        "diff": diff,
    }
