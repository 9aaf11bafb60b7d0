"""The loops around the tagger's rounds: the service, and the one that takes all our tags off."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ansible_collections.trimtab.hpc.plugins.module_utils.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils.files import locked
from ansible_collections.trimtab.hpc.plugins.module_utils.tagger_config import TaggerConfig
from trimtab_agent import service
from trimtab_agent.tagger.decide import DELETE, Job
from trimtab_agent.tagger.engine import Tagger
from trimtab_agent.tagger.slurm import SlurmCluster, SlurmNode
from trimtab_agent.tagger.status import Status

TICK = 0.05
REPORT_EVERY, HEARTBEAT, REVIEW_EVERY = 0.5, 30, 600
log = logging.getLogger(__name__)


class Reporter:
    """Keeps the status current in memory and on disk, and logs each problem when it comes and when it goes."""

    def __init__(self, config: TaggerConfig) -> None:
        self._state_dir = Path(config.state_dir)
        self._saved = Status()
        self.status = Status(mode=config.mode, pid=os.getpid(), updated_at=time.time())

    def publish(self, status: Status, running: bool = True) -> None:
        old, now = self.status, time.time()
        for problem in status.problems:
            if problem not in old.problems:
                log.warning("%s", problem)
        if old.problems and not status.problems:
            log.info("working again")
        self.status = replace(
            status,
            pid=os.getpid() if running else 0,
            updated_at=now,
            last_error=status.problems[0] if status.problems else old.last_error,
            last_error_at=now if status.problems else old.last_error_at,
        )
        if replace(self._saved, updated_at=now) != self.status or abs(now - self._saved.updated_at) >= HEARTBEAT:
            with suppress(OSError):  # On a full disk the metrics still tell, and old tags can still be cleared.
                self.status.save(self._state_dir)
                self._saved = self.status


@contextmanager
def _alone(config: TaggerConfig) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(Path(config.state_dir) / "lock", timeout=1))
        except TrimtabError:
            raise TrimtabError("a tagger is already running here; `systemctl stop trimtab-tagger` stops it") from None
        yield


def run_service(config: TaggerConfig) -> None:
    stopping, cluster, reporter = service.stop_on_signal(), SlurmCluster(config), Reporter(config)
    with _alone(config):
        try:
            tagger = Tagger(config, cluster)
        except TrimtabError as error:
            reporter.publish(Status(mode=config.mode, problems=[str(error)]), running=False)
            raise
        standing = {"metrics": _serve_metrics(config, reporter), "privacy": ""}
        reporter.publish(tagger.status())
        service.announce_ready()
        log.info("started in %s mode", config.mode)
        tagger.ec2.warm_up()
        reported = reviewed = float("-inf")
        with closing(tagger):
            while not stopping():
                busy = tagger.step()
                if time.monotonic() - reported >= REPORT_EVERY:
                    status = tagger.status()
                    if not status.problems and not busy and time.monotonic() - reviewed >= REVIEW_EVERY:
                        reviewed = time.monotonic()
                        with suppress(TrimtabError):  # If Slurm is down, the next round says so.
                            standing["privacy"] = cluster.blind_spot()
                    reporter.publish(replace(status, problems=[*status.problems, *filter(None, standing.values())]))
                    reported = time.monotonic()
                if not busy:
                    time.sleep(TICK)
            reporter.publish(tagger.status(), running=False)


def _serve_metrics(config: TaggerConfig, reporter: Reporter) -> str:
    """Returns what went wrong, if anything: a port in use is no reason to stop tagging."""
    try:
        if config.metrics_port:
            address, port = config.metrics_address, config.metrics_port
            service.serve(address, port, lambda: reporter.status.metrics(), lambda: reporter.status.faults())  # noqa: PLW0108
    except TrimtabError as error:
        return str(error)
    return ""


class _NoJobs:
    def jobs(self) -> list[Job]:
        return []

    def nodes(self) -> dict[str, SlurmNode]:
        return {}


def clear_tags(config: TaggerConfig, patience: float) -> int:
    """Work as if every job had ended, until done or stuck for `patience` seconds. Returns the calls that cleared."""
    with _alone(config), closing(Tagger(replace(config, mode="poll"), _NoJobs())) as tagger:
        deadline, cleared = time.monotonic() + patience, 0
        while True:
            busy = tagger.step()
            status, before, cleared = tagger.status(), cleared, tagger.ec2.calls.get((DELETE, "ok"), 0)
            if not status.backlog and not busy:
                return cleared
            if cleared > before:
                deadline = time.monotonic() + patience
            elif time.monotonic() > deadline:
                reason = "; ".join(status.problems) or "EC2 is slow"
                raise TrimtabError(f"{status.backlog} instances may still carry our tags: {reason}")
            if not busy:
                time.sleep(TICK)
