"""The facts that the playbooks need about a host before they change it."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .._base import machine
from .._base.errors import TrimtabError
from .._base.mounts import read_mounts
from .._base.state import STATE_DIR, load_state
from .._base.systemd import enabled_and_active, systemd_is_running
from .._change import script_swap as hook_swap
from .._change.fingerprint import host_fingerprint
from .._change.ledger import digest
from .._change.store import Store
from .._hardware.gpus import find_gpus
from .._packages.facts import package_facts
from .._probe.users import busy_stand_ins
from .._site.facts import site_facts
from .._slurm import daemon, database_identity, state_folder
from .._slurm.client import Slurm
from .._slurm.discovery import PROVISIONED_MARKER, find_slurm, is_configless
from .._slurm.node_name import slurmd_node_name
from .._slurm.slurmd import detected_hardware
from .._slurmconf.config import Config
from .._slurmconf.hook_paths import HOOK_DIR
from .._slurmconf.slurmdbd import ACCOUNTING_CONF
from .._topology.infiniband import adapters
from . import cluster

# The hardware of each provisioned node, kept on the head for the runs that do not reach that node.
KNOWN_NODES = STATE_DIR / "nodes.json"
KNOWN_NODES_FORMAT = 1
# Signs of our optional parts, so that a run spends no task on removing what is not there.
# Most are spelt out, as importing their owners would cost every host time in every run. A test compares them.
PARTS = {
    "command": Path("/usr/local/bin/trimtab"),
    "hook": Path(HOOK_DIR),
    "tagger": Path("/usr/local/lib/trimtab-tagger"),
    "replaced_hooks": hook_swap.SAVED,
    "liveness": Path("/etc/trimtab/liveness.json"),
    "cost": Path("/etc/trimtab/cost.json"),
    "daily_status": Path("/etc/trimtab/daily-status.json"),
    "unfinished_restore": Path("/etc/trimtab-restoring"),
    "unfinished_upgrade": Path("/var/lib/trimtab-upgrade/unfinished.json"),
    "pam_slurm_adopt": Path("/etc/pam.d/trimtab-slurm-adopt"),
}


def gather_host_facts(
    conf: Path | None, *, is_controller: bool, live: bool, users: Sequence[str] = ()
) -> dict[str, Any]:
    """Returns this host's facts, and on a controller also the cluster's.

    `live` also asks the running controller, and `users` names further accounts whose uids are wanted.
    """
    slurm = find_slurm(conf)
    path = slurm.conf if slurm else None
    if conf and not (path and path.exists()) and not PROVISIONED_MARKER.exists():
        raise TrimtabError(f"slurm_conf_path is {conf}, but " + ("that is missing" if slurm else "Slurm was not found"))
    # An accounting host needs no slurm.conf, and may serve other clusters with its munge key.
    in_use = bool(path) or ACCOUNTING_CONF.exists() or any(map(_runs, ("slurmctld", "slurmd", "slurmdbd", "sackd")))
    gpus = find_gpus()
    facts: dict[str, Any] = {
        "hostname": machine.short_name(),
        "slurmd_name": slurmd_node_name(),
        "addresses": machine.addresses(),
        "python": sys.executable,
        "os": machine.os_release(),
        "is_ec2": machine.is_ec2(),
        "systemd": systemd_is_running(),
        "systemd_version": machine.systemd_version() if systemd_is_running() else None,
        "cgroup_v2": Path("/sys/fs/cgroup/cgroup.controllers").exists(),
        "mode": "provisioned" if PROVISIONED_MARKER.exists() else "adopted" if in_use else "bare",
        **package_facts(),
        "services": enabled_and_active("munge", "slurmctld", "slurmd") if systemd_is_running() else [],
        "parts": [name for name, sign in PARTS.items() if sign.exists()],
        "hardware": _hardware(slurm),
        "gpus": [{**asdict(gpu), "usable": bool(gpu.device and Path(gpu.device).exists())} for gpu in gpus],
        "busy_stand_ins": busy_stand_ins(),
        "infiniband": adapters(),
        "mounts": [asdict(mount) for mount in read_mounts() if mount.shared],
        "slurm": {"release": slurm and slurm.release, "conf": path and str(path)},
    }
    config = None
    if slurm and path and path.exists():
        ledger, unsettled = Store(path).committed()
        try:
            config = Config.load(path, slurm.version, unsettled)
            facts["slurm"].update(_config_facts(config, facts))
        except TrimtabError as error:
            # An audit reports a broken copy, and on our own nodes mirroring repairs it.
            if is_controller or (facts["mode"] == "adopted" and not live):
                raise
            facts["slurm"]["error"] = str(error)
        if is_controller and config:
            facts["cluster"] = cluster.facts_from_files(config, ledger, facts["addresses"])
            facts["cluster"]["size"] = cluster.node_count(slurm, config)
            # A running controller's folder is not listed, so that slow shared storage costs nothing.
            facts["cluster"]["has_state"] = _runs("slurmctld") or bool(state_folder.contents(config.state_location))
            facts["cluster"].update({"live": cluster.in_force(slurm, config, HOOK_DIR)} if live else {})
    users = ["slurm", *users, *(setting.value for setting in (config.all("SlurmUser") if config else ()))]
    facts["fingerprint"] = host_fingerprint(config)
    facts["site"] = site_facts(slurm, config if is_controller else None, gpus)
    facts["uids"] = machine.uids(users)
    if PROVISIONED_MARKER.exists() and {"slurmdbd", "mariadb-server"} & {*facts["packages"]}:
        facts["accounting"] = database_identity.facts(has_server="mariadb-server" in facts["packages"])
    if is_controller:
        facts["known_nodes"] = (load_state(KNOWN_NODES, KNOWN_NODES_FORMAT) or {}).get("hosts", {})
    return facts


def _runs(unit: str) -> bool:
    return systemd_is_running() and daemon.is_active(unit)


def _hardware(slurm: Slurm | None) -> dict[str, int]:
    """Returns the CPUs and memory, as our slurmd counts them once it is installed, since it drains a node with less."""
    if slurm and PROVISIONED_MARKER.exists() and Path(slurm.program("slurmd")).exists():
        return detected_hardware(slurm)
    return {"CPUs": os.cpu_count() or 1, "RealMemory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20}


def _config_facts(config: Config, facts: dict[str, Any]) -> dict[str, Any]:
    """Returns the facts about this host's copy of slurm.conf."""
    by_name = (name for name, node in config.nodes.items() if node.get("NodeHostname", name) == facts["hostname"])
    by_address = (name for name, node in config.nodes.items() if node.get("NodeAddr") in facts["addresses"])
    return {
        "configless": is_configless(config.path),
        "digest": digest(b"\0".join(config.files.values())),
        "names_our_hook": any(statement.value.startswith(f"{HOOK_DIR}/") for statement in config.statements),
        "node_name": next(by_name, None) or next(by_address, None),
    }
