"""Installs, updates and removes services on a host. Either all of them work afterwards, or the host is as it was."""

from __future__ import annotations

import grp
import hashlib
import os
import pwd
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .._base.commands import run
from .._base.errors import TrimtabError
from .._base.files import read_if_present
from .._base.state import decoding, dump_state, load_state
from .._base.systemd import reload_systemd, systemctl
from . import libraries, units
from .code import code_digest
from .model import COMMAND, NOT_UNDONE_PREFIX, PREVIOUS_COMMAND, SETTINGS_DIR, File, Service

# This file records digests of what each service was last started with, so that the next run can finish one that was cut
# short.
RECORD = SETTINGS_DIR / "services.json"
RECORD_FORMAT = 1


class WheelsNeededError(Exception):
    """The caller must send the wheelhouse that this error names, and try again. Nothing has been changed."""


class _Restarted(NamedTuple):
    """What a rollback must know about a service that was restarted."""

    service: Service
    was_running: bool
    command_digest: str | None


@dataclass
class ServiceInstaller:
    """Makes this host match a list of services, and collects what it changed for the report."""

    check_mode: bool = False
    allow_reload: bool = False
    # At boot the caller may itself be what a unit is ordered after, so nothing is waited for.
    booting: bool = False
    python: str = sys.executable
    wheels: Mapping[str, str] = field(default_factory=dict)  # The path of each wheelhouse's zip on this host.

    changed: list[str] = field(default_factory=list)
    restarted: list[str] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    edits: list[tuple[File, File]] = field(default_factory=list)  # Each changed file, before and after.
    _to_restore: list[_Restarted] = field(default_factory=list)

    def converge(self, services: Sequence[Service], command: bytes | None = None, prepare: bool = False) -> None:
        """Installs and starts the wanted services and removes the others. A failed install is rolled back.

        `command` is the content of a new trimtab command. With `prepare`, only users and libraries are set up.
        """
        os.umask(0o022)
        wanted = [service for service in services if service.wanted]
        installed = read_if_present(COMMAND) or b""
        command_content = command or installed
        if not (command_content or prepare or self.check_mode) and any(service.run for service in wanted):
            raise TrimtabError(f"{COMMAND} is missing; apply the agent role first")
        record = _load_record() if any(service.run for service in services) else {}
        need_libraries = [service for service in wanted if self._lacks_libraries(service, record.get(service.name, {}))]
        files = {file.path: file for service in wanted for file in service.all_files()}
        with tempfile.TemporaryDirectory(prefix="trimtab-") as scratch, ExitStack() as undo:
            undo.callback(self._restore)
            for service in wanted:
                self._set_up_libraries_and_user(service, service in need_libraries, undo, Path(scratch))
            if prepare:
                undo.pop_all()
                return
            if command_content:
                self._validate(command_content, command_content != installed, wanted, need_libraries, Path(scratch))
            if command:
                self._replace_command(command, undo)
            for file in files.values():
                self.apply(file, undo)
            stale = self._reload(services)
            for service in (service for service in wanted if service.run):
                last_inputs = {} if service in need_libraries else record.get(service.name, {})
                inputs = _input_digests(service, command_content, last_inputs)
                record[service.name] = self._restart_if_needed(
                    service, inputs, last_inputs, undo, service.unit_path.name in stale
                )
            undo.pop_all()
        if record:
            self._save_record(record)
        self._remove_unwanted(services, files, record)
        self._finish(services)

    def apply(self, file: File, undo: ExitStack | None = None) -> None:
        """Makes one path match `file`, and records the change. `undo` receives the way back."""
        found = File.read_from(file.path)
        if file.matches(found) or any(after == file for _before, after in self.edits):
            return
        self.edits.append((found, file))
        self.changed.append(str(file.path))
        if not self.check_mode:
            if undo:
                undo.callback(found.apply)
            file.apply()

    def stop(self, service: Service) -> None:
        """Stops a service, and has it undo its work on the cluster.

        If that fails, the service keeps its files, and the next run tries again.
        """
        if service.run and service.unit_path.exists():
            if units.active_state(service) != "inactive" and not self.check_mode:
                units.stop(service)
            if service.release:
                output = self._run_change(
                    f"{service.name}: any drains, tags or cordons that it had set", *service.argv(service.release)
                )
                self.warnings += [
                    line.removeprefix(NOT_UNDONE_PREFIX)
                    for line in output.splitlines()
                    if line.startswith(NOT_UNDONE_PREFIX)
                ]

    def _run_change(self, what: str, *argv: str) -> str:
        """Records `what` as a change, and runs the command unless this is check mode."""
        self.changed.append(what)
        return "" if self.check_mode else run(argv, timeout=1800).stdout

    def _lacks_libraries(self, service: Service, last: Mapping[str, str]) -> bool:
        """Returns whether the service's virtualenv has to be built or updated."""
        venv = service.libraries
        if (
            not venv
            or last.get("libraries") == _digest(libraries.fingerprint(venv))
            or libraries.meets_requirements(venv)
        ):
            return False
        if venv.wheelhouse and venv.wheelhouse not in self.wheels and not self.check_mode:
            raise WheelsNeededError(venv.wheelhouse)
        return True

    def _set_up_libraries_and_user(
        self, service: Service, needs_libraries: bool, undo: ExitStack, scratch: Path
    ) -> None:
        """Sets up the virtualenv, the group and the user that a service needs."""
        name = service.name
        if needs_libraries and (venv := service.libraries):
            self.changed.append(f"{venv.path}: {' and '.join(venv.requirements)}")
            if not self.check_mode:
                libraries.build(venv, self.python, self.wheels.get(venv.wheelhouse), undo, scratch)
        if service.user and not _account_exists(grp.getgrnam, name):
            self._run_change(f"group {name}", "groupadd", "--system", name)
            undo.callback(self._remove_user_and_group, name)
        if service.user == name and not _account_exists(pwd.getpwnam, name):
            home = f"/var/lib/{name}" if "StateDirectory" in service.unit else "/nonexistent"
            options = ["--system", "--no-create-home", f"--home-dir={home}", "--shell=/usr/sbin/nologin"]
            self._run_change(f"user {name}", "useradd", *options, f"--gid={name}", name)

    def _remove_user_and_group(self, name: str) -> None:
        if _account_exists(pwd.getpwnam, name):
            self._run_change(f"user {name}", "userdel", name)
        if _account_exists(grp.getgrnam, name):
            self._run_change(f"group {name}", "groupdel", name)

    def _validate(
        self,
        command: bytes,
        is_new: bool,
        services: Sequence[Service],
        need_libraries: Sequence[Service],
        scratch: Path,
    ) -> None:
        """Checks that a new command starts, and has it validate new settings, before either is installed."""
        program = scratch / "trimtab" if is_new else COMMAND
        if is_new:
            program.write_bytes(command)
            run([self.python, "-I", str(program), "--help"])
        usable = (service for service in services if not (self.check_mode and service in need_libraries))
        for file in {file.path: file for service in usable for file in service.files if file.check}.values():
            if file.content != read_if_present(file.path):
                draft = scratch / file.path.name
                draft.write_bytes(file.content or b"")
                argv = [self.python, "-I", str(program), *file.check, "--config", str(draft)]
                if (done := run(argv, check=False, timeout=300)).returncode:
                    raise TrimtabError((done.stderr or done.stdout).strip().replace(str(draft), str(file.path)))

    def _restart_if_needed(
        self, service: Service, inputs: Mapping[str, str], last_inputs: Mapping[str, str], undo: ExitStack, stale: bool
    ) -> dict[str, str]:
        """Restarts a service if it is down, or its code, files, libraries or unit have changed.

        Returns the digests to record. With `stale`, systemd has not read the new unit, so the old digest is kept.
        """
        inputs = {**inputs, "unit": last_inputs.get("unit", "")} if stale else dict(inputs)
        state = units.active_state(service)
        differs = any(inputs[part] != last_inputs.get(part) for part in inputs if part != "command")
        # Someone may have edited a file that is now put right, and restarted the service with it.
        own_files = {service.unit_path, *(file.path for file in service.files)}
        repaired = any(
            found.path in own_files and found.content not in (None, file.content) for found, file in self.edits
        )
        if state != "active" or differs or (repaired and not stale):
            self.restarted.append(service.name)
            if self.booting:
                systemctl("--no-block", "restart", service.name)
            elif not self.check_mode:
                self._to_restore.append(
                    _Restarted(service, state in ("active", "activating"), last_inputs.get("command"))
                )
                undo.callback(units.stop, service)
                units.restart(service)
        return inputs

    def _reload(self, services: Sequence[Service]) -> set[str]:
        """Reloads systemd if that is needed and safe. Returns the units of which it still holds an older version."""
        paths = [file.path for service in services for file in service.all_files() if file.kind == "file"]
        stale = units.needing_reload(paths, unwritten=[found for found, _file in self.edits if self.check_mode])
        self.pending = reload_systemd(self.allow_reload, self.check_mode) if stale else []
        if stale and not self.pending and not self.edits:
            self.changed.append("systemd's copy of the units")
        return stale if self.pending else set()

    def _restore(self) -> None:
        """Starts the services that ran before. This is the last step of a rollback, once the old files are back."""
        if self._to_restore:
            reload_systemd(self.allow_reload)
        for service, was_running, command_digest in self._to_restore:
            if not was_running:
                continue
            with suppress(TrimtabError):
                units.restart(service)
                continue
            # The fault may be in a command that an earlier task installed, for another service.
            previous = read_if_present(PREVIOUS_COMMAND)
            if previous and command_digest in (None, hashlib.sha256(previous).hexdigest()):
                File(COMMAND, previous, 0o755).apply()
            run(["systemctl", "restart", service.name], check=False, timeout=200)

    def _remove_unwanted(self, services: Sequence[Service], kept: Collection[Path], record: dict[str, Any]) -> None:
        edits = len(self.edits)
        for service in (service for service in services if not service.wanted):
            self._remove(service, kept)
            if record.pop(service.name, None):
                self._save_record(record)
        if len(self.edits) > edits:
            self._reload(services)

    def _remove(self, service: Service, kept: Collection[Path]) -> None:
        """Stops a service and removes its files and user. Paths in `kept` stay, as other services use them."""
        self.stop(service)
        paths = [file.path for file in reversed(service.all_files()) if file.path not in kept]
        for path in (*paths, *service.also_remove, *([service.libraries.path] if service.libraries else [])):
            if path.suffix == ".slice" and path.exists() and not self.check_mode:
                systemctl("stop", path.name)
            self.apply(File(path))
        if service.user:
            self._remove_user_and_group(service.name)

    def _finish(self, services: Sequence[Service]) -> None:
        """Calls each service's `finish` function."""
        edited = {file.path for _found, file in self.edits}
        for service in services:
            if service.finish:
                changed, warnings = service.finish(self.check_mode, any(file.path in edited for file in service.files))
                self.changed += changed
                self.warnings += warnings

    def _replace_command(self, command: bytes, undo: ExitStack) -> None:
        """Installs a new trimtab command, and keeps the old one for a rollback."""
        if (old := read_if_present(COMMAND)) and old != command and not self.check_mode:
            undo.callback(File.read_from(PREVIOUS_COMMAND).apply)
            File(PREVIOUS_COMMAND, old, 0o755).apply()
        self.apply(File(COMMAND, command, 0o755), undo)

    def _save_record(self, record: Mapping[str, Any]) -> None:
        file = File(RECORD, dump_state(RECORD_FORMAT, {"services": record}).encode() if record else None, 0o600)
        if not self.check_mode and not file.matches(File.read_from(RECORD)):
            file.apply()


def _load_record() -> dict[str, dict[str, str]]:
    with decoding(RECORD):
        services = (load_state(RECORD, RECORD_FORMAT) or {}).get("services", {})
        return {name: dict(inputs) for name, inputs in services.items()}


def _input_digests(service: Service, command: bytes, last: Mapping[str, str]) -> dict[str, str]:
    """Returns a digest of each thing that a service depends on. The keys are stored in the record."""
    command_digest = hashlib.sha256(command).hexdigest()
    if last.get("command") == command_digest:
        code = last["code"]
    else:
        code = code_digest(command, service.run) if command else ""
    files = [file.content for file in service.files]
    return {
        "command": command_digest,
        "code": code,
        "files": _digest([*files, *map(read_if_present, service.also_reads)]),
        "libraries": _digest(service.libraries and libraries.fingerprint(service.libraries)),
        "unit": _digest(service.unit_text()),
    }


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _account_exists(look_up: Any, name: str) -> bool:
    """Returns whether `pwd.getpwnam` or `grp.getgrnam` finds the name."""
    with suppress(KeyError):
        return bool(look_up(name))
    return False
