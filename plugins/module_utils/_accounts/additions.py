"""Adding accounts and users: with `sacctmgr add` if a few commands will do, and otherwise with `sacctmgr load`.

One `add` gives all its names the same parent and settings, and on Slurm 22.05 it takes half a second however few they
are. One `load` takes any mixture, but first reads the whole database. Pure functions.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

NAMES_PER_COMMAND = 500
FEWEST_COMMANDS_TO_LOAD = 10
# A load is one transaction, so this bounds how long it locks the table of associations.
LINES_PER_LOAD = 2000
# In the file, # starts a comment, and a line may have 4 KiB.
_FITS_IN_FILE = re.compile(r"[^#]{0,1000}")


@dataclass(frozen=True)
class Load:
    """The text of a file for `sacctmgr load`. Without the option `clean`, that touches only what the file names."""

    text: str


Command = list[str]


class Addition(NamedTuple):
    """New accounts under one parent, or new users of one account, all with the same settings."""

    kind: str  # "account" or "user"
    names: Sequence[str]
    parent: str
    settings: Sequence[str]  # Each as KEY=VALUE.
    may_lose_default_qos: bool  # Slurm refuses an `add` that leaves a default QOS out of reach, but not a `load`.

    @property
    def can_be_loaded(self) -> bool:
        return not self.may_lose_default_qos and bool(_FITS_IN_FILE.fullmatch(":".join(self.settings)))


def add_all(additions: Sequence[Addition], cluster: str) -> Iterator[Command | Load]:
    """Yields the commands that make these additions, of which none may need another."""
    loaded = [each for each in additions if each.can_be_loaded]
    if len(loaded) >= FEWEST_COMMANDS_TO_LOAD:
        lines = [(each.parent, _line(each, name)) for each in loaded for name in each.names]
        for start in range(0, len(lines), LINES_PER_LOAD):
            yield _load(lines[start : start + LINES_PER_LOAD], cluster)
        additions = [each for each in additions if not each.can_be_loaded]
    for kind, names, parent, settings, _may_lose in additions:
        under = f"account={parent}" if kind == "user" else f"Parent={parent}"
        yield from (["add", kind, batch, under, f"cluster={cluster}", *settings] for batch in batches(names))


def batches(names: Sequence[str]) -> Iterator[str]:
    """Yields sacctmgr's argument `name=`, for as many names at a time as one command takes."""
    for start in range(0, len(names), NAMES_PER_COMMAND):
        yield f"name={','.join(names[start : start + NAMES_PER_COMMAND])}"


def _line(addition: Addition, name: str) -> str:
    settings = (setting.partition("=") for setting in addition.settings)
    return f"{addition.kind.title()} - '{name}'" + "".join(f":{key}='{value}'" for key, _equals, value in settings)


def _load(lines: Sequence[tuple[str, str]], cluster: str) -> Load:
    """Returns the file with these lines, each of which comes with its parent."""
    text, current = [f"Cluster - '{cluster}'"], None
    for parent, line in lines:
        if parent != current:
            text.append(f"Parent - '{parent}'")
        text.append(line)
        current = parent
    return Load("\n".join(text) + "\n")
