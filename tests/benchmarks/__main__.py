"""Run every benchmark, or the named ones, and print one table. Give it a machine with nothing else to do."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .table import COLLECT, Row, cells, show

FOLDER = Path(__file__).parent
PACKAGES = {path.parent.name for path in FOLDER.glob("*/__main__.py")}
NAMES = sorted({path.stem for path in FOLDER.glob("*.py")} - {"__main__", "table"} | PACKAGES)


def rows_of(name):
    print(f"\n== {name}", flush=True)
    with tempfile.NamedTemporaryFile() as file:
        status = subprocess.call(
            [sys.executable, "-m", f"{__package__}.{name}"], env={**os.environ, COLLECT: file.name}
        )
        if text := file.read():
            return [Row(*row) for row in json.loads(text)]
    return [Row("It did not finish", f"exit status {status}", met=False)]


if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"no benchmark is called {', '.join(unknown)}; choose from {', '.join(NAMES)}")
results = [(name, row) for name in sys.argv[1:] or NAMES for row in rows_of(name)]
print()
show([["Benchmark", "", "Measured", "Target", ""], *([name, *cells(row)] for name, row in results)])
sys.exit(not all(row.met for _, row in results))
