"""A cluster's life, playbook by playbook, on a head and 3 or 30 nodes, with the commands and modules that need nodes.

The hosts begin with Slurm's packages and nothing else. Each playbook runs once.
"""

import json
from functools import partial

import yaml

from tests.harness.lab.cluster import COMPUTE, new_or_running
from tests.harness.lab.jobs import running_job
from tests.harness.lab.people import inventory_with
from tests.harness.support import module

from .timing import Floor, Target, bare_python, call, compare

BOOTSTRAP = "/shared/bootstrap"


def measure(scale, folder):
    with new_or_running(3 * scale, "trixie", slurm=True) as lab:
        cluster = Cluster(lab, scale, folder)
        yield from cluster.set_up()
        yield from cluster.commands()
        yield from cluster.modules()
        yield from cluster.operate()


class Cluster:
    def __init__(self, lab, scale, folder):
        self.lab, self.scale, self.folder = lab, scale, folder
        self.nodes = [name for name in lab.hosts if name in COMPUTE]
        self.inventory = inventory_with({"bootstrap_dir": BOOTSTRAP, "probe_report_dir": str(folder / "report")})
        self.everyone = Target("all", ("-i", self.inventory))
        self.head = self.everyone._replace(pattern="head")
        self.everyone.ping().call.time()  # This connects SSH.

    @property
    def given(self):
        return f"{len(self.nodes)} nodes"

    def play(self, name, **variables):
        return compare(name, self.given, self.everyone.playbook(name, **variables), self.everyone.ping(), once=True)

    def set_up(self):
        for name in ("provision.yml", "tune.yml", "services.yml", "validate.yml", "audit.yml"):
            yield self.play(name)

    def commands(self):
        head, node = partial(self.lab.run, "head"), partial(self.lab.run, "n1")
        sinfo = Floor("sinfo -N", call(head, "sinfo", "--Node"))
        srun = Floor("srun", call(head, "srun", "--overlap", "--chdir=/tmp", f"--nodes={len(self.nodes)}", "true"))

        def timed(words, floor, *more, run=head, given=self.given, once=False, **signs):
            ours = call(run, "trimtab", *words.split(), *more, **signs)
            return compare(f"trimtab {words}", given, ours, floor, once=once)

        yield timed("doctor", sinfo, statuses=(0, 1))
        yield timed("doctor --jobs", srun, "--max-nodes=0", statuses=(0, 1))
        yield compare("trimtab why, for a node", self.given, call(head, "trimtab", "why", "n1", statuses=(0, 1)), sinfo)
        for words in ("liveness status", "health status", "maintain status", "maintain stop"):
            yield timed(words, bare_python(head))
        with running_job(self.lab, f"--nodes={len(self.nodes)}") as job:
            step = Floor(
                "srun", call(head, "runuser", "--user=researcher", "--", *srun.call.argv[:-1], f"--jobid={job}", "true")
            )
            yield timed("stuck", step, job, statuses=(0, 1))
        if self.scale == 1:
            for words in ("liveness check", "health test"):
                yield timed(words, bare_python(node), run=node, given="")
            yield timed("bootstrap", bare_python(node), f"{BOOTSTRAP}/node.json", run=node, given="", once=True)
        head("systemctl stop trimtab-liveness-monitor")
        yield timed("liveness release", sinfo)
        head("systemctl start trimtab-liveness-monitor")

    def modules(self):
        def timed(name, arguments=None, *options, given=self.given, **signs):
            return compare(name, given, self.head.module(name, arguments, *options, **signs), self.head.ping())

        if self.scale == 1:
            yield timed("munge_threads", {"threads": 2}, given="")
        change = self.head.module("slurm_conf", {"settings": {"KillWait": 44}, "apply": True}, says="CHANGED")
        yield compare("slurm_conf, applying a key", self.given, change, self.head.ping(), once=True)
        yield timed("slurm_probe", says="passed")
        yield timed("slurm_validate", {"max_nodes": 0}, says="seen")
        seen = self.folder / "seen.json"
        observed = module("slurm_validate", {"max_nodes": 0}, host="head", inventory=self.inventory)
        seen.write_text(json.dumps({"seen": observed["seen"]}))
        report = {"seen": "{{ seen }}", "dest": str(self.folder / "report")}
        yield timed("validation_report", report, "-e", f"@{seen}", says="verdict")

    def operate(self):
        """A third of the nodes are maintained at a time, and then a third are retired."""
        yield self.play("maintain.yml", maintain_nodes="all", maintain_at_once=self.scale, maintain_command="true")

        hosts = self.inventory / "hosts.yml"
        groups, leaving = yaml.safe_load(hosts.read_text()), self.nodes[-self.scale :]
        retired = {name: groups["slurm_compute"]["hosts"].pop(name) for name in leaving}
        hosts.write_text(yaml.safe_dump({**groups, "slurm_retired": {"hosts": retired}}))
        yield self.play("retire.yml", trimtab_allow_lockout=True)  # Recent jobs have used every node.
        hosts.write_text(yaml.safe_dump(groups))
        self.nodes = self.nodes[: -self.scale]

        yield self.play("revert.yml")
        backups = str(self.folder / "backups")
        yield self.play("backup.yml", backup_dir=backups, says="Saved and verified")
        self.lab.destroy("head")
        yield self.play("restore.yml", backup_dir=backups, restore_confirm=True)
