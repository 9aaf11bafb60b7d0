"""The settings in slurmdbd.conf."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

ACCOUNTING_CONF = Path("/etc/slurm/slurmdbd.conf")
ACCOUNTING_PORT = 6819
_PAIR = re.compile(r'^\s*(\w+)\s*=\s*(?:"(.*?)"|((?:\\.|[^\s#])+))', re.MULTILINE)


def accounting_settings(conf: Path = ACCOUNTING_CONF) -> dict[str, str]:
    """By key in lower case; the last line of a key counts. The password is among them. Include is not followed."""
    pairs = _PAIR.findall(conf.read_text(errors="replace"))
    return {key.lower(): re.sub(r"\\(.)", r"\1", quoted or bare) for key, quoted, bare in pairs}


def accounting_port(settings: Mapping[str, str]) -> int:
    given = settings.get("dbdport", "")
    return int(given) if given.isdecimal() else ACCOUNTING_PORT
