# SPDX-License-Identifier: GPL-3.0-or-later
"""Works out the Slurm settings that a cluster's size calls for, each with its reason. Pure functions."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils._base.sizes import format_size
from ansible_collections.trimtab.hpc.plugins.module_utils._slurmconf.flags import (
    FlagChange,
    clean_flags,
    flag_name,
    split_flags,
)
from ansible_collections.trimtab.hpc.plugins.module_utils._slurmconf.keys import clean_settings, nearest, parse_int
from ansible_collections.trimtab.hpc.plugins.plugin_utils._cluster.key_owners import PLANNED_KEYS, keys_of_kind
from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.retyping import require_as_typed

# The most that Slurm takes for these 16-bit settings. It keeps the two values above for "not set" and "infinite".
LARGEST_VALUE = 65533
# slurmctld logs that a MessageTimeout above this is too high.
HIGHEST_SOUND_MESSAGE_TIMEOUT = 100
# Several values step up at these numbers of nodes.
SIZE_TIERS = (32, 128, 1024)
# The bytes a second that one node gets from a busy shared filesystem while all nodes load at once.
SLOW_LOAD_RATE = 100e6


@dataclass(frozen=True)
class PlannedValue:
    """One setting of the plan: its new value, where that comes from, and why."""

    name: str
    value: int
    # What is in force now: the file's value, or else Slurm's default.
    current: int
    source: str  # plan, inventory, file or default
    reason: str


@dataclass
class _Planner:
    """Collects the plan. `found` has the settings on file, and `given` those of the inventory."""

    found: Mapping[str, Any]
    given: Mapping[str, Any]
    items: list[PlannedValue] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    def set_at_least(self, key: str, default: int, wanted: int, reason: str) -> int:
        """Plans one key and returns its value: the admin's if given, or else the higher of `wanted` and the file's."""
        wanted = min(wanted, LARGEST_VALUE)
        current = parse_int(self.found[key]) if key in self.found else default
        if key in self.given:
            value = default if self.given[key] is None else parse_int(self.given[key])
            item = PlannedValue(key, value, current, "inventory", "set in the inventory")
            self.settings[key] = self.given[key]
        elif current == 0 and key == "SlurmdTimeout":
            item = PlannedValue(key, 0, 0, "file", "0 turns the check off, and that is kept")
            self.settings[key] = self.found[key]
        elif current < wanted:
            item = PlannedValue(key, wanted, current, "plan", reason)
            self.settings[key] = wanted
        elif key in self.found:
            kept = reason if current == wanted else f"kept, as it is above the {wanted} that the plan asks for"
            item = PlannedValue(key, current, current, "file", kept)
            self.settings[key] = self.found[key]
        else:
            item = PlannedValue(key, current, current, "default", f"{reason}, with Slurm's default")
        self.items.append(item)
        return item.value


def tuning_plan(
    size: int,
    version: tuple[int, int] | None,
    current: Mapping[str, Any],
    overrides: Mapping[str, Any],
    flags: Mapping[str, Any],
    largest_shard: int = 0,
    own_flags: Collection[str] = (),
    liveness_window: float = 0,
) -> dict[str, Any]:
    """Plans the timeouts, TreeWidth, SchedulerParameters and munged's threads for a cluster of `size` nodes.

    `version` is Slurm's, and None is taken for a current one. `current` has the settings in slurm.conf. `overrides` and
    `flags` are the inventory's `slurm_settings` and `slurm_flags`, which win over the plan. `own_flags` has the items
    of SchedulerParameters that an earlier plan added, and that this one may therefore change.

    SlurmdTimeout grows to cover `largest_shard`, the most bytes that one node loads at a job's start, and
    `liveness_window`, the seconds for which the liveness monitor lets a loading node stay silent.

    `settings` and `flags` in the result hold only the planned keys.
    """
    if size < 1:
        raise TrimtabError(f"the cluster's size must be at least 1, not {size}")
    require_as_typed(settings=overrides, flags=flags)
    found = clean_settings(keys_of_kind(current, "planned"))
    # Let unknown keys through for Slurm to judge, but refuse one that looks like a misspelling of a planned key.
    known = [*current, *(name for name in map(str, [*overrides, *flags]) if not nearest(name, PLANNED_KEYS, 0.88))]
    given = clean_settings(overrides, known)
    planner = _Planner({key: value for key, value in found.items() if value is not None}, given)
    tier = bisect_right(SIZE_TIERS, size)

    message = planner.set_at_least(
        "MessageTimeout", 10, (20, 30, 60, 90)[tier], f"time for a reply while {size} nodes report in at once"
    )
    connect = min((5, 5, 10, 10)[tier], max(message // 2, 2))
    planner.set_at_least(
        "TCPTimeout", 2, connect, "a connection survives dropped SYNs, which are resent after 1, 3 and 7 s"
    )
    planner.set_at_least("SlurmdTimeout", 300, *_slurmd_timeout(tier, message, largest_shard, liveness_window))
    planner.set_at_least(
        "BatchStartTimeout", 10, 2 * message, "one MessageTimeout for the launch and one for the prolog"
    )
    unkillable = planner.set_at_least(
        "UnkillableStepTimeout", 60, 5 * message, "5 times MessageTimeout, or a slow reply can drain a node"
    )
    if version is None or version >= (23, 11):
        planner.set_at_least(
            "TreeWidth", 16, math.ceil(size ** (1 / 3) - 1e-9), "a message reaches every node in 3 hops"
        )
    else:
        planner.set_at_least("TreeWidth", 50, math.ceil(math.sqrt(size)), "a message reaches every node in 2 hops")
    asked = clean_flags(flags, known).get("SchedulerParameters", FlagChange())
    scheduler = _plan_scheduler(planner, asked, tier, own_flags)

    warnings = []
    if message > HIGHEST_SOUND_MESSAGE_TIMEOUT:
        warnings.append(
            f"MessageTimeout={message} is above {HIGHEST_SOUND_MESSAGE_TIMEOUT}, which slurmctld calls too high."
            " It hides a fault, most often a prolog that floods the controller, and ties up its threads."
        )
    if unkillable < min(5 * message, LARGEST_VALUE):
        warnings.append(f"UnkillableStepTimeout={unkillable} is under 5 times MessageTimeout, so nodes may drain.")
    return {
        "values": {item.name: item.value for item in planner.items},
        "reasons": {item.name: item.reason for item in planner.items},
        "lines": [_describe(item) for item in planner.items],
        "details": [asdict(item) for item in planner.items],
        "settings": planner.settings,
        "flags": {"SchedulerParameters": scheduler},
        "munge_threads": (2, 10, 10, 10)[tier],
        "munge_reason": "every RPC is signed and checked by munged"
        if tier
        else "munged's default is enough for this size",
        "warnings": warnings,
    }


def _slurmd_timeout(tier: int, message: int, largest_shard: int, liveness_window: float) -> tuple[int, str]:
    """Returns the SlurmdTimeout that is wanted, and the reason for it."""
    load = 300 + math.ceil(largest_shard / SLOW_LOAD_RATE) if largest_shard else 0
    quiet = max((300, 300, 300, 600)[tier], 3 * min(message, LARGEST_VALUE))
    if liveness_window > max(load, quiet):
        return math.ceil(liveness_window), "the liveness monitor lets a node that is loading stay silent for that long"
    if load > quiet:
        return load, f"a node may be too busy to answer while it loads {format_size(largest_shard)} at 100 MB/s"
    return quiet, "a busy node may miss several pings before its jobs are killed"


class _SchedulerOption(NamedTuple):
    """A numeric item of SchedulerParameters that the plan sets."""

    name: str
    default: int
    wanted: int
    reason: str


def _plan_scheduler(planner: _Planner, given: FlagChange, tier: int, own: Collection[str]) -> dict[str, list[str]]:
    """Plans SchedulerParameters, and returns the items to add and to remove. `own` has the items that we set before."""
    if "SchedulerParameters" in planner.given:
        planner.settings["SchedulerParameters"] = planner.given["SchedulerParameters"]
    yields = "the scheduler yields while this many RPCs are being served"
    options = [_SchedulerOption("max_rpc_cnt", 0, (64, 100, 150, 200)[tier], yields)]
    names = {flag_name(item) for item in (*split_flags(planner.found.get("SchedulerParameters", "")), *given.add)}
    # A site that defers scheduling has chosen fewer passes over a prompt start.
    if not {"defer", "defer_batch"} & (names - set(map(flag_name, given.remove))):
        prompt = "free nodes wait 1 s for the next short job, not 3 s"
        options.append(_SchedulerOption("batch_sched_delay", 3, 1, prompt))
    planned = [_plan_scheduler_option(planner, option, given, own) for option in options]
    return {"add": [*given.add, *filter(None, planned)], "remove": list(given.remove)}


def _plan_scheduler_option(
    planner: _Planner, option: _SchedulerOption, given: FlagChange, own: Collection[str]
) -> str | None:
    """Plans one item of SchedulerParameters. Returns it as `name=value`, or None if the inventory sets or removes it.

    A value that the site put in slurm.conf is always kept. Unlike with a timeout, a higher value is not a safer one.
    """

    def find_item(items: Any) -> str | None:
        return next((item for item in items if flag_name(item) == option.name), None)

    def value_of(item: str | None) -> int:
        try:
            return parse_int(item.partition("=")[2]) if item else option.default
        except TrimtabError as error:
            raise TrimtabError(f"SchedulerParameters: {option.name}: {error}") from None

    found = find_item(split_flags(planner.found.get("SchedulerParameters", "")))
    if "SchedulerParameters" in planner.given or find_item((*given.add, *given.remove)):
        value = value_of(find_item(given.add) or find_item(split_flags(planner.given.get("SchedulerParameters") or "")))
        if option.name == "max_rpc_cnt" and value > 1000:
            raise TrimtabError(f"SchedulerParameters: max_rpc_cnt is at most 1000, not {value}")
        planner.items.append(PlannedValue(option.name, value, value_of(found), "inventory", "set in the inventory"))
        return None
    chosen = found if found and found not in own else f"{option.name}={option.wanted}"
    source = "file" if chosen == found else "plan"
    reason = option.reason if value_of(chosen) == option.wanted else "the site's own choice"
    planner.items.append(PlannedValue(option.name, value_of(chosen), value_of(found), source, reason))
    return chosen


def _describe(item: PlannedValue) -> str:
    def shown(number: int) -> str:
        return "INFINITE" if number > LARGEST_VALUE + 2 else str(number)

    change = f" (was {shown(item.current)})" if item.current != item.value else ""
    return f"{item.name}={shown(item.value)}{change}: {item.reason}"
