"""The steps of a change that run on a host.

Each step is an object. The coordinator makes it and sends it to a host, where its `run` returns the answer.
"""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Generic, Optional, TypeVar

from .._base.errors import TrimtabError
from .._base.module_exit import error_text
from .._base.mounts import filesystem_of
from .._slurm import daemon, state_folder
from . import host_checks, new_nodes, proof
from .daemons import CONTROLLER
from .fingerprint import Fingerprint, config_fingerprint
from .local import LocalChange
from .new_nodes import Admission, Coverage
from .plan import Action, DaemonAction, HostPlan, HostReport, PlanSummary
from .planning import plan_for_controller, plan_for_other_host, takes_part
from .proof import Baseline
from .request import ChangeRequest, SlurmFiles
from .serialization import serializable
from .store import ClusterProgress
from .target import Target

Answer = TypeVar("Answer")

_STILL_OPEN = "another run's change is still open. If that run was interrupted, a real run first finishes or undoes it"


class WriteError(TrimtabError):
    """The controller failed while it wrote its files, so some of them may have to be put back."""


@dataclass(frozen=True)
class Host:
    """The host that a step runs on."""

    target: Target
    request: ChangeRequest
    check_mode: bool

    def take(self, step: Step[Answer]) -> Answer:
        if self.check_mode and not step.read_only:
            raise TrimtabError(f"the step {type(step).__name__} changes the host, so it cannot run in check mode")
        return step.run(self)

    def load_change(self) -> LocalChange:
        """Returns this run's change as the host has recorded it. Call it under the store's lock."""
        return LocalChange(self.target.slurm, self.target.path, self.target.store, self.request.run)

    def with_change(self, work: Callable[[LocalChange], Answer]) -> Answer | None:
        """Calls `work` under the store's lock, unless this host has no record of any change."""
        if not self.target.store.file.exists():
            return None
        with self.target.store.locked():
            return work(self.load_change())

    def has_open_change(self) -> bool:
        return self.target.store.load()[1] is not None

    def is_already_broken(self) -> bool:
        """Returns whether a slurmd runs here that cannot reach slurmctld, which may not have noticed yet."""
        slurm = self.target.slurm
        return bool(slurm and daemon.is_active("slurmd") and not slurm.is_up())


class Step(ABC, Generic[Answer]):
    """Something for a host to do, with the type of its answer."""

    # Only a step that is read-only may run in check mode.
    read_only: ClassVar[bool] = False

    @abstractmethod
    def run(self, host: Host) -> Answer:
        """Takes the step on this host."""


@serializable
@dataclass(frozen=True)
class ControllerPreview:
    """The answer of PlanController: what the controller would do."""

    report: HostReport
    # Of the controller's files, to compare the other hosts' with.
    fingerprint: Fingerprint
    has_waiting_nodes: bool = False


@serializable
@dataclass(frozen=True)
class PlanController(Step[Optional[ControllerPreview]]):
    """Works out the controller's plan, without the lease. Returns None if another run's change is open there."""

    read_only = True
    # False if the change is only to other hosts.
    takes_part: bool = True

    def run(self, host: Host) -> ControllerPreview | None:
        is_open = host.has_open_change()
        if is_open and not host.check_mode:
            return None
        if not self.takes_part:
            return ControllerPreview(HostReport(), Fingerprint())
        target, request = host.target, host.request
        plan = plan_for_controller(replace(target, rehearse=host.check_mode), request, check_mode=host.check_mode)
        if is_open:
            plan = replace(plan, summary=replace(plan.summary, warnings=[*plan.summary.warnings, _STILL_OPEN]))
        running = _running_on_controller(plan, request) if host.check_mode else []
        compares = isinstance(request.subject, SlurmFiles) and request.scope == "cluster" and target.path.exists()
        fingerprint = config_fingerprint(target.load()) if compares else Fingerprint()
        report = replace(plan.report(target.path), running=running)
        return ControllerPreview(report, fingerprint, compares and new_nodes.any_waiting(target.store))


@serializable
@dataclass(frozen=True)
class CheckHost(Step[HostReport]):
    """Works out another host's plan before anything is written. Raises if that host cannot take the change."""

    read_only = True
    controller: PlanSummary

    def run(self, host: Host) -> HostReport:
        plan = plan_for_other_host(
            host.target, host.request, self.controller, check_mode=host.check_mode, controller_has_written=False
        )
        # A file on shared storage will be written by the controller.
        own_writes = {path: write for path, write in plan.writes.items() if not filesystem_of(path).shared}
        report = replace(plan, writes=own_writes).report(host.target.path)
        return replace(
            report,
            # A change that an earlier run left open counts as work, since only WriteHost closes it.
            changed=report.changed or host.has_open_change(),
            running=_running(plan),
            already_broken=host.is_already_broken(),
        )


@serializable
@dataclass(frozen=True)
class FindSubmitter(Step[Optional[str]]):
    """Returns a user whose job Slurm accepts from this login host, or None if there is none."""

    def run(self, host: Host) -> str | None:
        slurm = host.target.slurm
        return proof.find_submitter(slurm, host.request.proof) if slurm else None


@serializable
@dataclass(frozen=True)
class ControllerWritten:
    """The answer of WriteController: what the controller has written, and what worked before that."""

    report: HostReport
    baseline: Baseline
    state_token: str | None = None


@serializable
@dataclass(frozen=True)
class WriteController(Step[ControllerWritten]):
    """Takes the lease, plans again now that no other run can interfere, sees what works, and writes the files."""

    # False if the change is only to other hosts. The controller then only holds the lease and proves the change.
    takes_part: bool = True
    others_have_work: bool = False
    # Whether slurmctld must load its files even if none of them changes.
    must_reload: bool = False
    # What Slurm calls each host that takes part in the change, and those of the nodes that are broken already.
    node_names: Mapping[str, str] = field(default_factory=dict)
    broken_nodes: Sequence[str] = ()
    # By login host, the user whose job was accepted there.
    submitters: Mapping[str, str] = field(default_factory=dict)
    earlier_munge_key: bytes | None = None

    def run(self, host: Host) -> ControllerWritten:
        target, request = host.target, host.request
        with target.store.locked():
            change = host.load_change()
            change.require_lease(request.take_over)
            if change.open:
                raise TrimtabError(
                    "another run was interrupted while this one waited for it. Run again, to end its change"
                )
            plan = self._plan(host)
            # In a cluster the controller opens a change even if it has no work, since that keeps other runs out.
            if request.scope != "cluster" and not plan.has_work:
                return ControllerWritten(plan.report(target.path), Baseline())
            baseline = self._capture_baseline(host, plan)
            self._require_all_hosts_for_munge(request, plan, baseline)
            running = _running_on_controller(plan, request)
            folder = None if plan.summary.blocked else plan.state_folder
            token = str(folder.path / f".trimtab-{uuid.uuid4().hex}") if folder else None
            progress = ClusterProgress(
                began_by=request.run, node_names=self.node_names, baseline=asdict(baseline), state_token=token
            )
            try:
                backup = change.begin(plan, running, progress)
                if folder and token:
                    state_folder.prepare(folder.path, folder.user)
                    Path(token).touch()
            except (TrimtabError, OSError) as error:
                raise WriteError(error_text(error)) from error
        report = replace(plan.report(target.path), opened=True, running=running, backup=str(backup) if backup else None)
        return ControllerWritten(report, baseline, token)

    def _plan(self, host: Host) -> HostPlan:
        if not self.takes_part:
            return HostPlan(daemons=())
        target = replace(host.target, consent=replace(host.target.consent, reload=self.must_reload))
        return plan_for_controller(target, host.request, check_mode=False, earlier_munge_key=self.earlier_munge_key)

    def _capture_baseline(self, host: Host, plan: HostPlan) -> Baseline:
        has_work = plan.has_work or (self.others_have_work and not plan.summary.blocked)
        if not host.target.slurm or not has_work or host.request.scope == "files":
            return Baseline()
        baseline = proof.capture_baseline(host.target.slurm, host.request.proof, self.broken_nodes)
        return replace(baseline, submitters=dict(self.submitters))

    def _require_all_hosts_for_munge(self, request: ChangeRequest, plan: HostPlan, baseline: Baseline) -> None:
        left_out = sorted({*baseline.nodes, *request.logins_outside_limit} - {*self.node_names.values()})
        if plan.summary.switches_munge_key and left_out:
            raise TrimtabError(
                f"a new munge key must reach all hosts at once, and this run lacks {', '.join(left_out[:8])}, where"
                " jobs would be lost. Include them, or drain them first; nothing was written"
            )


@serializable
@dataclass(frozen=True)
class WriteHost(Step[HostReport]):
    """Writes another host's files. It opens a change there if it has files to write or daemons that will reload."""

    controller: PlanSummary
    state_token: str | None

    def run(self, host: Host) -> HostReport:
        target = host.target
        if not takes_part(target, host.request, self.controller.bundle):
            return HostPlan().report(target.path)
        with target.store.locked():
            change = host.load_change()
            recovered = change.close_leftover()
            already_broken = host.is_already_broken()
            plan = plan_for_other_host(
                target, host.request, self.controller, check_mode=False, controller_has_written=True
            )
            if self.state_token and plan.is_backup_controller:
                host_checks.require_shared_state(Path(self.state_token))
            report = replace(plan.report(target.path, recovered=recovered), already_broken=already_broken)
            if not plan.has_work and self.controller.action == "none":
                return report
            running = _running(plan)
            backup = change.begin(plan, running)
        return replace(report, opened=True, running=running, backup=str(backup) if backup else None)


@serializable
@dataclass(frozen=True)
class ReloadController(Step[None]):
    """Has slurmctld load the change if it must, and records that only the proof is left."""

    action: Action
    # The keys whose values slurmctld must show afterwards.
    keys: Sequence[str]
    # The other hosts that have opened the change.
    open_on: Sequence[str] = ()
    # On a cluster whose nodes we list, the hosts that have the new list.
    coverage: Coverage | None = None

    def run(self, host: Host) -> None:
        host.with_change(lambda change: self._load(host.target, change))

    def _load(self, target: Target, change: LocalChange) -> None:
        slurm = target.slurm
        if slurm and self.action != "none":
            earlier_nodes = slurm.nodes() if self.coverage and slurm.is_up() else []
            change.reload_controller(self.action, self.keys)
            if self.coverage and earlier_nodes:
                new_nodes.hold(slurm, target.store, target.load(), earlier_nodes, self.coverage)
        change.record_stage("loaded", self.open_on)


@serializable
@dataclass(frozen=True)
class ReloadDaemons(Step[list[str]]):
    """Reloads a host's other daemons, or restarts those in `restart`. Returns those that were restarted."""

    action: DaemonAction
    restart: frozenset[str]

    def run(self, host: Host) -> list[str]:
        return host.with_change(lambda change: change.reload_daemons(self.restart, self.action)) or []


@serializable
@dataclass(frozen=True)
class ProveSubmitting(Step[None]):
    """Raises unless Slurm still accepts a job from this login host, as it did from `user` before the change."""

    user: str

    def run(self, host: Host) -> None:
        if host.target.slurm:
            proof.prove_submitting(host.target.slurm, host.request.proof, self.user)


@serializable
@dataclass(frozen=True)
class Prove(Step[list[str]]):
    """Raises unless all that worked before the change still works. Returns warnings."""

    baseline: Baseline
    broken_nodes: Sequence[str]
    # The one node that has the change so far, if the others have not.
    canary: str | None = None
    # The nodes that took part, if the topology that was asked for must be in force on them by now.
    topology_nodes: Sequence[str] | None = None

    def run(self, host: Host) -> list[str]:
        slurm, subject, options = host.target.slurm, host.request.subject, host.request.proof
        if not slurm:
            return []
        warnings = proof.prove(slurm, options, self.baseline, self.broken_nodes, self.canary)
        if self.topology_nodes is not None and isinstance(subject, SlurmFiles) and subject.leaves:
            nodes = set(self.topology_nodes) - set(self.broken_nodes)
            proof.prove_topology(slurm, options, self.baseline, subject.leaves, nodes)
        if not self.canary:  # Hosts commit from now on, so the next run must not roll the change back.
            host.with_change(lambda change: change.record_stage("proved"))
        return warnings


@serializable
@dataclass(frozen=True)
class Commit(Step[Fingerprint]):
    """Makes a host's change final. Returns the fingerprint of its files, so that the run's next change may skip it."""

    state_token: str | None = None

    def run(self, host: Host) -> Fingerprint:
        _remove_state_token(self.state_token)
        host.with_change(LocalChange.commit)
        with suppress(OSError, TrimtabError):
            return config_fingerprint(host.target.load())
        return Fingerprint()


@serializable
@dataclass(frozen=True)
class AdmitNewNodes(Step[Admission]):
    """Puts those new nodes into service whose addresses all hosts now have."""

    coverage: Coverage

    def run(self, host: Host) -> Admission:
        target = host.target
        if not target.slurm or not new_nodes.any_waiting(target.store) or not target.slurm.is_up():
            return Admission()
        with target.store.locked():
            return new_nodes.admit(target.slurm, target.store, target.load(), self.coverage)


@serializable
@dataclass(frozen=True)
class RestoreFiles(Step[bool]):
    """Puts a host's earlier files back. Returns whether there were any."""

    state_token: str | None = None

    def run(self, host: Host) -> bool:
        _remove_state_token(self.state_token)
        return bool(host.with_change(LocalChange.restore_files))


@serializable
@dataclass(frozen=True)
class RecoverDaemons(Step[bool]):
    """Leaves a host's daemons as they were found. Returns whether the change had touched any."""

    # The controller's change stays open until the whole rollback is done, and CloseUndone then closes it.
    closes: bool

    def run(self, host: Host) -> bool:
        try:
            return bool(host.with_change(LocalChange.recover_daemons))
        finally:
            if self.closes:
                host.with_change(LocalChange.close_undone)


@serializable
@dataclass(frozen=True)
class CloseUndone(Step[bool]):
    """Closes the controller's change after a rollback, which lets the next run in. Returns False."""

    def run(self, host: Host) -> bool:
        host.with_change(LocalChange.close_undone)
        return False


@serializable
@dataclass(frozen=True)
class ResumeNodes(Step[bool]):
    """Resumes the nodes and releases the jobs that a failed change has stopped. Returns False, as no file changes."""

    baseline: Baseline
    broken_nodes: Sequence[str]

    def run(self, host: Host) -> bool:
        if host.target.slurm:
            proof.resume_after_rollback(host.target.slurm, self.baseline, self.broken_nodes)
        return False


def _running(plan: HostPlan) -> list[str]:
    """Returns those of the plan's daemons that run on this host."""
    return [unit for unit in plan.daemons if daemon.is_active(unit)]


def _running_on_controller(plan: HostPlan, request: ChangeRequest) -> list[str]:
    """Like `_running`, but with CONTROLLER for the primary slurmctld, which may run without systemd."""
    if request.scope == "files":
        return []
    running = _running(plan)
    if "slurmctld" not in plan.daemons:
        return running
    # A restart is only planned for a controller that systemd runs, or for one that is not up yet.
    is_up = "slurmctld" in running or plan.summary.action != "restart"
    return [unit for unit in running if unit != "slurmctld"] + ([CONTROLLER] if is_up else [])


def _remove_state_token(token: str | None) -> None:
    if token:
        with suppress(OSError):
            Path(token).unlink()
