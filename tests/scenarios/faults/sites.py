"""Clusters to validate, and a way to run the validation on them."""

import json
import shlex
from contextlib import contextmanager

from tests.harness.lab.cluster import Lab
from tests.harness.lab.jobs import eventually
from tests.harness.support import ansible

CONF = """ClusterName=handmade
SlurmctldHost=head
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
ReturnToService=2
Epilog=/bin/true
NodeName=n[1-{nodes}]
PartitionName=batch Nodes=ALL Default=YES
"""


def handmade(nodes, release="bookworm", more=""):
    """Slurm as an admin set it up, with nothing of ours."""
    lab = Lab.up(nodes, release, slurm=True)
    cgroups = {"bookworm": "CgroupPlugin=cgroup/v1", "trixie": "CgroupPlugin=disabled"}.get(release, "")
    for host in lab.hosts:
        start = f"systemctl start {'slurmctld' if host == 'head' else 'slurmd'}"
        lab.run(
            host,
            f"cd /etc/slurm; cat >slurm.conf; echo {cgroups} >cgroup.conf; {start}",
            stdin=CONF.format(nodes=nodes) + more,
        )
    await_idle(lab)
    return lab


def await_idle(lab):
    eventually(lambda: lab.run("head", "sinfo --noheader --format=%T; squeue --noheader").split() == ["idle"], 120)


def validate(lab, folder, fails=False, playbook="playbooks/validate.yml", **variables):
    """The report, with the play's text under `output`."""
    output = lab.playbook(playbook, fails=fails, probe_report_dir=str(folder), **variables)
    return {**json.loads((folder / "report.json").read_text()), "output": output}


def ansible_report(lab, folder, **variables):
    """The report of validate.yml, which must fail exactly if its verdict does."""
    extra = json.dumps({**variables, "probe_report_dir": str(folder)})
    done = ansible("ansible-playbook", "-i", lab.inventory, "playbooks/validate.yml", "-e", extra)
    assert (folder / "report.json").exists(), (done.stdout + done.stderr)[-3000:]
    report = json.loads((folder / "report.json").read_text())
    assert bool(done.returncode) == (report["verdict"] == "failed"), (done.stdout + done.stderr)[-3000:]
    return report


def probes(report, status):
    return {probe["name"] for probe in report["probes"] if probe["status"] == status}


def top(report):
    assert report["findings"], report["output"][-3000:]
    first = report["findings"][0]
    assert f"Finding 1 ({first['severity']}): {json.dumps(first['cause'])[1:-1]}" in report["output"]
    return first["rule"], first["nodes"]


def leftovers(lab):
    return lab.run("head", "squeue --noheader --format=%j; find /shared -name '.trimtab-probe*'").split()


@contextmanager
def planted(lab, host, fault, cure):
    lab.run(host, fault)
    try:
        yield
    finally:
        lab.run(host, cure)


def script(path, text):
    return f"printf %s {shlex.quote(text)} | install /dev/stdin {path}"
