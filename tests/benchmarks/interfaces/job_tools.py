"""The commands that need no cluster."""

import os
import shutil
import subprocess

from tests.benchmarks import dumps, readcheck
from tests.harness.stopwatch import here

from .installed import install
from .timing import PYTHON, Floor, bare_python, call, compare

FILES_IN_A_FOLDER, FILE_BYTES = 1000, 4096
LOG_LINE = "[{0}.000000] audit: type=1400 audit({0}.1:7): operation=open name=/etc/file{0} pid={0} comm=python3\n"
XID = "[9.000000] NVRM: Xid (PCI:0000:10:1c): 79, pid=1234, GPU has fallen off the bus.\n"
# Takes a count and a command, and runs that many at once.
AT_ONCE = 'count=$1; shift; seq 0 $((count - 1)) | xargs -P0 -I{} env RANK={} WORLD_SIZE="$count" "$@"'


def measure(scale, folder):
    trimtab = install(folder / "trimtab")
    yield from running(trimtab, scale)
    yield from sentinels(trimtab, scale, folder)
    yield from reading(trimtab, scale, folder)
    yield from explaining(trimtab, scale, folder)


def running(trimtab, scale):
    if scale == 1:
        yield compare("trimtab --version", "", call(here, trimtab, "--version"), bare_python(here))
        yield compare("trimtab run -- true", "", call(here, trimtab, "run", "--", "true"), bare_python(here))
    lines = 200_000 * scale
    command = ("seq", "--format=step %.0f loss 0.123456 lr 0.0003 tokens 1048576", lines)
    watched = call(here, trimtab, "run", "--ready-log=never printed", "--", *command, says=f"step {lines} ")
    yield compare("trimtab run --ready-log", f"{lines:,} lines", watched, Floor("the command", call(here, *command)))


def sentinels(trimtab, scale, folder):
    content = "x" * 1000 * scale
    signal = call(here, trimtab, "signal", folder / "ready", f"--content={content}")
    yield compare("trimtab signal", f"{scale} kB", signal, bare_python(here))

    paths = [folder / f"done{number}" for number in range(100 * scale)]
    for path in paths:
        path.touch()
    yield compare("trimtab wait", f"{len(paths):,} files", call(here, trimtab, "wait", *paths), bare_python(here))

    ranks, meeting = 8 * scale, folder / "barrier"
    ours = call(here, "sh", "-c", AT_ONCE, "sh", ranks, trimtab, "barrier", meeting, "--run-id=1")
    floor = Floor("as many Pythons", call(here, "sh", "-c", AT_ONCE, "sh", ranks, PYTHON, "-I", "-c", ""))
    yield compare(
        "trimtab barrier", f"{ranks} ranks", ours, floor, before=lambda: shutil.rmtree(meeting, ignore_errors=True)
    )


def reading(trimtab, scale, folder):
    def beside_cat(interface, given, root, **how):
        def forget():
            """readcheck reads from the storage, so cat must too."""
            for path in paths:
                readcheck.flush(path)

        subprocess.run(["sync", "--file-system", root], check=True)
        paths = [path for path in root.rglob("*") if path.is_file()]
        cat = Floor("cat", call(here, "sh", "-c", 'find "$1" -type f -exec cat {} + >/dev/null', "sh", root))
        return compare(interface, given, call(here, trimtab, "readcheck", root), cat, before=forget, **how)

    count, small = 2000 * scale, folder / "small"
    for number in range(count):
        path = small / str(number // FILES_IN_A_FOLDER) / f"sample{number}.dat"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(FILE_BYTES))
    yield beside_cat("trimtab readcheck of small files", f"{count:,} files", small)
    yield beside_cat("trimtab readcheck of small files, CPU time", f"{count:,} files", small, clock="cpu_seconds")

    (large := folder / "large").mkdir()
    readcheck.create_checkpoint(large / "model.pt", 192 * scale)
    yield beside_cat("trimtab readcheck of a .pt file", f"{192 * scale:,} MiB", large)


def explaining(trimtab, scale, folder):
    ranks = 512 * scale
    (traces := folder / "dumps").mkdir()
    dumps.write_dumps(traces, ranks, 20)
    stuck = call(here, trimtab, "stuck", f"--dumps={traces}", says=str(dumps.CULPRIT), statuses=(1,))
    unpickle = "import glob, pickle, sys\nfor name in glob.glob(sys.argv[1] + '/*'): pickle.load(open(name, 'rb'))"
    floor = Floor("unpickling", call(here, PYTHON, "-I", "-c", unpickle, traces))
    yield compare("trimtab stuck --dumps", f"{ranks:,} ranks", stuck, floor)

    lines, log = 20_000 * scale, folder / "kernel.log"
    log.write_text("".join(map(LOG_LINE.format, range(lines))) + XID)
    explain = call(here, trimtab, "health", "explain", log, says="79", statuses=(1,))
    yield compare("trimtab health explain", f"{lines:,} lines", explain, bare_python(here))
