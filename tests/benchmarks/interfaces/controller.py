"""What asks slurmctld and slurmdbd, on a lone controller after a busy day."""

import json
import shlex

from tests.harness.busy_day import SACCT, busy_day

from .timing import Floor, Target, call, compare


def as_target(host, folder):
    """Lets Ansible reach the host through a stand-in for ssh, whose last argument is the command."""
    ssh, inventory = folder / "ssh", folder / "hosts.json"
    ssh.write_text(f'#!/bin/sh\nfor last; do :; done\nexec {shlex.join(host.prefix)} sh -c "$last"\n')
    ssh.chmod(0o755)
    variables = {
        "ansible_user": "root",
        "ansible_ssh_executable": str(ssh),
        "ansible_ssh_transfer_method": "piped",
        "ansible_python_interpreter": "/usr/bin/python3",
    }
    inventory.write_text(json.dumps({"slurm_head": {"hosts": {"head": variables}}}))
    return Target("head", ("-i", inventory))


def measure(scale, folder):
    nodes, jobs = 200 * scale, 10_000 * scale
    with busy_day(nodes, jobs) as day:
        run, of_jobs, of_nodes = day.host.run, f"{jobs:,} jobs", f"{nodes:,} nodes"

        def trimtab(*words, says):
            return call(run, "trimtab", *words, says=says, statuses=(0, 1))

        sacct = Floor("sacct", call(run, *SACCT))
        for form in ((), ("--json",), ("--html",)):
            ours = trimtab("status", day.since_option, *form, says="train")
            yield compare(" ".join(("trimtab status", *form)), of_jobs, ours, sacct)
        yield compare("trimtab cost", of_jobs, trimtab("cost", day.since_option, says="otal"), sacct)

        waiting = run("squeue --noheader --array --format=%i").split()
        squeue = Floor("squeue", call(run, "squeue"))
        ours = trimtab("why", waiting[-1], says="big")
        yield compare("trimtab why, for a waiting job", f"{jobs // 20:,} waiting", ours, squeue)
        failed = next(job for job in reversed(day.jobs) if job.ending == (5, 1 << 8))
        as_owner = ("setpriv", "--clear-groups", "--regid=100", f"--reuid={failed.uid}")
        ours = call(run, *as_owner, "trimtab", "why", failed.id, says="failed with exit status 1", statuses=(1,))
        yield compare("trimtab why, for one's failed job", of_jobs, ours, squeue)

        head = as_target(day.host, folder)
        change = head.module("slurm_conf", {"settings": {"KillWait": 44}}, says="CHANGED")
        yield compare("slurm_conf, on file only", of_nodes, change, head.ping(), once=True)
