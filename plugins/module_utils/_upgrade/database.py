"""Converts the accounting database with the new slurmdbd: first a copy as a rehearsal, and then the real one."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._base.errors import TrimtabError
from .._slurm.client import Slurm
from .._slurm.private_database import private_server, start_slurmdbd_once
from .._slurm.sql import Database, quoted
from .compatibility import remarks_on_settings
from .staging import Stage, new_programs, require_space

REHEARSAL_SECONDS = 24 * 3600
# An empty server's own files, and its log.
SERVER_BYTES = 512 << 20
# The private server shares the host's memory with the real one.
MAX_CACHE_BYTES = 2 << 30
_COUNTED = ("_job_table", "_step_table", "_assoc_table", "user_table", "acct_table")
_SIZES = "SELECT data_length + index_length FROM information_schema.tables WHERE table_schema = DATABASE()"


def require_room(conf: Path, folder: Path, *, with_rehearsal: bool) -> int:
    """Raises unless there is room for a dump under `folder` and for the conversion. Returns the database's size."""
    real = Database(conf)
    sizes = [int(size) for (size,) in real.rows(_SIZES) if size.isdecimal()]
    # A conversion writes a table anew beside the old one. A dump is packed to far less than half.
    size, largest = sum(sizes), max(sizes, default=0)
    needed, purpose = size // 2, "a dump of the accounting database"
    if real.is_local:
        data_folder = Path(real.rows("SELECT @@datadir")[0][0])
        require_space(data_folder, largest, "converting the largest table")
        if data_folder.stat().st_dev == folder.stat().st_dev:
            needed, purpose = needed + largest, f"{purpose} and its conversion"
    if with_rehearsal:
        needed, purpose = size // 2 + size + largest + SERVER_BYTES, "a dump and a copy of the accounting database"
    require_space(folder, needed, f"{purpose}; upgrade_dir can name another folder")
    return size


def rehearse(slurm: Slurm, conf: Path, stage: Stage, folder: Path, cluster: str) -> dict[str, Any]:
    """Converts a copy of the database under `folder`. Returns its size, the seconds that this took, and remarks."""
    real, size = Database(conf), require_room(conf, folder, with_rehearsal=True)
    ((cache,),) = real.rows("SELECT @@innodb_buffer_pool_size")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        dump, began = Path(scratch, "database.sql.gz"), time.monotonic()
        real.dump(dump)
        dump_seconds = time.monotonic() - began
        with new_programs(stage), private_server(conf, folder, min(int(cache), MAX_CACHE_BYTES)) as copy:
            Database(copy).load(dump)
            busiest_hour = _records_in_busiest_hour(Database(copy), cluster)
            began = time.monotonic()
            log = convert(slurm, copy, REHEARSAL_SECONDS)
            seconds = time.monotonic() - began
    return {
        "bytes": size,
        "dump_seconds": dump_seconds,
        "seconds": seconds,
        "busiest_hour": busiest_hour,
        "remarks": remarks_on_settings(log),
    }


def convert(slurm: Slurm, conf: Path, seconds: float) -> list[str]:
    """Has slurmdbd convert the database that `conf` names, and returns its log. Raises if a record is gone after."""
    before = _count_rows(Database(conf))
    try:
        log = start_slurmdbd_once(slurm, conf, seconds)
    except TrimtabError as error:
        raise TrimtabError(f"the conversion of the accounting database failed: {error}") from error
    after = _count_rows(Database(conf))
    for table, rows in before.items():
        if after.get(table, 0) < rows:
            raise TrimtabError(f"the conversion left {after.get(table, 0):,} of the {rows:,} rows in {table}")
    return log


def dump(conf: Path, target: Path) -> dict[str, int]:
    """Dumps the database, and returns its tables' counts of rows. An earlier dump is kept, and half of one never is."""
    database, draft = Database(conf), target.with_name(f"unfinished-{target.name}")
    try:
        database.dump(draft)
        counts = _count_rows(database)
        if target.exists():  # It may be the only one from before a conversion that was cut short.
            target.rename(_stamped(target, "earlier"))
        draft.rename(target)
    finally:
        draft.unlink(missing_ok=True)  # On a full disk, going back needs the room.
    return counts


def load(conf: Path, source: Path, dumped_rows: Mapping[str, int]) -> Path | None:
    """Replaces the database with a dump. If it has gained rows since, it is first saved, and that file is returned."""
    database, rows, kept = Database(conf), {}, None
    with suppress(TrimtabError):  # A load that was cut short may have left no database.
        rows = _count_rows(database)
    if any(count > dumped_rows.get(table, 0) for table, count in rows.items()):
        dump(conf, kept := _stamped(source, "replaced"))
    database.load(source)
    return kept


def _stamped(path: Path, word: str) -> Path:
    return path.with_name(f"{word}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{path.name}")


def _count_rows(database: Database) -> dict[str, int]:
    tables = sorted(table for table in database.tables() if table.endswith(_COUNTED))
    counts = database.rows("".join(f"SELECT COUNT(*) FROM {quoted(table)};" for table in tables))
    return {table: int(count) for table, (count,) in zip(tables, counts)}


def _records_in_busiest_hour(database: Database, cluster: str) -> int:
    """Returns the most jobs and steps that have started within one hour of the last week."""
    tables = database.tables() & {f"{cluster}_job_table", f"{cluster}_step_table"}
    recent = "WHERE time_start > UNIX_TIMESTAMP() - 7 * 86400 GROUP BY time_start DIV 3600 ORDER BY 1 DESC LIMIT 1"
    return sum(
        int(count) for table in tables for (count,) in database.rows(f"SELECT COUNT(*) FROM {quoted(table)} {recent}")
    )
