"""What is going wrong at present, by the part that it troubles."""

from __future__ import annotations

import logging

log = logging.getLogger(__name__)


class Health:
    """Logs a fault when it begins and when it ends, however often it is retried. Each part has one writing thread."""

    def __init__(self) -> None:
        self._faults: dict[str, str] = {}

    def fail(self, part: str, fault: object) -> None:
        if self._faults.get(part) != str(fault):
            log.warning("%s: %s", part, fault)
        self._faults[part] = str(fault)

    def recover(self, part: str) -> None:
        if self._faults.pop(part, None):
            log.info("%s: working again", part)

    def faults(self) -> list[str]:
        return [f"{part}: {fault}" for part, fault in sorted(self._faults.copy().items())]
