"""Times one run of a program, on this machine or on any host that has a Python."""

import json
import shlex
import subprocess
from typing import NamedTuple

# It runs on the host, so that the way there is not timed.
PROGRAM = """
import json, os, subprocess, sys, tempfile, time
with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as errors:
    started = time.monotonic()
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=printed, stderr=errors)
    _pid, status, usage = os.wait4(child.pid, 0)
    seconds = time.monotonic() - started
    texts = [os.pread(file.fileno(), 1 << 30, 0).decode(errors="replace") for file in (printed, errors)]
cpu, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
print(json.dumps([seconds, cpu, megabytes, os.waitstatus_to_exitcode(status), *texts]))
"""


class Lap(NamedTuple):
    seconds: float
    cpu_seconds: float  # With those of the children that it has waited for.
    megabytes: float
    status: int
    printed: str
    errors: str


def here(script, stdin="", env=None, cwd=None):
    """Runs a script on this machine, as `LoneController.run` and `Lab.run` do on theirs."""
    return subprocess.check_output(["sh", "-ec", script], input=stdin, text=True, env=env, cwd=cwd)


def lap(run, *argv):
    """Times the program on the host on which `run` runs scripts."""
    return Lap(*json.loads(run(f"python3 - {shlex.join(map(str, argv))}", stdin=PROGRAM)))
