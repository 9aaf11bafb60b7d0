"""`trimtab status`, and use in `why` and `cost`, after a scripted night on real Slurm."""

import json
import os
import re
import time

import pytest

from tests.harness.browser import chromium, show
from tests.harness.lab.cluster import new_or_running
from tests.harness.lab.jobs import eventually
from trimtab._shared._slurm.listing import parse_amount

from . import night
from .night import HOSTILE_NAME


@pytest.fixture(scope="module")
def lab():
    with new_or_running(3, os.environ.get("RELEASE", "bookworm"), slurm=True, extra=["login"]) as lab:
        night.set_up(lab)
        yield lab


@pytest.fixture(scope="module")
def began(lab):
    return time.strftime("%FT%TZ", time.gmtime())


@pytest.fixture(scope="module")
def jobs(lab, began):
    jobs = night.play(lab)
    for name in ("children", "steps", HOSTILE_NAME):
        eventually(lambda name=name: use_of(lab, jobs[name]).get("sampled_share", 0) > 0.8, 90)
    return jobs


@pytest.fixture
def status(lab, began, jobs):
    """Returns the output and the exit status."""

    def ask(*options, user="root", host="head"):
        command = f"runuser -u {user} -- trimtab status --since={began} {' '.join(options)} 2>&1; echo $?"
        printed, _newline, code = lab.run(host, command).rstrip().rpartition("\n")
        if not options:
            print(printed)
        return printed, int(code)

    return ask


def use_of(lab, job, user="root", host="head"):
    printed = lab.run(host, f"runuser -u {user} -- trimtab why --json {job}", check=False)
    return json.loads(printed).get("use", {})


def test_one_screen_tells_of_the_whole_night(status, jobs):
    text, code = status()
    assert code == 1
    assert len(text.splitlines()) <= 40
    assert "\x1b" not in text
    in_order = [
        r"n2 is out of service: fan has <b>stopped</b>\n +Next: `trimtab why n2`",
        r"Out again and again: n2 \(2 times",
        r"n3 left at .*, was repaired and returned at .*: gpu fault xid-79",
        rf"3 failed with exit status 3 \(researcher\); `trimtab why {jobs['bug2']}`",
        r"Jobs held \d+% of the GPUs",
        r"They waited for ",
        rf"Job {jobs[HOSTILE_NAME]} \(<img src=x>\?\[2J\) of researcher left .* GPU-hours unused, costing \d",
    ]
    assert re.search("(?s:.*)".join(in_order), text)
    for phrase in ("was preempted", "time limit", "command was not found", "SIGSEGV", "1 ended because a node failed"):
        assert phrase in text
    assert "fan is loud" in text
    assert "Missing" not in text


def test_the_page_in_a_browser(status, tmp_path):
    page = tmp_path / "status.html"
    page.write_text(status("--html")[0])
    (tmp_path / "status.json").write_text(status("--json")[0])
    with chromium() as browser:
        show(browser, page, height=1900)
        browser.save_screenshot(str(tmp_path / "status.png"))
        text = browser.find_element("tag name", "body").text
        assert "fan has <b>stopped</b>" in text
        assert "<img src=x>" in text
        charts = browser.find_elements("tag name", "svg")
        assert [bool(chart.find_elements("tag name", "rect")) for chart in charts] == [True] * 5


def test_cpu_and_memory_agree_with_slurms_accounting(lab, jobs):
    for name in ("one-of-two", "two-nodes", "children", "steps"):
        use = use_of(lab, jobs[name])
        printed = lab.run("head", f"sacct --noheader --parsable2 --jobs={jobs[name]} --format=TotalCPU,MaxRSS")
        rows = [row.split("|") for row in printed.splitlines()]
        minutes, seconds = rows[0][0].split(":")
        recorded, peak = 60 * int(minutes) + float(seconds), max(parse_amount(row[1]) for row in rows)
        ours = use["cpus_used"] * use["seconds"]
        print(f"{name}: {ours:.2f} CPU-s against {recorded:.2f}; {use['memory_peak_mib']} MiB against {peak:.0f}")
        assert ours == pytest.approx(recorded, rel=0.05)
        if name == "one-of-two":  # Slurm's MaxRSS is that of the largest task, and this job has only one.
            assert use["memory_peak_mib"] == pytest.approx(peak, rel=0.05)
        if name == "steps":  # Slurm's samples miss steps that are this short. Each holds 200 MiB.
            assert 200 < use["memory_peak_mib"] < 240


def test_a_gpu_without_a_process_is_unused(lab, jobs):
    print(lab.run("head", f"trimtab why {jobs['one-of-two']}; trimtab why {jobs[HOSTILE_NAME]}", check=False))
    half, none = use_of(lab, jobs["one-of-two"]), use_of(lab, jobs[HOSTILE_NAME])
    assert half["gpu_seconds_used"] == pytest.approx(half["gpu_seconds_unused"], rel=0.15)
    assert half["gpu_seconds_used"] > 25
    assert none["gpu_seconds_used"] == 0 < none["seconds"] < none["gpu_seconds_unused"] * 1.3


def test_cost_shows_the_same_waste(lab, status, jobs, began):
    print(lab.run("head", f"trimtab cost --since={began}", check=False))
    wasteful = jobs[HOSTILE_NAME]

    def lines(user):
        printed = lab.run("head", f"runuser -u {user} -- trimtab cost --json --by=job --since={began}", check=False)
        return {line["name"]: line for line in json.loads(printed)["lines"]}

    line = lines("root")[wasteful]
    (job,) = (job for job in json.loads(status("--json")[0])["waste"]["jobs"] if job["job"] == wasteful)
    assert line["cost"] * line["unused_share"] == pytest.approx(job["cost"], rel=0.01)
    own = lines("researcher")
    assert own[wasteful]["unused_share"] == pytest.approx(line["unused_share"], abs=0.01)
    assert "unused_share" not in own[jobs["one-of-two"]]


def test_a_user_is_told_the_same_cost_as_root_for_a_job_that_shared_its_node(status, jobs):
    def cost(user):
        wasteful = json.loads(status("--json", user=user)[0])["waste"]["jobs"]
        return next(job["cost"] for job in wasteful if job["job"] == jobs["two-nodes"])

    assert cost("researcher") == pytest.approx(cost("root"), rel=0.01)


@pytest.mark.parametrize("host", ["head", "login", "n1"])
def test_a_user_sees_only_their_own_jobs(lab, status, jobs, host):
    text, code = status(user="researcher", host=host)
    assert code == 1
    assert f"Job {jobs['never']} can never start" in text
    assert f"Job {jobs[HOSTILE_NAME]} (" in text
    everything = status("--json", user="researcher", host=host)[0]
    assert not re.search("admin|one-of-two|SIGSEGV", everything)
    assert use_of(lab, jobs["steps"], "researcher", host) == use_of(lab, jobs["steps"])
    assert not use_of(lab, jobs["one-of-two"], "researcher", host)
    assert "denied" in lab.run("head", "runuser -u researcher -- ls /var/lib/trimtab-liveness/history 2>&1; true")


def test_the_metrics_have_the_queue_and_no_job(lab, jobs):
    scrape = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:9743/metrics').read().decode())"
    printed = lab.run("head", "python3 -", stdin=scrape)
    assert 'trimtab_liveness_waiting_jobs{partition="main",reason="DependencyNeverSatisfied"} 1.0' in printed
    assert 'trimtab_liveness_held_gpus{use="unused"}' in printed
    assert not re.search(r"\b(job|user)=", printed)


def test_the_timer_sends_it_and_a_failure_to_send_is_told(lab, status):
    assert "07:00:00" in lab.run("head", "systemctl list-timers trimtab-daily-status.timer")
    sent = lab.run("head", "systemctl start trimtab-daily-status.service; cat /root/sent")
    assert sent.splitlines()[0].endswith("you now")
    assert "xid-79" in sent
    assert lab.run("head", "stat -c %a /etc/trimtab/daily-status.json").strip() == "600"
    lab.run("head", "rm /root/sent; mkdir /root/sent; ! systemctl start trimtab-daily-status.service")
    assert "The daily status could not be sent" in status()[0]
    journal = lab.run(
        "head", "rmdir /root/sent; systemctl start trimtab-daily-status; journalctl -u trimtab-daily-status"
    )
    assert "daily_status_command failed" in journal
    assert "webhook-secret" not in journal


def test_it_shows_the_rest_when_a_service_is_down(lab, status):
    for unit, missing, shown in (
        ("trimtab-liveness-monitor", "The liveness monitor does not answer", "costing"),
        ("slurmdbd", "slurmdbd does not answer", "failed with exit status 3"),
        ("slurmctld", "slurmctld does not answer", "gpu fault xid-79"),
    ):
        lab.run("head", f"systemctl stop {unit}")
        try:
            text, code = status()
        finally:
            lab.run("head", f"systemctl start {unit}")
        assert (code, missing in text, shown in text) == (1, True, True)


def test_the_timer_is_kept_changed_and_removed(lab, jobs):
    def services(*options, **changes):
        return lab.playbook("playbooks/services.yml", "--limit=head", *options, **night.VARIABLES | changes)

    assert re.search(r"head +: .*changed=0 ", services())
    printed = services("--diff", daily_status_time="5:30", daily_status_command="cat # another-secret")
    assert "another-secret" not in printed
    assert "05:30:00" in lab.run("head", "systemctl list-timers trimtab-daily-status.timer")
    services(daily_status_command="")
    assert "daily-status" not in lab.run("head", "systemctl list-units --all; find /etc/trimtab /etc/systemd")
