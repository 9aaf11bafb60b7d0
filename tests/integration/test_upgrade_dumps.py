"""An upgrade never overwrites records that exist nowhere else, and minds the disk. MariaDB and slurmdbd are real."""

import pytest

from tests.harness.lone_controller import SETTINGS, lone_controller

pytestmark = pytest.mark.slow
SCRIPT = """
import gzip, subprocess
from pathlib import Path
from plugins.module_utils._upgrade import database

conf, target = Path("/etc/slurm/slurmdbd.conf"), Path("/var/spool/dumps/database.sql.gz")
target.parent.mkdir()
rows = database.dump(conf, target)
print(database.load(conf, target, rows))
insert = "SET sql_mode = ''; INSERT INTO acct_table (name) VALUES ('late')"
subprocess.run(["mariadb", "slurm_acct_db", "-e", insert], check=True)
print(b"late" in gzip.decompress(database.load(conf, target, rows).read_bytes()))
print(database.dump(conf, target) == rows, *sorted(path.name.partition("-")[0] for path in target.parent.iterdir()))
"""
ON_A_FULL_DISK = """
import os, subprocess
from pathlib import Path
from plugins.module_utils._base.errors import TrimtabError
from plugins.module_utils._upgrade import database
from plugins.module_utils._upgrade.host_actions import HostActions
from plugins.module_utils._upgrade.progress import Progress

subprocess.run("mkdir /small; mount -t tmpfs -o size=64k tmpfs /small; echo good >/small/database.sql.gz", shell=True)
noise = "SELECT seq, seq, TO_BASE64(RANDOM_BYTES(1000)) FROM seq_1_to_200"
insert = f"SET sql_mode = ''; INSERT INTO acct_table (name, organization, description) {noise}"
subprocess.run(["mariadb", "slurm_acct_db", "-e", insert], check=True)
Path("/var/spool/state/job_state").write_bytes(os.urandom(200_000))
conf = Path("/etc/slurm/slurmdbd.conf")
actions = HostActions(Progress("1", "2", ["slurmdbd"], conf="/etc/slurm/slurm.conf", copies="/small"))
database.require_room(conf, Path("/var/spool"), with_rehearsal=False)
steps = {
    "check": lambda: database.require_room(conf, Path("/small"), with_rehearsal=False),
    "dump": actions.dump_database,
    "copy": actions.copy_state,
}
for name, step in steps.items():
    try:
        step()
    except (TrimtabError, OSError) as error:
        print(name, os.listdir("/small"), Path("/small/database.sql.gz").read_text().strip(), repr(error))
"""


def test_a_database_that_has_grown_is_saved_before_the_dump_replaces_it_and_so_is_an_earlier_dump():
    with lone_controller(SETTINGS) as host:
        printed = host.run('python3 -c "$1"', SCRIPT)
    assert printed.splitlines() == ["None", "True", "True database.sql.gz earlier replaced"]


def test_too_little_room_is_refused_and_what_fills_the_disk_all_the_same_is_removed():
    with lone_controller(SETTINGS) as host:
        check, dump, copy = host.run('python3 -c "$1"', ON_A_FULL_DISK).splitlines()
    assert "for a dump of the accounting database; upgrade_dir can name another folder" in check
    for line in (dump, copy):
        assert "['database.sql.gz'] good" in line
        assert "No space left" in line
