"""Repeats in check mode the last call of each module that every run makes on every host.

Preflight does this while it gathers the facts. If the module would change nothing, and a later task asks for the very
same options, that task takes the result from here and does not contact the host. Each module is imported only if it is
to be repeated, since that means compiling it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from .._base.errors import TrimtabError
from .._base.last_calls import digest_of_call, last_call

Options = dict[str, Any]


def _tune_node(options: Options) -> tuple[Options, dict[str, Any]]:
    from .._tuning.tune_node import tune

    return options, tune(options, check_mode=True)


def _munge_threads(options: Options) -> tuple[Options, dict[str, Any]]:
    from .._tuning.munge import set_threads

    return options, set_threads(options["threads"], options["allow_restart"], True, options["allow_reload"])


def _services(options: Options) -> tuple[Options, dict[str, Any]]:
    from .._service.manage import repeat_liveness

    return repeat_liveness(options)


# Each returns the options that it has checked, and the module's result.
_REPEAT: dict[str, Callable[[Options], tuple[Options, dict[str, Any]]]] = {
    "tune_node": _tune_node,
    "munge_threads": _munge_threads,
    "services": _services,
}


def recheck(modules: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Returns, for each module that has nothing to change or to say, the digest of its options and its result."""
    found = {}
    for module in modules:
        # The task will meet the same error and report it. A lookup fails on the options of another release.
        with suppress(TrimtabError, OSError, LookupError):
            if stored := last_call(module):
                options, result = _REPEAT[module](stored)
                if not any(result.get(key) for key in ("changed", "needs", "pending", "warnings", "conflicts")):
                    found[module] = {"call": digest_of_call(options), "result": result}
    return found
