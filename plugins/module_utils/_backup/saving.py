"""Taking one host's part of a backup, while jobs run."""

from __future__ import annotations

import pwd
import re
import time
from pathlib import Path
from typing import Any

from .._base.errors import TrimtabError
from .._base.machine import short_name
from .._slurm import controller, daemon, listing, state_folder
from .._slurm.hostlist import compress
from .._slurm.install import MARKER, Slurm
from .._slurmconf.config import Config
from .._transaction.store import Store
from . import files

# slurmctld writes a change to disk within 5 s.
SAVED_WITHIN = 6
UNITS = ("slurmdbd", "slurmctld", "slurmd")


def save_host(slurm: Slurm | None, target: Path, is_head: bool) -> dict[str, Any]:
    conf = slurm.conf if slurm else None
    accounting = files.accounting_conf(conf)
    about: dict[str, Any] = {
        "name": short_name(),
        "units": [unit for unit in UNITS if daemon.is_active(unit)],
        "accounting": accounting and str(accounting),
    }
    if not is_head:
        files.pack(target, files.worth_saving(None, accounting), None)
        return about
    if not slurm or not conf:
        raise TrimtabError("found no slurm.conf on the head node; set slurm_conf_path")
    with Store(conf).locked():
        if Store(conf).load()[1]:
            raise TrimtabError("a change of Slurm's configuration is open; let it end, or finish it with site.yml")
        return {**about, "cluster": _save_controller(slurm, Config.load(conf, slurm.version), accounting, target)}


def _save_controller(slurm: Slurm, config: Config, accounting: Path | None, target: Path) -> dict[str, Any]:
    state = config.state_location
    if not controller.answers(slurm):
        raise TrimtabError("slurmctld does not answer, and a backup has to record which jobs run; start it first")
    earlier = _placed(slurm)
    time.sleep(SAVED_WITHIN)
    if not state_folder.holds_state(state):
        raise TrimtabError(f"{state} holds no state of slurmctld's")
    files.pack(target, files.worth_saving(config, accounting), state)
    live, user = controller.live_config(slurm), config.slurm_user
    return {
        "name": live["clustername"],
        "taken": int(time.time()),
        "release": slurm.release,
        "provisioned": MARKER.exists(),
        "conf": str(config.path),
        "state": str(state),
        "user": [user, pwd.getpwnam(user).pw_uid],
        "controllers": [re.findall(r"[^()]+", entry) for entry in config.controllers],
        "port": int(live["slurmctldport"].partition("-")[0]),
        "accounted": "slurmdbd" in live.get("accountingstoragetype", ""),
        "nodes": compress(node["NodeName"] for node in controller.live_nodes(slurm)),
        "next_job": int(live["next_job_id"]),
        # Only these are sure to be running in the saved state.
        "running": dict(earlier.items() & _placed(slurm).items()),
    }


def _placed(slurm: Slurm) -> dict[str, str]:
    jobs = listing.squeue(slurm, ["JobID", "NodeList"], "--states=RUNNING,SUSPENDED,STOPPED")
    return {job["JobID"]: job["NodeList"] for job in jobs}
