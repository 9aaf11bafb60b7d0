"""A host's Slurm and Trimtab files, and the controller's state, in one tar file."""

from __future__ import annotations

import glob
import io
import tarfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from .._base.commands import run
from .._base.state import STATE_DIR
from .._hooks.paths import HOOK_DIR
from .._slurm import munge_key, state_folder
from .._slurm.companions import companions, needs
from .._slurmconf.config import Config
from .._slurmconf.slurmdbd import ACCOUNTING_CONF
from .._transaction.store import Store

OURS = ("/etc/trimtab", str(STATE_DIR), "/var/lib/trimtab-tagger", "/var/lib/trimtab-liveness", HOOK_DIR)
# These describe one machine or one run, and would be untrue of the next.
_OF_THIS_HOST = ("tune-node.json", "services.json", "lock")
_PACKAGES = ("/bin/", "/sbin/", "/lib/", "/usr/bin/", "/usr/sbin/", "/usr/lib/", "/usr/lib64/")
FILES, STATE = "files", "state"
TAR_SECONDS = 3600


def worth_saving(config: Config | None, accounting: Path | None) -> list[Path]:
    roots = [munge_key.KEY, *map(Path, OURS), *filter(None, [accounting])]
    if config:
        folder = config.path.parent
        programs = (name for need in needs(config, {}) for name in need.names if not name.startswith(_PACKAGES))
        roots += [*config.files, *companions(config, {}), *Store(config.path).load()[0].placements]
        roots += [Path(found) for name in programs for found in glob.glob(str(folder / name))]  # noqa: PTH207
        roots += [folder] if "slurm" in str(folder) else []  # Not all of /usr/local/etc.
    found = dict.fromkeys(path for root in roots for path in _tree(root))
    return [path for path in found if path.name not in _OF_THIS_HOST and path.suffix != ".lock"]


def accounting_conf(conf: Path | None) -> Path | None:
    places = [*([conf.with_name(ACCOUNTING_CONF.name)] if conf else []), ACCOUNTING_CONF]
    return next((path for path in places if path.exists()), None)


def _tree(root: Path) -> Iterator[Path]:
    return (path for path in [root, *sorted(root.rglob("*"))] if path.is_file() or path.is_dir())


def pack(target: Path, paths: Iterable[Path], state: Path | None) -> None:
    with tarfile.open(target, "w:gz", compresslevel=3, dereference=True) as archive:
        for path in paths:
            _add(archive, path, f"{FILES}{path}")
        if state:
            _add_state(archive, state)


def _add_state(archive: tarfile.TarFile, folder: Path) -> None:
    """slurmctld replaces each file whole. Scripts are read before and after, so that each saved job has its own."""
    scripts: set[Path] = set()

    def add_scripts() -> None:
        for path in (path for root in folder.glob("hash.[0-9]") for path in _tree(root) if path not in scripts):
            scripts.add(path)
            _add(archive, path, f"{STATE}/{path.relative_to(folder)}")

    add_scripts()
    for path in state_folder.contents(folder):
        name = f"{STATE}/{path.name}"
        if path.suffix != ".new" and path not in scripts and not _add(archive, path, name):
            time.sleep(0.2)  # It is gone for an instant while it is replaced.
            _add(archive, path, name)
    add_scripts()


def _add(archive: tarfile.TarFile, path: Path, name: str) -> bool:
    with suppress(FileNotFoundError):
        member = archive.gettarinfo(path, name)
        content = path.read_bytes() if member.isfile() else b""
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
        return True
    return False


def unpack(source: Path, part: str, folder: Path) -> None:
    """Owners go by name. Links to folders stay, as on hosts that keep /etc/slurm elsewhere."""
    options = ("--extract", "--gzip", "--same-permissions", "--keep-directory-symlink", "--strip-components=1")
    run(["tar", *options, f"--file={source}", f"--directory={folder}", part], timeout=TAR_SECONDS)


def set_aside(source: Path, state: Path | None, target: Path) -> None:
    """Save what unpacking would replace."""
    with tarfile.open(source) as archive:
        names = [Path(each.name.removeprefix(FILES)) for each in archive if each.name.startswith(FILES)]
    pack(target, (path for path in names if path.is_file()), state)
