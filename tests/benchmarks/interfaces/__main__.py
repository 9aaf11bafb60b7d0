"""Times every command, module, filter and playbook as users call it, on a usual input and on one ten times as large.

site.yml, upgrade.yml and the services have benchmarks of their own. Each part is a generator that takes the scale, 1 or
10, and an empty folder. What takes no input of any size is timed only at the scale 1.
"""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.benchmarks.table import Row, conclude

from . import accounts, controller, job_tools, local_plugins, on_a_lab, services
from .timing import figures

PARTS = {
    "job_tools": job_tools.measure,
    "local_plugins": local_plugins.measure,
    "tagger": services.measure_tagger,
    "cordoner": services.measure_cordoner,
    "controller": controller.measure,
    "accounts": accounts.measure,
    "lab": on_a_lab.measure,
}


def row(results):
    first = results[0]
    given = " and ".join(dict.fromkeys(result.given for result in results))
    what, measured = ", ".join(filter(None, (first.interface, given))), "; ".join(map(figures, results))
    return Row(what, f"{measured} {first.floor}", met=all(result.seconds for result in results))


def main():
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--scale", type=int, action="append", help="default: 1 and 10")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no part is called {', '.join(unknown)}")
    os.umask(0o022)
    by_interface = defaultdict(list)
    for part in arguments.parts or PARTS:
        for scale in arguments.scale or (1, 10):
            with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
                for result in PARTS[part](scale, Path(folder)):
                    by_interface[result.interface].append(result)
    return conclude(list(map(row, by_interface.values())))


sys.exit(main())
