"""The settings, which the agent and the monitor read from the same kind of file."""

from __future__ import annotations

import difflib
import ipaddress
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ansible_collections.trimtab.hpc.plugins.module_utils.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils.sizes import parse_size
from ansible_collections.trimtab.hpc.plugins.module_utils.units import parse_duration
from trimtab_agent.cli import MisuseError

CONFIG_VERSION = 1
MISSED_REPORTS = 3
LEAST_PROBES = 3


@dataclass(frozen=True)
class Config:
    monitor_address: str = ""
    port: int = 9742
    node_name: str = ""
    key_file: str = "/etc/trimtab/liveness.key"
    interval: float = 2
    dead_after: float = 15
    stall: float = 120
    load_size: int = 100 * 2**30
    load_rate: int = 100 * 2**20
    max_window: float = 3600
    mass_silence: float = 0.3
    drain: bool = False
    drain_on: tuple[str, ...] = ("dead", "stalled")
    drain_terminates: bool = False
    max_drained: str = "10%"
    resume_after: float = 60
    platform: str = "none"
    slurm_conf: str = ""
    metrics_address: str = "127.0.0.1"
    metrics_port: int = 9743
    state_dir: str = "/var/lib/trimtab-liveness"

    @property
    def quiet(self) -> float:
        """How long without a report makes a node silent."""
        return MISSED_REPORTS * self.interval

    @property
    def probes(self) -> int:
        """How many probes in a row a dead node has left unanswered."""
        return max(LEAST_PROBES, int((self.dead_after - self.quiet) / self.interval))

    def cap(self, fleet: int) -> int:
        if self.max_drained.endswith("%"):
            return max(1, fleet * int(self.max_drained[:-1]) // 100)
        return int(self.max_drained)

    def key(self) -> bytes:
        key = Path(self.key_file).read_bytes().strip()
        if len(key) < 32:
            raise MisuseError(f"{self.key_file} is too short for a key; it needs 32 random bytes or more")
        if Path(self.key_file).stat().st_mode & 0o077:
            raise MisuseError(f"other users can open {self.key_file}, and so could forge reports; chmod it to 0600")
        return key


def _matching(pattern: str, wanted: str, value: Any) -> str:
    text = str(value).strip()
    if not re.fullmatch(pattern, text, re.IGNORECASE):
        raise TrimtabError(f"{value!r} is not {wanted}")
    return text


def _port(least: int, value: Any) -> int:
    number = int(_matching(r"[0-9]{1,5}", "a port number", value))
    if not least <= number <= 65535:
        raise TrimtabError(f"{value!r} is not from {least} to 65535")
    return number


def _address(value: Any) -> str:
    try:
        return str(ipaddress.ip_address(str(value).strip()))
    except ValueError:
        raise TrimtabError(f"{value!r} is not an IP address") from None


def _flag(value: Any) -> bool:
    return _matching("true|false", "true or false", value).lower() == "true"


def _verdicts(value: Any) -> tuple[str, ...]:
    words = value if isinstance(value, list) else [value]
    return tuple(_matching("dead|stalled", "dead or stalled", word).lower() for word in words)


_PERCENT = r"(100|[1-9][0-9]?) *%"
_PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("interval", "dead_after", "stall", "max_window", "resume_after"), parse_duration),
    **dict.fromkeys(("load_size", "load_rate"), parse_size),
    **dict.fromkeys(("drain", "drain_terminates"), _flag),
    **dict.fromkeys(("monitor_address", "metrics_address"), _address),
    **dict.fromkeys(("key_file", "state_dir"), partial(_matching, "/.*", "an absolute path")),
    "slurm_conf": partial(_matching, "(/.*)?", "an absolute path"),
    "node_name": partial(_matching, r"([a-z0-9_][a-z0-9_.-]{0,127})?", "a Slurm node name"),
    "port": partial(_port, 1),
    "metrics_port": partial(_port, 0),
    "drain_on": _verdicts,
    "mass_silence": lambda value: int(_matching(_PERCENT, "a share such as 30%", value)[:-1]) / 100,
    "max_drained": partial(_matching, f"{_PERCENT}|[1-9][0-9]{{0,5}}", "a number of nodes, or a share such as 10%"),
    "platform": lambda value: _matching("none|parallelcluster", "none or parallelcluster", value).lower(),
}


def parse_config(document: Mapping[str, Any]) -> Config:
    """Check the settings and fill in the defaults. A null setting is an absent one."""
    settings = {}
    for name, value in document.items():
        if name not in _PARSERS:
            (nearest,) = difflib.get_close_matches(name.lower(), _PARSERS, n=1, cutoff=0)
            raise TrimtabError(f"there is no setting named {name!r}; did you mean {nearest}?")
        try:
            if value is not None:
                settings[name] = _PARSERS[name](value)
        except TrimtabError as error:
            raise TrimtabError(f"{name}: {error}") from error
    config = Config(**settings)
    least = MISSED_REPORTS + LEAST_PROBES
    for sound, fault in (
        (config.monitor_address, "monitor_address is missing"),
        (config.interval >= 0.1, "interval must be at least 0.1 s"),
        (config.dead_after >= round(least * config.interval, 6), f"dead_after must be at least {least} times interval"),
        (config.dead_after <= config.stall <= config.max_window, "stall must be between dead_after and max_window"),
        (config.load_rate > 0, "load_rate must be above zero"),
        (
            not config.drain or config.platform != "parallelcluster" or config.drain_terminates,
            "ParallelCluster terminates a drained instance; set drain_terminates to accept that, or turn drain off",
        ),
    ):
        if not sound:
            raise TrimtabError(fault)
    return config
