"""Decides which step each host takes in each phase of a change, so that all hosts change or none does.

phases.py has the order. A phase runs either once, for the controller, or once for each host. A host that fails before
the commit only records its failure, and the controller's next phase then fails for all of them.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Protocol

from .._base.errors import TrimtabError
from .._slurmconf.wording import host_range
from .daemons import CONTROLLER
from .effects import SLURMCTLD_AND_SLURMD
from .host_steps import (
    AdmitNewNodes,
    Answer,
    CheckHost,
    CloseUndone,
    Commit,
    ControllerPreview,
    FindSubmitter,
    PlanController,
    Prove,
    ProveSubmitting,
    RecoverDaemons,
    ReloadController,
    ReloadDaemons,
    RestoreFiles,
    ResumeNodes,
    Step,
    WriteController,
    WriteHost,
)
from .journal import Journal
from .new_nodes import Admission, Coverage
from .outcome import SKIPPED, HostSummary, Outcome, group_by_cause
from .plan import ClusterPlan, DaemonAction, HostProgress, HostReport
from .recovery import FindOpenChange, TakeOver, must_be_undone, require_within_limit
from .request import ChangeRequest, HookScripts, MungeKey, SlurmFiles


class Connection(Protocol):
    """The way to one host: to the controller in its own phases, and otherwise to the host that the phase runs for."""

    def send(self, step: Step[Answer], request: ChangeRequest) -> Answer:
        """Has the host take a step. Raises TrimtabError if the step fails."""

    def conf_path(self) -> str | None:
        """Returns the host's slurm.conf, if that is known."""


class Coordinator:
    """Takes one phase of a change. A new one is made for each phase, from what the journal has."""

    def __init__(self, plan: ClusterPlan, journal: Journal, connection: Connection, *, check_mode: bool) -> None:
        self.plan = plan
        self._journal = journal
        self._connection = connection
        self._check_mode = check_mode

    # Planning and checking. Nothing is written yet.

    def plan_change(self, is_up_to_date: Callable[[str, ControllerPreview], bool]) -> Outcome:
        """Starts a change: asks the controller what it would do, and chooses the other hosts to check.

        `is_up_to_date` tells, without contacting a host, whether it is known to have the controller's files.
        """
        plan, subject = self.plan, self.plan.request.subject
        self._journal.clear()
        preview = self._send_to_controller(PlanController(self._controller_takes_part()))
        if not preview:
            return self.plan_recovery(then_change=True)
        plan.controller, plan.has_waiting_nodes = preview.report, preview.has_waiting_nodes
        plan.hosts_to_check = self._choose_hosts_to_check(preview, is_up_to_date)
        self._journal.save_plan(plan)
        names_scripts = isinstance(subject, HookScripts) and bool(subject.scripts)
        has_work = bool(plan.controller.changed or plan.hosts_to_check or plan.has_waiting_nodes or names_scripts)
        summary = None if has_work else HostSummary.of(plan.controller)
        return Outcome(has_work=has_work, pending=plan.controller.plan.pending, summary=summary)

    def plan_recovery(self, *, then_change: bool = False) -> Outcome:
        """Waits for the change that is open on the controller, or takes it up if its run was interrupted.

        With `then_change`, the request's own change follows if there is none to take up.
        """
        plan = self.plan
        self._journal.clear()
        plan.interrupted = self._send_to_controller(TakeOver())
        if interrupted := plan.interrupted:
            require_within_limit(interrupted, plan.controller_host, {*plan.outside_limit})
            plan.controller, plan.baseline = interrupted.controller, interrupted.baseline
            plan.state_token = interrupted.state_token
        else:
            plan.has_waited = True
        self._journal.save_plan(plan)
        return Outcome(has_work=bool(interrupted) or then_change)

    def _controller_takes_part(self) -> bool:
        """slurm.conf and the munge key are read from the controller, even if --limit has left it out."""
        plan = self.plan
        return plan.controller_host in plan.node_names or isinstance(plan.request.subject, (SlurmFiles, MungeKey))

    def _choose_hosts_to_check(
        self, preview: ControllerPreview, is_up_to_date: Callable[[str, ControllerPreview], bool]
    ) -> list[str]:
        """Returns the hosts to ask before anything is written. The rest are up to date, or only get a plain edit."""
        request, others, summary = self.plan.request, self.plan.other_hosts, preview.report.plan
        if summary.blocked:
            return []
        if not isinstance(request.subject, SlurmFiles) or request.is_revert:
            return others
        if preview.report.changed:
            requires_files = summary.bundle and summary.bundle.required
            return others if self._check_mode or summary.stale or requires_files else []
        return [host for host in others if not is_up_to_date(host, preview)]

    def check_host(self, host: str) -> Outcome:
        """Asks a host whether it can take the change, and sees whether a login host can submit a job now.

        In check mode, shows what the host would write.
        """
        plan = self.plan
        if plan.interrupted:
            return self._find_open_change(host)
        report = None
        if host in plan.hosts_to_check:
            report = self._send_or_record_failure(host, CheckHost(plan.controller.plan))
            if not report:
                return Outcome()
            self._journal.save_progress(host, HostProgress(checked=report))
        will_change = plan.controller.changed or plan.has_waited or (report and report.changed)
        if will_change and host in plan.login_hosts and host != plan.controller_host and not self._check_mode:
            submitter = self._send_or_record_failure(host, FindSubmitter())
            self._journal.save_progress(host, replace(self._journal.load_progress(host), submitter=submitter))
            return Outcome()
        if not report or not self._check_mode:
            return Outcome() if report else SKIPPED
        restarted = (plan.controller.plan.restart | report.plan.restart).intersection(report.running)
        return replace(Outcome.showing(report), summary=HostSummary.of(report, sorted(restarted)))

    def _find_open_change(self, host: str) -> Outcome:
        """Finds a host's part of the interrupted change, and counts it as written."""
        if host == self.plan.controller_host:
            return SKIPPED
        self._journal.save_progress(host, HostProgress(written=self._send_to_host(host, FindOpenChange())))
        return Outcome()

    # Applying.

    def write_controller(self) -> Outcome:
        """Takes the lease, sees what works now, and writes the controller's files. Check mode only shows them."""
        plan = self.plan
        others = self._progress_of_others()
        if plan.interrupted:
            if must_be_undone(plan.interrupted, {host: each.written for host, each in others.items() if each.written}):
                plan.failure = ""
                self._journal.save_plan(plan)
            return Outcome(has_work=True)
        self._raise_host_failures("Nothing was written.")
        checked = {host: each.checked for host, each in others.items() if each.checked}
        self._require_scripts_exist([plan.controller, *checked.values()])
        outdated = {host: report for host, report in checked.items() if report.changed}
        if self._check_mode or not (plan.controller.changed or plan.has_waited or outdated):
            return replace(Outcome.showing(plan.controller), has_work=False)

        step = WriteController(
            takes_part=self._controller_takes_part(),
            others_have_work=bool(outdated or plan.has_waited),
            must_reload=not plan.request.controller_outside_limit
            and self._any_gets_file_beside_conf(outdated.values()),
            node_names=plan.node_names,
            broken_nodes=self._broken_nodes(),
            submitters={host: each.submitter for host, each in others.items() if each.submitter},
            earlier_munge_key=self._earlier_munge_key(outdated.values()),
        )
        try:
            written = self._send_to_controller(step)
        except TrimtabError:
            self.restore_controller_files()
            self.recover_controller()
            self._close_undone()
            raise
        plan.controller, plan.baseline, plan.state_token = written.report, written.baseline, written.state_token
        if not plan.controller.plan.blocked:
            plan.hosts_to_write = plan.other_hosts if plan.controller.changed or plan.has_waited else list(outdated)
        plan.canary = self._choose_canary(outdated.values())
        self._journal.save_plan(plan)
        return replace(Outcome.showing(plan.controller), has_work=True)

    def _require_scripts_exist(self, reports: Iterable[HostReport]) -> None:
        """Raises if a script to replace is on none of the hosts, since its path is then probably misspelt."""
        subject = self.plan.request.subject
        if not isinstance(subject, HookScripts) or subject.limited:
            return
        absent = [set(report.plan.absent_scripts) for report in reports if report.plan.absent_scripts is not None]
        if absent and (nowhere := set.intersection(*absent)):
            raise TrimtabError(f"slurm_hooks_replace names {min(nowhere)}, which none of these hosts has.")

    def _any_gets_file_beside_conf(self, outdated: Iterable[HostReport]) -> bool:
        """Such a file was edited by hand on the controller, so slurmctld may not have loaded it either."""
        bundle = self.plan.controller.plan.bundle
        names = bundle.files.keys() if bundle else ()
        return any(path.rpartition("/")[2] in names for report in outdated for path in report.changed_files)

    def _earlier_munge_key(self, outdated: Iterable[HostReport]) -> bytes | None:
        """Returns the key that most of the other hosts still use, which a rollback gives back to the controller."""
        new_key = self.plan.controller.plan.munge_key
        keys = Counter(key for report in outdated if (key := report.plan.munge_key) and key != new_key)
        return keys.most_common(1)[0][0] if keys else None

    def _choose_canary(self, outdated: Iterable[HostReport]) -> str | None:
        """Returns the host that gets the change first: the one where a job has just run, or else any in service."""
        plan, baseline = self.plan, self.plan.baseline
        summaries = [report.plan for report in outdated]
        if plan.controller.changed_files or plan.controller.plan.drift:
            summaries.append(plan.controller.plan)
        can_be_tried = any(each.touches_nodes for each in summaries) and all(each.may_differ for each in summaries)
        if len(baseline.nodes) < 2 or not can_be_tried:
            return None
        hosts = {plan.node_names[host]: host for host in plan.hosts_to_write}
        return next((hosts[node] for node in (baseline.node, *baseline.nodes) if node and node in hosts), None)

    def write_canary(self, host: str) -> Outcome:
        """Writes the canary's files, and has its slurmd load them."""
        if host != self.plan.canary:
            return SKIPPED
        outcome = self.write_host(host)
        if self._journal.load_progress(host).written:
            self._reload_daemons(host, "reload")
        return outcome

    def prove_canary(self) -> Outcome:
        """Runs a job on the canary."""
        plan = self.plan
        if not plan.canary:
            return SKIPPED
        ending = f"The change was tried on {plan.canary} alone."
        self._raise_host_failures(ending)
        try:
            self._send_to_controller(Prove(plan.baseline, self._broken_nodes(), canary=plan.node_names[plan.canary]))
        except TrimtabError as error:
            raise TrimtabError(f"{error}\n{ending}") from error
        return Outcome()

    def write_host(self, host: str) -> Outcome:
        """Writes a host's files, unless it was the canary."""
        progress = self._journal.load_progress(host)
        if host not in self.plan.hosts_to_write or progress.written:
            return SKIPPED
        report = self._send_or_record_failure(host, WriteHost(self.plan.controller.plan, self.plan.state_token))
        if not report:
            return Outcome()
        self._journal.save_progress(host, replace(progress, written=report))
        return Outcome.showing(report)

    def reload_controller(self) -> Outcome:
        """Has slurmctld load the change, and reads the values back."""
        self._raise_host_failures()
        summary = self.plan.controller.plan
        if self.plan.interrupted or not self.plan.controller.opened:
            return SKIPPED
        open_on = [host for host, each in self._progress_of_others().items() if each.written and each.written.opened]
        self._send_to_controller(ReloadController(summary.action, summary.keys_to_confirm, open_on, self._coverage()))
        return Outcome(changed=summary.action != "none")

    def reload_daemons(self, host: str) -> Outcome:
        """Reloads or restarts a host's daemons other than the primary slurmctld."""
        if self._is_proved():
            return SKIPPED
        return self._reload_daemons(host, "reload" if self.plan.interrupted else self.plan.controller.plan.action)

    def _reload_daemons(self, host: str, action: DaemonAction) -> Outcome:
        plan = self.plan
        report = plan.controller if host == plan.controller_host else self._journal.load_progress(host).written
        if not report or not report.opened or plan.request.scope == "files":
            return SKIPPED
        if not (set(report.running) - {CONTROLLER} or report.plan.restart):
            return SKIPPED
        # Only these daemons restart for the controller's reasons.
        restart = report.plan.restart | (plan.controller.plan.restart & SLURMCTLD_AND_SLURMD)
        restarted = self._send_or_record_failure(host, ReloadDaemons(action, restart)) or []
        self._journal.save_progress(host, replace(self._journal.load_progress(host), restarted=restarted))
        return Outcome(changed=bool(restarted))

    def prove_login_host(self, host: str) -> Outcome:
        """Checks that a login host can still submit a job."""
        user = self.plan.baseline.submitters.get(host)
        if not user or self._is_proved() or self._journal.load_progress(host).failure:
            return SKIPPED
        self._send_or_record_failure(host, ProveSubmitting(user))
        return Outcome()

    def prove(self) -> Outcome:
        """Checks that the nodes register, and that a user's job runs."""
        self._raise_host_failures()
        plan, summary = self.plan, self.plan.controller.plan
        if plan.baseline.answers and not self._is_proved():
            topology_is_written = not (plan.interrupted or summary.blocked) and "TopologyPlugin" not in summary.withheld
            nodes = list(plan.node_names.values()) if topology_is_written else None
            step = Prove(plan.baseline, self._broken_nodes(), topology_nodes=nodes)
            plan.proof_warnings = self._send_to_controller(step)
            self._journal.save_plan(plan)
        return Outcome()

    def _is_proved(self) -> bool:
        """Returns whether an earlier run was interrupted after its proof, so that only the commit is left."""
        return self.plan.interrupted is not None and self.plan.interrupted.stage == "proved"

    # Committing.

    def commit_host(self, host: str) -> Outcome:
        """Makes the change final on a host other than the controller."""
        progress = self._journal.load_progress(host)
        if not progress.written or not progress.written.opened or self.plan.failure is not None:
            return SKIPPED
        fingerprint = self._send_to_host(host, Commit())
        summary = None if self.plan.interrupted else HostSummary.of(progress.written, progress.restarted)
        return Outcome(summary=summary, fingerprint=fingerprint)

    def commit_controller(self) -> Outcome:
        """Makes the change final on the controller, which lets the next run in, and reports what is pending."""
        plan, report = self.plan, self.plan.controller
        if report.opened and plan.failure is None:
            self._send_to_controller(Commit(plan.state_token))
        if plan.interrupted:
            return Outcome.of_recovery(plan.failure)
        restarted = set(self._journal.load_progress(plan.controller_host).restarted)
        if report.plan.action == "restart":
            restarted.add("slurmctld")
        if self._check_mode:
            restarted |= report.plan.restart.intersection(report.running)
        summary = HostSummary.of(report, sorted(restarted), [*plan.proof_warnings, *self._limit_warnings()])
        admission = self._admit_new_nodes()
        if admission.admitted:
            put_in = f"{host_range(admission.admitted)} put into service, now that every host has the address"
            summary = replace(summary, changes=[*summary.changes, put_in])
        pending = [*report.plan.pending, *self._pending_only_on_others(), *admission.pending]
        return Outcome(changed=bool(admission.admitted), summary=summary, pending=pending)

    def _admit_new_nodes(self) -> Admission:
        plan, coverage = self.plan, self._coverage()
        may_be_waiting = plan.has_waiting_nodes or plan.controller.plan.action != "none"
        if not coverage or not may_be_waiting or self._check_mode or plan.controller.plan.blocked:
            return Admission()
        return self._send_to_controller(AdmitNewNodes(coverage))

    def _coverage(self) -> Coverage | None:
        """Returns which hosts have the controller's files, or None unless we keep the cluster's list of nodes."""
        plan, bundle = self.plan, self.plan.controller.plan.bundle
        if not bundle or bundle.mirror is None:
            return None
        to_write, to_check = {*plan.hosts_to_write}, {*plan.hosts_to_check}
        reached = [
            host
            for host, progress in self._progress_of_others().items()
            if progress.written or (host not in to_write and (progress.checked or host not in to_check))
        ]
        names = [plan.node_names[host] for host in reached]
        return Coverage([*reached, *names, plan.controller_host, bundle.cluster.controllers[0]], plan.login_hosts)

    def _limit_warnings(self) -> list[str]:
        """Returns a warning if slurmctld has passed its reconfigure on to nodes that --limit leaves out."""
        plan = self.plan
        others = sorted({*plan.baseline.nodes} - {*plan.node_names.values()})
        if not plan.outside_limit or not others or plan.controller.plan.action != "reconfigure":
            return []
        return [
            f"--limit left out {host_range(others)}. slurmd there has reloaded its old files, and gets the new ones"
            " when you run again without --limit"
        ]

    def _pending_only_on_others(self) -> list[str]:
        hosts = defaultdict(list)
        for host, progress in self._progress_of_others().items():
            if report := progress.written or progress.checked:
                for sentence in report.plan.pending:
                    hosts[sentence].append(host)
        on_controller = self.plan.controller.plan.pending
        return [f"{text} (on {host_range(names)})" for text, names in hosts.items() if text not in on_controller]

    # Rolling back. A failure here is recorded, and the other hosts go on.

    def record_failure(self, error: TrimtabError) -> None:
        """Records why the change must be rolled back."""
        self.plan.failure = str(error)
        self._journal.save_plan(self.plan)

    def restore_controller_files(self) -> Outcome:
        return self._roll_back_controller(RestoreFiles(self.plan.state_token))

    def restore_host_files(self, host: str) -> Outcome:
        return self._roll_back_host(host, RestoreFiles(), is_last_step=False)

    def recover_controller(self) -> Outcome:
        return self._roll_back_controller(RecoverDaemons(closes=False))

    def recover_host(self, host: str) -> Outcome:
        return self._roll_back_host(host, RecoverDaemons(closes=True), is_last_step=True)

    def finish_rollback(self) -> Outcome:
        """Returns the nodes to service, and raises the cause of the rollback.

        The rollback of an earlier run's change raises only if it fails, since this run's own change is still to come.
        """
        plan = self.plan
        self._roll_back_controller(ResumeNodes(plan.baseline, self._broken_nodes()))
        self._close_undone()
        if not plan.interrupted:
            raise TrimtabError(f"{plan.failure or 'the change failed'}\n\n{self.describe_rollback()}")
        if self._rollback_faults():
            raise TrimtabError(f"an earlier run was interrupted in the middle of a change.\n{self.describe_rollback()}")
        return Outcome()

    def _close_undone(self) -> None:
        """Closes the controller's change, unless the rollback has failed somewhere and the next run is to try again.

        That run closes it as soon as the controller's files are back, since its own change may be what fixes a daemon.
        """
        if self.plan.interrupted or not self._rollback_faults():
            self._roll_back_controller(CloseUndone())

    def _rollback_faults(self) -> dict[str, str]:
        """Returns why each host that may have changed is not rolled back."""
        plan = self.plan
        faults = {plan.controller_host: plan.rollback_failure} if plan.rollback_failure else {}
        for host, progress in self._progress_of_others().items():
            if progress.may_have_changed and not progress.rolled_back:
                faults[host] = progress.rollback_failure or "it could not be reached"
        return faults

    def describe_rollback(self) -> str:
        """Returns the sentence that tells the admin whether the rollback has worked."""
        plan, faults = self.plan, self._rollback_faults()
        if plan.request.scope != "cluster":
            return f"Undoing the change failed too: {plan.rollback_failure}" if faults else "The change was undone."
        if not faults:
            return "The configuration is as it was before this change."
        advice = (
            f"The change was undone, but {host_range(faults)} may not match the other hosts. Fix this, and run again:"
        )
        return f"{advice}\n{group_by_cause(faults)}"

    def _roll_back_controller(self, step: Step[bool]) -> Outcome:
        plan = self.plan
        try:
            return Outcome(changed=self._send_to_controller(step))
        except TrimtabError as error:
            plan.rollback_failure = plan.rollback_failure or str(error)
            self._journal.save_plan(plan)
            return Outcome()

    def _roll_back_host(self, host: str, step: Step[bool], *, is_last_step: bool) -> Outcome:
        progress = self._journal.load_progress(host)
        if host == self.plan.controller_host or progress.rollback_failure or not progress.may_have_changed:
            return SKIPPED
        try:
            changed = self._send_to_host(host, step)
        except TrimtabError as error:
            self._journal.save_progress(host, replace(progress, rollback_failure=str(error)))
            return Outcome()
        self._journal.save_progress(host, replace(progress, rolled_back=is_last_step))
        return Outcome(changed=changed)

    # What the phases share.

    def _progress_of_others(self) -> Mapping[str, HostProgress]:
        return {host: self._journal.load_progress(host) for host in self.plan.other_hosts}

    def _broken_nodes(self) -> list[str]:
        """Returns the nodes that need not work after the change, as they did not before it or have left the run."""
        plan = self.plan
        if plan.interrupted:
            return [node for host, node in plan.interrupted.node_names.items() if host not in plan.node_names]
        return [
            plan.node_names[host]
            for host, progress in self._progress_of_others().items()
            if any(report and report.already_broken for report in (progress.checked, progress.written))
        ]

    def _raise_host_failures(self, ending: str = "") -> None:
        """Raises if any host has recorded a failure."""
        hosts = [self.plan.controller_host, *self.plan.other_hosts]
        failures = {host: failure for host in hosts if (failure := self._journal.load_progress(host).failure)}
        if not failures:
            return
        if self.plan.request.scope != "cluster":  # There is only one host, so it need not be named.
            raise TrimtabError(failures[self.plan.controller_host])
        raise TrimtabError(f"{group_by_cause(failures)}\n{ending}".strip())

    def _send_to_controller(self, step: Step[Answer]) -> Answer:
        return self._connection.send(step, self.plan.request)

    def _send_to_host(self, host: str, step: Step[Answer]) -> Answer:
        bundle = self.plan.controller.plan.bundle
        # A configless node whose slurmd is down finds no slurm.conf, but needs the files when it comes back.
        fallback = bundle.slurmd_cache if bundle else None
        request = replace(self.plan.request.without_whole_files(), path=self._conf_path(host), fallback_path=fallback)
        if self.plan.interrupted:
            request = replace(request, run=self.plan.interrupted.began_by)
        return self._connection.send(step, request)

    def _send_or_record_failure(self, host: str, step: Step[Answer]) -> Answer | None:
        try:
            return self._send_to_host(host, step)
        except TrimtabError as error:
            failure = str(error) or "it failed and gave no reason"
            self._journal.save_progress(host, replace(self._journal.load_progress(host), failure=failure))
            return None

    def _conf_path(self, host: str) -> str | None:
        """Returns a host's slurm.conf, if known. In a cluster that we provisioned, it has the controller's path."""
        controller = self.plan.controller
        bundle = controller.plan.bundle
        if host == self.plan.controller_host or (bundle and bundle.mirror is not None):
            return controller.conf or self._connection.conf_path()
        return self._connection.conf_path()
