"""Reading one cluster's QOS, accounts and users from slurmdbd, and changing them."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from .._base.errors import TrimtabError
from .._slurm.client import Slurm
from .additions import Command, Load
from .commands import sacctmgr_commands
from .fields import ACCOUNT_TEXT_FIELDS, ASSOCIATION_FIELDS, FIELDS_BY_KIND, QOS_FIELDS, USER_FIELDS, clean_setting
from .shared_database import with_concurrent_changes
from .tree import Entry, Tree


@dataclass(frozen=True)
class Database:
    """One cluster's part of the accounting database."""

    slurm: Slurm
    cluster: str

    def tracked_resources(self) -> set[str]:
        """Returns the resources (TRES) that a limit can name, such as `cpu` and `gres/gpu`."""
        rows = self.slurm.accounting.table(["tres"], ["Type", "Name"])
        return {f"{kind}/{name}".rstrip("/").lower() for kind, name in rows}

    def read(self) -> Tree:
        """Returns every QOS, and this cluster's accounts and users. Each has its own settings, not inherited ones."""
        table, this_cluster = self.slurm.accounting.table, f"cluster={self.cluster}"
        columns = ["Account", "User", "Partition", "ParentName", *ASSOCIATION_FIELDS]
        # On Slurm 22.05 even the smallest query waits for a fifth of a second, so they all wait together.
        with ThreadPoolExecutor() as pool:
            associations = pool.submit(table, ["associations", this_cluster, "WOPLimits", "WithRawQOS"], columns)
            users = pool.submit(table, ["users", this_cluster], ["User", *USER_FIELDS])
            qos = pool.submit(table, ["qos"], ["Name", *QOS_FIELDS])
            descriptions = pool.submit(self._account_descriptions)
        tree: Tree = {}
        for name, *cells in qos.result():
            tree[Entry("qos", name.lower())] = _parse_row("qos", QOS_FIELDS, cells)
        for account, user, partition, parent, *cells in associations.result():
            if user:
                entry = Entry("member", user.lower(), account.lower(), partition.lower())
                tree[entry] = _parse_row("member", ASSOCIATION_FIELDS, cells)
            else:
                names = ["Parent", *ASSOCIATION_FIELDS]
                tree[Entry("account", account.lower())] = _parse_row("account", names, [parent, *cells])
        _amend(tree, descriptions.result())
        members = {entry.name for entry in tree if entry.kind == "member"}
        for name, *cells in users.result():
            if name.lower() in members:
                tree[Entry("user", name.lower())] = _parse_row("user", USER_FIELDS, cells)
        return tree

    def read_shared(self, now: Tree, other_clusters: Sequence[str]) -> Tree:
        """Returns the values that hold for all clusters: those of every QOS and user, and of the others' accounts."""
        table = self.slurm.accounting.table
        tree = {entry: fields for entry, fields in now.items() if entry.kind == "qos"}
        theirs = ["associations", f"clusters={','.join(other_clusters)}", "WOLimits"]
        tree.update({Entry("account", name.lower()): {} for name, _user in table(theirs, ["Account", "User"])})
        _amend(tree, self._account_descriptions())
        for name, level in table(["users"], ["User", "AdminLevel"]):
            tree[Entry("user", name.lower())] = _parse_row("user", ["AdminLevel"], [level])
        return tree

    def _account_descriptions(self) -> Tree:
        """Returns the free text of the accounts of all clusters."""
        tree: Tree = defaultdict(dict)
        for key in ACCOUNT_TEXT_FIELDS:  # One query for each, as only the last column may hold free text.
            for name, text in self.slurm.accounting.table(["accounts"], ["Account", key]):
                tree[Entry("account", name.lower())].update(_parse_row("account", [key], [text]))
        return tree

    def change_to(self, now: Tree, target: Tree, spellings: Mapping[str, str]) -> None:
        """Changes the database from `now` to `target`, and raises TrimtabError unless it then reads back as that.

        sacctmgr silently drops some settings of an entry that it adds, so a second round sets what is still missing.
        """
        commands = sacctmgr_commands(now, target, self.cluster, spellings)
        for _round in range(2):
            messages = list(map(self._run, commands))
            found = self.read()
            now, target = found, with_concurrent_changes(now, target, found)
            commands = sacctmgr_commands(now, target, self.cluster, spellings)
            if not commands:
                return
        first_message = next(filter(None, messages), "")
        missed = f"load {commands[0].text!r}" if isinstance(commands[0], Load) else shlex.join(commands[0])
        raise TrimtabError(f"slurmdbd has not applied `sacctmgr {missed[:300]}`. {first_message}".strip())

    def _run(self, command: Command | Load) -> str:
        accounting = self.slurm.accounting
        return accounting.load(command.text) if isinstance(command, Load) else accounting.change(*command)


def _amend(tree: Tree, more: Tree) -> None:
    """Adds fields to the entries that the tree has."""
    for entry in tree.keys() & more.keys():
        tree[entry].update(more[entry])


def _parse_row(kind: str, names: Iterable[str], cells: Sequence[str]) -> dict[str, str]:
    """Returns the fields that are set in one row of sacctmgr's output."""
    return {key: value for name, cell in zip(names, cells) if cell for key, value in _parse_cell(kind, name, cell)}


@cache
def _parse_cell(kind: str, name: str, text: str) -> list[tuple[str, str]]:
    try:
        return [(key, value) for key, value in clean_setting(name, FIELDS_BY_KIND[kind][name], text).items() if value]
    except TrimtabError:  # A later release's value, which can be neither declared nor lost.
        return []
