"""Works out from a file's mode what a user may do with it, without becoming that user."""

from __future__ import annotations

import os
import pwd
import re
import stat
from contextlib import suppress
from pathlib import Path

READ, WRITE, ENTER = 4, 3, 1  # To write in a folder one must also enter it. ENTER is also the right to run a file.


def may_access(user: str, path: Path, need: int) -> bool:
    """Returns whether a user may reach a path and has the rights in `need` (READ, WRITE, ENTER) on it.

    It returns False only when that is certain. An ACL, an unknown user or a file that we cannot see gives True.
    """
    try:
        account = pwd.getpwnam(user)
        if account.pw_uid == 0:
            return need != ENTER or bool(path.stat().st_mode & (stat.S_IFDIR | 0o111))
        groups = os.getgrouplist(user, account.pw_gid)
        parents = [folder for folder in path.parents if not re.fullmatch(r"/proc(/\d+)?", str(folder))]
        may_reach = all(_grants(folder, account.pw_uid, groups, ENTER) for folder in parents)
        return may_reach and _grants(path, account.pw_uid, groups, need)
    except (KeyError, OSError):
        return True


def _grants(path: Path, uid: int, groups: list[int], need: int) -> bool:
    """Returns whether the file's mode grants the rights, or it has an ACL that might."""
    status = path.stat()
    if status.st_uid == uid:
        rights = status.st_mode >> 6
    elif status.st_gid in groups:
        rights = status.st_mode >> 3
    else:
        rights = status.st_mode
    if rights & need == need:
        return True
    with suppress(OSError):
        return any(name.endswith(("posix_acl_access", "nfs4_acl")) for name in os.listxattr(path))
    return False


def refuses_logins(shell: str) -> bool:
    """Whether this is one of the shells that mark an account as not for logging in."""
    return Path(shell).name in ("nologin", "false")
