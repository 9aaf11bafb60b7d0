"""Imports our code from a zip of sources with as little compiling as possible."""

from __future__ import annotations

import io
import marshal
import os
import sys
import zipfile
import zlib
from contextlib import suppress
from functools import cache, partial
from importlib.util import MAGIC_NUMBER, source_hash
from types import CodeType
from zipimport import zipimporter

COMMAND = "/usr/local/bin/trimtab"
_OUR_PACKAGE = __name__.removesuffix("_base.zip_importer")


def install_importer(archive: str) -> None:
    sys.path_hooks.insert(0, partial(_SourceImporter, archive))


class _SourceImporter(zipimporter):
    """Python's importer for one zip, which borrows the installed command's bytecode wherever the source is the same."""

    def __init__(self, archive: str, path: str) -> None:
        if not path.startswith(f"{archive}/"):
            raise ImportError(path)
        super().__init__(path)

    def get_filename(self, fullname: str) -> str:
        """Python's own method compiles the file just to learn its name."""
        ending = "/__init__.py" if self.is_package(fullname) else ".py"
        return f"{self.archive}/{self.prefix}{fullname.rpartition('.')[2]}{ending}"

    def get_code(self, fullname: str) -> CodeType:
        if fullname.startswith(_OUR_PACKAGE) and (command := _installed_command()):
            member = f"trimtab/_shared/{fullname.removeprefix(_OUR_PACKAGE).replace('.', '/')}.pyc"
            with suppress(KeyError, OSError, EOFError, zlib.error, zipfile.BadZipFile):
                compiled = command.read(member)  # Reading verifies its CRC.
                # The header names a release of Python, and has the digest of the source (PEP 552).
                source = self.get_data(self.get_filename(fullname))
                if (compiled[:4], compiled[8:16]) == (MAGIC_NUMBER, source_hash(source)):
                    code: CodeType = marshal.loads(compiled[16:])
                    return code
        return super().get_code(fullname)


@cache
def _installed_command() -> zipfile.ZipFile | None:
    """Returns the command, if it is there and only root or this user can have written it.

    It is read whole, since a forked child would otherwise share a position in the file with its parent.
    """
    with suppress(OSError, zipfile.BadZipFile), open(COMMAND, "rb") as file:  # noqa: PTH123
        status = os.fstat(file.fileno())
        if status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022:
            return zipfile.ZipFile(io.BytesIO(file.read()))
    return None
