"""Works out the entries in /etc/passwd and /etc/group for the people of cluster_users.

No account is ever deleted. Someone who leaves is locked, so their files keep an owner and their uid is not reused.
"""

from __future__ import annotations

import grp
import pwd
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .._base.errors import TrimtabError
from .._base.permissions import refuses_logins
from .account_files import COMMENT, EXPIRY, GID, HOME, ID, SHELL, AccountFiles
from .wanted import FIRST_USER_ID, User

Key = TypeVar("Key")
Found = TypeVar("Found")
DEFAULT_SHELL, NO_SHELL = "/bin/bash", "/usr/sbin/nologin"
LONG_AGO = "1"  # As an expiry date in /etc/shadow. sshd, su and cron all refuse such an account.
PROBLEMS_SHOWN = 10


class Account(NamedTuple):
    """A person's account as this host will have it."""

    user: User
    uid: int
    gid: int
    home: str
    is_local: bool


@dataclass
class Directory:
    """Looks names and ids up in all that the host asks, which may include LDAP or SSSD."""

    user_named: Callable[[str], pwd.struct_passwd] = pwd.getpwnam
    user_with_id: Callable[[int], pwd.struct_passwd] = pwd.getpwuid
    group_named: Callable[[str], grp.struct_group] = grp.getgrnam
    group_with_id: Callable[[int], grp.struct_group] = grp.getgrgid


def _look_up(find: Callable[[Key], Found], key: Key) -> Found | None:
    with suppress(KeyError):
        return find(key)
    return None


@dataclass
class UserPlan:
    """Edits `files` in memory to match the inventory. `earlier` is what `to_record` returned in the last run."""

    files: AccountFiles
    earlier: Mapping[str, Any]
    directory: Directory = field(default_factory=Directory)

    accounts: list[Account] = field(default_factory=list)
    events: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # Names, by what happens to them.

    def __post_init__(self) -> None:
        self._user_ids, self._group_ids = self.files.passwd.names_by_id(), self.files.group.names_by_id()
        self._locked: dict[str, list[str]] = dict(self.earlier.get("locked", {}))  # The shell and expiry that each had.
        self._members: dict[str, list[str]] = {}

    def make(self, users: Sequence[User], group_ids: Mapping[str, int | None], login: str) -> None:
        """Plans all changes, and raises with the clashes if there are any. Whoever is no longer listed has left."""
        listed = {user.name for user in users}
        dropped = [User(name, present=False) for name in self.earlier.get("names", ()) if name not in listed]
        problems = []
        for name, gid in group_ids.items():
            try:
                self._add_group(name, gid)
            except TrimtabError as error:
                problems.append(str(error))
        for user in (*users, *dropped):
            try:
                self._plan_user(user, login)
            except TrimtabError as error:
                problems.append(f"cluster_users: {error}")
        if problems:
            more = [f"There are {len(problems) - PROBLEMS_SHOWN} more"] if problems[PROBLEMS_SHOWN:] else []
            raise TrimtabError("\n".join([*problems[:PROBLEMS_SHOWN], *more]))
        self._set_memberships(login)

    def to_record(self) -> dict[str, Any]:
        names = sorted(account.user.name for account in self.accounts)
        admins = sorted(one.user.name for one in self.accounts if one.user.admin and one.user.present)
        return {"names": names, "admins": admins, "locked": self._locked, "members": self._members} if names else {}

    def closed_by_others(self) -> list[str]:
        """Returns the people who are given keys here, but whose account has expired or has no shell."""
        today = time.time() // 86400

        def is_closed(user: User) -> bool:
            expiry = self.files.shadow.rows.get(user.name, [""] * 9)[EXPIRY]
            has_no_shell = refuses_logins(self.files.passwd.rows[user.name][SHELL])
            return (has_no_shell and not user.shell) or (expiry.isdecimal() and 0 < int(expiry) <= today)

        people = (one.user for one in self.accounts if one.is_local and one.user.present and one.user.ssh_keys)
        return [user.name for user in people if is_closed(user)]

    def _plan_user(self, user: User, login: str) -> None:
        if user.name == login and not user.present:
            raise TrimtabError(f"{login} cannot leave while Ansible logs in as that user")
        if user.name == login and login in self.earlier.get("admins", ()) and not user.admin:
            raise TrimtabError(f"{login} must stay an admin while Ansible logs in as that user")
        if user.name == login and refuses_logins(user.shell):
            raise TrimtabError(f"{login} cannot have the shell {user.shell} while Ansible logs in as that user")
        if account := self._find_account(user) or self._add_account(user):
            self.accounts.append(account)
            if account.is_local:
                self._update(account)

    def _find_account(self, user: User) -> Account | None:
        """Returns the account that the host has under this name, after checking that it is the same person's."""
        if row := self.files.passwd.rows.get(user.name):
            found = Account(user, int(row[ID]), int(row[GID]), row[HOME], is_local=True)
        elif entry := _look_up(self.directory.user_named, user.name):
            found = Account(user, entry.pw_uid, entry.pw_gid, entry.pw_dir, is_local=False)
        else:
            return None
        if found.uid < FIRST_USER_ID or user.name in ("nobody", "slurm", "munge"):
            raise TrimtabError(f"{user.name} is an account of the system's (uid {found.uid}). Choose another name")
        if user.uid is None:
            return found
        if found.uid != user.uid:
            raise TrimtabError(
                f"{user.name} exists here with uid {found.uid}, and the inventory gives {user.uid}. Give the uid that"
                " they have, or first change it here with usermod"
            )
        if not found.is_local or not user.present:
            return found
        if found.gid != user.gid:
            raise TrimtabError(
                f"{user.name} exists here with gid {found.gid}, and would get {user.gid} on other hosts. Give them"
                f" `gid: {found.gid}`, or first change it here with usermod"
            )
        if found.home != user.home and Path(found.home).is_dir() and Path(found.home).resolve() != Path(user.home):
            raise TrimtabError(
                f"{user.name} has their home in {found.home}, and the inventory puts it in {user.home}. Move that"
                f" folder first, or give them `home: {found.home}`"
            )
        return found._replace(home=user.home)

    def _add_account(self, user: User) -> Account | None:
        if user.uid is None or user.gid is None:
            if user.present:
                raise TrimtabError(
                    f"{user.name} has no uid, and this host does not know them. To have the account made, give a uid."
                    f" For someone in LDAP or SSSD, `getent passwd {user.name}` must find them here"
                )
            return None
        if owner := self._user_with_id(user.uid):
            raise TrimtabError(f"the uid {user.uid} of {user.name} belongs to {owner} here. Choose another")
        if user.gid == user.uid or not self._group_with_id(user.gid):
            try:
                self._add_group(user.name, user.gid)
            except TrimtabError as error:
                raise TrimtabError(f"{user.name} needs a group of their own, but {error}") from None
        self.files.add_user(user.name, user.uid, user.gid, user.home, DEFAULT_SHELL)
        self._user_ids[user.uid] = user.name
        self.events["added"].append(user.name)
        return Account(user, user.uid, user.gid, user.home, is_local=True)

    def _update(self, account: Account) -> None:
        user, row = account.user, self.files.passwd.rows[account.user.name]
        shadow = self.files.shadow.rows.get(user.name) or [""] * 9
        before = (*row, shadow[EXPIRY])
        if user.present:
            event = "let back in" if user.name in self._locked else "updated"
            row[SHELL], shadow[EXPIRY] = self._locked.pop(user.name, (row[SHELL], shadow[EXPIRY]))
            row[HOME], row[SHELL], row[COMMENT] = account.home, user.shell or row[SHELL], user.comment or row[COMMENT]
        else:
            event = "locked"
            self._locked.setdefault(user.name, [row[SHELL], shadow[EXPIRY]])
            row[SHELL], shadow[EXPIRY] = NO_SHELL, LONG_AGO
        if before != (*row, shadow[EXPIRY]) and (event == "locked" or user.name not in self.events["added"][-1:]):
            self.events[event].append(user.name)

    def _add_group(self, name: str, gid: int | None) -> None:
        """Adds a group unless the host has it. Without a gid it is one of the system's, which only some hosts have."""
        if gid is None:
            return
        row = self.files.group.rows.get(name)
        entry = None if row else _look_up(self.directory.group_named, name)
        found = int(row[ID]) if row else entry.gr_gid if entry else gid
        if found != gid:
            raise TrimtabError(
                f"the group {name} exists here with gid {found}, and is to have {gid}. If {found} is right for every"
                f" host, set `cluster_group_ids: {{{name}: {found}}}`"
            )
        if not row:
            if (owner := self._group_with_id(gid)) not in (None, name):
                raise TrimtabError(f"the gid {gid} of the group {name} belongs to the group {owner} here")
            self.files.add_group(name, gid)
            self._group_ids[gid] = name

    def _user_with_id(self, uid: int) -> str | None:
        entry = None if uid in self._user_ids else _look_up(self.directory.user_with_id, uid)
        return entry.pw_name if entry else self._user_ids.get(uid)

    def _group_with_id(self, gid: int) -> str | None:
        entry = None if gid in self._group_ids else _look_up(self.directory.group_with_id, gid)
        return entry.gr_name if entry else self._group_ids.get(gid)

    def _set_memberships(self, login: str) -> None:
        """Adds people to their groups, and takes back only the memberships that an earlier run added."""
        wanted: dict[str, list[str]] = defaultdict(list)
        for user in (account.user for account in self.accounts if account.user.present):
            for group in user.groups:
                wanted[group].append(user.name)
        earlier = self.earlier.get("members", {})
        for group in filter(self.files.group.rows.__contains__, sorted({*wanted, *earlier})):
            now, ours, asked = self.files.members_of(group), set(earlier.get(group, ())), set(wanted[group])
            joining = sorted(asked - {*now})
            members = [name for name in now if name in asked or name not in ours] + joining
            if login in now and login not in members:
                raise TrimtabError(
                    f"cluster_users: {login} cannot leave the group {group} while Ansible logs in as that user, as sudo"
                    " or sshd may need it. Run this as another user"
                )
            if members != now:
                self.files.set_members(group, members)
                self.events["groups"].append(group)
            if recorded := sorted((ours & asked) | {*joining}):
                self._members[group] = recorded
