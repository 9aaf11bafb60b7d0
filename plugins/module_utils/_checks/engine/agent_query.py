"""Asking the nodes' agents for the readings of the host checks, through the liveness monitor."""

from __future__ import annotations

import base64
import json
import random
import re
import socket
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ..._base.errors import TrimtabError
from ..._base.reading import Answer, pack, unpack
from ..._base.state import load_state
from ..._probe.request import Request
from ..._probe.timeouts import attempt
from ..._slurm.client import Slurm
from ..._slurm.scontrol_output import port_range
from ..._slurm.submit import as_user, is_person, ordinary_user
from ..munge import credential
from .host import Host, Question

LIVENESS_SETTINGS = Path("/etc/trimtab/liveness.json")
ASK_SOCKET = "ask.sock"  # In the monitor's state folder.
TIMEOUT_SECONDS = 120  # The monitor gives up well before.
MAX_USERS = 8
SRUN_PORT_COUNT = 3
MAX_ANSWER_BYTES = 8 << 20
_LOCAL_USER = re.compile(r"^([\w.-]{1,32}):[^:]*:[1-5]?\d{4}:.*(?<!nologin)(?<!false)$", re.MULTILINE)


class AgentQuery:
    """The head node's question to the agents, and their answers.

    Creating it sends the question, so that the head node can work while the agents answer. It also opens the ports that
    the nodes will test. `resources` closes them, and `error` says why no agent could be asked.
    """

    def __init__(
        self, slurm: Slurm, request: Request, settings: Path = LIVENESS_SETTINGS, only: list[str] | None = None
    ) -> None:
        """With `only`, the agents of other nodes are never asked."""
        as_user(request.user, {})  # Raises now if we cannot act as that user.
        self.slurm, self.request, self.resources = slurm, request, ExitStack()
        self.question = Question(neighbours=8 if request.full else 2, risks=request.risks)
        self.host = Host(self.question, None, slurm.conf)
        self.question.cluster = (attempt(lambda: self.host.setting("ClusterName")).value or "").lower()
        self.question.credential, self.question.ports = credential(self.host), list(self._listen_like_srun())
        # Of other people's accounts only the ids and the homes' modes are read. No job runs in their name.
        users = [ordinary_user(request.user), *_LOCAL_USER.findall(Path("/etc/passwd").read_text(errors="replace"))]
        persons = [user for user in dict.fromkeys(users) if user and is_person(user)]
        self.question.users = persons[:MAX_USERS]
        self._folder, self.error = "/var/lib/trimtab-liveness", ""
        with suppress(TrimtabError, OSError):
            self._folder = (load_state(settings, 1) or {}).get("state_dir", self._folder)
        self._only = only
        self._channel: socket.socket | None = None
        if not request.risks:  # The audit has every host over SSH.
            self.ask()

    def ask(self, only: list[str] | None = None, question: Question | None = None) -> None:
        """Sends the question, or another, to the agents of the nodes in `only`, or to all. `error` notes a failure."""
        only = self._only if only is None else only
        channel = self.resources.enter_context(socket.socket(socket.AF_UNIX))
        channel.settimeout(TIMEOUT_SECONDS)
        try:
            channel.connect(str(Path(self._folder, ASK_SOCKET)))
            channel.sendall(f"{pack({'question': question or self.question, 'only': only})}\n".encode())
            self._channel = channel
        except PermissionError:
            self.error = "only root may ask the agents"
        except OSError:
            self.error = "no liveness monitor here takes questions"

    def answers(self) -> Iterator[tuple[str, dict[str, Answer[Any]], float, float]]:
        """Yields each node's name, its answers by check, and the times when it was asked and when it was heard."""
        channel, self._channel = self._channel, None
        if not channel:
            return
        with suppress(OSError), channel.makefile("rb") as lines:
            for line in lines:
                with suppress(ValueError, zlib.error):
                    node, data, sent, received = json.loads(line)
                    answers = unpack(zlib.decompressobj().decompress(base64.b64decode(data), MAX_ANSWER_BYTES))
                    if isinstance(answers, dict) and all(isinstance(answer, Answer) for answer in answers.values()):
                        yield node, answers, sent, received

    def _listen_like_srun(self) -> Iterator[int]:
        """Listens on a few ports such as srun would use, and yields their numbers."""
        span = port_range(attempt(lambda: self.host.setting("SrunPortRange")).value)
        low, high = span or (0, 0)
        # A narrow range is left to srun itself.
        for _port in range(0 if span and high - low < 100 else SRUN_PORT_COUNT):
            with suppress(OSError):
                server = self.resources.enter_context(
                    socket.create_server(("", random.randint(low, high)), backlog=1024)
                )
                self.resources.callback(server.shutdown, socket.SHUT_RDWR)
                threading.Thread(target=_accept_and_close, args=(server,), daemon=True).start()
                yield server.getsockname()[1]


def _accept_and_close(server: socket.socket) -> None:
    with suppress(OSError):
        while True:
            server.accept()[0].close()
