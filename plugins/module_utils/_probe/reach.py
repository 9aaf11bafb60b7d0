"""Whether a daemon's port takes a connection from this host."""

from __future__ import annotations

import socket
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

PATIENCE = 3
RESTART_SECONDS = 3


def knock(address: str, port: int, patience: float = PATIENCE) -> str:
    """open, refused, unresolved, or silent."""
    try:
        socket.create_connection((address, port), patience).close()
    except (socket.gaierror, UnicodeError):
        return "unresolved"
    except ConnectionRefusedError:
        return "refused"
    except OSError:
        return "silent"
    return "open"


def knock_at_daemon(address: str, port: int, patience: float = PATIENCE) -> str:
    """A closed port gets a second try, since a daemon may be restarting."""
    if (answer := knock(address, port, patience)) != "refused":
        return answer
    time.sleep(RESTART_SECONDS)
    return knock(address, port, patience)


def knock_all(ports: Mapping[str, tuple[str, int]]) -> dict[str, str]:
    pool = ThreadPoolExecutor(128)
    try:
        return dict(zip(ports, pool.map(lambda where: knock_at_daemon(*where), ports.values())))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
