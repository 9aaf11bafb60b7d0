"""A module that arrives as sources borrows the installed command's bytecode, but only what is surely its own."""

import subprocess
import sys
from pathlib import Path

import pytest

from ansible_collections.trimtab.hpc.plugins.module_utils._base import zip_importer
from ansible_collections.trimtab.hpc.plugins.module_utils._base.bytecode import add_bytecode
from ansible_collections.trimtab.hpc.plugins.module_utils._base.code_archive import zip_sources
from ansible_collections.trimtab.hpc.plugins.module_utils._service.model import COMMAND

SOURCE = b"def answer():\n    return 'first'\n"
BASE = {f"_base/{name}": Path(zip_importer.__file__).with_name(name) for name in ("__init__.py", "zip_importer.py")}
# It prints the answer, and the zip that its code came from.
PROGRAM = """import sys
sys.path.insert(0, "sent")
from ours._base import zip_importer
zip_importer.COMMAND = "command"
from ours._part.one import answer
print(answer(), answer.__code__.co_filename.partition("/")[0])"""


def imported(folder, source=SOURCE, mode=0o755, damage=lambda command: command):
    build = zip_sources({"trimtab/_shared/_part/one.py": SOURCE}, compress=False)
    (folder / "command").write_bytes(damage(add_bytecode(build, sys.executable, Path("command"))))
    (folder / "command").chmod(mode)
    sent = {"__init__.py": b"", "_part/__init__.py": b"", "_part/one.py": source}
    sent |= {name: path.read_bytes() for name, path in BASE.items()}
    (folder / "sent").write_bytes(zip_sources({f"ours/{name}": text for name, text in sent.items()}, compress=True))
    return subprocess.check_output([sys.executable, "-I", "-c", PROGRAM], cwd=folder, text=True).strip()


def test_the_same_source_gets_the_commands_bytecode(tmp_path):
    assert imported(tmp_path) == "first command"
    assert str(COMMAND) == zip_importer.COMMAND


def test_a_newer_source_is_compiled(tmp_path):
    assert imported(tmp_path, SOURCE.replace(b"first", b"later")) == "later sent"


@pytest.mark.parametrize(
    "flaw",
    [
        {"mode": 0o775},
        {"damage": lambda command: command.replace(b"first", b"worst")},
        {"damage": lambda command: command[: len(command) // 2]},
    ],
    ids=["others may write it", "a byte has changed", "it is cut short"],
)
def test_a_command_that_cannot_be_trusted_is_not_used(tmp_path, flaw):
    assert imported(tmp_path, **flaw) == "first sent"
