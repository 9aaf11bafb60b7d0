"""A service is data: what it runs, as whom, with which files and libraries. This also writes its unit."""

from __future__ import annotations

import grp
import os
import pwd
import shutil
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from .._base.errors import TrimtabError
from .._base.files import remove_if_empty, write_atomic

COMMAND = Path("/usr/local/bin/trimtab")
PREVIOUS_COMMAND = Path("/usr/local/lib/trimtab.previous")
SETTINGS = Path("/etc/trimtab")
UNITS = Path("/etc/systemd/system")
Options = Mapping[str, Any]

LEFT = "Left: "  # Begins a line in which a service's release names what it has not undone.
# What every service gets. A service's own `unit` overrides these by name, and None leaves one out.
SANDBOX: Options = {
    "Type": "notify",
    "Restart": "always",
    "RestartSec": 2,
    "TimeoutStopSec": 20,
    "TasksMax": 128,
    "UMask": "0077",
    "CapabilityBoundingSet": "",
    "ProtectSystem": "strict",
    "ProtectHome": "read-only",
    **dict.fromkeys(("NoNewPrivileges", "PrivateTmp", "PrivateDevices", "LockPersonality"), "yes"),
    **dict.fromkeys(("ProtectKernelTunables", "ProtectKernelModules", "ProtectKernelLogs"), "yes"),
    **dict.fromkeys(("ProtectControlGroups", "ProtectClock", "ProtectHostname"), "yes"),
    **dict.fromkeys(("RestrictNamespaces", "RestrictRealtime", "RestrictSUIDSGID"), "yes"),
    "RestrictAddressFamilies": "AF_UNIX AF_INET AF_INET6 AF_NETLINK",
    "SystemCallArchitectures": "native",
    "SystemCallErrorNumber": "EPERM",
}


class File(NamedTuple):
    """What is to be at a path. A link's content is its target; a file whose content is None is not there."""

    path: Path
    content: bytes | None = None
    mode: int = 0o644
    owner: str = "root"
    group: str = "root"
    kind: str = "file"
    # The words after `trimtab` that judge new content, before `--config FILE`.
    check: Sequence[str] = ()

    @classmethod
    def found(cls, path: Path) -> File:
        try:
            status = path.lstat()
        except FileNotFoundError:
            return cls(path)
        if stat.S_ISLNK(status.st_mode):
            return cls(path, os.fsencode(path.readlink()), kind="link")
        owner, group = str(status.st_uid), str(status.st_gid)
        content, kind = (b"", "folder") if path.is_dir() else (path.read_bytes(), "file")
        return cls(path, content, stat.S_IMODE(status.st_mode), owner, group, kind)

    def matches(self, found: File) -> bool:
        if self.content is None or self.kind == "link" or self.content != found.content:
            return self.content == found.content
        with suppress(TrimtabError):  # Its user is yet to be added.
            return (self.kind, self.mode, self._ids()) == (found.kind, found.mode, found._ids())
        return False

    def put(self) -> None:
        if self.path.is_symlink() or self.content is None or self.kind == "link":
            self._remove()
        if self.content is None:
            # Only folders that are ours or for drop-ins, and only once they are empty.
            if self.path.parent.name == "trimtab" or self.path.parent.suffix == ".d":
                remove_if_empty(self.path.parent)
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.kind == "link":
            self.path.symlink_to(os.fsdecode(self.content))
            return
        if self.kind == "folder":
            self.path.mkdir(exist_ok=True)
        elif not self.path.exists():
            write_atomic(self.path, self.content, self.mode)
        # Before a secret goes into a file that others could read.
        os.chown(self.path, *self._ids())
        self.path.chmod(self.mode)
        if self.kind == "file" and self.path.read_bytes() != self.content:
            write_atomic(self.path, self.content)

    def _remove(self) -> None:
        if self.path.is_dir() and not self.path.is_symlink():
            shutil.rmtree(self.path)
        else:
            self.path.unlink(missing_ok=True)

    def _ids(self) -> tuple[int, int]:
        try:
            owner = int(self.owner) if self.owner.isdigit() else pwd.getpwnam(self.owner).pw_uid
            return owner, int(self.group) if self.group.isdigit() else grp.getgrnam(self.group).gr_gid
        except KeyError:
            raise TrimtabError(f"{self.path} is for {self.owner}:{self.group}, whom this host does not know") from None


class Libraries(NamedTuple):
    path: Path
    requirements: Sequence[str]
    wheelhouse: str = ""

    @property
    def python(self) -> Path:
        return self.path / "bin" / "python"


class Service(NamedTuple):
    """Every `Sequence[str]` here is the words after `trimtab`. Without `run`, a service is only its files."""

    name: str
    wanted: bool = True
    description: str = ""
    run: Sequence[str] = ()
    after: str = ""
    user: str = ""  # If it is the service's name, that user is added. Any user gets a group of that name.
    unit: Options = MappingProxyType({})
    denied_calls: str = "@privileged @resources"
    libraries: Libraries | None = None
    files: Sequence[File] = ()  # It restarts when one of them changes.
    reads: Sequence[Path] = ()  # And one of these, which something else writes.
    leaves: Sequence[Path] = ()  # What else goes when it is removed.
    proof: tuple[Sequence[str], str] | None = None  # It serves once this command's output matches this pattern.
    release: Sequence[str] = ()  # Undoes what it did to the cluster, once it has stopped for good.
    # Is told whether this is check mode and whether a file changed. Returns what it changed, and warnings.
    finish: Callable[[bool, bool], tuple[list[str], list[str]]] | None = None

    @property
    def unit_path(self) -> Path:
        return UNITS / f"{self.name}.service"

    def argv(self, words: Sequence[str]) -> list[str]:
        return [*([str(self.libraries.python), "-I"] if self.libraries else []), str(COMMAND), *words]

    def all_files(self) -> list[File]:
        if not self.run:
            return list(self.files)
        # The link that `systemctl enable` would make, without its reload.
        link = File(UNITS / "multi-user.target.wants" / self.unit_path.name, bytes(self.unit_path), kind="link")
        return [*self.files, File(self.unit_path, self.unit_text().encode()), link]

    def unit_text(self) -> str:
        settings = {
            "ExecStart": " ".join(self.argv(self.run)),
            "SyslogIdentifier": self.name,
            "User": self.user or None,
            "SupplementaryGroups": None if self.user in ("", self.name) else self.name,
            **SANDBOX,
            **self.unit,
        }
        lines = [
            "# Managed by Trimtab.",
            "[Unit]",
            f"Description={self.description}",
            "Wants=network-online.target",
            f"After=network-online.target {self.after}".strip(),
            "StartLimitIntervalSec=0",
            "\n[Service]",
            *(
                f"{name}={each}"
                for name, value in settings.items()
                for each in (value if isinstance(value, list) else [value])
                if each is not None
            ),
            "SystemCallFilter=@system-service",
            f"SystemCallFilter=~{self.denied_calls}",
            "\n[Install]",
            "WantedBy=multi-user.target\n",
        ]
        return "\n".join(lines)
