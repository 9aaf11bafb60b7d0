"""The monitor's status in Prometheus's text format. With no library to install, the monitor needs only Python."""

from __future__ import annotations

import json
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from trimtab_agent.liveness.verdict import VERDICTS
from trimtab_agent.liveness.wire import family


def render(status: Mapping[str, Any]) -> str:
    lines = []

    def add(name: str, text: str, *samples: tuple[dict[str, str], float]) -> None:
        name = f"trimtab_liveness_{name}"
        lines.extend([f"# HELP {name} {text}", f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}"])
        for labels, value in samples:
            pairs = ",".join(f"{label}={json.dumps(given, ensure_ascii=False)}" for label, given in labels.items())
            lines.append(f"{name}{{{pairs}}} {value}" if pairs else f"{name} {value}")

    nodes = status["nodes"].items()
    counts = Counter(node["verdict"] for _, node in nodes)
    silences = (({"node": name}, node["silent_seconds"]) for name, node in nodes if node["silent_seconds"] is not None)
    add("nodes", "Nodes with each verdict.", *(({"verdict": verdict}, counts[verdict]) for verdict in VERDICTS))
    add("verdict", "1 for a node's verdict.", *(({"node": name, "verdict": n["verdict"]}, 1) for name, n in nodes))
    add("silent_seconds", "Time since a node's last report.", *silences)
    add("held_nodes", "Nodes under the monitor's drain.", ({}, sum(node["held"] for _, node in nodes)))
    add("mass_silence", "1 while much of the fleet is silent.", ({}, int(status["mass_silence"])))
    add("problems", "Problems that the monitor has.", ({}, len(status["problems"])))
    add("reports_total", "Reports received.", *(({"outcome": k}, count) for k, count in status["reports"].items()))
    add("actions_total", "Drains and resumes.", *(({"action": k}, count) for k, count in status["actions"].items()))
    return "\n".join([*lines, ""])


def serve(address: str, port: int, status: Callable[[], Mapping[str, Any]]) -> None:
    """Answer /metrics and /healthz from a background thread, until the process ends."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                code, text = 200, render(status())
            elif path == "/healthz":
                problems = status()["problems"]
                code, text = 503 if problems else 200, "".join(f"{line}\n" for line in problems or ["ok"])
            else:
                code, text = 404, "try /metrics or /healthz\n"
            self.send_response(code)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, format: str, *args: Any) -> None:
            """Scrapes are not news."""

    class Server(ThreadingHTTPServer):
        address_family = family(address)

    threading.Thread(target=Server((address, port), Handler).serve_forever, daemon=True).start()
