"""Packing the command and the shared logic into one executable zip, the same bytes on every controller."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from ansible import constants
from ansible.errors import AnsibleActionFail

from ansible_collections.trimtab.hpc.plugins.module_utils._base.code_archive import read_sources, zip_sources
from ansible_collections.trimtab.hpc.plugins.module_utils._base.files import locked, write_atomic

COLLECTION = Path(__file__).resolve().parents[3]


def build_command(python: str) -> bytes:
    """Returns the archive for a Python that an admin has named. Of a run's many workers, only the first builds it."""
    if not re.fullmatch(r"/[\w@+./-]+", python):
        raise AnsibleActionFail(f"python is {python!r}; it must be an absolute path without spaces")
    built = Path(constants.DEFAULT_LOCAL_TMP, f"trimtab-{hashlib.sha256(python.encode()).hexdigest()}")
    with locked(built.with_suffix(".lock")):
        if not built.exists():
            write_atomic(built, build_archive(python))
    return built.read_bytes()


def build_archive(python: str) -> bytes:
    """Returns the `trimtab` command: a zip of all our code that starts with a #! line for this Python."""
    shared = read_sources(COLLECTION / "plugins" / "module_utils", "trimtab/_shared")
    # In a checkout src/trimtab/_shared is a link to module_utils, but the collection's tarball leaves it out.
    members = {**shared, **read_sources(COLLECTION / "src" / "trimtab")}
    members["__main__.py"] = members.pop("trimtab/__main__.py")
    # -I keeps a user's PYTHONPATH and PYTHONHOME, common on clusters, away from the command.
    return zip_sources(members, compress=False, first_line=f"#!{python} -I\n".encode())
