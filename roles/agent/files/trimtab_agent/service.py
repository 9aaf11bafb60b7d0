"""What every service does in the same way: configure, log, serve metrics and health, and stop."""

from __future__ import annotations

import logging
import os
import pwd
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ansible_collections.trimtab.hpc.plugins.module_utils.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils.state import load_state
from trimtab_agent.cli import MisuseError

if TYPE_CHECKING:
    from prometheus_client import Metric

T = TypeVar("T")
ENVIRONMENT_VERSION = 1


def read_config(path: Path, version: int, parse: Callable[[Mapping[str, Any]], T]) -> T:
    try:
        document = load_state(path, version)
    except PermissionError as error:
        raise MisuseError(f"cannot read {path}; run this as root") from error
    except TrimtabError as error:
        raise MisuseError(str(error)) from error
    if document is None:
        raise MisuseError(f"{path} does not exist, so this service is not set up on this host")
    try:
        return parse(document)
    except TrimtabError as error:
        raise MisuseError(f"{path}: {error}") from error


def act_as_service(python: str, user: str, environment_file: str) -> None:
    """Take on a service's interpreter, environment and user, so that a command run by hand sees what it sees."""
    if python and Path(sys.executable) != Path(python):
        try:
            os.execv(python, [python, "-I", *sys.argv])
        except OSError as error:
            raise TrimtabError(f"cannot run the service's Python, {python}: {error.strerror}") from error
    if user and os.geteuid() == 0:
        try:
            account = pwd.getpwnam(user)
        except KeyError:
            raise MisuseError(f"the service's user, {user}, does not exist") from None
        # The caller's own AWS credentials would hide that the service has none.
        for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
            del os.environ[name]
        _load_environment(environment_file)
        os.environ["HOME"] = account.pw_dir
        os.chdir("/")
        if account.pw_uid:
            os.initgroups(user, account.pw_gid)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
    else:
        _load_environment(environment_file)


def _load_environment(path: str) -> None:
    if path:
        variables = read_config(Path(path), ENVIRONMENT_VERSION, lambda document: document.get("environment", {}))
        os.environ.update({name: str(value) for name, value in variables.items()})


def start_logging() -> None:
    """Plain lines on standard error; the journal adds the time. Libraries speak only of warnings."""
    logging.basicConfig(format="%(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("trimtab_agent").setLevel(logging.INFO)


def stop_on_signal() -> Callable[[], bool]:
    """Return a function that tells whether SIGTERM or SIGINT has come."""
    received: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _frame: received.append(number))
    return lambda: bool(received)


def announce_ready() -> None:
    """Tell systemd, if it started us, that start-up has succeeded."""
    address = os.environ.pop("NOTIFY_SOCKET", "")
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)


def serve(address: str, port: int, metrics: Callable[[], Iterable[Metric]], faults: Callable[[], list[str]]) -> None:
    """Answer /metrics and /healthz from a background thread, until the process ends."""
    from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

    class Collector:
        def collect(self) -> Iterable[Metric]:
            return metrics()

    registry = CollectorRegistry()
    registry.register(Collector())
    ProcessCollector(registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            kind, path = "text/plain; charset=utf-8", self.path.partition("?")[0]
            if path == "/metrics":
                code, kind, body = 200, CONTENT_TYPE_LATEST, generate_latest(registry)
            elif path == "/healthz":
                found = faults()
                code, body = 503 if found else 200, "".join(f"{line}\n" for line in found or ["ok"]).encode()
            else:
                code, body = 404, b"try /metrics or /healthz\n"
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Scrapes are not news."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    try:
        server = Server((address, port), Handler)
    except OSError as error:
        raise TrimtabError(f"cannot serve metrics on {address} port {port}: {error.strerror}") from error
    threading.Thread(target=server.serve_forever, daemon=True).start()
