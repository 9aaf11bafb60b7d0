"""What the running controller lets us do with a proposal: write it, hold part of it back, or refuse it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..errors import TrimtabError
from ..slurm import controller, daemon, effects
from ..slurm.install import Slurm
from ..slurmconf.checks import check_change
from .proposal import Proposal

CONSENT = "set trimtab_allow_restart=true (allow_restart, for the module) to allow it; running jobs survive a restart"
Proposer = Callable[[Mapping[str, str]], Proposal]


@dataclass(frozen=True)
class Decision:
    proposal: Proposal
    action: str = "none"  # or reconfigure, or restart
    restart: frozenset[str] = frozenset()
    drift: list[str] = field(default_factory=list)
    # Why nothing at all may be written yet.
    blockers: list[str] = field(default_factory=list)

    @property
    def pending(self) -> list[str]:
        return [*self.proposal.held.values(), *self.blockers]


def within_consent(proposer: Proposer, version: effects.Version, allow_restart: bool) -> Proposal:
    """Without consent, a key that needs a restart is not even written.

    On file it would be a trap: the next reconfigure, whoever sends it, would show it as set or stop slurmctld.
    """
    proposal = proposer({})
    needs = {} if allow_restart else proposal.key_restarts(version)
    held = {key: f"{key} needs a restart of {_names(daemons)}: {CONSENT}" for key, daemons in needs.items()}
    return proposer(held) if held else proposal


def decide(slurm: Slurm, proposal: Proposal, keys: set[str], *, allow_restart: bool, provisioned: bool) -> Decision:
    managed = daemon.is_active("slurmctld")
    if provisioned and not managed:
        return Decision(proposal, "restart", _union(proposal.restarts(slurm.version)) | effects.CONTROLLER)
    if not controller.answers(slurm):
        raise TrimtabError("slurmctld does not answer, so a change could not be confirmed; nothing was written")
    live = controller.live_config(slurm)
    if managed and Path(live["slurm_conf"]).resolve() != proposal.after.path.resolve():
        raise TrimtabError(f"slurmctld runs with {live['slurm_conf']}, not {proposal.after.path}")

    stale = not controller.has_loaded_files(live)
    drift = effects.drift(proposal.before, live, keys) if stale else []
    if not (proposal.writes or drift or (stale and provisioned)):
        return Decision(proposal)

    before, after = proposal.before, proposal.after
    if effects.threatens_jobs(before, after) and (harm := effects.harm_to_jobs(before, after, controller.jobs(slurm))):
        raise TrimtabError(f"{harm}. Drain first; nothing was written")
    causes = {**(_unapplied(slurm, proposal, live) if stale else {}), **proposal.restarts(slurm.version)}
    blockers = [
        f"{fact}, and applying a change would reset that: put it in slurm.conf, or set ReconfigFlags=KeepPartInfo"
        for fact in effects.partitions_set_by_hand(before, after, controller.live_partitions(slurm))
    ]
    if not (allow_restart and managed):
        way = CONSENT if managed else "systemd does not run slurmctld on this host, so restart it yourself"
        blockers += [f"{cause} needs a restart of {_names(daemons)}: {way}" for cause, daemons in causes.items()]
    if blockers:
        return Decision(replace(proposal, after=before, writes={}), drift=drift, blockers=blockers)
    return Decision(proposal, "restart" if causes else "reconfigure", _union(causes), drift)


def _unapplied(slurm: Slurm, proposal: Proposal, live: Mapping[str, str]) -> dict[str, frozenset[str]]:
    """Someone's edits that the controller has not loaded. Ours would load them too, so they must be sound."""
    config = proposal.after
    check_change(None, config, check_hooks=False)
    causes = {
        f"{key}, changed on file but not in force,": effects.restarts_for(
            key, effects.shown(live, key), config.settings.get(key), slurm.version
        )
        for key in effects.drift(config, live)
    }
    if slurm.version < effects.RECONFIGURE_REEXECUTES and effects.nodes_differ(config, controller.live_nodes(slurm)):
        causes["the list of nodes, changed on file but not in force,"] = effects.BOTH
    return {cause: daemons for cause, daemons in causes.items() if daemons}


def _union(causes: Mapping[str, frozenset[str]]) -> frozenset[str]:
    return frozenset().union(*causes.values())


def _names(daemons: frozenset[str]) -> str:
    return " and ".join(sorted(daemons))
