"""The `trimtab` command as site.yml installs it: one file, with bytecode."""

from ansible_collections.trimtab.hpc.plugins.module_utils._base.bytecode import add_bytecode
from ansible_collections.trimtab.hpc.plugins.plugin_utils._command.archive import build_archive

from .timing import PYTHON


def install(path, python=PYTHON):
    path.write_bytes(add_bytecode(build_archive(python), python, path))
    path.chmod(0o755)
    return path
