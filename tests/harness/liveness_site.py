"""A head and some nodes in private network namespaces, with a real slurmctld, the real monitor and real agents."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from ansible_collections.trimtab.hpc.plugins.plugin_utils._command.archive import build_archive
from tests.harness.lab.image import layers
from trimtab._shared._slurm.scontrol_output import node_states, parse_nodes
from trimtab._shared._slurmconf.hostlist import expand
from trimtab.liveness_client import fetch_status
from trimtab.liveness_config import Config

HEAD = "10.99.0.1"
FAST = {"interval": 0.2, "dead_after": 1.4, "stall": 3, "resume_after": 1}
HEAD_SETUP = f"""
mount -t overlay overlay -o "lowerdir=$1/site:$2" "$1/root"
mount --rbind /dev "$1/root/dev"
mount --bind /tmp "$1/root/tmp"
ip link set lo up
ip link add br0 address 02:99:00:00:00:01 type bridge
ip addr add {HEAD}/24 dev br0
ip link set br0 up
"""
SLURM_CONF = """ClusterName=private
SlurmctldHost=localhost
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}/slurm
SlurmctldPidFile={folder}/slurm/pid
ProctrackType=proctrack/linuxproc
MessageTimeout=2
SlurmdTimeout=0
{extra}
NodeName={nodes} State=IDLE
PartitionName=all Nodes=ALL
"""


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.1)
    return result


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.processes, self.agents, self._holders = [], {}, {}
        self.command = folder / "trimtab"
        self.command.write_bytes(build_archive(sys.executable))
        self.command.chmod(0o755)
        self.key = os.urandom(32).hex().encode()
        (folder / "key").write_bytes(self.key)
        (folder / "key").chmod(0o600)

    def boot(self, nodes, extra):
        folder = self.folder
        for name in ("root", "slurm", "etc", "bin", "site/etc"):
            (folder / name).mkdir(parents=True)
        (folder / "site/etc/hosts").write_text("".join(f"127.0.0.1 {n}\n" for n in ["localhost", *expand(nodes)]))
        self._hold("head", HEAD_SETUP, folder, ":".join(map(str, layers("bookworm", slurm=True))))
        self.conf = folder / "etc/slurm.conf"
        self.conf.write_text(SLURM_CONF.format(folder=folder, nodes=nodes, extra=extra))
        for name in ("scontrol", "squeue", "sdiag"):
            (folder / "bin" / name).write_text(f'#!/bin/sh\nexec chroot {folder}/root /usr/bin/{name} "$@"\n')
            (folder / "bin" / name).chmod(0o755)
        self.slurmctld = self.spawn("head", "chroot", folder / "root", "/usr/sbin/slurmctld", "-D", "-f", self.conf)
        until(lambda: "UP" in self.run("head", folder / "bin/scontrol", "ping", check=False).stdout)

    def _hold(self, host, script, *args):
        argv = ["unshare", "--net", "--mount", "sh", "-ec", script + "\necho ready; read -r _", "sh", *map(str, args)]
        holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.processes.append(holder)
        assert holder.stdout.readline() == "ready\n", "cannot make the namespaces; the tests need root"
        self._holders[host] = holder.pid

    def add(self, name):
        self._hold(name, "ip link set lo up")
        peer = f"peer name eth0 netns {self._holders[name]}"
        self.run("head", "sh", "-ec", f"ip link add {name} type veth {peer}; ip link set {name} master br0 up")
        address = f"10.99.0.{len(self._holders)}/24"
        self.run(name, "sh", "-ec", f"ip addr add {address} dev eth0; ip link set eth0 up")

    def link(self, *names, up):
        change = "master br0" if up else "nomaster"
        self.run("head", "sh", "-ec", "; ".join(f"ip link set {name} {change}" for name in names))

    def inside(self, host, argv):
        return ["nsenter", f"--target={self._holders[host]}", "--net", "--mount", *map(str, argv)]

    def run(self, host, *argv, check=True):
        env = {**os.environ, "SLURM_CONF": str(self.conf)}
        done = subprocess.run(self.inside(host, argv), capture_output=True, text=True, env=env, check=False)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def spawn(self, host, *argv):
        with (self.folder / f"{host}.log").open("a") as log:
            self.processes.append(subprocess.Popen(self.inside(host, argv), stdout=log, stderr=log))
        return self.processes[-1]

    def configure(self, host, **settings):
        paths = {"key_file": self.folder / "key", "state_dir": self.folder / "state", "slurm_conf": self.conf}
        paths["kernel_log"] = self.folder / f"{host}.kernel"
        paths["kernel_log"].touch()
        document = {"version": 1, "monitor_address": HEAD, **paths, **settings}
        (self.folder / f"{host}.json").write_text(json.dumps(document, default=str))

    def liveness(self, host, action, *options):
        return [self.command, "liveness", action, "--config", self.folder / f"{host}.json", *options]

    def doctor(self, *options):
        return [
            self.command,
            "doctor",
            f"--slurm-conf={self.conf}",
            f"--liveness-config={self.folder}/head.json",
            *options,
        ]

    def start_agent(self, name, **settings):
        self.configure(name, node_name=name, **settings)
        self.agents[name] = self.spawn(name, *self.liveness(name, "agent"))

    def start_monitor(self, **settings):
        self.configure("head", **settings)
        self.monitor = self.spawn("head", *self.liveness("head", "monitor"))
        until(lambda: self.run("head", *self.liveness("head", "status"), check=False).stdout)

    def status(self):
        return fetch_status(Config(state_dir=str(self.folder / "state")))

    def verdict(self, name):
        return self.status()["nodes"].get(name, {}).get("verdict")

    def scontrol(self, *args):
        return self.run("head", self.folder / "bin/scontrol", *args).stdout

    def slurm_node(self, name):
        (record,) = parse_nodes(self.scontrol("show", "node", name))
        return node_states(record), record.get("Reason", "")

    def log(self, host):
        return (self.folder / f"{host}.log").read_text()


@contextmanager
def site(nodes, extra=""):
    """`nodes` is the host list that Slurm knows, and `extra` more lines of slurm.conf."""
    made = Site(Path(tempfile.mkdtemp(prefix="liveness-", dir="/tmp")))
    try:
        made.boot(nodes, extra)
        yield made
    except AssertionError as failure:
        for log in sorted(made.folder.glob("*.log")):
            failure.add_note(f"{log.name}:\n{log.read_text()[-3000:]}")
        raise
    finally:
        for process in reversed(made.processes):
            process.kill()
            process.communicate()
        shutil.rmtree(made.folder)
