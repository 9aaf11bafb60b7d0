"""The routes for Kubernetes probes."""

from __future__ import annotations

import json
import socket
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from trimtab_agent.cli import MisuseError

from .status import Status

MOST_CLIENTS = 64


class HealthServer(ThreadingTCPServer):
    """Binds at once, so that a taken port is refused before the command starts. Answers after `start`."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MOST_CLIENTS

    def __init__(self, address: str, port: int, status: Status) -> None:
        self.status = status
        if ":" in address or (not address and socket.has_dualstack_ipv6()):
            self.address_family = socket.AF_INET6
        try:
            super().__init__((address, port), _Routes)
        except OSError as error:
            raise MisuseError(f"cannot serve health on {address or '*'} port {port}: {error.strerror}") from None
        except TypeError:  # how `bind` refuses a name that it cannot encode
            raise MisuseError(f"--health-address: {address!r} is not an address") from None

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return threading.active_count() <= MOST_CLIENTS

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up has no place in the job's stderr."""


class _Routes(BaseHTTPRequestHandler):
    server: HealthServer
    timeout = 5

    def do_GET(self) -> None:
        status = self.server.status
        alive = status.verdict is None
        good = {"/livez": alive, "/healthz": alive, "/readyz": alive and status.ready}.get(self.path.partition("?")[0])
        if good is None:
            self.send_error(HTTPStatus.NOT_FOUND, explain="The routes are /livez and /readyz")
            return
        body = json.dumps({**status.record(), "verdict": status.verdict}).encode() + b"\n"
        self.send_response(HTTPStatus.OK if good else HTTPStatus.SERVICE_UNAVAILABLE)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Nor has a line for each probe."""
