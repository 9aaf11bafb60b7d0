"""Works out the files that an edit results in on this host. Nothing here writes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from .._base.errors import TrimtabError
from .._base.files import read_if_present
from .._base.secret_text import holds_secret
from .._slurmconf import parallelcluster
from .._slurmconf.config import Config
from .._slurmconf.edit import ProtectedError
from .._slurmconf.edit import edit as edit_config
from .._slurmconf.flags import split_flags
from .._slurmconf.keys import redact_value, same_value
from .._slurmconf.releases import Version
from . import effects
from .edit import ConfigEdit
from .ledger import PROVISIONING, Ledger, Placement, claims_after, digest, originals_after, slots
from .writes import Write, is_private, mode_of

DAEMON_FILES = ("gres.conf", "cgroup.conf", "job_container.conf", "plugstack.conf")


@dataclass(frozen=True)
class Proposal:
    """A configuration before and after an edit, with the writes that make the edit and the ledger that records it."""

    before: Config
    after: Config
    ledger: Ledger
    writes: Mapping[Path, Write]
    # The keys that are held back and so not written, each with the reason.
    held: Mapping[str, str]

    def key_restarts(self, version: Version) -> dict[str, frozenset[str]]:
        """Returns the changed keys that take effect only at a restart, each with the daemons to restart."""
        old, new = self.before.settings, self.after.settings
        changed = effects.changed_keys(self.before, self.after)
        restarts = {key: effects.restarts_for(key, old.get(key), new.get(key), version) for key in changed}
        return {key: daemons for key, daemons in restarts.items() if daemons}

    def restarts(self, version: Version) -> dict[str, frozenset[str]]:
        """Returns every cause of a restart, be it a key, a file or the list of nodes, with the daemons to restart."""
        causes = self.key_restarts(version)
        if version < effects.RECONFIGURE_REEXECUTES:
            causes.update(
                {path.name: effects.SLURMCTLD_AND_SLURMD for path in self.writes if path.name in DAEMON_FILES}
            )
            if self.before.nodes != self.after.nodes:
                causes["the list of nodes"] = effects.SLURMCTLD_AND_SLURMD
        return causes

    @property
    def overlay(self) -> dict[Path, bytes | None]:
        """The new content of each file that is written, or None for one that is removed."""
        return {path: write.after for path, write in self.writes.items()}

    def changes(self) -> list[str]:
        """Returns the changed settings as lines for the summary, with passwords hidden."""
        now, changed = self.after.settings, effects.changed_keys(self.before, self.after)
        settings = " ".join(
            f"{key}={redact_value(key, ','.join(now[key]) if isinstance(now[key], list) else str(now[key]))}"
            for key in changed
            if key in now
        )
        removed = ", ".join(key for key in changed if key not in now)
        return [f"{self.after.path.name}: {text}" for text in (settings, removed and f"{removed} removed") if text]


def propose(before: Config, edit: ConfigEdit, ledger: Ledger, held: Mapping[str, str]) -> Proposal:
    """Returns the result of making an edit, leaving the `held` keys alone.

    A key in a file that ParallelCluster regenerates is held back too if the edit has an owner, and otherwise refused.
    """
    placements, placing = _place_files(edit, ledger)
    whole = {**{path: write.after for path, write in placing.items()}, **edit.files}
    whole.update({path: file.content for path, file in edit.placed.items()})
    try:
        files = {path: content for path, content in whole.items() if content is not None}
        after, ledger_after = _edit_settings(before, replace(edit, files=files), ledger, held)
        if edit.followed_by:
            after, ledger_after = _edit_settings(after, edit.followed_by, ledger_after, held)
    except ProtectedError as error:
        why = f"{error.key} is set in {error.path}, which ParallelCluster regenerates; use its CustomSlurmSettings"
        if not edit.owner and not edit.revert:
            raise TrimtabError(why) from error
        return propose(before, edit, ledger, {**held, error.key: why})
    writes = {
        path: replace(placing.get(path) or Write(read_if_present(path), None), after=content)
        for path, content in {**whole, **after.files}.items()
    }
    needed = {path: write for path, write in writes.items() if write.changes(path)}
    return Proposal(before, after, replace(ledger_after, placements=placements), needed, held)


def _place_files(edit: ConfigEdit, ledger: Ledger) -> tuple[dict[Path, Placement], dict[Path, Write]]:
    """Returns the ledger's new placements, and the writes that make them.

    A file that is no longer wanted goes back to what it was, unless someone has edited it since.
    """
    placements, writes = {}, {}
    for path, placement in ledger.placements.items():
        if path in edit.placed or placement.owner not in (edit.placed_by, *edit.revert):
            placements[path] = placement
        elif digest(found := read_if_present(path)) == placement.written:
            secret = _is_secret([placement.mode, mode_of(path)], [found, placement.original])
            writes[path] = Write(found, placement.original, placement.mode, placement.uid, secret)
    for path, file in edit.placed.items():
        found, mode = read_if_present(path), mode_of(path)
        new_script = found is None and file.content.startswith(b"#!")
        wanted = file.mode or (0o755 if new_script else None)
        writes[path] = Write(found, file.content, wanted, file.user, _is_secret([wanted, mode], [found, file.content]))
        if writes[path].changes(path):
            earlier = placements.get(path)
            as_found = Placement("", None, found, mode, None if found is None else path.stat().st_uid)
            first = earlier if earlier and earlier.written == digest(found) else as_found
            placements[path] = replace(first, owner=edit.placed_by or "", written=digest(file.content))
    return placements, writes


def _is_secret(modes: Iterable[int | None], contents: Iterable[bytes | None]) -> bool:
    """Returns whether a file's diff must be hidden. One secret that we recognise may come with others."""
    return any(map(is_private, modes)) or any(map(holds_secret, contents))


def _edit_settings(before: Config, edit: ConfigEdit, ledger: Ledger, held: Collection[str]) -> tuple[Config, Ledger]:
    """Returns the edited configuration and its ledger. Settings that are reverted or no longer named are put back."""
    named = set(slots(edit))
    in_force = ledger.claims_in_force(before)
    released = [
        claim
        for claim in in_force
        if claim.slot.key not in held
        and (claim.owner in edit.revert or (claim.owner == edit.owner and claim.slot not in named))
    ]
    allowed = replace(
        edit,
        settings={key: value for key, value in edit.settings.items() if key not in held},
        flags={key: change for key, change in edit.flags.items() if key not in held},
    )
    base = _with_files(before, edit.files)
    for claim in released:
        base = _apply(base, claim.reversal())
    after = _apply(base, allowed)
    claims = claims_after(allowed, [claim for claim in in_force if claim not in released], base, after)

    if any(claim.owner != PROVISIONING for claim in claims):
        revertible = edit.revert or edit.owner not in (None, PROVISIONING)
        return after, Ledger(claims, originals_after(ledger, before, after) if revertible else ledger.originals)
    if released and (originals := ledger.untouched_originals(before)):
        # None of our settings is left. Undoing them has restored the values, and the originals restore the exact bytes.
        restored = _with_files(after, originals)
        after = restored if _mean_the_same(restored, after) else after
    return after, Ledger(claims)


def _apply(config: Config, edit: ConfigEdit) -> Config:
    return edit_config(config, edit.settings, edit.flags, parallelcluster.regenerates)


def _with_files(config: Config, files: Mapping[Path, bytes]) -> Config:
    return Config.load(config.path, config.version, {**config.files, **files}) if files else config


def _mean_the_same(one: Config, other: Config) -> bool:
    """Returns whether two configurations are equal but for the spelling of numbers and the order of lists."""

    def same(key: str) -> bool:
        left, right = str(one.settings.get(key)), str(other.settings.get(key))
        return same_value(key, left, right) or sorted(split_flags(left)) == sorted(split_flags(right))

    records = one.nodes == other.nodes and one.partitions == other.partitions
    return records and all(map(same, effects.changed_keys(one, other)))
