"""Accounts on a lone controller. Every account has its own share, and its users have three different limits."""

import json

from tests.harness.lone_controller import SETTINGS, lone_controller

from .controller import as_target
from .timing import compare

CONF = f"{SETTINGS}NodeName=n1 NodeAddr=10.0.1.1 State=IDLE\nPartitionName=main Nodes=ALL\n"
USERS_IN_AN_ACCOUNT = 100


def tree(users):
    accounts = users // USERS_IN_AN_ACCOUNT

    def members(account):
        return {f"user{n}": {"MaxJobs": 1 + n % 3, "MaxWall": 60} for n in range(account, users, accounts)}

    return {"accounts": {f"group{n}": {"Fairshare": 2 + n, "users": members(n)} for n in range(accounts)}}


def measure(scale, folder):
    users, variables = 500 * scale, folder / "variables.json"
    variables.write_text(json.dumps({"declared": tree(users)}))
    with lone_controller(CONF) as host:
        host.start_controller()
        head, given = as_target(host, folder), f"{users:,} users"
        declare = head.module("slurm_accounts", {"tree": "{{ declared }}"}, "-e", f"@{variables}", says="CHANGED")
        yield compare("slurm_accounts, adding all", given, declare, head.ping(), once=True)
        yield compare("slurm_accounts, with nothing to change", given, declare._replace(says="SUCCESS"), head.ping())
        yield compare("slurm_accounts_info", given, head.module("slurm_accounts_info", says="user499"), head.ping())
        export = head.playbook("export_accounts.yml", slurm_accounts_file=str(folder / "exported.yml"))
        yield compare("export_accounts.yml", given, export, head.ping())
