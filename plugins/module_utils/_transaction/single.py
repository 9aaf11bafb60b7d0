"""A whole change in one call, on one host."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Any

from .._base.errors import TrimtabError
from .._slurm import state_folder
from .._slurm.companions import ANY, CONTROLLER, NODE
from . import bundle, proof
from .decision import Decision
from .lease import identify
from .local import LocalChange
from .request import Request
from .steps import Target, decide_for_controller, decide_for_file, running_daemons


def change_here(
    target: Target,
    request: Request,
    *,
    apply: bool,
    check_mode: bool,
    take_over: Collection[str],
    prover: proof.Prover | None = None,
) -> dict[str, Any]:
    def decide() -> Decision:
        if not apply:
            return decide_for_file(target, request)
        decision = decide_for_controller(target, request, check_mode=check_mode)
        # The nodes cannot be looked at from here, so this host has to have their files too.
        bundle.require_files(decision.proposal, (), (ANY, CONTROLLER, NODE))
        return decision

    def describe(decision: Decision, recovered: bool = False) -> dict[str, Any]:
        return {**decision.part.describe(recovered), "drift": decision.drift, "said": list(decision.warnings)}

    if check_mode:
        return describe(decide())
    with target.store.locked():
        change = LocalChange(target.slurm, target.path, target.store, identify(os.getpid()))
        change.require_lease(take_over)
        recovered = change.settle_abandoned()
        decision = decide()
        result, part = describe(decision, recovered), decision.part
        if not part.writes and part.action == "none":
            return result
        slurm, prover = target.slurm if apply else None, prover or proof.Prover()
        before = proof.look(slurm, prover) if slurm else proof.Baseline()
        try:
            backup = change.begin(part, running_daemons(part, is_controller=True) if apply else ())
            if slurm:
                _apply(change, decision, request)
                result["said"] += proof.prove(slurm, prover, before)
        except (TrimtabError, OSError) as error:
            try:
                change.restore()
                change.recover()
                if slurm:
                    proof.mend(slurm, before)
            except (TrimtabError, OSError) as second:
                raise TrimtabError(f"{error}\n\nUndoing the change failed too: {second}") from second
            raise TrimtabError(f"{error}\n\nThe change was undone.") from error
        change.commit()
        return {**result, "backup": backup and str(backup)}


def _apply(change: LocalChange, decision: Decision, request: Request) -> None:
    if decision.move:
        state_folder.prepare(decision.move[1], decision.proposal.after.slurm_user)
    change.activate(decision.action, request.keys - set(decision.proposal.held))
    change.follow(decision.restart, decision.action)
