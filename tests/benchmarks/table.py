"""How every benchmark ends: rows of what it measured beside the target."""

import json
import os
from typing import NamedTuple

COLLECT = "TRIMTAB_BENCH_ROWS"


class Row(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool = True


def show(lines):
    widths = [max(len(str(cell)) for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(f"{cell!s:<{width}}" for cell, width in zip(line, widths, strict=True)).rstrip())


def cells(row):
    return [row.what, row.measured, row.target, "" if row.met else "MISSED"]


def conclude(rows):
    """Print the rows, or hand them to `make bench` for its table. Returns the exit status."""
    rows = [Row(*row) for row in rows]
    if path := os.environ.get(COLLECT):
        with open(path, "w") as stream:  # noqa: PTH123
            json.dump(rows, stream)
    else:
        show([["", "Measured", "Target", ""], *map(cells, rows)])
    return int(not all(row.met for row in rows))
