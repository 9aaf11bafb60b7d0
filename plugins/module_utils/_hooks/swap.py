"""Standing another script in for a site's hook, and putting the original back."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._base.errors import TrimtabError
from .._base.files import read_if_present, write_atomic
from .._base.state import STATE_DIR, decoding, load_state, save_state
from .._transaction.ledger import digest

SAVED = STATE_DIR / "replaced-hooks.json"
FORMAT = 1
RETIRED = b"#!/bin/sh\n# Retired by Trimtab. Take it out of slurm_hooks_replace to have the original back.\nexit 0\n"


@dataclass(frozen=True)
class Swap:
    path: Path
    content: bytes
    verb: str


@dataclass(frozen=True)
class Plan:
    swaps: list[Swap]
    # The records of originals while the swaps are made, and those that stay afterwards.
    saved: dict[str, dict[str, Any]]
    kept: dict[str, dict[str, Any]]
    absent: list[str]
    edited: list[str]


def kept_warning(name: str) -> str:
    return f"{name} was edited after Trimtab replaced it, so it is kept; its original is still in {SAVED}"


def swap(wanted: Mapping[str, str | None], saved_file: Path, check_mode: bool) -> dict[str, Any]:
    plan = plan_swaps(wanted, saved_file)
    if not check_mode and (plan.swaps or plan.kept != plan.saved):
        save_state(saved_file, FORMAT, {"hooks": plan.saved})  # Before any write, so that a crash loses no original.
        for each in plan.swaps:
            write_atomic(each.path, each.content)
        if plan.kept:
            save_state(saved_file, FORMAT, {"hooks": plan.kept})
        else:
            saved_file.unlink()
    done = [f"{each.path} is {each.verb}" for each in plan.swaps]
    return {"changed": bool(plan.swaps), "done": done, "absent": plan.absent, "edited": plan.edited}


def plan_swaps(wanted: Mapping[str, str | None], saved_file: Path) -> Plan:
    """Replacing the content, and not the setting, also works for one script of a glob and needs no reconfigure."""
    stored = load_state(saved_file, FORMAT)
    with decoding(saved_file):
        records = {} if stored is None else stored["hooks"]
        saved = {name: {"original": r["original"], "written": list(r["written"])} for name, r in records.items()}
    swaps, absent = [], []
    for name, text in wanted.items():
        content = RETIRED if text is None else text.replace("\r\n", "\n").encode()
        if not Path(name).is_absolute() or not content.startswith(b"#!"):
            raise TrimtabError(f"{name}: a hook needs an absolute path, and a replacement that starts with #!")
        found = read_if_present(Path(name))
        if found is None:
            absent.append(name)
        elif found != content:
            record = saved.get(name)
            if not record or digest(found) not in record["written"]:  # The site's own, perhaps a newer one.
                record = {"original": b64encode(found).decode(), "written": []}
            saved[name] = {**record, "written": [*record["written"][-1:], digest(content)]}
            swaps.append(Swap(Path(name), content, "retired" if text is None else "replaced"))
    restored, edited = _restore({name: record for name, record in saved.items() if name not in wanted})
    kept = {name: record for name, record in saved.items() if name in wanted or name in edited}
    return Plan([*swaps, *restored], saved, kept, absent, edited)


def _restore(records: Mapping[str, Mapping[str, Any]]) -> tuple[list[Swap], list[str]]:
    """The originals to put back, and the scripts that someone has edited since."""
    swaps, edited = [], []
    for name, record in records.items():
        found, original = read_if_present(Path(name)), b64decode(record["original"])
        if digest(found) in record["written"]:
            swaps.append(Swap(Path(name), original, "restored"))
        elif found != original:
            edited.append(name)
    return swaps, edited
