"""What admins changed with `scontrol update`, which loading the files would silently undo. Pure functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from .._slurmconf.config import Config
from .._slurmconf.keys import lower_keys
from .._slurmconf.records import Partition
from .controller import has_loaded_files, names_in
from .listing import parse_minutes

Live = Mapping[str, str]
_ACCESS_LISTS = ("AllowAccounts", "AllowGroups", "AllowQos", "DenyAccounts", "DenyQos")


def set_by_hand(
    before: Config, after: Config, live: Live, partitions: Mapping[str, Live], *, restart: bool = False
) -> list[str]:
    """ReconfigFlags protects such changes from a reconfigure, but not from a restart."""
    keep = "" if restart else str(after.settings.get("ReconfigFlags", "")).lower()
    # If the files have changed since they were loaded, a difference may as well come from there.
    loaded = has_loaded_files(live)
    found = []
    for name, partition in ({} if "keeppartinfo" in keep else partitions).items():
        if name not in before.partitions and name not in after.partitions:
            found.append(f"partition {name} exists only in the controller")
        elif name in after.partitions:
            versions = [config.partitions[name] for config in (before, after) if name in config.partitions]
            keys = set.intersection(*({*_differences(each, partition, before)} for each in versions))
            keys = (keys if loaded else keys & {"State"}) - ({"State"} if "keeppartstate" in keep else set())
            found += [f"partition {name} has {key}={partition[key]} in the controller only" for key in sorted(keys)]
    if loaded and "keeppowersavesettings" not in keep:
        written = (_spared(str(config.settings.get("SuspendExcNodes", ""))) for config in (before, after))
        if _spared(live.get("suspendexcnodes", "")).difference(*written):
            found.append(f"SuspendExcNodes is {live['suspendexcnodes']} in the controller only")
    return found


def _spared(text: str) -> set[str]:
    return set() if ":" in text else set(names_in(text))


def _differences(written: Partition, live: Live, config: Config) -> Iterator[str]:
    settings = lower_keys(written.settings)
    if live.get("State") != settings.get("state", "UP").upper():
        yield "State"
    if "MaxTime" in live and parse_minutes(live["MaxTime"]) != parse_minutes(settings.get("maxtime", "")):
        yield "MaxTime"
    for key in _ACCESS_LISTS:
        if key in live and _members(live[key]) != _members(settings.get(key.lower(), "")):
            yield key
    # Slurm itself adds dynamic nodes and may hide future ones, so only ordinary nodes are compared.
    ordinary = {name for name, node in config.nodes.items() if node.get("State", "").upper() != "FUTURE"}
    listed = set(names_in(live.get("Nodes", "")))
    if "Nodes" in live and "{" not in settings.get("nodes", "") and (listed ^ set(written.nodes)) & ordinary:
        yield "Nodes"


def _members(text: str) -> set[str]:
    return set(text.lower().split(",")) - {"", "all"}
