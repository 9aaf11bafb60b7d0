"""Queries and controls systemd units."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from .commands import run
from .errors import TrimtabError
from .processes import PROC, list_pids, read_command, read_entry, read_name

_CONTAINER_SCOPE = re.compile(r"/(docker|libpod|cri-containerd|crio|nerdctl)-[^/\n]+\.scope")


def systemd_is_running() -> bool:
    return Path("/run/systemd/system").is_dir()


def systemctl(*args: str) -> str:
    """Runs systemctl and returns its output. Raises TrimtabError if it fails."""
    # The timeout exceeds systemd's default of 90 s to stop a unit plus 90 s to start it.
    return run(["systemctl", *args], timeout=200).stdout


def restart_unit(unit: str) -> None:
    """Restarts a unit, even one that has hit its start limit."""
    with suppress(TrimtabError):  # A crash loop may have hit the start limit; a unit that is not loaded has no state.
        systemctl("reset-failed", unit)
    systemctl("restart", unit)


def unit_properties(unit: str, *properties: str) -> dict[str, str]:
    """Returns the named properties of a unit. An unknown unit has LoadState=not-found."""
    lines = systemctl("show", f"--property={','.join(properties)}", "--", unit).splitlines()
    return {name: value for name, _equals, value in (line.partition("=") for line in lines)}


def enabled_and_active(*units: str) -> list[str]:
    """Returns those of the units that run now and will start at boot."""
    blocks = systemctl("show", "--property=ActiveState,UnitFileState", "--", *units).split("\n\n")
    return [
        unit
        for unit, block in zip(units, blocks)
        if {*block.split()} == {"ActiveState=active", "UnitFileState=enabled"}
    ]


def journal(unit: str, since: float, lines: int = 25) -> str:
    """Returns the last lines that a unit logged after `since`, a Unix time."""
    argv = ["journalctl", "--quiet", "--no-pager", "--output=cat", f"--unit={unit}", f"--since=@{since:.3f}"]
    return "\n".join(run(argv, check=False).stdout.splitlines()[-lines:])


def needs_reload(*units: str) -> bool:
    """Returns whether systemd holds an older version of any of these units. It reads a new unit without a reload."""
    return "yes" in systemctl("show", "--value", "--property=NeedDaemonReload", "--", *units).split()


def reload_systemd(allowed: bool = False, check_mode: bool = False) -> list[str]:
    """Runs `systemctl daemon-reload`, unless that could harm jobs or containers and is not `allowed`.

    Returns a sentence for the admin if the reload was put off, and otherwise an empty list.

    A reload sets every scope's device rules anew, which cuts containers off from the GPUs that NVIDIA's runtime hook
    gave them. `systemctl enable` and `disable` reload too, unless they get `--no-reload`.
    """
    if not allowed and (work := work_at_risk()):
        return [
            f"systemd has not read its changed units, as a reload can cut {work} off from any GPUs:"
            " run again when the host is idle, or set trimtab_allow_reload=true"
        ]
    if not check_mode:
        systemctl("daemon-reload")
    return []


def work_at_risk(proc: Path = PROC) -> str:
    """Returns what `systemctl daemon-reload` could cut off from its GPUs on this host, or "" if nothing.

    That is "running jobs" or "running containers".
    """
    for pid in list_pids(proc):
        # An idle node has a `slurmstepd infinity`, which only keeps Slurm's scope alive.
        if read_name(pid, proc) == "slurmstepd":
            command = " ".join(read_command(pid, proc))
            if command and "infinity" not in command:
                return "running jobs"
        elif _CONTAINER_SCOPE.search(read_entry(pid, "cgroup", proc).decode(errors="replace")):
            with suppress(OSError):
                (proc / str(pid) / "root/dev/nvidiactl").lstat()
                return "running containers"
    return ""
