"""The order in which a host is set up. All hosts finish one step before any begins the next."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from . import mounts
from .clocks import await_clock, set_up_clock
from .containers import set_up_containers
from .editor import HostEditor
from .firewall import set_up_firewall
from .gpu_driver import set_up_gpus
from .nfs import export_folders
from .peers import find_peers
from .people import set_up_people
from .record import remove_stamp, save_stamp
from .software import install_packages, install_pmix
from .wanted import Wanted


def serve(wanted: Wanted, editor: HostEditor) -> None:
    """Sets up what other hosts depend on: the firewall, the time service and the exports."""
    peers = find_peers(wanted, editor)
    set_up_firewall(wanted, peers, editor)
    install_packages(wanted, editor)
    set_up_clock(wanted, peers, editor)
    # An export may lie on one of these.
    needed = [one for one in wanted.mounts or () if any(one.holds(export.path) for export in wanted.exports or ())]
    mounts.mount_all(needed, editor)
    export_folders(wanted, peers, editor)


def use(wanted: Wanted, editor: HostEditor) -> dict[str, Any]:
    """Sets up the rest. Returns the uids of the people from a directory, and the paths that are still mounted."""
    await_clock(wanted, editor)
    filesystems = mounts.wanted_mounts(wanted, find_peers(wanted, editor), editor)
    if filesystems or "mounts" in editor.record:
        mounts.remove_other_mounts(filesystems, editor)
        mounts.mount_all(filesystems, editor)
        mounts.order_daemons(filesystems, wanted, editor)
    uids = set_up_people(wanted, filesystems, editor)
    if wanted.provisioned:
        install_pmix(editor)
    if wanted.containers or "containers" in editor.record:
        set_up_containers(wanted, editor)
    set_up_gpus(wanted, editor)
    editor.reload_systemd()
    return {"uids": uids, "mounted": [one.path for one in mounts.recorded_mounts(editor) if one.server]}


def withdraw(wanted: Wanted, editor: HostEditor, in_use: Collection[str]) -> None:
    """Withdraws the exports that are no longer wanted, now that the other hosts have unmounted them."""
    export_folders(wanted, find_peers(wanted, editor), editor, in_use)


def stamp(digest: str | None, wanted: Wanted, editor: HostEditor) -> None:
    """Lets later runs pass this host by, if nothing is pending and all that was set up can be watched cheaply."""
    has_parts = editor.record or wanted.packages or wanted.gpu_persistence
    if digest and has_parts and not editor.pending and not editor.must_look_again:
        save_stamp(digest, editor.watched_paths, editor.watched_units, editor.watched_mounts)
    else:
        remove_stamp()
