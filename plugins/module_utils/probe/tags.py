"""Following a probe job's cost tags from the hook to EC2's answer, by what the tagger reports."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from ..commands import run
from ..errors import TrimtabError
from .head import COMMAND, service_status

Status = Mapping[str, Any]


def accepted(status: Status, action: str) -> int:
    return sum(
        call["count"] for call in status.get("ec2_calls", ()) if (call["action"], call["outcome"]) == (action, "ok")
    )


class TagWatch:
    """Make it before the job is submitted. Call `tagged` while the job runs, and `cleared` after it."""

    def __init__(self, patience: float) -> None:
        self._patience, self._since = patience, time.monotonic()
        self._status = service_status("tagger")
        self.seen: dict[str, Any] = {"tagged_seconds": None, "cleared_seconds": None, "hook": None}

    def tagged(self, nodes: int, left: float) -> None:
        before = accepted(self._status, "CreateTags")
        self.seen["tagged_seconds"] = self._await(
            lambda status: accepted(status, "CreateTags") > before and status["tagged_instances"] >= nodes,
            min(self._patience, left),
        )

    def cleared(self) -> None:
        if self.seen["tagged_seconds"] is not None:
            # The node's next job may have written over the tags, which clears them as well.
            before = accepted(self._status, "DeleteTags") + accepted(self._status, "CreateTags")
            self.seen["cleared_seconds"] = self._await(
                lambda status: accepted(status, "DeleteTags") + accepted(status, "CreateTags") > before, self._patience
            )
        if self._status.get("mode") == "hook" and self._status["running"]:
            within = f"--within={math.ceil(time.monotonic() - self._since)}s"
            try:
                done = run([COMMAND, "tagger", "verify", within], check=False)
                self.seen["hook"] = {"fired": not done.returncode, "sentence": (done.stdout or done.stderr).strip()}
            except TrimtabError as error:
                self.seen["hook"] = {"fired": False, "sentence": f"Could not tell whether the hook fired: {error}"}

    def _await(self, reached: Callable[[Status], bool], patience: float) -> float | None:
        started = time.monotonic()
        while True:
            self._status = status = service_status("tagger")
            self.seen.update(problems=status["problems"], notes=status.get("notes", []))
            if reached(status) and not status["backlog"]:
                return round(time.monotonic() - started, 2)
            if status["problems"] or time.monotonic() - started > patience:
                return None
            time.sleep(0.4)
