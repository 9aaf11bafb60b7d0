"""The tagger role on a private host with no systemd. The adopt scenario runs the service itself."""

import json
import subprocess
import sys

import pytest

from tests.private_host import private_host
from tests.support import ansible

HOOKS = "/usr/local/libexec/trimtab"


@pytest.fixture
def host(tmp_path):
    with private_host(tmp_path) as private:
        for folder in ("/usr/local", "/var/spool"):
            upper, work = f"{tmp_path}/upper{folder}", f"{tmp_path}/work{folder}"
            options = f"lowerdir={folder},upperdir={upper},workdir={work}"
            private.run(f"mkdir -p {upper} {work}; mount -t overlay overlay -o {options} {folder}")
        yield private


def play(host, *options, tasks_from="main.yml", then=(), **variables):
    role = {"ansible.builtin.include_role": {"name": "trimtab.hpc.tagger", "tasks_from": tasks_from}}
    settings = {"ansible_python_interpreter": sys.executable, "tagger_enabled": "on", **variables}
    book = host.disk / "play.json"
    book.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "vars": settings, "tasks": [role, *then]}]))
    return ansible("ansible-playbook", "-i", "localhost,", "-c", "local", book, *options, prefix=host.prefix)


def test_a_standby_gets_a_working_hook_and_nothing_else(host):
    settings = {"tagger_standby": True, "tagger_site_prologs": ["/bin/false"], "tagger_site_epilogs": []}
    done = play(host, **settings)
    assert done.returncode == 0, done.stdout
    names = [f"{HOOKS}/{hook}-slurmctld{suffix}" for hook in ("epilog", "prolog") for suffix in ("", ".site")]
    assert sorted(host.files()) == names
    assert not list((host.disk / "upper/var/spool").iterdir())
    runs = [subprocess.run([*host.prefix, hook], capture_output=True, check=False) for hook in names[::2]]
    assert [(run.returncode, run.stderr) for run in runs] == [(0, b""), (1, b"")]
    assert "changed=0" in play(host, **settings).stdout


def test_a_standby_refuses_a_hook_that_would_run_itself(host):
    done = play(host, tagger_standby=True, tagger_site_prologs=[f"{HOOKS}/prolog-slurmctld"])
    assert "would run itself" in done.stdout
    assert done.returncode
    assert not host.files()


def test_check_mode_on_a_bare_head_changes_nothing(host):
    done = play(host, "--check", tagger_slurm_user="root")
    assert done.returncode == 0, done.stdout
    assert "/usr/local/lib/trimtab-tagger would get boto3" in done.stdout
    assert not host.files()


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ('echo "$*"; exit 1', "tagger verify --within 13s"),
        ("echo noise >&2; echo not set up >&2; exit 2", "Could not tell whether the tagging hook fired: not set up"),
    ],
)
def test_the_verdict_becomes_a_fact_and_never_fails_the_play(host, script, verdict):
    host.run(f"cd /usr/local/bin; printf '#!/bin/sh\\n%s\\n' '{script}' >trimtab; chmod +x trimtab")
    show = {"ansible.builtin.debug": {"msg": "<{{ tagger_hook_verdict }}>"}}
    done = play(host, tasks_from="verify.yml", then=[show], tagger_verify_within="12.3")
    assert f"<{verdict}>" in done.stdout
    assert "changed=0" in done.stdout
