"""Finds whether sshd would turn a user away who has the right key, without logging in."""

from __future__ import annotations

import grp
import os
import pwd
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from .._base.permissions import refuses_logins
from .._base.processes import list_processes
from . import sshd


def why_refused(user: str) -> str:
    """Returns what would refuse the user on this host, or an empty string. It needs root."""
    account, settings = pwd.getpwnam(user), sshd.read_settings(user)
    if not settings:  # There is no sshd to ask.
        return ""
    if refuses_logins(account.pw_shell):
        return f"their shell is {account.pw_shell}"
    groups = [grp.getgrgid(gid).gr_name for gid in os.getgrouplist(user, account.pw_gid)]
    if setting := barring_setting(settings, user, groups):
        return f"sshd's setting {setting} bars them"
    if settings.get("strictmodes") == "yes" and (path := _unsafe_for_keys(account)):
        return f"sshd ignores their keys, since someone else owns or can write to {path}"
    # On a compute node, pam_slurm_adopt would move this process into a job of the user's.
    if settings.get("usepam") == "yes" and all(process.name != "slurmd" for process in list_processes()):
        from . import pam  # It needs ctypes, which a damaged node must not need in order to be diagnosed.

        status, words = pam.check_account(user)
        if status != pam.ADMITTED:
            return f"the account rules in /etc/pam.d/sshd say: {words}"
    return ""


def _unsafe_for_keys(account: pwd.struct_passwd) -> Path | None:
    """Returns the part of the way to the user's keys that StrictModes refuses. Debian allows their own group."""
    keys = Path(account.pw_dir, ".ssh/authorized_keys")
    with suppress(OSError):  # There are no keys, or root cannot see into the home.
        for path in (keys, keys.parent, keys.parent.parent):
            status = path.stat()
            is_shared = status.st_mode & stat.S_IWGRP and grp.getgrgid(status.st_gid).gr_name != account.pw_name
            if status.st_uid not in (0, account.pw_uid) or status.st_mode & stat.S_IWOTH or is_shared:
                return path
    return None


def barring_setting(settings: Mapping[str, str], user: str, groups: Collection[str]) -> str:
    """Returns the name of sshd's list that bars the user from wherever they come, or an empty string."""
    for kind, names in (("Users", [user]), ("Groups", groups)):
        denied, allowed = (settings.get(f"{verb}{kind.lower()}", "").split() for verb in ("deny", "allow"))
        if any(fnmatchcase(name, pattern) for name in names for pattern in denied):
            return f"Deny{kind}"
        if allowed and not any(fnmatchcase(name, pattern.partition("@")[0]) for name in names for pattern in allowed):
            return f"Allow{kind}"
    return ""
