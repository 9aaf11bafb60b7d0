"""The lowest layer. Every module and command loads it first, so it is here that loading the rest is made faster.

Ansible sends a module's code as a zip of sources, and so does a probe job. Compiling them takes longer than most
modules' work.
"""

from __future__ import annotations

from zipimport import zipimporter

_loader = globals()["__loader__"]
if isinstance(_loader, zipimporter) and __file__.endswith(".py"):
    from .zip_importer import install_importer

    install_importer(_loader.archive)
