"""Texts that are made from Ansible Vault's values, as a real playbook hands them to an action."""

import json
import sys

import yaml
from ansible.parsing.vault import VaultLib, VaultSecret

from tests.harness.support import ansible

ACTION = """
from ansible.plugins.action import ActionBase
from ansible_collections.trimtab.hpc.plugins.plugin_utils._inputs.vault import has_vault_value

class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        found = [name for name, text in self._task.args["texts"].items() if has_vault_value(text, task_vars)]
        return {"found": found}
"""
PRIVATE = {
    "whole": "{{ vault_pin }}\n",
    "joined": "LICENCE={{ vault_site.licence }}\n",
    "by_another_name": "LICENCE={{ licence }}\n",
    "encrypted_in_place": "LICENCE={{ in_place }}\n",
    "number": "SERIAL={{ vault_serial }}\n",
    "of_another_host": "TOKEN={{ hostvars.other.vault_token }}\n",
    "template": "{{ lookup('template', 'prolog.j2') }}",
}
PUBLIC = {"plain": "HOST={{ server }}\n", "by_chance": "SlurmUser=slurm\n", "empty": ""}


def encrypted(text, password=b"lab"):
    return VaultLib().encrypt(text, VaultSecret(password)).decode()


def test_only_texts_with_a_value_from_the_vault_count(tmp_path):
    secrets = "vault_pin: ab12\nvault_site: {licence: sesame-123, user: slurm}\nvault_serial: 123456789\nvault_none: ''"
    play = [
        {
            "hosts": "localhost",
            "gather_facts": False,
            "tasks": [
                {"look": {"texts": {**PRIVATE, **PUBLIC}}, "register": "seen"},
                {"assert": {"that": f"seen.found == {json.dumps(list(PRIVATE))}", "fail_msg": "{{ seen.found }}"}},
            ],
        }
    ]
    files = {
        "action_plugins/look.py": ACTION,
        "password": "lab",
        "prolog.j2": "check {{ vault_site.licence }}\n",
        "group_vars/all/vault.yml": encrypted(secrets),
        "host_vars/other.yml": encrypted("vault_token: only-theirs"),
        "group_vars/all/main.yml": (
            "server: licences.example.org\nlicence: '{{ vault_site.licence }}'\n"
            f"in_place: !vault {json.dumps(encrypted('open-sesame'))}\n"
            f"of_another_team: !vault {json.dumps(encrypted('not-for-us', b'theirs'))}\n"
        ),
        "play.yml": yaml.safe_dump(play, sort_keys=False),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    local = ("-i", "localhost,other", "-c", "local", "-e", f"ansible_python_interpreter={sys.executable}")
    done = ansible("ansible-playbook", *local, f"--vault-password-file={tmp_path}/password", tmp_path / "play.yml")
    assert done.returncode == 0, done.stdout + done.stderr
