"""Packing the agent and the shared logic into one executable zip, the same bytes on every controller."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path, PurePosixPath

COLLECTION = Path(__file__).resolve().parents[2]
SOURCES = {
    "trimtab_agent": COLLECTION / "roles" / "agent" / "files" / "trimtab_agent",
    "ansible_collections/trimtab/hpc/plugins/module_utils": COLLECTION / "plugins" / "module_utils",
}


def build_archive(python: str) -> bytes:
    members = {
        f"{prefix}/{path.relative_to(folder).as_posix()}": path.read_bytes()
        for prefix, folder in SOURCES.items()
        for path in folder.rglob("*.py")
    }
    # Regular packages, so that a collection installed on the host cannot be mixed in.
    for name in list(members):
        for package in list(PurePosixPath(name).parents)[:-1]:
            members.setdefault(f"{package}/__init__.py", b"")
    members["__main__.py"] = members.pop("trimtab_agent/__main__.py")
    stream = io.BytesIO()
    # -I keeps a user's PYTHONPATH and PYTHONHOME, common on clusters, away from the agent.
    stream.write(f"#!{python} -I\n".encode())
    # Stored, not deflated: what zlib writes depends on its version.
    with zipfile.ZipFile(stream, "a") as archive:
        for name in sorted(members):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, members[name])
    return stream.getvalue()
