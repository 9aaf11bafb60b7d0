"""Remembers the options with which a module was last called on this host, so that preflight can check them again.

Sending a module to a host costs more than the check that it makes there. `_facts/rechecks.py` says how this saves that.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .files import remove_if_empty
from .state import load_state, save_state

FOLDER, FORMAT = Path("/run/trimtab-last-calls"), 1


def remember_call(module: str, options: Mapping[str, Any] | None) -> None:
    """Stores a module's options, which must hold no secret. With None, it forgets them."""
    path = FOLDER / f"{module}.json"
    with suppress(OSError):  # Without the file, the next run only calls the module again.
        if options is None:
            path.unlink(missing_ok=True)
            remove_if_empty(FOLDER)
        else:
            save_state(path, FORMAT, {"options": options})


def last_call(module: str) -> dict[str, Any] | None:
    """Returns the options of a module's last call since the host booted, if there was one."""
    return (load_state(FOLDER / f"{module}.json", FORMAT) or {}).get("options")


def digest_of_call(options: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(options, sort_keys=True, default=str).encode()).hexdigest()
