"""A host's part in the changes that are not about slurm.conf: the munge key, slurmdbd.conf and replaced scripts."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

from .._base.errors import TrimtabError
from .._base.files import read_if_present
from .._base.state import dump_state
from .._hooks import swap
from .._slurm import daemon, munge_key
from .._slurmconf.slurmdbd import ACCOUNTING_CONF
from .part import CONSENT, Part
from .steps import Target
from .writes import Write


def munge(target: Target, params: Mapping[str, Any], *, is_controller: bool) -> Part:
    """The key on the controller's disk is the cluster's. `earlier` is the one that its munged still holds."""
    on_disk = read_if_present(munge_key.KEY)
    key = on_disk if is_controller else b64decode(params["key"])
    if not key:
        raise TrimtabError(f"{munge_key.KEY} is missing or empty; put the cluster's key there, or run mungekey")
    running = daemon.is_active("munge")
    holds_own = running and bool(on_disk) and not (munge_key.newer_than_munged() and not _in_force(is_controller))
    more: dict[str, Any] = {"key": b64encode(on_disk).decode() if on_disk and (is_controller or holds_own) else None}
    if holds_own and on_disk == key:
        return Part(more=more)
    # A host that has no Slurm yet has nothing that a restart could disturb.
    if running and target.path.exists() and not target.consent.restart:
        pending = [f"munged needs a restart to take the munge key that is on the head node's disk: {CONSENT}"]
        return Part(pending=pending, blocked=is_controller, more=more)
    earlier = b64decode(params["earlier"]) if is_controller and running and params.get("earlier") else on_disk
    writes = {munge_key.KEY: Write(earlier, key, 0o600, "munge", secret=True)} if earlier != key else {}
    more["switches"] = running
    return Part(writes, restart=frozenset({"munge"}), units=("munge",), shelf="munge", more=more)


def _in_force(is_controller: bool) -> bool:
    """Only the controller's key has to be a sound one. Any other is about to be replaced."""
    try:
        return munge_key.in_force()
    except TrimtabError:
        if is_controller:
            raise
        return False


def accounting(target: Target, params: Mapping[str, Any]) -> Part:
    found, wanted = read_if_present(ACCOUNTING_CONF), params["accounting"].encode()
    running = daemon.is_active("slurmdbd")
    if running and found == wanted:
        return Part()
    if running and not target.consent.restart:
        return Part(pending=[f"slurmdbd_settings need a restart of slurmdbd: {CONSENT}"])
    writes = {ACCOUNTING_CONF: Write(found, wanted, 0o600, "slurm", secret=True)} if found != wanted else {}
    return Part(writes, restart=frozenset({"slurmdbd"}), units=("slurmdbd",), shelf="accounting")


def scripts(params: Mapping[str, Any]) -> Part:
    plan = swap.plan_swaps(params["scripts"], swap.SAVED)
    found = read_if_present(swap.SAVED)
    record = dump_state(swap.FORMAT, {"hooks": plan.kept}).encode() if plan.kept else None
    writes = {swap.SAVED: Write(found, record, 0o600, secret=True)} if found != record else {}
    writes.update({each.path: Write(read_if_present(each.path), each.content, secret=True) for each in plan.swaps})
    warnings = [swap.kept_warning(name) for name in plan.edited]
    return Part(writes, units=(), warnings=warnings, touches_nodes=True, may_differ=True, more={"absent": plan.absent})
