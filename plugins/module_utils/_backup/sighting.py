"""What a host can tell, with no controller, of the jobs that it runs and has run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._base.commands import run
from .._probe.reach import knock
from .._slurm import daemon, state_folder
from .._slurm.install import Slurm
from .database import Database
from .files import accounting_conf

LOG_BYTES = 4 << 20


def sight(slurm: Slurm | None, cluster: Mapping[str, Any], keeps_accounts: bool) -> dict[str, Any]:
    steps, accounting = running_steps(), keeps_accounts and accounting_conf(Path(cluster["conf"]))
    jobs = sorted({step.partition(".")[0] for step in steps}, key=int)
    state = Path(cluster["state"], "job_state")
    return {
        "jobs": jobs,
        "steps": steps,
        "highest": max([*map(int, jobs), *_logged_ids(slurm)], default=0),
        "answers": [host[0] for host in cluster["controllers"] if knock(host[-1], cluster["port"]) == "open"],
        "controls": daemon.is_active("slurmctld"),
        "has_conf": Path(cluster["conf"]).exists(),
        "state_age": state_folder.holds_state(state.parent) and int(max(p.stat().st_mtime for p in _saved(state))),
        "clusters": Database(accounting).births() if accounting else None,
    }


def _saved(job_state: Path) -> list[Path]:
    return [path for path in (job_state, job_state.with_name("node_state")) if path.exists()]


def running_steps(proc: Path = Path("/proc")) -> list[str]:
    """A step's slurmstepd is root's, and stays until the controller has heard of the step's end."""
    found = set()
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):
            title = re.match(rb"slurmstepd: \[(\d+\.\w+)", (process / "cmdline").read_bytes())
            if title and re.search(r"^Uid:\s+0\s", (process / "status").read_text(errors="replace"), re.MULTILINE):
                found.add(title[1].decode())
    return sorted(found)


def _logged_ids(slurm: Slurm | None) -> list[int]:
    text = run(["journalctl", "--quiet", "--output=cat", "--unit=slurmd", "--lines=20000"], check=False).stdout
    text += daemon.log_tail("slurmd", slurm, LOG_BYTES) if slurm else ""
    return [int(job) for job in re.findall(r"\b(?:batch job |Launching batch JobId=|StepId=)(\d{1,8})\b", text)]
