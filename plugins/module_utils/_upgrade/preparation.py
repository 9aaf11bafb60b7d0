"""Gets one host ready for its turn: it surveys the host, fetches the packages and rehearses. It installs nothing."""

from __future__ import annotations

import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .._base.errors import TrimtabError
from .._base.module_exit import error_text
from .._base.systemd import unit_properties, work_at_risk
from .._change.store import Store
from .._packages import slurm as packages
from .._packages.ensure import SourceGetter, name_of
from .._packages.families import SLURM_PATTERNS
from .._packages.host import host_manager, refreshed_manager
from .._packages.manager import PackageManager, newness, require_specs, without_epoch
from .._slurm import daemon, state_folder
from .._slurm.client import Slurm
from .._slurm.discovery import find_slurm
from .._slurm.private_database import find_server
from .._slurm.sdiag import read_counters
from .._slurm.sql import Database
from .._slurm.stepd import job_releases
from .._slurm.twin import TwinUnavailableError
from .._slurmconf.config import Config
from .._slurmconf.releases import can_serve, parse_version, release_of_protocol
from .._slurmconf.slurmdbd import accounting_settings
from . import compatibility, controller, database, node_turn, staging, waiting_sruns
from .compatibility import Findings
from .host_actions import LAUNCH_SECONDS, waiting_daemons
from .progress import PREVIEW_DIR, UNFINISHED, WORK_DIR, Progress
from .swap import DAEMONS

# The real conversion may take this many times as long as its rehearsal, and this many seconds more.
CONVERSION_FACTOR, CONVERSION_MARGIN = 10, 1800
_WITHOUT_REHEARSAL = "To go on without a rehearsal, set upgrade_rehearse=false"


@dataclass(frozen=True)
class Request:
    """What the inventory asks of one host."""

    version: str
    conf: str = ""
    is_head: bool = False
    cluster: str = ""
    head_version: str = ""
    extra_packages: tuple[str, ...] = ()
    folder: str = ""  # For copies of the database and the state.
    rehearse: bool = True
    allow_reload: bool = False
    is_preview: bool = False

    @property
    def copies(self) -> Path:
        return Path(self.folder or WORK_DIR)


def prepare(request: Request, get_source: SourceGetter) -> dict[str, Any]:
    """Returns what the plan needs to know of this host. Whatever stands in the way is listed under `problems`."""
    survey: dict[str, Any] = {"old": "", "new": "", "daemons": []}
    findings = Findings()
    try:
        _prepare(request, get_source, survey, findings)
    except TwinUnavailableError as error:
        findings.problems.append(f"the controller's upgrade cannot be rehearsed: {error}. {_WITHOUT_REHEARSAL}")
    except (TrimtabError, OSError) as error:
        findings.problems.append(error_text(error))
    return {**survey, **asdict(findings)}


def _prepare(request: Request, get_source: SourceGetter, survey: dict[str, Any], findings: Findings) -> None:
    if UNFINISHED.exists():
        raise TrimtabError("an earlier upgrade of this host has not ended. A run without --check first finishes it")
    require_specs(request.extra_packages)
    slurm = find_slurm(Path(request.conf) if request.conf else None) or Slurm(Path("/usr/bin"), None)
    if not (slurm.bin_dir / "scontrol").exists() and not packages.installed_slurm(host_manager()):
        return  # site.yml has yet to give this host a Slurm.
    current = _installed_choice(slurm)
    daemons = [unit for unit in DAEMONS if daemon.is_active(unit) or unit in waiting_daemons()]
    survey.update(old=without_epoch(current.version), daemons=daemons, **_survey(request, slurm, daemons))
    if not _may_hop(request, survey):
        return  # The plan refuses it, and says how to get there.
    stage = staging.Stage(PREVIEW_DIR if request.is_preview else WORK_DIR)
    with refreshed_manager(get_source(), private=True) as manager:
        choice = staging.find_upgrade(manager, current, request.version)
        if not choice:
            return
        survey["new"] = without_epoch(choice.version)
        _check_daemons(slurm, daemons, findings)
        staging.require_space(WORK_DIR, staging.PACKAGES_BYTES, "the new and the old packages")
        _make_folder(WORK_DIR)
        _make_folder(stage.folder)
        survey["others"] = staging.fetch(manager, stage, choice, request.extra_packages)
        if request.rehearse and "slurmdbd" in daemons and not find_server():
            _borrow_server(manager, stage)
        progress = _plan_turn(request, slurm, manager, survey)
        _check_systemd(manager, progress, survey["others"], findings)
        _check_pmix(manager, survey["others"], findings)
        _save_old_packages(manager, stage, progress, findings)
        old_files = manager.files_of(packages.installed_slurm(manager))
    compatibility.inspect_host(slurm, stage, old_files, findings)
    if waiting := waiting_sruns.await_launches(slurm.bin_dir, LAUNCH_SECONDS):
        findings.warnings.append(
            f"{waiting_sruns.describe(waiting)}. If it still does at this host's turn, the run stops"
        )
    if progress.has_data:
        _make_room_for_copies(request, progress)
    if progress.is_primary:
        findings.problems += controller.restart_problems(slurm, Path(progress.conf))
    _rehearse(request, progress, stage, survey, findings)
    if not request.is_preview:
        progress.save_as_planned()


def _may_hop(request: Request, survey: dict[str, Any]) -> bool:
    """A host that has missed upgrades catches up with the controller in one hop, as it has no data to convert."""
    target, old = parse_version(request.version), parse_version(survey["old"])
    catches_up = old < target and request.head_version and parse_version(request.head_version) == target
    return can_serve(target, old) or bool(catches_up and "slurmdbd" not in survey["daemons"])


def _borrow_server(manager: PackageManager, stage: staging.Stage) -> None:
    """Where the database is on another host, this one has no server to rehearse with."""
    try:
        staging.borrow(manager, stage, manager.family.packages["mariadb-server"])
    except TrimtabError as error:
        raise TrimtabError(
            f"the rehearsal needs MariaDB's server, which could not be fetched: {error}\n{_WITHOUT_REHEARSAL}"
        ) from error


def _installed_choice(slurm: Slurm) -> packages.Choice:
    """Returns the maker and version of the host's Slurm, and raises unless the one in use is from those packages."""
    manager = host_manager()
    installed = packages.installed_slurm(manager)
    current = packages.installed_choice(manager.family, installed)
    scontrol = (slurm.bin_dir / "scontrol").resolve()
    if not current or (scontrol.exists() and scontrol not in map(Path.resolve, manager.files_of(installed))):
        raise TrimtabError(
            f"the Slurm in {slurm.bin_dir} is not from Debian's, SchedMD's, EPEL's or OpenHPC's packages, and Trimtab"
            " upgrades only those"
        )
    return current


def _survey(request: Request, slurm: Slurm, daemons: list[str]) -> dict[str, Any]:
    """Returns the releases of all that must still work with the new one: steps, nodes and other clusters."""
    found: dict[str, Any] = {"steps": {job: min(releases) for job, releases in job_releases().items()}}
    if "slurmdbd" in daemons:
        query = "SELECT name, rpc_version FROM cluster_table WHERE deleted=0 AND rpc_version>0 AND control_port>0"
        rows = Database(daemon.accounting_conf(slurm)).rows(query)
        others = ((name, protocol) for name, protocol in rows if name != request.cluster.lower())
        found["other_clusters"] = {name: release_of_protocol(int(protocol)) for name, protocol in others}
    if request.is_head and slurm.conf:
        controllers = slurm.ping().controllers
        if "slurmctld" not in daemons or not next(iter(controllers.values()), False):
            raise TrimtabError("the primary slurmctld must run here, under systemd, and it does not answer")
        if Store(slurm.conf).load()[1]:
            raise TrimtabError("a change of Slurm's configuration is open; let it end, or finish it with site.yml")
        live, counters, nodes = slurm.config(), read_counters(slurm), slurm.nodes()
        accounted = "slurmdbd" in live.get("accountingstoragetype", "")
        found["controller"] = {
            "controllers": len(controllers),
            "accounted": accounted,
            "slurmdbd_release": _slurmdbd_release(slurm) if accounted else "",
            "queue_room": int(live.get("maxdbdmsgs") or 0) - ((counters and counters.dbd_queue) or 0),
            "nodes": {
                node.name: {
                    "release": node.field("Version"),
                    "is_busy": node.is_busy,
                    "serves": not (node.is_out_of_service or node.is_not_responding),
                }
                for node in nodes
                if not node.is_powered_down
            },
            "order": [node.name for node in nodes],
            "reached": node_turn.nodes_reached_from(slurm),
            "powered_down": [node.name for node in nodes if node.is_powered_down],
        }
    return found


def _slurmdbd_release(slurm: Slurm) -> str:
    try:
        return slurm.with_timeout(daemon.SERVE_SECONDS).accounting.config().get("slurmdbd_version", "")
    except TrimtabError:
        return ""


def _check_daemons(slurm: Slurm, daemons: list[str], findings: Findings) -> None:
    conf = daemon.accounting_conf(slurm) if "slurmdbd" in daemons else None
    if conf and (backup := accounting_settings(conf).get("dbdbackuphost")):
        findings.problems.append(
            f"the backup slurmdbd on {backup} would take over the database in the middle of its conversion. Stop it,"
            f" and leave DbdBackupHost out of {conf} until the upgrade has ended"
        )
    if "slurmd" in daemons and unit_properties("slurmd", "KillMode")["KillMode"] not in ("process", "none"):
        findings.problems.append("stopping slurmd would kill its jobs. Set KillMode=process in slurmd's unit first")


def _check_systemd(manager: PackageManager, progress: Progress, changing: list[str], findings: Findings) -> None:
    """With a new C library, systemd has to execute itself anew before it can start a daemon that has its own user."""
    if manager.family.packages["libc"] not in changing:
        return
    units = [unit for unit in progress.daemons if unit_properties(unit, "User").get("User", "") not in ("", "root")]
    if units and not progress.allow_reload and (work := work_at_risk()):
        findings.problems.append(
            f"the C library changes too, so systemd must be renewed to start {' and '.join(units)}. That can cut {work}"
            " off from their GPUs. Wait until the host is idle, or set trimtab_allow_reload=true"
        )


def _check_pmix(manager: PackageManager, changing: list[str], findings: Findings) -> None:
    """Slurm's packages seldom depend on PMIx, but its plugin may hang on an older library than it was built with."""
    name = manager.family.packages["pmix"]
    if name in changing or not (installed := manager.installed(name).get(name)):
        return
    if any(newness(offer.version) > newness(installed.version) for offer in manager.offered([name]).get(name, ())):
        findings.warnings.append(
            f"a newer {name} is on offer. If the new Slurm was built with that, `srun --mpi=pmix` may hang on the one"
            " that is installed: name it in upgrade_packages, and run site.yml after the upgrade"
        )


def _make_folder(folder: Path) -> None:
    """The private database server runs as SlurmUser, who has to pass through the folder."""
    if not folder.exists():
        folder.mkdir(parents=True)
        folder.chmod(0o711)


def _plan_turn(request: Request, slurm: Slurm, manager: PackageManager, survey: dict[str, Any]) -> Progress:
    extra = [name_of(spec) for spec in request.extra_packages]
    touched = manager.installed(*SLURM_PATTERNS, *extra, *survey["others"])
    daemons = survey["daemons"]
    return Progress(
        old=survey["old"],
        new=survey["new"],
        daemons=daemons,
        bin_dir=str(slurm.bin_dir),
        extra_packages=extra,
        held=[name for name, package in touched.items() if package.held],
        enabled=[unit for unit in daemons if unit_properties(unit, "UnitFileState")["UnitFileState"] == "enabled"],
        is_primary=request.is_head,
        other_clusters=sorted(survey.get("other_clusters", ())),
        conf=str(slurm.conf or ""),
        copies=str(request.copies / f"before-{survey['new']}"),
        conversion_limit=database.REHEARSAL_SECONDS,
        allow_reload=request.allow_reload,
        edited_files=compatibility.edited_files(slurm, parse_version(survey["new"])),
    )


def _save_old_packages(manager: PackageManager, stage: staging.Stage, progress: Progress, findings: Findings) -> None:
    extra = manager.installed(*progress.extra_packages) if progress.extra_packages else {}
    try:
        manager.save_installed([*{**packages.installed_slurm(manager), **extra}.values()], stage.old)
    except TrimtabError as error:
        findings.problems.append(
            f"there would be no way back, as the installed packages cannot be saved: {error}\nPut them in"
            " slurm_package_source beside the new ones"
        )


def _make_room_for_copies(request: Request, progress: Progress) -> None:
    """Makes their folder, and raises if it is too small. A rehearsal needs more, and checks that itself."""
    _make_folder(request.copies)
    if "slurmdbd" in progress.daemons and not request.rehearse and (conf := daemon.accounting_conf(progress.slurm)):
        database.require_room(conf, request.copies, with_rehearsal=False)
    if progress.is_primary:
        _require_space_for_state(request, progress)


def _require_space_for_state(request: Request, progress: Progress) -> None:
    size = 0
    for entry in state_folder.contents(Config.load(Path(progress.conf)).state_location):
        for path in (entry, *entry.rglob("*")):
            with suppress(FileNotFoundError):  # The controller is at work.
                size += path.stat().st_blocks * 512
    staging.require_space(request.copies, 2 * size, "a copy of the state; upgrade_dir can name another folder")


def _rehearse(
    request: Request, progress: Progress, stage: staging.Stage, survey: dict[str, Any], findings: Findings
) -> None:
    if findings.problems or not request.rehearse:
        return
    slurm = progress.slurm
    if "slurmdbd" in progress.daemons and (conf := daemon.accounting_conf(slurm)):
        scratch = request.copies / "trimtab-rehearsal"
        shutil.rmtree(scratch, ignore_errors=True)  # A run that was killed has left it.
        _make_folder(scratch)
        try:
            survey["database"] = database.rehearse(slurm, conf, stage, scratch, request.cluster.lower())
        finally:
            shutil.rmtree(scratch)
        findings.warnings += [f"the new slurmdbd says: {line}" for line in survey["database"].pop("remarks")]
        progress.conversion_limit = survey["database"]["seconds"] * CONVERSION_FACTOR + CONVERSION_MARGIN
    if progress.is_primary:
        files = {Path(path): texts[1].encode() for path, texts in progress.edited_files.items()}
        survey["rehearsed_jobs"] = controller.rehearse(slurm, Path(progress.conf), stage, files, findings)
