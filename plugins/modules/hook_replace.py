#!/usr/bin/python
# GNU General Public License v3.0 or later (see LICENSE)
# SPDX-License-Identifier: GPL-3.0-or-later
"""Retire or replace a site's hook script, reversibly."""

from __future__ import annotations

DOCUMENTATION = r"""
module: hook_replace
short_description: Retire or replace a site's prolog or epilog script, reversibly (internal)
version_added: 0.1.0
author: The Trimtab maintainers (!UNKNOWN)
description:
  - Swaps the file's content in one step and keeps its owner and mode, so slurm.conf and running jobs are not touched.
  - The original is saved in C(/var/lib/trimtab/replaced-hooks.json).
attributes:
  check_mode:
    description: Says which files would change.
    support: full
  diff_mode:
    description: Names the files but shows no content, since scripts may hold secrets.
    support: partial
options:
  scripts:
    description:
      - For each path, the text of its replacement, or null to make it do nothing.
      - A script that was replaced earlier and is not named here is restored, unless someone has edited it since.
    type: dict
    default: {}
"""

EXAMPLES = r"""
- name: Retire the tagging prolog
  trimtab.hpc.hook_replace:
    scripts:
      /opt/slurm/etc/scripts/prolog.d/50-tags: null

- name: Restore every script
  trimtab.hpc.hook_replace:
"""

RETURN = r"""
done:
  description: One sentence for each file that changed.
  returned: success
  type: list
  elements: str
absent:
  description: The paths that this host does not have.
  returned: success
  type: list
  elements: str
edited:
  description: Scripts that were not restored, because someone has edited the replacement.
  returned: success
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.trimtab.hpc.plugins.module_utils._base.module_exit import failing_cleanly
from ansible_collections.trimtab.hpc.plugins.module_utils._hooks.swap import SAVED, kept_warning, swap


def main() -> None:
    options = {"scripts": {"type": "dict", "default": {}, "no_log": True}}
    module = AnsibleModule(argument_spec=options, supports_check_mode=True)
    with failing_cleanly(module):
        result = swap(module.params["scripts"] or {}, SAVED, module.check_mode)
    for name in result["edited"]:
        module.warn(kept_warning(name))
    module.exit_json(**result, diff={"prepared": "\n".join(result["done"])})


if __name__ == "__main__":
    main()
