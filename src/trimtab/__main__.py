"""The entry point. Any Python 3 can parse this file, so that one that is too old gets a clear message."""

import fcntl
import gc
import os
import sys

if sys.hexversion < 0x03090000:
    sys.exit("trimtab needs Python 3.9 or later; set agent_python to one")

# Python reopens a zipapp for each import, and reads at offsets that it has cached. An update may replace the file while
# this process runs, so imports go through a descriptor of the original file.
if os.path.isfile(sys.path[0]) and os.path.isdir("/proc/self/fd"):  # noqa: PTH112, PTH113
    with open(sys.path[0], "rb") as archive:  # noqa: PTH123
        sys.path[0] = "/proc/self/fd/" + str(fcntl.fcntl(archive, fcntl.F_DUPFD_CLOEXEC, 10))

# What the imports make lives to the end. Searching it for garbage, now or at the exit, would only cost time.
gc.disable()
from trimtab.cli import parse_arguments, run_command  # noqa: E402

arguments = parse_arguments(sys.argv[1:])
gc.freeze()
gc.enable()
sys.exit(run_command(arguments))
