# SPDX-License-Identifier: GPL-3.0-or-later
"""The options of the modules that take slurm_package_source."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  source:
    description: A folder of packages, on this host or on the machine that runs Ansible, or a repository.
    type: str
    default: ""
  key:
    description: The file with the public key that signs the repository, on the machine that runs Ansible.
    type: str
    default: ""
  listing:
    description: The packages in the folder. The action plugin gives it.
    type: dict
"""
