"""The sacctmgr commands that turn one tree into another, with like entries batched. Pure functions."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .._base.errors import TrimtabError
from .additions import Addition, Command, Load, add_all, batches
from .fields import ACCOUNT_TEXT_FIELDS, FIELDS_BY_KIND
from .plan import account_and_ancestors
from .tree import Entry, Tree, to_sacctmgr_settings

_NAME = re.compile(r"\w[\w.@$+-]{0,63}", re.ASCII)
_TEXT = re.compile(r"[^'\"`\\\x00-\x1f]{1,255}")
_NO_PARTITION = '""'  # Or the command would take in a user's associations with partitions too.


def changed_fields(entry: Entry, now: Mapping[str, str], target: Mapping[str, str]) -> dict[str, str]:
    """Returns the fields that must be set to get from `now` to `target`. The empty string clears a field."""
    table = FIELDS_BY_KIND[entry.kind]
    gone = {key: "" for key in now if key not in target and table[key.partition(".")[0]].clear is not None}
    return {**gone, **{key: value for key, value in target.items() if now.get(key) != value}}


def sacctmgr_commands(now: Tree, target: Tree, cluster: str, spellings: Mapping[str, str]) -> list[Command | Load]:
    """Returns the arguments of each sacctmgr command that is needed to turn `now` into `target`, in order.

    Whatever an entry names is made before it, and removed after it. `spellings` has users' names as they were declared.
    """
    edits: dict[str, dict[Entry, dict[str, str]]] = defaultdict(dict)  # By the kind of entry.
    for entry, fields in target.items():
        edit = changed_fields(entry, now.get(entry, {}), fields)
        if edit or (entry not in now and entry.kind != "user"):
            _check_names_and_text(entry, edit, entry not in now)
            edits[entry.kind][entry] = edit
    here = f"cluster={cluster}"

    commands: list[Command | Load] = [
        ["add", "qos", f"name={entry.name}"] for entry in edits["qos"] if entry not in now
    ]
    for entry, edit in edits["qos"].items():
        commands += _modify(["qos", "where", f"name={entry.name}"], entry, edit)
    commands += _account_commands(edits["account"], now, target, cluster)
    commands += _member_commands(edits["member"], now, target, cluster, spellings)
    commands += _user_commands(edits["user"], now, target, here)
    commands += _removal_commands(now, target, here)
    return commands


def _account_commands(
    edits: Mapping[Entry, Mapping[str, str]], now: Tree, target: Tree, cluster: str
) -> Iterator[Command | Load]:
    """Yields the commands that add or change accounts, one level of the tree after another."""
    levels = defaultdict(list)
    for entry in edits:
        levels[len(account_and_ancestors(target, entry))].append(entry)
    for _depth, entries in sorted(levels.items()):
        additions = []
        for entry in entries:
            if entry in now:
                yield from _modify_account(entry, edits[entry], f"cluster={cluster}")
            else:
                additions.append(_addition(entry, [entry.name], edits[entry], target))
        yield from add_all(additions, cluster)


def _member_commands(
    edits: Mapping[Entry, Mapping[str, str]], now: Tree, target: Tree, cluster: str, spellings: Mapping[str, str]
) -> Iterator[Command | Load]:
    """Yields the commands that change and add users' associations. Users who get the same share a command."""

    def alike(entries: Iterable[Entry]) -> Iterator[tuple[Entry, dict[str, str], list[str]]]:
        groups = defaultdict(list)
        for entry in entries:
            groups[entry._replace(name=""), tuple(edits[entry].items())].append(spellings.get(entry.name, entry.name))
        return ((entry, dict(pairs), names) for (entry, pairs), names in groups.items())

    for entry, edit, names in alike(entry for entry in edits if entry in now):
        where = [f"account={entry.account}", f"cluster={cluster}", f"partition={entry.partition or _NO_PARTITION}"]
        for batch in batches(names):
            yield from _modify(["user", "where", batch, *where], entry, edit)
    for entries in _first_and_later([entry for entry in edits if entry not in now], now, target):
        yield from add_all([_addition(entry, names, edit, target) for entry, edit, names in alike(entries)], cluster)


def _addition(entry: Entry, names: Sequence[str], edit: Mapping[str, str], target: Tree) -> Addition:
    """Returns the addition of accounts or of users' associations that are like this entry, but for their names."""
    settings = dict(edit)
    parent = entry.account or settings.pop("Parent")
    above = account_and_ancestors(target, Entry("account", parent))
    narrows_qos = "QOS" in edit and any("DefaultQOS" in target.get(account, {}) for account in above)
    return Addition(
        kind="account" if entry.kind == "account" else "user",
        names=names,
        parent=parent,
        settings=[*([f"partition={entry.partition}"] if entry.partition else []), *_arguments(entry, settings)],
        may_lose_default_qos=narrows_qos or "DefaultQOS" in edit,
    )


def _first_and_later(added: Sequence[Entry], now: Tree, target: Tree) -> tuple[list[Entry], list[Entry]]:
    """Splits associations into each new user's first, which Slurm makes their default, and the others."""
    first: dict[str, Entry] = {}
    for entry in added:
        user = Entry("user", entry.name)
        if user not in now and target.get(user, {}).get("DefaultAccount", entry.account) == entry.account:
            first.setdefault(entry.name, entry)
    return list(first.values()), [entry for entry in added if first.get(entry.name) != entry]


def _check_names_and_text(entry: Entry, edit: Mapping[str, str], is_new: bool) -> None:
    """Refuses a name or a description that sacctmgr would alter: it splits lists at commas, and rewrites quotes."""
    for name in filter(None, entry[1:]) if entry.name else [""]:
        if is_new and not _NAME.fullmatch(name):
            raise TrimtabError(
                f"{entry}: {name!r} is not a valid name in Slurm; use up to 64 letters, digits and _ . @ -"
            )
    for key in ACCOUNT_TEXT_FIELDS.keys() & edit.keys():
        if not _TEXT.fullmatch(edit[key]):
            raise TrimtabError(f"{entry}: sacctmgr would alter this {key}; use up to 255 letters, and no quote marks")


def _arguments(entry: Entry, edit: Mapping[str, str]) -> list[str]:
    table = FIELDS_BY_KIND[entry.kind]
    given = {key: value or str(table[key.partition(".")[0]].clear) for key, value in edit.items()}
    return [f"{name}={value}" for name, value in to_sacctmgr_settings(given).items()]


def _modify(where: list[str], entry: Entry, edit: Mapping[str, str]) -> Iterator[Command]:
    if edit.get("QOS", " ")[:1] in ("+", "-"):  # Or it would be taken as a change to the list that is there.
        yield ["modify", *where, "set", *_arguments(entry, {"QOS": ""})]
    if edit:
        yield ["modify", *where, "set", *_arguments(entry, edit)]


def _modify_account(entry: Entry, edit: Mapping[str, str], here: str) -> Iterator[Command]:
    name = f"name={entry.name}"
    limits = {key: value for key, value in edit.items() if key not in (*ACCOUNT_TEXT_FIELDS, "Parent")}
    yield from _modify(
        ["account", "where", name], entry, {key: edit[key] for key in ACCOUNT_TEXT_FIELDS if key in edit}
    )
    yield from _modify(["account", "where", name, here], entry, {key: edit[key] for key in edit if key == "Parent"})
    yield from _modify(["account", "where", name, here], entry, limits)


def _user_commands(edits: Mapping[Entry, Mapping[str, str]], now: Tree, target: Tree, here: str) -> Iterator[Command]:
    """Yields the commands that change users. Slurm itself makes a new user's only association the default."""
    alike, associations = defaultdict(list), Counter(entry.name for entry in target if entry.kind == "member")
    for entry, edit in edits.items():
        for key, value in edit.items():
            if key != "DefaultAccount" or entry in now or associations[entry.name] > 1:
                alike[key, value].append(entry.name)
    for (key, value), names in alike.items():
        for batch in batches(names):
            where = ["user", "where", batch, *([here] if key == "DefaultAccount" else [])]
            yield from _modify(where, Entry("user", ""), {key: value})


def _removal_commands(now: Tree, target: Tree, here: str) -> Iterator[Command]:
    """Yields the commands that remove entries: associations, then accounts from the bottom up, then QOS.

    Slurm refuses to remove a user's default association before their others, or in one command with another user's.
    """
    gone, alike = [entry for entry in now if entry not in target], defaultdict(list)
    partitioned = {entry.name for entry in now if entry.partition}
    for entry in (entry for entry in gone if entry.kind == "member"):
        is_default = now.get(Entry("user", entry.name), {}).get("DefaultAccount") == entry.account
        alone = entry.name if entry.name in partitioned else ""
        alike[is_default, not entry.partition, entry.account, entry.partition, alone].append(entry.name)
    for (*_order, account, partition, _alone), names in sorted(alike.items()):
        for batch in batches(names):
            yield ["delete", "user", batch, f"account={account}", here, f"partition={partition or _NO_PARTITION}"]
    # Later releases count a default account's partitions as defaults too, and remove those only all at once.
    staying = {entry.name for entry in target if entry.kind == "member"}
    leaving = {entry.name for entry in gone if entry.partition} - staying
    yield from (["delete", "user", batch, here] for batch in batches(sorted(leaving)))
    for entry in sorted(
        (each for each in gone if each.kind == "account"), key=lambda each: -len(account_and_ancestors(now, each))
    ):
        yield ["delete", "account", f"name={entry.name}", here]
    yield from (["delete", "qos", f"name={entry.name}"] for entry in gone if entry.kind == "qos")
