# SPDX-License-Identifier: GPL-3.0-or-later
"""Reads the variables of the slurm_apply role, as its vars/main.yml collects them, into a ChangeRequest."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ansible_collections.trimtab.hpc.plugins.module_utils._base.errors import TrimtabError
from ansible_collections.trimtab.hpc.plugins.module_utils._change.edit import PlacedFile
from ansible_collections.trimtab.hpc.plugins.module_utils._change.proof import ProofOptions
from ansible_collections.trimtab.hpc.plugins.module_utils._change.request import (
    AccountingConf,
    ChangeRequest,
    HookScripts,
    MungeKey,
    SlurmFiles,
    Subject,
)
from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.facts import Facts


def read_subject(given: Mapping[str, Any], supplied: Mapping[str, PlacedFile], *, limited: bool) -> Subject:
    """Returns what is to be changed. Our own roles ask for a subject other than slurm.conf through `about`."""
    about = given["about"]
    if about.get("subject") == "munge":
        return MungeKey()
    if about.get("subject") == "accounting":
        return AccountingConf(about["accounting"])
    if about.get("subject") == "scripts":
        return HookScripts(about["scripts"], limited)
    tuning = about.get("tuning")
    return SlurmFiles(
        settings=given["settings"] or {},
        flags=given["flags"] or {},
        floors=given["floors"],
        owner=given["owner"],
        revert=given["revert"],
        files=given["files"],
        seed=given["seed"],
        supplied=supplied,
        leaves=about.get("leaves") or {},
        followed_by=SlurmFiles(tuning["settings"], tuning["flags"], owner="tuning") if tuning else None,
    )


def read_request(
    given: Mapping[str, Any],
    subject: Subject,
    hosts: Iterable[Facts],
    *,
    run: str,
    path: str | None,
    outside_limit: Collection[str] = (),
) -> ChangeRequest:
    """`hosts` has the facts of the hosts that take part, and `path` is the controller's slurm.conf."""
    busy = sorted({user for facts in hosts for user in facts.get("busy_stand_ins", ())})
    consents = {name: _consent(given, name) for name in ("allow_job_loss", "allow_lockout")}
    return ChangeRequest(
        subject,
        run,
        path=path,
        allow_restart=None if given["allow_restart"] is None else _consent(given, "allow_restart"),
        allow_state_move=_consent(given, "allow_state_move"),
        allow_job_loss=consents["allow_job_loss"],
        proof=ProofOptions.from_params({**given, **consents, "busy": busy}),
        previewed_accounts=given["previewed_accounts"],
        controller_outside_limit=given["controller"] in outside_limit,
        logins_outside_limit=[host for host in given["login_hosts"] if host in outside_limit],
        take_over=given["take_over"],
        lock_timeout=given["lock_timeout"],
    )


def _consent(given: Mapping[str, Any], name: str) -> bool:
    try:
        return given[name] not in (None, "") and bool(boolean(given[name]))
    except TypeError as error:
        raise TrimtabError(f"trimtab_{name} must be true or false: {error}") from None
