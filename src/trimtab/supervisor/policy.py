"""When to give up on a command. Times are seconds since it started."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

LEAST_DEFAULT_CAP = 3600
_MOVING_DATA = frozenset({"reading", "paging in", "writing", "using the network"})


class Limits(NamedTuple):
    start: float
    stall: float
    cap: float | None  # None when there is no ready condition
    heartbeat: float | None  # None when the program sends none
    peer_timeout: float = 0
    nccl: float | None = None


class Standing(NamedTuple):
    """What a rank tells its peers of itself."""

    working: bool = False  # which excuses their stall
    vouching: bool = False  # which excuses their missed heartbeats
    serving: bool = False  # the first rank is ready, and with it the job


class Peers(NamedTuple):
    """Whether any rank of the job has such a standing, and whether any has not been heard."""

    working: bool = False
    vouching: bool = False
    serving: bool = False
    silent: bool = False


class Seen(NamedTuple):
    now: float
    signs: Sequence[str]  # of work, in the last stall window
    ready_at: float | None = None
    beat_at: float | None = None
    nccl_hung: bool = False
    peers: Peers = Peers()
    excused_at: float = 0  # when there was last no complaint


def start_limits(
    *, start_timeout: float, load_size: int, load_rate: int, max_start: float | None, has_ready_condition: bool
) -> tuple[float, float | None]:
    """The start deadline and the cap."""
    deadline = start_timeout + round(load_size / load_rate, 1)
    if not has_ready_condition:
        return deadline, None
    if max_start is None:
        return deadline, max(LEAST_DEFAULT_CAP, 3 * deadline)
    return min(deadline, max_start), max_start


def judge(limits: Limits, seen: Seen) -> str | None:
    """Why the command must be stopped, or None."""
    if seen.nccl_hung:
        return f"NCCL has waited {limits.nccl:g} s for a rank that is behind (--nccl-timeout)"
    if fault := complaint(limits, seen):
        if not seen.peers.silent:
            return fault
        if seen.now - seen.excused_at >= limits.peer_timeout:
            return f"{fault}; some ranks are still out of reach after {limits.peer_timeout:g} s (--peer-timeout)"
    if limits.cap is not None and seen.now >= limits.cap and not start_up_is_over(limits, seen):
        doing = f", though still {' and '.join(seen.signs)}" if seen.signs else ""
        return f"not ready at the cap of {limits.cap:g} s (--max-start){doing}"
    return None


def complaint(limits: Limits, seen: Seen) -> str | None:
    """A stall or a missed heartbeat that no peer in reach excuses."""
    if _lives_by_heartbeat(limits, seen):
        if _beats(limits, seen) or seen.peers.vouching:
            return None
        return f"no heartbeat for {limits.heartbeat:g} s"
    if seen.ready_at is not None or seen.peers.serving or seen.peers.working or seen.signs or _is_early(limits, seen):
        return None
    return f"stalled: no progress for {limits.stall:g} s, and the start deadline of {limits.start:g} s has passed"


def standing(limits: Limits, seen: Seen, speaks_for_all: bool) -> Standing:
    """A spin is work, but cannot vouch for a peer whose heartbeats have ended, unless a cap will end it."""
    starting = seen.ready_at is None and not seen.peers.serving
    early = starting and _is_early(limits, seen)
    if _lives_by_heartbeat(limits, seen):
        vouching = _beats(limits, seen) and bool(seen.signs)
        working = bool(seen.signs) or (starting and _beats(limits, seen))
    else:
        working = bool(seen.signs) or early
        loading = early or not _MOVING_DATA.isdisjoint(seen.signs)
        vouching = starting and (working if limits.cap is not None else loading)
    return Standing(working, vouching, serving=speaks_for_all and seen.ready_at is not None)


def start_up_is_over(limits: Limits, seen: Seen) -> bool:
    """With no ready condition to say so, it is over once the deadline has passed and nothing is being read."""
    if limits.cap is not None:
        return seen.ready_at is not None or seen.peers.serving
    return seen.now >= limits.start and "reading" not in seen.signs


def _is_early(limits: Limits, seen: Seen) -> bool:
    return seen.now < max(limits.start, limits.stall)


def _lives_by_heartbeat(limits: Limits, seen: Seen) -> bool:
    unconditional = limits.cap is None and seen.beat_at is not None and seen.now >= limits.start
    return limits.heartbeat is not None and (seen.ready_at is not None or unconditional)


def _beats(limits: Limits, seen: Seen) -> bool:
    return seen.now - max(seen.ready_at or 0, seen.beat_at or 0) < (limits.heartbeat or 0)
