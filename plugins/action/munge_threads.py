# SPDX-License-Identifier: GPL-3.0-or-later
"""Calls the module of the same name, unless preflight has just found that it has nothing to do."""

from __future__ import annotations

from ansible_collections.trimtab.hpc.plugins.module_utils._tuning.munge import OPTIONS
from ansible_collections.trimtab.hpc.plugins.plugin_utils._ansible.rechecked import RecheckedAction


class ActionModule(RecheckedAction):
    module, spec = "munge_threads", OPTIONS
