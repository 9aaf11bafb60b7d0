"""sshd's PAM files with pam_slurm_adopt, and without. Every edit is marked, so the files are their own record."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from .._base.errors import TrimtabError
from .._base.machine import groups_of

FOLDER = Path("/etc/pam.d")
OURS = "trimtab-slurm-adopt"
_INCLUDE = f"account include {OURS}\n"
# A line of equal weight stands in, as other lines jump by counting.
_STAND_IN = "session optional pam_permit.so # Trimtab: pam_slurm_adopt cannot go with: "
_SYSTEMD = re.compile(r"^[ \t]*-?session\s[^#\n]*\bpam_systemd\.so.*", re.MULTILINE)
_NAMED = re.compile(r"^[ \t]*(?:@include|-?session\s+(?:include|substack))\s+([^\s#]+)", re.MULTILINE)
_USERS = r'(?:"[^"\n]+"|(?:\\.|[^\s,="])+)(?:\s*,\s*(?:"[^"\n]+"|(?:\\.|[^\s,="])+))*'
_ANY_COMMAND = re.compile(
    rf"^\s*({_USERS})[ \t]+[^=\n]+=\s*(?:\(.*?\)\s*)?(?:\w+:\s*)*ALL[ \t]*(?:,.*)?$", re.MULTILINE
)
_ALIASES = re.compile(r"^\s*User_Alias\s+(.*)", re.MULTILINE)
_WRITABLE = re.compile(r"%?[\w.@$\\][\w.@$\\ -]*")
Files = dict[Path, "str | None"]


def as_found(folder: Path = FOLDER) -> Files:
    """sshd's file, those that its sessions go through, and ours."""
    paths = [folder / "sshd"]
    found: Files = {}
    for path in paths:
        if path not in found and path.exists():
            found[path] = text = path.read_text(errors="surrogateescape")
            paths += [folder / name for name in _NAMED.findall(text)]
    return {**found, folder / OURS: (folder / OURS).read_text() if (folder / OURS).exists() else None}


def opened(files: Files) -> Files:
    return {
        path: None if text is None or path.name == OURS else text.replace(_INCLUDE, "").replace(_STAND_IN, "")
        for path, text in files.items()
    }


def closed(files: Files, admins: Iterable[str]) -> Files:
    if not any(path.name == "sshd" for path in files):
        raise TrimtabError(f"{FOLDER}/sshd is missing, so this host's sshd does not use PAM")
    result = opened(files)
    for path, text in result.items():
        edited = _SYSTEMD.sub(lambda line: _STAND_IN + line[0], text or "")
        if path.name == "sshd":
            edited = edited.removesuffix("\n") + "\n" + _INCLUDE
        result[path] = _gate(admins) if path.name == OURS else edited
    return result


def _gate(admins: Iterable[str]) -> str:
    lines = ["# Trimtab writes this file. Administrators pass; others need a job on this node."]
    for name in sorted({"root", *admins}):
        if not _WRITABLE.fullmatch(name):
            raise TrimtabError(f"{name!r} cannot be written in a PAM file; name a user, or a group as %name")
        word = name.removeprefix("%")
        test = f"{'=' if word == name else 'ingroup'} {f'[{word}]' if ' ' in word else word}"
        lines.append(f"account sufficient pam_succeed_if.so quiet user {test}")
    return "\n".join([*lines, "account required pam_slurm_adopt.so", ""])


def _sudoers(text: str) -> set[str]:
    """Those who may run any command."""
    text = re.sub(r"#.*", "", text.replace("\\\n", ""))
    definitions = (each.partition("=") for line in _ALIASES.findall(text) for each in line.split(":"))
    aliases = {name.strip(): members for name, _equals, members in definitions}
    lists = [users for users in _ANY_COMMAND.findall(text) if not users.endswith("_Alias")]
    names = set()
    for users in lists:
        for name in (re.sub(r'\\(.)|"', r"\1", each.strip()) for each in users.split(",")):
            lists += [aliases.pop(name)] if name in aliases else []
            names.add(name)
    return {name for name in names if _WRITABLE.fullmatch(name) and not name.isupper()}


def administrators(given: Iterable[str], login: str, etc: Path = Path("/etc")) -> set[str]:
    """Ansible's user is listed only if no group covers it, so that admins who take turns write the same file."""
    files = (path for path in (etc / "sudoers", *etc.glob("sudoers.d/*")) if path.is_file())
    names = {name.strip() for name in given} - {""} | _sudoers("\n".join(f.read_text(errors="replace") for f in files))
    return names if any(f"%{group}" in names for group in groups_of(login)) else {*names, login}
