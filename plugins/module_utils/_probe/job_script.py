"""The batch script of a probe that stands for a user's job: what it tries, and how it reports what failed.

Its output may lie on a disk that only its node has. So it reports through its job's comment, and its exit status says
which step failed even if that does not work.
"""

from __future__ import annotations

import grp
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .._base.reading import Reading
from .timeouts import attempt

FINISHED = "trimtab-job-finished"  # The last line of its output.
TIMED_OUT, NOT_REPORTED = "no result in time", "it could not report why"
MAX_GROUPS = 16
_FIRST_STATUS = 100  # The exit status for the first step.
_SEPARATOR, _NOTE_LENGTH = " @@", 300
_FUNCTIONS = f"""
failed= notes=
report() {{ timeout 10 scontrol update JobId="$SLURM_JOB_ID" Comment="$failed${{notes:0:$((950 - ${{#failed}}))}}"; }}
step() {{
    said=$(timeout -k 2 "$2" /bin/bash -c "$4" 2>&1 </dev/null) && return
    status=$?
    case $status in 124 | 137) said="{TIMED_OUT} ($2 s). $said" ;; esac
    said=${{said:-exit status $status}}
    said=${{said//$'\\n'/; }}
    failed="$1,$failed" notes="{_SEPARATOR}$1 ${{said:0:{_NOTE_LENGTH}}}$notes"
    echo "$said"
    [ "$3" != remembered ] || return 0 # It is reported at the end, and a site that forbids comments loses little.
    report && [ "$3" = optional ] || exit $(({_FIRST_STATUS} + $1))
}}
"""
_NEW_FILE = "file=$(mktemp -p {folder} .trimtab-probe-XXXXXX) || exit; trap 'rm -f \"$file\"' EXIT; "
_WRITE = _NEW_FILE + 'echo x >"$file"'
_RUN = (
    _NEW_FILE
    + """echo '#!/bin/sh' >"$file"; chmod u+x "$file"; "$file" 2>/dev/null ||
    {{ echo "it is not permitted, as on a mount with noexec"; exit 1; }}"""
)
_COMMON_LIBRARIES = (
    *("libstdc++.so.6", "libgomp.so.1", "libgfortran.so.5", "libnuma.so.1", "libhwloc.so.15", "libibverbs.so.1"),
    *("libcuda.so.1", "libGL.so.1"),
)
SCRATCH_FOLDERS = ("/scratch", "/local", "/localscratch", "/local_scratch", "/lscratch", "/raid", "/var/tmp")
_NAMES_A_WORK_FOLDER = re.compile("SCRATCH|TMP|TEMP|WORK|LOCAL|CACHE|PROJECT|DATA")
# What the ranks of a job do to meet, on one node and on several.
_LISTEN_AND_CONNECT = """import socket, sys
sys.tracebacklimit = 0
with socket.create_server(("", 0)) as server:
    for name in ("localhost", socket.gethostname()):
        socket.create_connection((name, server.getsockname()[1]), 2).close()"""
_TEMPORARY = '"${TMPDIR:-/tmp}"'


@dataclass
class Step(Reading, tag="JobStep"):
    """One thing that the job tries. `action` completes the words "A job cannot"."""

    action: str
    command: str
    optional: bool = False  # The job goes on if it fails, and the judge decides whether that is a fault.
    seconds: float = 0  # Its time limit, if it is not the usual one.
    compared: bool = False  # A site may do without it, so it is a fault only if other nodes of the partition can do it.
    remembered: bool = False  # Nodes may differ in it on purpose, so it is a fault only where it used to work.
    minor: bool = False  # Most jobs work without it, so its failure is only a warning.


def _compared(action: str, command: str, *, minor: bool = False) -> Step:
    return Step(action, command, optional=True, compared=True, minor=minor)


def _remembered(action: str, command: str, seconds: float = 0) -> Step:
    return Step(action, command, optional=True, seconds=seconds, remembered=True)


def _limit(flags: str, least: int) -> str:
    """Returns a command that fails if this limit of the shell's is below `least`."""
    return f"""limit=$(ulimit {flags}); [ $limit = unlimited ] || [ $limit -ge {least} ] ||
        {{ echo "ulimit {flags} is $limit"; exit 1; }}"""


def _room(folder: str) -> str:
    return f"""free=$(df -m --output=avail {folder} | tail -n 1); [ $free -ge 256 ] ||
        {{ echo {folder} has $free MiB free; exit 1; }}"""


def _scratch(folder: str) -> Step:
    is_open = f'[ ! -e {folder} ] || [ -w {folder} ] || [ -w {folder}/"$(id -un)" ]'
    return _remembered(f"write in {folder}, as it is on the node", f"{is_open} || {{ ls -ld {folder}; exit 1; }}")


def _sysctl(name: str, value: str, least: int) -> str:
    """Returns a command that fails if an expression of awk's over a sysctl's fields is below `least`."""
    program = f'{value} < {least} {{ print "{name} is " $0; exit 1 }}'
    return f"awk {shlex.quote(program)} /proc/sys/{name.replace('.', '/')}"


def _library(name: str) -> Step:
    """Returns the step that has the loader find a library and all that it needs. None of its code is run."""
    trace = f"LD_TRACE_LOADED_OBJECTS=1 LD_PRELOAD={name} /bin/true 2>&1"
    return _remembered(f"load {name}", f"! {trace} | grep -m 1 -oE 'cannot open[a-z ]+|[^[:space:]]+ => not found'")


ON_EACH_NODE = (
    Step(
        "start a login shell",
        """/bin/bash -lc 'echo started' | grep -q started || { echo "a profile ends it"; exit 1; }""",
    ),
    Step("write a temporary file", _WRITE.format(folder=_TEMPORARY)),
    Step("use shared memory", _WRITE.format(folder="/dev/shm")),
    Step("use 48 MiB of memory", "dd if=/dev/zero of=/dev/null bs=48M count=1 status=none"),
    Step("read random numbers", "head -c 16 /dev/urandom >/dev/null"),
    Step("run 48 processes at once", "for _ in {1..48}; do sleep 0.1 & done; wait"),
    Step("open 200 files", "for _ in {1..200}; do exec {file}</dev/null || exit; done"),
    Step("open a terminal for `srun --pty`", ": <>/dev/ptmx"),
    Step(
        "resolve the name localhost", 'getent ahosts localhost || { echo "see /etc/hosts and nsswitch.conf"; exit 1; }'
    ),
    _compared("log in without errors", "! /bin/bash -lc true 2>&1 >/dev/null | grep .", minor=True),
    _compared("run a program from its temporary folder", _RUN.format(folder=_TEMPORARY)),
    _compared("look up its user and its group", "id -un && id -gn"),
    _compared("use its locale", "! LC_ALL= locale 2>&1 >/dev/null | grep .", minor=True),
    _compared("have 1,024 files open", _limit("-Sn", 1024)),
    _compared("have a stack of 8 MiB", _limit("-Ss", 8 << 10)),
    _compared("start 512 processes", _limit("-Su", 512)),
    _compared("write a file of any size", _limit("-Sf", 1 << 30)),
    _compared("compute for as long as it runs", _limit("-St", 30 * 86400)),
    _remembered("map as much memory as it likes", f"{_limit('-Sv', 1 << 30)}; {_limit('-Sd', 1 << 30)}"),
    _remembered("raise its limit on open files to 16,384", _limit("-Hn", 16384)),
    _remembered("lock 64 MiB of memory", _limit("-Hl", 64 << 10)),
    _remembered("put 256 MiB in its temporary folder", _room(_TEMPORARY)),
    _remembered("put 256 MiB in shared memory", _room("/dev/shm")),
    _remembered("make a user namespace, as containers do", "unshare --user true"),
    _remembered("run python3", "python3 -c 'import ctypes, ssl, zlib' 2>&1 | tail -n 1 | { ! grep .; }"),
    _remembered("connect to a port that it listens on", f"python3 -I -S -c {shlex.quote(_LISTEN_AND_CONNECT)}"),
    _remembered("open 4,000 connections", _sysctl("net.ipv4.ip_local_port_range", "$2 - $1", 4000)),
    _remembered("have 1 GiB of System V shared memory", _sysctl("kernel.shmmax", "$1", 1 << 30)),
    _remembered("have 1,000 System V semaphores", _sysctl("kernel.sem", "($2 < $4 * $1 ? $2 : $4 * $1)", 1000)),
    _remembered("use /dev/fd and /dev/stdin", "cat <(echo) /dev/stdin >/dev/null"),
    _remembered("verify a server's certificate", "ls -L /etc/{ssl,pki/tls}/certs/ca-*.crt 2>/dev/null | grep -q ."),
    _remembered("share its new files with its group", "(( ($(umask) & 040) == 0 )) || { umask -p; exit 1; }"),
    _remembered("run mpirun", "mpirun --version >/dev/null"),
    *map(_library, _COMMON_LIBRARIES),
    *map(_scratch, SCRATCH_FOLDERS),
    _remembered(
        "run for 5 minutes without asking for time",
        """given=$((${SLURM_JOB_END_TIME:-300} - ${SLURM_JOB_START_TIME:-0}))
        [ $given -ge 300 ] || { echo "it has $given s; see the partition's DefaultTime and MaxTime"; exit 1; }""",
    ),
)
_SHARE_NODE = """read -r cpus cores < <(sinfo -hN -n "$SLURMD_NODENAME" -o '%c %X*%Y')
    [ $((cores)) = 1 ] || [ "$SLURM_CPUS_ON_NODE" -lt "$cpus" ] || { echo "it was given all $cpus CPUs"; exit 1; }
    memory=$(sinfo -hN -n "$SLURMD_NODENAME" -o %m | head -n 1) given=${SLURM_MEM_PER_NODE:-${SLURM_MEM_PER_CPU:-0}}
    [ $((cores)) = 1 ] || { [ "$given" -gt 0 ] && [ $((2 * given)) -le "$memory" ]; } ||
        { echo "it was given most or all of the node's memory"; exit 1; }"""
WITH_SLURM = (
    _compared(
        "copy a file with sbcast", _NEW_FILE.format(folder=_TEMPORARY) + 'sbcast -f /bin/true "$file"', minor=True
    ),
    _compared(
        "start a program from its PATH with srun, with its variables and no error message",
        """said=$(TRIMTAB_PROBE=given srun printenv TRIMTAB_PROBE 2>&1) && grep -qx given <<<"$said" &&
        ! grep -qiE 'error|not found|No such file|denied' <<<"$said" || { echo "${said:-they are lost}"; exit 1; }""",
    ),
    _remembered("leave the rest of its node to other jobs", _SHARE_NODE),
    _remembered("ask accounting with sacct", 'sacct --allocations --name="$SLURM_JOB_NAME" >/dev/null', seconds=5),
    _remembered(
        "have its use of memory measured",
        """sstat -nP -o MaxRSS -j "$SLURM_JOB_ID.batch" | grep -q '[1-9]' || { echo "sstat shows none"; exit 1; }""",
        seconds=5,
    ),
)
ACROSS_NODES = (
    # Small messages pass where a wrong MTU drops full packets.
    Step(
        "send 256 KiB to each of its nodes and back",
        """came=$(head -c 256K /dev/zero | srun /bin/cat | wc -c); sent=$((SLURM_JOB_NUM_NODES << 18))
        [ "$came" -ge "$sent" ] || { echo "$came of $sent bytes came back"; exit 1; }""",
    ),
    _remembered(
        "run two tasks on a node",
        """[ "${SLURM_CPUS_PER_TASK:-1}" -lt 2 ] ||
        srun --nodes=1 --ntasks=2 --ntasks-per-node=2 --cpus-per-task=1 /bin/true""",
    ),
    # Tasks connect back to the srun that started them, and any node may be a job's first.
    Step(
        "start tasks on all its nodes from each of them",
        """srun env -i SLURM_JOB_ID="$SLURM_JOB_ID" ${SLURM_CONF:+"SLURM_CONF=$SLURM_CONF"} \\
        "$(command -v srun)" --overlap --mpi=none --nodes="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 /bin/true""",
        optional=True,
    ),
)
# The function evaluates what its program prints, so its status is 0 even if that program is missing.
_LIST_MODULES = """declare -F module >/dev/null || exit 0; said=$(module list 2>&1) || { echo "$said"; exit 1; }
    ! grep -E 'No such file|command not found|bad interpreter|Permission denied' <<<"$said\""""
AS_A_PERSON = (
    _compared("enter the user's home", "cd ~"),
    Step("write in the user's home", "[ -e ~ ] || exit 0; " + _WRITE.format(folder="~")),
    _compared("run a program from the user's home", "[ -e ~ ] || exit 0; " + _RUN.format(folder="~")),
    Step("run its user's shell", '[ -x "${SHELL:-/bin/sh}" ] || ls "$SHELL"', optional=True),
    Step("use the `module` command of its login", _LIST_MODULES, optional=True),
)
START_TASKS = Step(
    "start a task on each of its nodes with srun",
    """said=$(echo given | srun /bin/sh -c 'read -r word; echo "$word $SLURMD_NODENAME"') || exit
    answered=$(grep '^given ' <<<"$said" | sort -u | wc -l)
    [ "$answered" = "$SLURM_JOB_NUM_NODES" ] || { echo "input and output reached only $answered nodes"; exit 1; }""",
)
USE_GPUS = Step(
    "see its GPUs", '[ -z "$SLURM_JOB_GPUS" ] || ! command -v nvidia-smi >/dev/null || srun nvidia-smi --list-gpus'
)
USE_CPUS = Step(
    "use the CPUs that it was given",
    """unset OMP_NUM_THREADS OMP_THREAD_LIMIT; wanted=${SLURM_CPUS_PER_TASK:-1}
    srun --cpus-per-task=$wanted /bin/sh -c '[ $(nproc) -ge $0 ] || [ $(nproc --all) -lt $0 ] ||
        { echo "it asked for $0, and is confined to $(nproc)"; exit 1; }' $wanted""",
)
# Under OverMemoryKill, a job that is over its limit lives until the next sample, which a probe does not wait for.
KEEP_WITHIN_MEMORY = Step(
    "stay within its default memory, which OverMemoryKill enforces",
    """given=${SLURM_MEM_PER_NODE:-${SLURM_MEM_PER_CPU:-0}}
    [ "$given" = 0 ] || [ "$given" -ge 16 ] ||
        { echo "it has $given MiB; see DefMemPerCPU and RealMemory"; exit 1; }""",
)
# What MPI_Init does first, in Python: the tasks of all nodes wait for each other.
# Init fills in a pmix_proc_t. That is optional, but PMIx 4.0 crashes without one.
MEET_BY_PMIX = """
import ctypes, sys
sys.tracebacklimit = 0
pmix, none, zero = ctypes.CDLL("libpmix.so.2"), None, ctypes.c_size_t(0)
proc = ctypes.create_string_buffer(260)
for name, *given in (("Init", proc, none, zero), ("Fence", none, zero, none, zero), ("Finalize", none, zero)):
    if code := getattr(pmix, "PMIx_" + name)(*given):
        sys.exit(f"PMIx_{name} returned {code}")
"""
HAVE_GROUPS = "use all of its user's groups"
OUTLIVE_AN_EPILOG = "keep its files while the Epilog of another job of its user runs"


def group_steps(gids: Sequence[int]) -> list[Step]:
    """Returns the steps that find whether the job is in each of these groups, and knows them as this host does."""
    command = f"""for gid in {" ".join(map(str, gids))}; do
        [[ " $(id -G) " = *" $gid "* ]] || {{ echo "it lacks the group $(getent group $gid || echo $gid)"; exit 1; }}
    done"""
    names = {gid: group.gr_name for gid in gids[:MAX_GROUPS] if (group := attempt(partial(grp.getgrgid, gid)).value)}
    known = "".join(
        f"""name={shlex.quote(name)}; gid=$(getent group "$name" | cut -d: -f3)
        [ "$gid" = {gid} ] || {{ echo "the group $name has gid ${{gid:-none}} there, and {gid} on the head"; exit 1; }}
        """
        for gid, name in names.items()
    )
    return [
        Step(HAVE_GROUPS, command, optional=True, minor=True),
        _compared("know its user's groups by name", known or "true", minor=True),
    ]


def mount_steps(folder: str, inode: int) -> list[Step]:
    """Returns the steps for a filesystem that the head node has mounted, with this inode as its top. None writes."""
    quoted = shlex.quote(folder)
    closed = f'{{ echo "it is read-only, or closed to the user: $(ls -ld {quoted})"; exit 1; }}'
    return [
        _remembered(f"enter {folder}", f"cd {quoted}"),
        _remembered(f"write in {folder}, as far as its permissions show", f"[ -w {quoted} ] || {closed}"),
        _remembered(f"put 256 MiB in {folder}", _room(quoted)),
        _remembered(f"run programs from {folder}", f"! findmnt -no OPTIONS -T {quoted} | tail -n 1 | grep -o noexec"),
        _remembered(
            f"see the head's files in {folder}",
            f"""[ "$(stat -c %i {quoted})" = {inode} ] || {{ echo "it is another filesystem there"; exit 1; }}""",
        ),
    ]


def folder_steps(folder: str) -> list[Step]:
    """Returns the steps for a folder in which people's jobs work. Only the first fails on a node that lacks it."""
    quoted = shlex.quote(folder)
    if_there = f"[ -e {quoted} ] || exit 0; "
    return [
        _compared(f"enter {folder}, where people's jobs work", f"cd {quoted}", minor=True),
        Step(f"write in {folder}", if_there + _WRITE.format(folder=quoted), optional=True),
        _compared(
            f"run a program from {folder}", f"[ -w {quoted} ] || exit 0; " + _RUN.format(folder=quoted), minor=True
        ),
    ]


def variable_steps(name: str, path: str) -> list[Step]:
    """Returns the steps for a path that a variable of the user's login names, such as $SCRATCH or a part of $PATH."""
    quoted = shlex.quote(path)
    steps = [_remembered(f"find {path}, which ${name} names", f"[ -r {quoted} ] || {{ echo not there; exit 1; }}")]
    if _NAMES_A_WORK_FOLDER.search(name):
        command = f"[ -w {quoted} ] || {{ ls -ld {quoted}; exit 1; }}"
        steps.append(_compared(f"write in {path}, which ${name} names", command, minor=True))
    return steps


def epilog_step(options: Sequence[str]) -> Step:
    """Returns the step that starts a second job beside this one, with the admin's options.

    Where Slurm has no room for that, no Epilog can run beside a job either.
    """
    command = f"""files=$(mktemp -p /tmp .trimtab-probe-XXXXXX; mktemp -p /dev/shm .trimtab-probe-XXXXXX)
    trap 'rm -f $files' EXIT
    other=$(env -i PATH="$PATH" ${{SLURM_CONF:+"SLURM_CONF=$SLURM_CONF"}} srun --immediate --time=1 --mem=64 \\
        --job-name="$SLURM_JOB_NAME" --partition="$SLURM_JOB_PARTITION" --nodelist="$SLURMD_NODENAME" --chdir=/ \\
        ${{SLURM_JOB_ACCOUNT:+"--account=$SLURM_JOB_ACCOUNT"}} {shlex.join(options)} printenv SLURM_JOB_ID) || exit 0
    for _ in {{1..20}}; do squeue --noheader --jobs="${{other##*$'\\n'}}" | grep -q . || break; sleep 0.2; done
    for file in $files; do [ -e $file ] || {{ echo "the Epilog removed its file in ${{file%/*}}"; exit 1; }}; done"""
    return Step(OUTLIVE_AN_EPILOG, command, optional=True, minor=True)


def mpi_action(kind: str) -> str:
    return f"run `srun --mpi={kind}`"


def mpi_step(kind: str, program: Sequence[str]) -> Step:
    """Returns the step that starts a program under one of Slurm's MPI plugins. It needs no MPI library."""
    return Step(
        mpi_action(kind), shlex.join(["srun", f"--mpi={kind}", "--kill-on-bad-exit=1", *program]), optional=True
    )


def script_of(steps: Sequence[Step], seconds: float, bin_dir: Path) -> str:
    """Returns a batch script that takes the steps in turn. `seconds` is the usual time limit of a step."""
    lines = ["#!/bin/bash", f"PATH=$PATH:{shlex.quote(str(bin_dir))}", _FUNCTIONS]
    for at, step in enumerate(steps):
        kind = "remembered" if step.remembered else "optional" if step.optional else ""
        lines.append(shlex.join(["step", str(at), f"{step.seconds or seconds:g}", kind, step.command]))
    return "\n".join([*lines, '[ -z "$failed" ] || report', f"echo {FINISHED}\n"])


def failed_steps(steps: Sequence[Step], comment: str, exit_code: str) -> dict[str, str]:
    """Returns what each failed step said, by its action. `exit_code` is the job's status and signal, as in `103:0`."""
    numbers, *notes = comment.strip().split(_SEPARATOR)  # The notes may be cut short, but the numbers never are.
    texts = dict(note.partition(" ")[::2] for note in notes)
    # A note that was cut short ends with its last whole line.
    texts = {at: text.rpartition("; ")[0] or text if len(text) >= _NOTE_LENGTH else text for at, text in texts.items()}
    said = {int(at): texts.get(at) or NOT_REPORTED for at in numbers.split(",")[:-1] if notes and at.isdecimal()}
    status = exit_code.partition(":")[0]
    if status.isdecimal():
        said.setdefault(int(status) - _FIRST_STATUS, NOT_REPORTED)
    return {step.action: said[at] for at, step in enumerate(steps) if at in said}
