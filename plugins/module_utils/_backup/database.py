"""The accounting database, reached as slurmdbd reaches it."""

from __future__ import annotations

import gzip
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .._base.commands import search_path
from .._base.errors import TrimtabError
from .._slurm.submit import as_user
from .._slurmconf.slurmdbd import accounting_settings

_CLIENT_OPTIONS = {"host": "storagehost", "port": "storageport", "user": "storageuser", "password": "storagepass"}
_LOADING = "trimtab_loading"  # A table that marks a load as cut short.
_CLIENT, _DUMPER = ("mariadb", "mysql"), ("mariadb-dump", "mysqldump")


class Database:
    def __init__(self, conf: Path) -> None:
        self._settings = accounting_settings(conf)
        self.name = self._settings.get("storageloc", "slurm_acct_db")
        self.is_local = self._settings.get("storagehost", "localhost") == "localhost"

    def dump(self, target: Path) -> None:
        """One snapshot, which blocks no writer. slurmdbd makes its stored procedures anew at each start."""
        options = ("--single-transaction", "--quick", "--no-tablespaces", "--hex-blob", self.name)
        with self._running(_DUMPER, *options, stdout=subprocess.PIPE) as child, gzip.open(target, "wb", 3) as stream:
            shutil.copyfileobj(child.stdout, stream)

    def load(self, source: Path) -> None:
        name = "`" + self.name.replace("`", "``") + "`"
        self._ask(f"DROP DATABASE IF EXISTS {name}; CREATE DATABASE {name}; CREATE TABLE {name}.{_LOADING} (x INT)")
        with (
            self._running(_CLIENT, self.name, stdin=subprocess.PIPE) as child,
            gzip.open(source) as stream,
            suppress(BrokenPipeError),  # Its own words say why.
        ):
            shutil.copyfileobj(stream, child.stdin)
        self._ask(f"DROP TABLE {_LOADING}", self.name)

    def births(self) -> dict[str, str]:
        """When each cluster was added, which tells the database that was saved from another of its name."""
        tables = self._ask("SHOW TABLES", self.name) if self.name in self._ask("SHOW DATABASES") else []
        if "cluster_table" not in tables or _LOADING in tables:
            return {}
        return dict(row.split("\t") for row in self._ask("SELECT name, creation_time FROM cluster_table", self.name))

    def _ask(self, query: str, *database: str) -> list[str]:
        arguments = ("--batch", "--skip-column-names", f"--execute={query}", *database)
        with self._running(_CLIENT, *arguments, stdout=subprocess.PIPE, text=True) as child:
            rows: list[str] = child.stdout.read().splitlines()
        return rows

    @contextmanager
    def _running(self, names: tuple[str, ...], *arguments: str, **streams: Any) -> Iterator[Any]:
        """The password goes in a private file, never on a command line."""
        program = next(filter(None, (shutil.which(name, path=search_path()) for name in names)), None)
        if not program:
            raise TrimtabError(f"{' or '.join(names)} is needed on slurmdbd's host; install MariaDB's client")
        how = as_user(self._settings.get("slurmuser", "root"), {})
        with tempfile.NamedTemporaryFile("w", dir="/run") as options, tempfile.TemporaryFile("w+") as errors:
            given = {option: self._settings[key] for option, key in _CLIENT_OPTIONS.items() if key in self._settings}
            quoted = {option: re.sub(r'([\\"])', r"\\\1", value) for option, value in given.items()}
            options.write("[client]\n" + "".join(f'{option}="{value}"\n' for option, value in quoted.items()))
            options.flush()
            os.fchown(options.fileno(), how.get("user", -1), -1)
            argv = [program, f"--defaults-extra-file={options.name}", *arguments]
            with suppress(BrokenPipeError), subprocess.Popen(argv, stderr=errors, **streams, **how) as child:
                yield child
            errors.seek(0)
            if child.wait():
                said = errors.read().strip()[:600]
                hint = ". Create slurmdbd.conf's StorageUser, with its password and grant" * ("Access denied" in said)
                raise TrimtabError(f"{Path(program).name} failed: {said}{hint}")
