"""Lustre cannot run here, so these are the files that /proc shows for its waits, by its source."""

from types import SimpleNamespace

import pytest

from trimtab.liveness.stuck_io import StuckThreads

ALL_BUT_FATAL, NONE, ALL_A_PROGRAM_CAN = "ffffffffffff9ef9", "0000000000000000", "fffffffffffbfeff"


@pytest.mark.parametrize(
    ("state", "channel", "blocked", "wakeups", "stuck"),
    [
        ("I", "cl_sync_io_wait", NONE, 0, True),
        ("I", "wait_woken", NONE, 0, True),
        ("S", "wait_woken", ALL_BUT_FATAL, 30, True),
        ("S", "ptlrpc_set_wait", ALL_BUT_FATAL, 30, True),
        ("S", "ldlm_completion_ast", ALL_BUT_FATAL, 0, True),
        ("I", "wait_woken", NONE, 900, False),
        ("S", "ldlm_flock_completion_ast", ALL_BUT_FATAL, 0, False),
        ("S", "wait_woken", ALL_A_PROGRAM_CAN, 0, False),
        ("D", "rpc_wait_bit_killable", NONE, 30, False),
    ],
)
def test_a_wait_for_a_hung_server_is_told_from_other_sleep(tmp_path, state, channel, blocked, wakeups, stuck):
    thread = tmp_path / "7/task/7"
    thread.mkdir(parents=True)
    (thread / "wchan").write_text(channel)
    (thread / "stat").write_text(f"7 (train) {state}" + " 0" * 40)
    (thread / "io").write_text("rchar: 5\n")
    threads = StuckThreads(str(tmp_path))
    for scan in range(5):
        (thread / "status").write_text(
            f"Name:\ttrain\nSigBlk:\t{blocked}\nvoluntary_ctxt_switches:\t{scan * wakeups}\n"
        )
        seen = threads.scan([SimpleNamespace(pid=7, name="train", threads=1)], 30 * scan)
    assert seen == ((120, f"train (pid 7) in {channel}") if stuck else (0, ""))
