# SPDX-License-Identifier: GPL-3.0-or-later
"""Tells whether a text was made from a variable that is kept in Ansible Vault.

Ansible forgets where a value came from once a template has joined it to other text, so we look for the value itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.parsing.vault import EncryptedString, is_encrypted_file

from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.origins import (
    origin_of,
    origins_are_known,
    vault_secrets,
)

# A shorter value, such as the user name beside a password, turns up in other texts by chance.
SHORTEST_SECRET = 8
# Ansible's own variables that repeat the others. Looking into `hostvars` would also fill in every host's templates.
_NOT_SEARCHED = ("vars", "hostvars", "groups", "ansible_facts", "ansible_delegated_vars")


def has_vault_value(text: str, variables: Mapping[str, Any]) -> bool:
    """Returns whether the text is, or contains, a variable's value that is encrypted or is in an encrypted file.

    If ansible-core does not tell which file a value came from, any text may, unless the run has no vault password.
    """
    if vault_secrets() == []:
        return False
    if not origins_are_known():
        return True
    hostvars = variables.get("hostvars", {})
    scopes = [
        variables,
        *variables.get("ansible_delegated_vars", {}).values(),
        *(hostvars.raw_get(host) for host in hostvars),
    ]
    # A group's variable is one object for all its hosts, and is searched once.
    values = {id(value): value for scope in scopes for name, value in scope.items() if name not in _NOT_SEARCHED}
    secrets = filter(None, map(str.strip, _vault_values(list(values.values()))))
    return any(secret in text if len(secret) >= SHORTEST_SECRET else secret == text.strip() for secret in secrets)


def _vault_values(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from _vault_values(list(value.values()))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _vault_values(item)
    elif isinstance(value, EncryptedString):
        with suppress(AnsibleError):  # This run lacks its password, so no text was made from it.
            yield str(value)
    elif isinstance(value, (str, int)) and (origin := origin_of(value)) and _is_vault_file(origin.path):
        yield str(value)


@cache
def _is_vault_file(path: str | None) -> bool:
    if not path or not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return bool(is_encrypted_file(file, count=100))
