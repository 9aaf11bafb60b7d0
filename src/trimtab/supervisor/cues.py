"""What helpers find out: that the command says it is ready or still alive, and what the GPUs do."""

from __future__ import annotations

import os
import signal
import time
from functools import partial
from pathlib import Path

from trimtab.progress import Descendants

from . import counts, gpu
from .forks import Flag, start_helper
from .job import find_ourselves
from .paths import watch
from .ports import listeners
from .relay import start_relays
from .settings import Settings
from .signals import next_signal


class Cues:
    """A file or a listener that was there before the command started is left from another run, and is no cue."""

    def __init__(self, settings: Settings, stamps: dict[Path, str | None], is_first: bool) -> None:
        self._ready, self.beat = Flag(), Flag()
        self._port = settings.ready_port
        self._old_listeners = listeners(self._port) if self._port else set()
        self._relays = start_relays(settings.ready_log, self._ready) if settings.ready_log else {}
        self.streams = {number: relay.inlet for number, relay in self._relays.items()}
        self.helpers = {relay.pid for relay in self._relays.values()}
        for path, flag in ((settings.ready_file, self._ready), (settings.heartbeat_file, self.beat)):
            if path:
                job = partial(watch, path, stamps[path], flag, settings.tick / 2, once=flag is self._ready)
                self.helpers.add(start_helper(job))
        tree = Descendants(find_ourselves())
        self.host_is_idle, self.gpu_worked, self.nccl_hung = Flag(), Flag(), Flag()
        job = partial(gpu.watch, tree, self.host_is_idle, self.gpu_worked, settings.stall / 8)
        self.helpers.add(start_helper(job))
        if settings.nccl_timeout and is_first:  # one answer covers the whole job
            self.helpers.add(start_helper(partial(counts.watch, tree, self.nccl_hung, settings.nccl_timeout)))
        self.leftovers = []
        if settings.ready_file and stamps[settings.ready_file]:
            self.leftovers.append(f"{str(settings.ready_file)!r} exists already; it counts once it is touched")
        if self._old_listeners:
            self.leftovers.append(f"port {self._port} is open already; only a new listener counts")

    def hand_over_streams(self) -> None:
        """Once the command has its copies, ours would only keep the relays from seeing the end."""
        for inlet in set(self.streams.values()):
            os.close(inlet)

    def ready(self) -> bool:
        return self._ready.take() or bool(self._port and listeners(self._port) - self._old_listeners)

    def flush_output(self, seconds: float) -> None:
        """Wait until the output so far has been passed on, the time is up or we are asked to end."""
        end = time.monotonic() + seconds
        while [relay for relay in self._relays.values() if not relay.caught_up()] and time.monotonic() < end:
            info = next_signal(0.01)
            if info and info.si_signo in (signal.SIGINT, signal.SIGTERM):
                return
