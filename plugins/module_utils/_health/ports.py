"""InfiniBand, RoCE and EFA ports, and how each compares with its own past."""

from __future__ import annotations

import math
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from .._hardware.sysfs import attribute
from .findings import FABRIC, INSPECT, WATCH, Finding

DOWN_FOR, REMEMBER = 240, 3600
FLAPS, SYMBOL_ERRORS, MANY_FLAPS = 3, 120, 10  # The first two are for an hour.
_STATE = ("state", "phys_state", "rate", "link_layer")
_WATCHED = ("local_link_integrity_errors", "excessive_buffer_overrun_errors", "rx_drops", "retrans_timeout_events")
_COUNTERS = ("link_downed", "symbol_error", *_WATCHED)
_FILE = re.compile(r"(?:.*/)?([\w.-]+)/ports/(\d+)/(?:(?:hw_)?counters/)?(\w+)")


class Port(NamedTuple):
    name: str
    state: str
    cabled: bool
    rate: float
    counters: Mapping[str, int]

    @property
    def active(self) -> bool:
        return self.state == "active"


def read_files(root: Path = Path("/sys/class/infiniband")) -> dict[str, str]:
    """Few counters, since each may cost a call to the adapter's firmware."""
    names = [*_STATE, *(f"{folder}/{name}" for folder in ("counters", "hw_counters") for name in _COUNTERS)]
    return {str(port / name): attribute(port / name) for port in root.glob("*/ports/*") for name in names}


def from_files(files: Mapping[str, str]) -> list[Port]:
    ports: dict[str, dict[str, str]] = defaultdict(dict)
    for path, text in files.items():
        if (found := _FILE.fullmatch(path)) and text.strip():
            ports[f"{found[1]}/{found[2]}"][found[3]] = text.strip()
    return [_port(name, fields) for name, fields in sorted(ports.items()) if "state" in fields]


def from_ibstat(text: str) -> list[Port]:
    """Or from ibstatus."""
    keys = {"state": "state", "physical state": "phys_state", "phys state": "phys_state", "rate": "rate"}
    described = [
        (adapter, number, lines)
        for adapter, rest in re.findall(r"^CA '([\w.-]+)'((?:\n(?!CA ').*)*)", text, re.M)
        for number, lines in re.findall(r"Port (\d+):((?:\n(?!\s*Port \d).*)*)", rest)
    ] + re.findall(r"^Infiniband device '([\w.-]+)' port (\d+) status:((?:\n(?!Infiniband).*)*)", text, re.M)
    field = re.compile(rf"({'|'.join(keys)}):\s+(.+)", re.I)
    return [
        _port(f"{adapter}/{number}", {keys[key.lower()]: value for key, value in field.findall(lines)})
        for adapter, number, lines in described
    ]


def _port(name: str, fields: Mapping[str, str]) -> Port:
    state = re.sub(r"[^a-z]", "", fields.get("state", "").lower()).removesuffix("defer")
    rate = re.match(r"\d+(\.\d+)?", fields.get("rate", ""))
    counters = {key: int(fields[key]) for key in _COUNTERS if fields.get(key, "").isdecimal()}
    return Port(name, state, "LinkUp" in fields.get("phys_state", ""), float(rate[0]) if rate else 0, counters)


class Ports:
    def __init__(self) -> None:
        self._best: dict[str, float] = {}  # The highest rate of each port that has been active.
        self._counters: dict[str, Mapping[str, int]] = {}
        self._rises: dict[tuple[str, str], deque[tuple[float, int]]] = defaultdict(deque)

    def judge(self, ports: Iterable[Port], now: float) -> list[Finding]:
        present = {port.name: port for port in ports}
        gone = [Port(name, "gone", False, 0, {}) for name in self._best.keys() - present.keys()]
        return [
            Finding(rule, action, port.name, text, FABRIC, grace)
            for port in (*present.values(), *gone)
            for rule, action, text, grace in (*self._link(port), *self._errors(port, now))
        ]

    def _link(self, port: Port) -> Iterator[tuple[str, str, str, float]]:
        if port.active:
            best = self._best[port.name] = max(port.rate, self._best.get(port.name, 0))
            if port.rate < best:
                yield "port-slow", INSPECT, f"it runs at {port.rate:g} Gb/s, and ran at {best:g}", DOWN_FOR
        elif port.cabled and port.state.startswith(("init", "armed")):
            yield "port-unmanaged", INSPECT, "its link is up, but no subnet manager has made it active", DOWN_FOR
        elif port.name in self._best:  # One that was never active is unused.
            yield "port-down", INSPECT, f"it was in use, and is {port.state}", DOWN_FOR

    def _errors(self, port: Port, now: float) -> Iterator[tuple[str, str, str, float]]:
        before, self._counters[port.name] = self._counters.get(port.name, {}), port.counters
        for name, count in port.counters.items():
            rises = self._rises[port.name, name]
            if count > before.get(name, count):
                rises.append((now, count - before[name]))
            while rises and now - rises[0][0] > REMEMBER:
                rises.popleft()
            risen = sum(more for _at, more in rises)
            # One burst, as when a cable is plugged in, is no pattern.
            too_many = {"link_downed": FLAPS, "symbol_error": SYMBOL_ERRORS}.get(name, math.inf)
            grave = len(rises) >= FLAPS and risen >= too_many
            if risen and port.name in self._best:
                yield name.replace("_", "-"), INSPECT if grave else WATCH, f"{name} rose by {risen} within an hour", 0
            elif name == "link_downed" and count >= MANY_FLAPS and port.active:
                yield "link-downed", WATCH, f"{name} is {count}, and has not been seen to rise", 0
