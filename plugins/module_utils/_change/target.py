"""One host's Slurm configuration, as the thing that a change is made to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._accounts.tree import Tree, from_plain
from .._base.errors import TrimtabError
from .._slurm import parser_check
from .._slurm.client import Slurm
from .._slurm.discovery import PROVISIONED_MARKER, find_slurm
from .._slurm.submit import ordinary_user
from .._slurmconf.checks import check_change
from .._slurmconf.config import Config
from .._slurmconf.flags import clean_flags
from .._slurmconf.keys import clean_settings
from .edit import ConfigEdit
from .ledger import FROM_CONTROLLER
from .privacy import with_access
from .proposal import Proposal, propose
from .request import ChangeRequest, SlurmFiles
from .store import Store

# Where slurm.conf goes on a host that has none yet.
DEFAULT_CONF = Path("/etc/slurm/slurm.conf")
RESTART_ADVICE = (
    "set trimtab_allow_restart=true (allow_restart, for the module) to allow it; running jobs survive a restart"
)


@dataclass(frozen=True)
class Consent:
    """What a change may do on this host."""

    restart: bool = False
    state_move: bool = False
    lockout: bool = False
    job_loss: bool = False
    # To write the files though no controller can confirm them, as a revert may.
    unconfirmed: bool = False
    # To have the controller load its files though none changes here, since the other hosts' copies do.
    reload: bool = False
    # The ordinary user whose job is the proof, and who must not be locked out either.
    user: str | None = None
    # The hosts from which users must still be able to submit.
    login_hosts: Sequence[str] = ()
    # In check mode, the accounts, users and QOS that an earlier task would have added or changed.
    previewed_accounts: Tree = field(default_factory=dict)


@dataclass(frozen=True)
class Target:
    """One host's slurm.conf, its Slurm if that is installed, our records of it, and what this run may do to it."""

    slurm: Slurm | None
    path: Path
    store: Store
    consent: Consent = field(default_factory=Consent)
    validate: bool = True
    # False for a first plan that is made again, and rehearsed then, before anything is written.
    rehearse: bool = True

    @classmethod
    def on_this_host(cls, request: ChangeRequest) -> Target:
        given = Path(request.path).absolute() if request.path else None
        slurm = find_slurm(given)
        path = given or (slurm.conf if slurm else None)
        if not path and request.scope != "cluster":
            raise TrimtabError("found no slurm.conf on this host; give its path")
        path = path or Path(request.fallback_path or DEFAULT_CONF)
        consent = Consent(
            restart=PROVISIONED_MARKER.exists() if request.allow_restart is None else request.allow_restart,
            state_move=request.allow_state_move,
            lockout=request.proof.allow_lockout,
            job_loss=request.allow_job_loss,
            unconfirmed=request.is_revert,
            user=ordinary_user(request.proof.user),
            login_hosts=request.login_names,
            previewed_accounts=from_plain(request.previewed_accounts),
        )
        store = Store(path, Path(request.state_dir) if request.state_dir else None)
        return cls(replace(slurm, conf=path) if slurm else None, path, store, consent, request.validate)

    @property
    def version(self) -> tuple[int, int] | None:
        return self.slurm.version if self.slurm else None

    def load(self, overlay: Mapping[Path, bytes] | None = None) -> Config:
        return Config.load(self.path, self.version, overlay)

    def parse_edit(self, wanted: SlurmFiles) -> ConfigEdit:
        """Checks the keys and values that were asked for. A key that is on file, or that Slurm here reads, is known."""
        supplied = {self.path.parent / name: file for name, file in wanted.supplied.items()}
        known: list[str] = []
        if not wanted.seed:
            contents = {path: file.content for path, file in supplied.items()}
            known += self.load({**contents, **self.store.committed()[1]}).settings
        known += parser_check.uncatalogued_keys(self.slurm, [*wanted.settings, *wanted.flags])
        if self.path in supplied:
            raise TrimtabError(f"{self.path} is edited in place, so it cannot be supplied whole; use slurm_settings")
        then = wanted.followed_by
        return ConfigEdit(
            settings=clean_settings(wanted.settings, known),
            flags=clean_flags(wanted.flags, known),
            files={Path(path): text.encode() for path, text in wanted.files.items()},
            seed=wanted.seed.encode() if wanted.seed else None,
            floors=tuple(wanted.floors),
            owner=wanted.owner,
            revert=tuple(wanted.revert),
            placed=supplied,
            placed_by=wanted.owner,
            followed_by=ConfigEdit(
                clean_settings(then.settings, known), clean_flags(then.flags, known), owner=then.owner
            )
            if then
            else None,
        )

    def propose(self, edit: ConfigEdit, held: Mapping[str, str]) -> Proposal:
        """Returns the result of making an edit to the committed files, leaving the `held` keys alone."""
        ledger, committed_content = self.store.committed()
        # Until provisioning has written its files, they count as what they will start as.
        initial = {**({self.path: edit.seed} if edit.seed else {}), **edit.files}
        initial.update({path: file.content for path, file in edit.placed.items()})
        missing = {path: content for path, content in initial.items() if not path.exists()}
        before = self.load({**missing, **committed_content})
        proposal = propose(before, edit, ledger, held)
        if not edit.placed or edit.placed_by == FROM_CONTROLLER:  # The controller has chosen their modes already.
            return proposal
        # Who must be able to read a file depends on the settings that it comes with.
        placed = with_access(edit.placed, proposal.after, proposal.overlay)
        return propose(before, replace(edit, placed=placed), ledger, held)

    def propose_within_consent(self, edit: ConfigEdit, held: Mapping[str, str]) -> Proposal:
        """Like `propose`, but also holds back the keys that need a restart, unless a restart is allowed.

        On file such a key would be a trap: the next reconfigure, whoever sends it, would show it as set or stop
        slurmctld.
        """
        proposal = self.propose(edit, held)
        if not self.slurm or self.consent.restart:
            return proposal
        restarts = proposal.key_restarts(self.slurm.version)
        waiting = {key: needs_restart(key, daemons) for key, daemons in restarts.items()}
        return self.propose(edit, {**held, **waiting}) if waiting else proposal

    def daemons_to_restart(self, proposal: Proposal) -> frozenset[str]:
        return frozenset().union(*proposal.restarts(self.version).values()) if self.version else frozenset()

    def check(self, proposal: Proposal, *, hooks: bool) -> None:
        """Raises if our rules or Slurm's parser refuse the new files. With `hooks`, each hook must be able to run."""
        check_change(proposal.before if self.path.exists() else None, proposal.after, check_hooks=hooks)
        if self.slurm and self.validate:
            parser_check.validate(self.slurm, proposal.after, proposal.overlay)


def needs_restart(cause: str, daemons: frozenset[str], advice: str = RESTART_ADVICE) -> str:
    """Returns the sentence that tells the admin why part of a change is pending."""
    return f"{cause} needs a restart of {' and '.join(sorted(daemons))}: {advice}"
