"""A real slurmctld and slurmdbd with no nodes, in private namespaces over one of the lab's images.

It starts in seconds, and needs no lab. With SlurmdTimeout=0 the controller takes its nodes for idle without
hearing from them, so `salloc --no-shell` makes a running job.
"""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from ansible_collections.trimtab.hpc.plugins.plugin_utils._command.archive import build_archive
from tests.harness.lab.image import layers
from tests.harness.support import ROOT

CONF = "/etc/slurm/slurm.conf"
AS_USER = "setpriv --clear-groups --regid=researcher --reuid=researcher"
SETTINGS = """ClusterName=lone
SlurmctldHost=head
SlurmUser=slurm
StateSaveLocation=/var/spool/state
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdTimeout=0
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
ProctrackType=proctrack/linuxproc
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=head
AccountingStorageEnforce=limits,qos
"""
BOOT = """
mount -t tmpfs tmpfs "$1"; cd "$1"; mkdir upper work root
mount -t overlay overlay -o "lowerdir=$2,upperdir=upper,workdir=work" root
cd root; mkdir checkout old
mount -t proc proc proc; mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 tmpfs run; mount -t tmpfs -o mode=755 tmpfs dev
for device in null:3 zero:5 random:8 urandom:9; do mknod -m 666 dev/${device%:*} c 1 ${device#*:}; done
ln -s /proc/self/fd dev/fd; ln -s fd/0 dev/stdin
mount --bind -o ro "$3" checkout
ip link set lo up; ip address add 10.0.0.1/32 dev lo; hostname head
pivot_root . old; cd /; hash -r; umount --lazy /old
printf '127.0.0.1 localhost\\n10.0.0.1 head\\n' >/etc/hosts
echo ready
read -r until_closed
"""
START_ACCOUNTING = """
await() { timeout 60 sh -c "until $1; do sleep 0.1; done"; }
install -d -o munge /run/munge; install -d -o mysql /run/mysqld /run/mariadbd
install -d -o slurm /var/spool/state /var/log/slurm
setpriv --clear-groups --regid=munge --reuid=munge munged --force
mariadbd --user=mysql >/dev/null 2>&1 &
await 'mariadb --execute=status >/dev/null 2>&1'
mariadb --execute='CREATE DATABASE slurm_acct_db; CREATE USER slurm@localhost; GRANT ALL ON *.* TO slurm@localhost'
printf '%s\\n' DbdHost=localhost SlurmUser=slurm StorageType=accounting_storage/mysql StorageUser=slurm |
    install -o slurm -m 600 /dev/stdin /etc/slurm/slurmdbd.conf
slurmdbd -D >/dev/null 2>&1 &
await 'sacctmgr show clusters >/dev/null 2>&1'
sacctmgr --immediate add cluster lone
"""
START_CONTROLLER = """
: >/var/log/slurm/slurmctld.log; chown slurm /var/log/slurm/slurmctld.log
slurmctld -D >/dev/null 2>&1 &
timeout 60 sh -c 'until grep -q "Running as primary" /var/log/slurm/slurmctld.log; do sleep 0.1; done'
"""
ADD_BYTECODE = """
from pathlib import Path
from plugins.module_utils._base.bytecode import add_bytecode
command = Path("/usr/local/bin/trimtab")
command.write_bytes(add_bytecode(command.read_bytes(), "/usr/bin/python3", command))
"""
# Does what a change does just before its first write, and prints the refusal or the warnings.
REHEARSE = """
import json, sys
from pathlib import Path
from plugins.module_utils._accounts.tree import from_plain
from plugins.module_utils._base.errors import TrimtabError
from plugins.module_utils._change.edit import ConfigEdit
from plugins.module_utils._change.rehearsal import require_no_harm
from plugins.module_utils._change.store import Store
from plugins.module_utils._change.target import Consent, Target
from plugins.module_utils._slurm.discovery import find_slurm

files, consent = json.load(sys.stdin)
consent["previewed_accounts"] = from_plain(consent.get("previewed_accounts", {}))
slurm = find_slurm(None)
target = Target(slurm, slurm.conf, Store(slurm.conf, None), Consent(**consent))
proposal = target.propose(ConfigEdit(files={Path(path): text.encode() for path, text in files.items()}), {})
try:
    print("\\n".join(require_no_harm(target, slurm, proposal, slurm.config() if slurm.is_up() else {})))
except TrimtabError as error:
    print(f"REFUSED: {error}")
"""


class LoneController:
    def __init__(self, pid):
        namespaces = ("--mount", "--net", "--uts", "--ipc", f"--pid=/proc/{pid}/ns/pid_for_children")
        self.prefix = ["nsenter", f"--target={pid}", *namespaces]
        self.prefix += ["env", "--ignore-environment", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "PYTHONPATH=/checkout"]
        self._root = Path(f"/proc/{pid}/root")

    def path(self, inside):
        """Returns where this machine reaches a file of the host. Do not resolve it, as it leads through a link to /."""
        return self._root / Path(inside).relative_to("/")

    def install_command(self):
        """Installs `trimtab` as site.yml does."""
        self.path("/usr/local/bin/trimtab").write_bytes(build_archive("/usr/bin/python3"))
        self.run('chmod 755 /usr/local/bin/trimtab; python3 -c "$1"', ADD_BYTECODE)

    def run(self, script, *arguments, stdin="", timeout=120):
        argv = [*self.prefix, "sh", "-ec", script, "sh", *arguments]
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=timeout, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def write(self, path, text):
        self.run(f"cat >{path}", stdin=text)

    def start_controller(self):
        self.run(START_CONTROLLER)

    def rehearse(self, files, *, launcher="", **consent):
        """Returns what the rehearsal says of new contents for these files. `launcher` goes before the command."""
        return self.run(f'{launcher} python3 -c "$1"', REHEARSE, stdin=json.dumps([files, consent]))


@contextmanager
def lone_controller(conf, *, accounting=True):
    """Yields a host of the RELEASE with slurmdbd running, so that accounts can be added before `start_controller`."""
    unshare = ["unshare", "--mount", "--net", "--pid", "--uts", "--ipc", "--kill-child"]
    image = ":".join(map(str, layers(os.environ.get("RELEASE", "trixie"), "daemons" if accounting else True)))
    with tempfile.TemporaryDirectory() as folder:
        argv = [*unshare, "sh", "-ec", BOOT, "sh", folder, image, ROOT]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
            assert holder.stdout.readline() == "ready\n", "cannot make the namespaces; the tests need root"
            host = LoneController(holder.pid)
            host.write(CONF, conf)
            if accounting:
                host.run(START_ACCOUNTING)
            yield host
