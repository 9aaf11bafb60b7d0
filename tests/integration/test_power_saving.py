"""doctor on a real slurmctld whose nodes are all powered down, and whose ResumeProgram fails."""

import json

import pytest

from tests.harness.lone_controller import SETTINGS, lone_controller

pytestmark = pytest.mark.slow
WAKE = "/usr/local/bin/wake"
CLOUD = f"""SuspendProgram=/bin/true
ResumeProgram={WAKE}
SuspendTime=600
SuspendTimeout=1
ResumeTimeout=1
PrivateData=cloud
NodeName=n[1-2] State=CLOUD NodeAddr=127.0.0.[2-3] RealMemory=1000
PartitionName=main Nodes=ALL Default=YES
"""
SUBMIT = """
sbatch --no-requeue --wrap=true
timeout 60 sh -c 'until sinfo --list-reasons | grep -q ResumeTimeout; do sleep 0.5; done'
"""


def findings(host):
    report = json.loads(host.run("PYTHONPATH=/checkout/src python3 -m trimtab doctor --json || [ $? = 1 ]"))
    return [(one["rule"], one["severity"], one["nodes"]) for one in report["findings"] if one["rule"] != "daemon-error"]


def test_a_resume_program_that_cannot_run_or_has_failed_is_a_failure_and_doctor_never_runs_it():
    with lone_controller(SETTINGS.replace("AccountingStorageEnforce=limits,qos\n", CLOUD)) as host:
        host.write(WAKE, "#!/bin/sh\ntouch /tmp/woken; exit 3\n")
        host.run(f"chmod 755 {WAKE}")
        host.start_controller()
        assert findings(host) == []
        host.run(f"chmod 700 {WAKE}")
        assert findings(host) == [("program-unfit", "failed", ["head"])]
        host.run(f"chmod 755 {WAKE}; test ! -e /tmp/woken; {SUBMIT}")
        assert findings(host) == [("resume-failed", "failed", ["head"])]
        host.write(WAKE, "#!/bin/sh\n")
        assert findings(host) == [("node-not-resumed", "warning", ["n1"])]
        host.run("scontrol update NodeName=n1 State=RESUME")
        assert findings(host) == []
