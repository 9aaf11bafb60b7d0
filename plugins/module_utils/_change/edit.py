"""An edit of Slurm's configuration files, with its keys and values checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Union

from .._slurmconf.flags import FlagChange
from .serialization import serializable

Value = Union[str, list[str], None]


@serializable
@dataclass(frozen=True)
class PlacedFile:
    """A whole file to put on a host. Without a mode or a user, an existing file keeps its own."""

    content: bytes
    mode: int | None = None
    user: str | None = None
    # False if the mode was inferred from the file's source and content, and not stated by the admin.
    mode_given: bool = True


@dataclass(frozen=True)
class ConfigEdit:
    """The settings and files that a caller wants one host's configuration to have."""

    settings: Mapping[str, Value] = field(default_factory=dict)
    flags: Mapping[str, FlagChange] = field(default_factory=dict)
    # Settings that were planned from an earlier reading, and must not lower what is on file by now.
    floors: tuple[str, ...] = ()
    # Whole files that the caller owns, and what slurm.conf starts as if there is none.
    files: Mapping[Path, bytes] = field(default_factory=dict)
    seed: bytes | None = None
    # Whose edit this is, such as `tuning`. What that owner set earlier and no longer names is put back.
    owner: str | None = None
    # Owners whose every change is to be put back.
    revert: tuple[str, ...] = ()
    # Files to put in place reversibly. Those that `placed_by` placed earlier and no longer names are put back.
    placed: Mapping[Path, PlacedFile] = field(default_factory=dict)
    placed_by: str | None = None
    # Another owner's settings and flags, which are applied to the result of this edit.
    followed_by: ConfigEdit | None = None

    @property
    def keys(self) -> set[str]:
        """The slurm.conf keys that the edit names."""
        return {*self.settings, *self.flags, *(self.followed_by.keys if self.followed_by else ())}
