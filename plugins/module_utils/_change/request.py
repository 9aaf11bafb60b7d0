"""What a playbook or the slurm_conf module asks to have changed, and what the admin allows for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Union

from .edit import PlacedFile
from .proof import ProofOptions
from .serialization import serializable


@serializable
@dataclass(frozen=True)
class SlurmFiles:
    """A change to slurm.conf and the files that go with it. Only a host can check the keys, as its Slurm knows them."""

    settings: Mapping[str, object] = field(default_factory=dict)
    flags: Mapping[str, object] = field(default_factory=dict)
    # These five are as in ConfigEdit.
    floors: Sequence[str] = ()
    owner: str | None = None
    revert: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    seed: str | None = None
    # The admin's slurm_files, by absolute path or by their name beside slurm.conf.
    supplied: Mapping[str, PlacedFile] = field(default_factory=dict)
    # The leaf switch that each node must be under afterwards, if the change sets the topology.
    leaves: Mapping[str, str] = field(default_factory=dict)
    # Another owner's settings and flags, which are written together with these. A new cluster gets its tuning so.
    followed_by: SlurmFiles | None = None


@serializable
@dataclass(frozen=True)
class MungeKey:
    """A change that has every host's munged use the key that is on the controller's disk."""


@serializable
@dataclass(frozen=True)
class AccountingConf:
    """A change that writes slurmdbd.conf whole."""

    text: str


@serializable
@dataclass(frozen=True)
class HookScripts:
    """A change that replaces the site's hook scripts, and restores those that it no longer names."""

    # By path, the text of each replacement, or None to have the script do nothing.
    scripts: Mapping[str, str | None]
    # Whether --limit may have left out the only hosts that have one of them.
    limited: bool = False


Subject = Union[SlurmFiles, MungeKey, AccountingConf, HookScripts]
# The slurm_apply role changes the `cluster`. slurm_conf changes the `controller` alone or, without `apply`, `files`.
Scope = Literal["cluster", "controller", "files"]


@serializable
@dataclass(frozen=True)
class ChangeRequest:
    """What is to be changed, by which run, and with which consents. Every step on every host gets it."""

    subject: Subject
    # The process that makes the change, as lease.identify names it.
    run: str
    scope: Scope = "cluster"
    # The host's slurm.conf, and the folder for its records. None means the usual one.
    path: str | None = None
    state_dir: str | None = None
    # The slurm.conf to use if no path is given and the host finds none.
    fallback_path: str | None = None
    # Whether Slurm's own parser reads the files first.
    validate: bool = True
    # None allows a restart only on a cluster that we provisioned.
    allow_restart: bool | None = None
    allow_state_move: bool = False
    allow_job_loss: bool = False
    # What Slurm calls the login hosts.
    login_names: Sequence[str] = ()
    proof: ProofOptions = field(default_factory=ProofOptions)
    # In check mode, the accounts, users and QOS that an earlier task would have added or changed, from `to_plain`.
    previewed_accounts: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # Whether --limit leaves out the controller, and the login hosts that it leaves out.
    controller_outside_limit: bool = False
    logins_outside_limit: Sequence[str] = ()
    # Runs that are known to be dead, whose open change may be finished or undone.
    take_over: Sequence[str] = ()
    # How long the Ansible controller waits for a live run's change to end.
    lock_timeout: str = "5m"

    @property
    def is_revert(self) -> bool:
        return isinstance(self.subject, SlurmFiles) and bool(self.subject.revert)

    def without_whole_files(self) -> ChangeRequest:
        """Returns the request for a host other than the controller, which gets whole files from the controller."""
        if not isinstance(self.subject, SlurmFiles):
            return self
        return replace(self, subject=replace(self.subject, files={}, seed=None, supplied={}))
