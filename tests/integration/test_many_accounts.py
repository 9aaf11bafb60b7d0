"""Many accounts and users are added with `sacctmgr load`, which must leave a real slurmdbd as `sacctmgr add` does."""

import json
import re

import pytest

from tests.harness.lone_controller import SETTINGS, lone_controller
from tests.scenarios.operations.trees import ASSOCIATION

pytestmark = pytest.mark.slow

ON_FILE = f"""{SETTINGS}GresTypes=gpu
AccountingStorageTRES=gres/gpu,gres/gpu:a100
NodeName=n1 NodeAddr=10.0.1.1 CPUs=8 RealMemory=4000 Gres=gpu:a100:2 State=IDLE
PartitionName=main Nodes=ALL Default=YES
"""
# What is there already, on this cluster and on another, and must stay as it is.
BY_HAND = """
sacctmgr --immediate add qos high,short
sacctmgr --immediate add cluster other
sacctmgr --immediate modify cluster lone set MaxJobs=77 GrpTRES=cpu=900 QOS=normal,short
sacctmgr --immediate add account old cluster=lone MaxWall=60 Description=kept
sacctmgr --immediate add account team1,abroad cluster=other Description=theirs
sacctmgr --immediate add user researcher account=old cluster=lone MaxJobs=5 AdminLevel=operator
sacctmgr --immediate add user visitor account=abroad cluster=other AdminLevel=operator
sacctmgr --immediate add coordinator account=old names=researcher
"""
# Applies a declaration, and prints how often it loaded a file.
APPLY = """
import json, sys
from unittest.mock import patch
from plugins.module_utils._accounts import additions
from plugins.module_utils._accounts.apply import ApplyOptions, apply, open_database
from plugins.module_utils._accounts.tree import parse_declaration
from plugins.module_utils._slurm.accounting import Accounting
from plugins.module_utils._slurm.discovery import require_slurm

tree, additions.FEWEST_COMMANDS_TO_LOAD = json.load(sys.stdin)
with open_database(require_slurm(None), {}) as database:
    with patch.object(Accounting, "load", autospec=True, side_effect=Accounting.load) as load:
        apply(database, parse_declaration(tree), ApplyOptions(), lambda now, planned: [])
print(load.call_count)
"""
SHOW = """
for cluster in lone other; do sacctmgr dump $cluster file=/tmp/$cluster >/dev/null 2>&1; cat /tmp/$cluster; done
sacctmgr --parsable2 show users withcoord
sacctmgr --parsable2 show wckeys
scontrol show assoc_mgr flags=users | grep -v '(4294967294)' | grep -o 'UserName=.* DefAccount=[^ ]*'
"""
TREE = {
    "accounts": {
        "team1": {"users": ["researcher", "visitor", "admin", "Mixed.Case@site"]},
        "team2": {"Description": "a: b, c=d - é", "users": {"daemon": [ASSOCIATION, {"Partition": "main"}]}},
        "team3": {"Description": "number #3", "Organization": "trees", "users": {"bin": {"Partition": "main"}}},
        "team4": {**ASSOCIATION, "QOS": "normal,high", "users": ["admin", "sys", "lp"]},
        "leaf": {"Parent": "team4", "QOS": "+short", "users": {"sys": {"Fairshare": "parent"}, "lp": {}}},
        "twig": {"Parent": "old", "GrpTRES": "gres/gpu:a100=1,cpu=4", "users": ["games"]},
    },
    "users": {"sys": {"DefaultAccount": "leaf"}, "games": {"DefaultAccount": "twig", "AdminLevel": "operator"}},
}


def outcome(fewest_commands_to_load):
    with lone_controller(ON_FILE) as host:
        host.run(BY_HAND)
        host.start_controller()
        loads = int(host.run('python3 -c "$1"', APPLY, stdin=json.dumps([TREE, fewest_commands_to_load])))
        return loads, sorted(host.run(SHOW).splitlines())


def test_a_load_leaves_the_database_and_the_controller_as_single_commands_do():
    (loads, loaded), (no_loads, added) = outcome(1), outcome(100)
    assert (loads, no_loads) == (4, 0)  # Two levels of accounts, and the users' first and later associations.
    assert loaded == added
    defaults = dict(re.findall(r"UserName=(\w+).* DefAccount=(\w+)", "\n".join(loaded)))
    expected = {"researcher": "old", "games": "twig", "sys": "leaf", "lp": "team4"}
    assert {name: defaults[name] for name in expected} == expected
