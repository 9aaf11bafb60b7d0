"""Lists the checkpoints in a folder from the newest to the oldest, for `readcheck --newest`."""

from __future__ import annotations

import heapq
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from trimtab._shared._base.errors import TrimtabError
from trimtab._shared._base.text import escape_name, join_first_few
from trimtab.checkpoints.formats import WEIGHT_SUFFIXES
from trimtab.checkpoints.shards import shard_names

_SUFFIXES = {*WEIGHT_SUFFIXES, ".distcp", ".nemo", ".pt2", ".tar", ".zip"}
_STEP_NAME = re.compile(r"(?i)(.*(ckpt|checkpoint|step|iter|epoch)\w*[-_=.]?)?\d+")
# These words also begin the names of whole runs, such as partial_ft-200.pt, so one counts only beside a step.
_UNFINISHED = "(temp|partial|incomplete|unfinished)"
_BEING_WRITTEN = re.compile(
    rf"(?i)^\.|(^|[-_.])tmp($|[-_.])|[-_.]{_UNFINISHED}(\.\w+)?$|^{_UNFINISHED}($|\.|[-_](ckpt|checkpoint|step|iter|epoch))"
)
# What programs save beside their checkpoints, in the same formats. The first kind may be followed by any words. Those
# of the second also begin the names of models, such as eval_model, so only words of their own kind may follow them.
_TRAINER_STATE = r"optim(i[sz]er)?|(lr_)?sched(uler?)?|rng|random_state|scaler"
_OTHER_OUTPUT = (
    r"(training_)?arg|config|metric|predict(ion)?|eval(uation)?|token(izer)?|vocab(ulary)?|cache|log|stat|sample|result"
    r"|tensorboard|wandb"
)
_QUALIFIER = r"state|dict|data|output|step|iter|epoch|rank|train|val(id|idation)?|test|best|last|latest|final"
_BY_PRODUCT = re.compile(
    rf"(?i)({_TRAINER_STATE})s?(?![a-z]).*"
    rf"|({_OTHER_OUTPUT})s?([^a-z]+({_OTHER_OUTPUT}|{_QUALIFIER})s?)*[^a-z]*(\.[a-z0-9.-]+)?"
)
_NAME_FOR_ANY_STEP = re.compile(r"(?i)last|latest|best|final|ckpt|checkpoint|model|snapshot")
_DAY_AND_MONTH_FIRST = re.compile(r"(?<!\d)\d\d[-_.]\d\d[-_.]20\d\d(?!\d)")
_INDEX_FILES = ("trainer_state.json", ".metadata", "metadata.json")  # They are written last, and resuming needs them.
_SCORE = re.compile(r"=-?\d+\.\d+")  # as in epoch=3-val_loss=0.25.ckpt


class Checkpoint(NamedTuple):
    """A file or a folder that holds one saved state."""

    path: str
    written_at: float
    parts: list[str]  # The files of weights and state in it, by their paths inside it.
    unfinished: str = ""  # What shows, without reading it, that its writer did not finish.


def list_checkpoints(folder: Path) -> list[Checkpoint]:
    """Returns the folder's checkpoints, the newest first.

    Names that differ only in their numbers form a series, which is ordered by those numbers, because a copy changes the
    times. Times decide only between series.
    """
    entries = {entry.name: entry for entry in folder.iterdir()}
    if shards := sorted(shard_names(name for name in entries if _holds_state(name))):
        raise TrimtabError(
            f"{escape_name(folder)} holds shards such as {escape_name(shards[0])}; "
            "--newest needs a folder with one file or folder for each checkpoint"
        )
    series = defaultdict(list)
    for name in sorted(entries, key=_numbers, reverse=True):
        if not _BEING_WRITTEN.search(name) and (checkpoint := _examine(entries[name])):
            if f"{name.removesuffix('.ckpt')}-unfinished" in entries:  # NeMo's marker
                checkpoint = checkpoint._replace(unfinished="a marker beside it says that it is unfinished")
            series[_series_of(name)].append(checkpoint)
    ordered = [
        [_compared(checkpoint, members[at + 1 : at + 3]) for at, checkpoint in enumerate(members)]
        for members in (series[name] for name in _without_by_products(list(series)))
    ]
    return list(heapq.merge(*ordered, key=lambda checkpoint: -checkpoint.written_at))


def _series_of(name: str) -> str:
    """Returns the name with 0 for each number. The numbers of a date such as 12-31-2026 do not give its order."""
    return name if _DAY_AND_MONTH_FIRST.search(name) else re.sub(r"\d+", "0", _SCORE.sub("", name))


def _without_by_products(names: list[str]) -> list[str]:
    """Returns the series that a program can resume from, such as step-0.pt and last.pt but not rng_state.pth."""
    likely = [name for name in names if not _BY_PRODUCT.fullmatch(name)] or names
    return [name for name in likely if re.search(r"\d", name) or _NAME_FOR_ANY_STEP.search(name)] or likely


def _numbers(name: str) -> tuple[list[int], str]:
    return [int(number) for number in re.findall(r"\d+", _SCORE.sub("", name))], name


def _holds_state(name: str) -> bool:
    """Returns whether a file is named as weights or state are, perhaps with a step behind, as in model.pt.5000."""
    return Path(re.sub(r"[.-]\d+$", "", name)).suffix.lower() in _SUFFIXES


def _examine(path: Path) -> Checkpoint | None:
    """Returns the checkpoint at a path, or None for anything else, such as a log or a link to nothing."""
    if path.is_file():
        return Checkpoint(str(path), path.stat().st_mtime, [path.name]) if _holds_state(path.name) else None
    if not path.is_dir():
        return None
    files = [Path(parent, name) for parent, _folders, names in os.walk(path) for name in names]
    parts = [file for file in files if _holds_state(file.name)]
    if not parts and not _STEP_NAME.fullmatch(path.name):
        return None
    written_at = max(each.lstat().st_mtime for each in parts or [path])
    indexes = [file for file in files if file.name in _INDEX_FILES]
    names = sorted(str(part.relative_to(path)) for part in (*parts, *indexes))
    return Checkpoint(str(path), written_at, names, "" if parts else "it holds no weights in a format that is known")


def _compared(checkpoint: Checkpoint, earlier: list[Checkpoint]) -> Checkpoint:
    """Marks a checkpoint as unfinished if it has only some of the files of one that came just before it.

    A writer that is killed between two files leaves no file damaged.
    """
    for before in earlier:
        if not checkpoint.unfinished and set(checkpoint.parts) < set(before.parts):
            lacking = join_first_few([escape_name(part) for part in before.parts if part not in checkpoint.parts], 3)
            name = escape_name(Path(before.path).name)
            return checkpoint._replace(unfinished=f"it lacks {lacking}, which {name} has")
    return checkpoint
