"""Reads facts about this host that do not concern Slurm: its name, addresses, system and users."""

from __future__ import annotations

import fcntl
import grp
import ipaddress
import os
import pwd
import re
import shlex
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .commands import run
from .files import read_if_present

# The ioctl that returns an interface's IPv4 address.
SIOCGIFADDR = 0x8915

# One of these changes whenever a package is installed or removed.
PACKAGE_DATABASES = (Path("/var/lib/dpkg/status"), Path("/var/lib/rpm/rpmdb.sqlite"), Path("/var/lib/rpm/Packages"))


def short_name() -> str:
    """Returns this host's name without its domain."""
    return socket.gethostname().partition(".")[0]


def addresses() -> list[str]:
    """Returns this host's IPv4 addresses, with that of the default route first.

    Loopback and link-local addresses are left out.
    """
    local = re.findall(r"\|-- (\S+)\n\s+/32 host LOCAL", Path("/proc/net/fib_trie").read_text())
    routes = (line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:])
    on_default_route = []
    # The default route has 0 as its destination (column 1) and as its mask (column 7).
    for interface in (route[0] for route in routes if route[1] == route[7] == "00000000"):
        with suppress(OSError), socket.socket() as handle:
            answer = fcntl.ioctl(handle, SIOCGIFADDR, interface.encode().ljust(40, b"\0"))
            on_default_route.append(socket.inet_ntoa(answer[20:24]))
    found = map(ipaddress.ip_address, dict.fromkeys([*on_default_route, *local]))
    return [str(address) for address in found if not (address.is_loopback or address.is_link_local)]


def os_release() -> dict[str, str]:
    """Returns the distribution's `id` and `version`, and the ids that it is `like`, from /etc/os-release."""
    words = shlex.split(Path("/etc/os-release").read_text(), comments=True)
    fields = dict(word.split("=", 1) for word in words if "=" in word)
    return {"id": fields.get("ID", "linux"), "version": fields.get("VERSION_ID", ""), "like": fields.get("ID_LIKE", "")}


def is_ec2() -> bool:
    """Returns whether DMI says that this is an EC2 instance. One on Xen names Amazon only in its BIOS version."""
    said = (read_if_present(Path("/sys/class/dmi/id", name)) or b"" for name in ("sys_vendor", "bios_version"))
    return any(b"amazon" in text.lower() for text in said)


def systemd_version() -> int | None:
    found = re.match(r"systemd (\d+)", run(["systemctl", "--version"]).stdout)
    return int(found[1]) if found else None


def uids(users: Iterable[str]) -> dict[str, int]:
    """Returns each user's UID. Users who do not exist on this host are left out."""
    found = {}
    for user in users:
        with suppress(KeyError):
            found[user] = pwd.getpwnam(user).pw_uid
    return found


def groups_of(user: str) -> list[str]:
    """Returns the names of a user's groups. Groups without a name are left out, and an unknown user has none."""
    found = []
    with suppress(KeyError):
        for gid in os.getgrouplist(user, pwd.getpwnam(user).pw_gid):
            with suppress(KeyError):
                found.append(grp.getgrgid(gid).gr_name)
    return found
