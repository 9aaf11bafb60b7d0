"""Making slurmdbd match the declared accounts. Either the whole change is made, or none of it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._base.errors import TrimtabError
from .._base.files import locked
from .._base.machine import uids
from .._base.state import STATE_DIR, decoding, load_state, save_state
from .._slurm.client import Slurm
from .._slurmconf.accounting import enforced_by, uses_slurmdbd
from .._slurmconf.config import Config
from . import enforcement
from .commands import changed_fields, sacctmgr_commands
from .database import Database
from .people import People, as_declared_before, departed, people_of_this_run, with_people
from .plan import BUILT_IN, NO_NEW_JOBS, ROOT, History, Plan, plan
from .shared_database import with_concurrent_changes, without_others_values
from .tree import Declaration, Entry, Tree, to_sacctmgr_settings
from .uids import letter_case_problems, refresh_uids, users_with_stale_uid

HISTORY_FORMAT = 1
_CONNECTION_KEYS = ("ClusterName", "AccountingStorageType", "AccountingStorageHost", "AccountingStoragePort")
# What a cluster has once slurmdbd knows of it.
_NEW_CLUSTER: Tree = {**{entry: {} for entry in BUILT_IN}, ROOT: {"QOS": "normal"}}


@dataclass(frozen=True)
class ApplyOptions:
    """The options of the module slurm_accounts that say how far a run may go."""

    prune: bool = False
    allow_lockout: bool = False
    check_mode: bool = False
    # Whether this is the first pass, before slurm.conf changes. It removes nothing, and passes over limits on resources
    # that Slurm does not track yet.
    ahead: bool = False
    # Whether to set declared values that also hold for the database's other clusters.
    change_shared: bool = False


@dataclass
class ApplyResult:
    """What a run has changed, or in check mode would change, and what it has left pending."""

    before: Tree
    after: Tree
    pending: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The users, with their uids, whose Unix account slurmctld has yet to find.
    new_uids: dict[str, int] = field(default_factory=dict)

    def changes(self) -> Iterator[tuple[Entry, str]]:
        """Yields each entry that changes, with words such as `added`, `removed` or `MaxJobs=1`."""
        for entry, fields in self.after.items():
            changed = changed_fields(entry, self.before.get(entry, {}), fields)
            settings = to_sacctmgr_settings({key: value or "none" for key, value in changed.items()})
            words = " ".join(f"{key}={value}" for key, value in settings.items())
            # A user comes and goes with their associations, which are named instead.
            if entry not in self.before and entry.kind != "user":
                yield entry, f"added {words}".strip()
            elif words:
                yield entry, words
        for entry in self.before:
            if entry not in self.after and entry.kind != "user":
                yield entry, "removed"
        for name, uid in self.new_uids.items():
            yield Entry("user", name), f"uid {uid} made known to slurmctld"

    def added_or_changed(self) -> Tree:
        return {entry: fields for entry, fields in self.after.items() if self.before.get(entry) != fields}

    def diff(self) -> dict[str, str]:
        """Returns the entries that change, before and after, in the form of Ansible's diff."""
        changed = sorted({entry for entry, _words in self.changes()})
        before = "".join(_entry_text(entry, self.before[entry]) for entry in changed if entry in self.before)
        after = "".join(_entry_text(entry, self.after[entry]) for entry in changed if entry in self.after)
        return {"before": before, "after": after, "before_header": "accounts", "after_header": "accounts"}


def _entry_text(entry: Entry, fields: Mapping[str, str]) -> str:
    return f"{entry}\n" + "".join(f"  {name}={value}\n" for name, value in sorted(to_sacctmgr_settings(fields).items()))


@contextmanager
def open_database(slurm: Slurm, coming: Mapping[str, object]) -> Iterator[Database]:
    """Yields this cluster's accounting database, at the slurmdbd that slurm.conf names.

    If slurm.conf names none yet, the settings that it is about to get, in `coming`, are used.
    """
    on_file = Config.load(slurm.conf, slurm.version).settings if slurm.conf and slurm.conf.exists() else {}
    settings = on_file if uses_slurmdbd(on_file) else {**on_file, **coming}
    if not uses_slurmdbd(settings):
        raise TrimtabError("accounts need slurmdbd, and slurm.conf names none; put a host in the group slurm_db")
    with tempfile.NamedTemporaryFile("w", suffix=".conf") as conf:
        conf.writelines(
            ["SlurmctldHost=localhost\n", *(f"{k}={settings[k]}\n" for k in _CONNECTION_KEYS if settings.get(k))]
        )
        conf.flush()
        used = slurm if settings is on_file else replace(slurm, conf=Path(conf.name))
        yield Database(used, str(settings.get("ClusterName")).lower())


def apply(
    database: Database,
    declared: Declaration | None,
    options: ApplyOptions,
    rehearse: Callable[[Tree, Plan], list[str]],
    members: People | None = None,
) -> ApplyResult:
    """Changes the database to match the declaration, and takes back what earlier runs set and it no longer has.

    The `members` from cluster_users are added to it. Either may be None, which keeps what it gave in earlier runs.
    `rehearse` gets the present tree and the plan before anything is written. It raises to refuse the change, and
    otherwise returns warnings.
    """
    path = STATE_DIR / "accounts" / f"{database.cluster}.json"
    with ExitStack() as stack:
        if not options.check_mode:
            stack.enter_context(locked(path.with_suffix(".lock"), 600))
        with ThreadPoolExecutor() as pool:
            listed, tracked = pool.submit(database.slurm.accounting.clusters), pool.submit(database.tracked_resources)
            stored = pool.submit(database.read)
        clusters, earlier = listed.result(), _load_history(path)
        others = [name for name in clusters if name != database.cluster]
        now = stored.result() if database.cluster in clusters else {**_NEW_CLUSTER, **stored.result()}
        people = people_of_this_run(members, path.with_suffix(".people.json"), options.check_mode)
        declaration = with_people(declared or as_declared_before(earlier, now, people), people)
        if gone := departed(people):  # Someone who leaves loses every association, whoever made it.
            earlier.added |= {entry for entry in now if entry.kind == "member" and entry.name in gone}
            options = replace(options, allow_lockout=options.allow_lockout or _users(now) <= gone)
        wanted = _with_tracked_resources_only(declaration.tree, tracked.result(), options)
        left_to_others: list[str] = []
        if others and not options.change_shared:
            shared = database.read_shared(now, others)
            wanted, left_to_others = without_others_values(wanted, shared, earlier.added, earlier.claims)
        # The controller's settings. Without them nothing is removed, as it is not known what is in use.
        live = database.slurm.config() if not options.ahead and database.slurm.is_up() else {}
        in_use = _in_use(database, now, clusters) if live else None
        planned = plan(now, wanted, earlier, in_use, options.prune, shared=bool(others))
        result = _describe_plan(now, planned, declaration, live, options, people)
        result.warnings += rehearse(now, planned) if database.cluster in clusters else []
        if not options.ahead:  # Or both passes would say it.
            result.pending += left_to_others
        if sacctmgr_commands(now, planned.target, database.cluster, declaration.spellings) and not options.check_mode:
            # Written ahead, so that a run that is killed still knows what the values were.
            _save_history(
                path, History(earlier.added | planned.history.added, {**earlier.claims, **planned.history.claims})
            )
            if database.cluster not in clusters:
                database.slurm.accounting.change("add", "cluster", database.cluster)
                now = database.read()
                planned = plan(now, wanted, earlier, None)
            _write_or_undo(database, now, planned, declaration.spellings, lambda: _save_history(path, earlier))
            if live:
                enforcement.wait_until_controller_has_change(database.slurm, now, planned.target)
        if planned.history != _load_history(path) and not options.check_mode:
            _save_history(path, planned.history)
        if live:
            _resolve_uids(database, declaration, result, options)
        return result


def _resolve_uids(database: Database, declaration: Declaration, result: ApplyResult, options: ApplyOptions) -> None:
    """Lets the declared users submit whose Unix accounts were made or renumbered after their associations."""
    unknown = users_with_stale_uid(database.slurm, result.after, declaration.spellings)
    result.new_uids = uids(sorted(unknown))
    result.pending += letter_case_problems({*unknown} - result.new_uids.keys(), declaration.spellings)
    if result.new_uids and not options.check_mode:
        refresh_uids(database, result.new_uids)


def _with_tracked_resources_only(wanted: Tree, resources: set[str], options: ApplyOptions) -> Tree:
    """Returns the tree without limits on resources that Slurm does not track. Only the first pass may have any."""

    def unknown(key: str) -> bool:
        return "." in key and key.partition(".")[2] not in resources

    untracked = [(entry, key.partition(".")[2]) for entry in wanted for key in wanted[entry] if unknown(key)]
    if untracked and not options.ahead:
        raise TrimtabError(
            f"{untracked[0][0]} limits {untracked[0][1]}, which Slurm does not track. It tracks"
            f" {', '.join(sorted(resources))}; AccountingStorageTRES adds more"
        )
    return {
        entry: {key: value for key, value in fields.items() if not unknown(key)} for entry, fields in wanted.items()
    }


def _in_use(database: Database, now: Tree, clusters: list[str]) -> dict[Entry, str]:
    """Returns the entries that must not be removed, each with the reason."""
    slurm = database.slurm
    on_file = Config.load(slurm.conf, slurm.version).partitions if slurm.conf else {}
    shared = [entry for entry in now if entry.kind == "qos" and {*clusters} - {database.cluster}]
    why = "the database's other clusters may use it. If none does, remove it with sacctmgr"
    return {**dict.fromkeys(shared, why), **enforcement.entries_in_use(slurm, on_file)}


def _describe_plan(
    now: Tree, planned: Plan, declaration: Declaration, live: Mapping[str, str], options: ApplyOptions, people: People
) -> ApplyResult:
    """Returns the result that a plan will have, and refuses a plan that would lock every user out."""
    had, has = _users(now), _users(planned.target.keys() - planned.closed)
    could_submit = _users(entry for entry, fields in now.items() if not NO_NEW_JOBS.items() <= fields.items())
    if could_submit and not has and "associations" in enforced_by(live) and not options.allow_lockout:
        raise TrimtabError(
            "this would remove every user's account, and AccountingStorageEnforce would then lock them all out."
            " If that is meant, set trimtab_allow_lockout=true (allow_lockout, for the module). Nothing was changed"
        )
    loophole = enforcement.why_submit_limits_are_ignored(planned.target, live)
    closing = ". It takes no new jobs"
    if loophole:
        closing = f". The user can still submit, as {loophole}: change that, or cancel their jobs and run this again"
    # Without limits, the submit filter refuses those who have left cluster_users, or preflight says that it cannot.
    told = set() if "limits" in enforced_by(live) else departed(people)
    pending = [
        f"{entry} is not removed, as {why}{closing if entry in planned.closed and entry.name not in told else ''}"
        for entry, why in sorted(planned.kept.items())
    ]
    if not live and not options.ahead:
        pending.append("slurmctld does not answer, so no account or limit was taken away")
    coming = {name.lower() for name in people if options.check_mode}  # A real run has made their accounts by now.
    added = [declaration.spellings.get(name, name) for name in has - had - coming]
    warnings = [*enforcement.missing_unix_user_warnings(added)]
    return ApplyResult(
        now,
        planned.target,
        pending,
        [*warnings, *(enforcement.unenforced_setting_warnings(declaration.tree, live) if live else ())],
    )


def _users(entries: Iterable[Entry]) -> set[str]:
    return {entry.name for entry in entries if entry.kind == "member"} - {"root"}


def _write_or_undo(
    database: Database, now: Tree, planned: Plan, spellings: Mapping[str, str], forget: Callable[[], None]
) -> None:
    """Writes the planned tree. If that fails, it puts the earlier tree back, calls `forget` and raises."""
    try:
        demoted = {**now, **planned.demoted}
        if planned.demoted:
            database.change_to(now, demoted, spellings)
        database.change_to(demoted, planned.target, spellings)
    except TrimtabError as error:
        try:
            found = database.read()
            database.change_to(found, with_concurrent_changes(planned.target, now, found), spellings)
        except TrimtabError as second:
            raise TrimtabError(f"{error}\nPutting the accounts back failed too: {second}") from error
        forget()
        raise TrimtabError(f"{error}\nThe accounts are as they were") from error


def _load_history(path: Path) -> History:
    stored = load_state(path, HISTORY_FORMAT) or {"added": [], "claims": []}
    with decoding(path):
        claims = {(Entry(*entry), key): (was, ours) for entry, key, was, ours in stored["claims"]}
        return History({Entry(*entry) for entry in stored["added"]}, claims)


def _save_history(path: Path, history: History) -> None:
    claims = [[*slot, *values] for slot, values in sorted(history.claims.items())]
    save_state(path, HISTORY_FORMAT, {"added": sorted(history.added), "claims": claims})
