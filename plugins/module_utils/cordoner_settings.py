"""The cordoner's settings, checked in the same way by the role and by the service."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .errors import TrimtabError
from .units import parse_duration

SETTINGS_VERSION = 1
_RESOURCE = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?/[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")


class Settings(NamedTuple):
    resources: tuple[str, ...] = ("nvidia.com/gpu",)
    gpus_per_zone: int = 0
    topology_scope: str = "pod"
    node_selector: str = ""
    max_nodes: int = 3
    warn_after: float = 7200
    max_age: float = 600
    interval: float = 5
    dry_run: bool = False
    metrics_address: str = "127.0.0.1"
    metrics_port: int = 0
    kubeconfig: str = ""
    context: str = ""
    python: str = ""


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TrimtabError(f"{value!r} is not text")
    return value.strip()


def _resources(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, (list, tuple)) else [value]
    names = [name for item in items for name in _text(item).replace(",", " ").split()]
    for name in names or [""]:
        if not _RESOURCE.fullmatch(name):
            raise TrimtabError(f"{name!r} is not a device's resource name, such as nvidia.com/gpu")
    return tuple(dict.fromkeys(names))


def _scope(value: Any) -> str:
    scope = _text(value).lower()
    if scope not in ("pod", "container"):
        raise TrimtabError(f"{value!r} is neither pod nor container")
    return scope


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TrimtabError(f"{value!r} is neither true nor false")
    return value


def _count(least: int, most: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if not re.fullmatch(r"\s*[0-9]{1,9}\s*", str(value)) or not least <= int(value) <= most:
            raise TrimtabError(f"{value!r} is not a whole number from {least} to {most}")
        return int(value)

    return parse


def _duration(least: str, most: str) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        seconds = parse_duration(value)
        if not parse_duration(least) <= seconds <= parse_duration(most):
            raise TrimtabError(f"{value!r} is not from {least} to {most}")
        return seconds

    return parse


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "resources": _resources,
    "gpus_per_zone": _count(0, 4096),
    "topology_scope": _scope,
    "max_nodes": _count(1, 1000),
    "warn_after": _duration("1s", "365d"),
    "max_age": _duration("5s", "1d"),
    "interval": _duration("100ms", "10m"),
    "dry_run": _switch,
    "metrics_port": _count(0, 65535),
}


def parse_setting(name: str, value: Any) -> Any:
    return _PARSERS[name](value) if name in _PARSERS else _text(value)


def parse_settings(document: Mapping[str, Any]) -> Settings:
    parsed = {}
    for name, value in document.items():
        if name not in Settings._fields:
            nearest = difflib.get_close_matches(name, Settings._fields, n=1, cutoff=0)[0]
            raise TrimtabError(f"there is no setting {name!r}; the nearest is {nearest}")
        try:
            parsed[name] = parse_setting(name, value)
        except TrimtabError as error:
            raise TrimtabError(f"{name}: {error}") from error
    return Settings(**parsed)
