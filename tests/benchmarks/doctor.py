"""`trimtab doctor` on a lab of 8 nodes, and with 2,000 simulated agents. All agents report every 2 s, the default.

The simulated agents give a real node's recorded answers, over loopback to a real monitor, beside a real slurmctld that
knows their names. They have no slurmd, so `doctor` has a fault to explain and asks for their facts too. With
TRIMTAB_LAB=running the first part uses the lab that is up.
"""

import json
import os
import socket
import statistics
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from tests.benchmarks.table import conclude
from tests.harness.support import ROOT

sys.path.insert(0, str(ROOT / "collections"))
sys.path.insert(0, str(ROOT / "src"))

from tests.harness.lab.cluster import Lab, down
from tests.harness.lab.jobs import eventually
from tests.harness.liveness_site import site
from tests.harness.recordings import recordings
from tests.harness.stopwatch import here, lap
from trimtab._shared._slurm.sdiag import parse_sdiag
from trimtab.liveness.agent import Reporter
from trimtab.liveness.doctor_queries import QueryResponder
from trimtab.liveness.protocol import MAX_DATAGRAM, Evidence
from trimtab.liveness_config import Config

FEW, MANY, RUNS = 8, 2000, 5
LOOPBACK = "127.0.0.1"


def diagnosis(run, *argv):
    """Seconds, megabytes, the number of nodes not heard, and the number of findings."""
    timed = lap(run, *argv)
    report = json.loads(timed.printed)
    return [timed.seconds, timed.megabytes, len(report["unseen"]["nodes"]), len(report["findings"])]


def on_a_lab():
    """Seconds for each run on the sound cluster, and for each with an error in a node's log to explain."""
    lab = Lab.running() if os.environ.get("TRIMTAB_LAB") == "running" else Lab.up(FEW)

    def timed():
        return diagnosis(partial(lab.run, "head"), "trimtab", "doctor", "--json")

    try:
        if not lab.run("head", "command -v trimtab", check=False):
            lab.playbook("site.yml")
        sound = [timed() for _ in range(RUNS + 1)]
        lab.run("n2", 'echo "[$(date +%FT%T.%3N)] error: a planted fault" >>/var/log/slurm/slurmd.log')
        faulty = [timed() for _ in range(RUNS)]
    finally:
        if os.environ.get("TRIMTAB_LAB") != "running":
            down()
    assert [run[2:] for run in sound + faulty] == [[0, 0]] * len(sound) + [[0, 1]] * len(faulty), (sound, faulty)
    return [run[0] for run in sound], [run[0] for run in faulty]


def answer_of_n1(recorded, ask):
    """What the recorded node would answer to this query."""
    question = ask["question"]
    answer = {check: hosts["n1"] for check, hosts in recorded["answers"].items() if "n1" in hosts}
    facts = answer.pop("facts")
    if question["checks"]:
        return {**answer, "clocks": {**answer["clocks"], "value": time.time()}}
    digests = {group: digest for group, digest in facts["value"]["digests"].items() if group != "record"}
    sent = digests.values() if ask["node"] in question["tables_from"] else ()
    tables = {digest: recorded["tables"][digest] for digest in sent}
    return {"facts": {**facts, "value": {**facts["value"], "digests": digests, "tables": tables}}}


def simulate(key, count):
    recorded = json.loads(recordings()["no-rules-sound"])
    agents = [(Reporter(key, f"n{n}", "b" * 36), QueryResponder(key, f"n{n}", None)) for n in range(1, count + 1)]
    channel, start = socket.socket(socket.AF_INET, socket.SOCK_DGRAM), time.monotonic()
    channel.settimeout(Config.interval)
    for turn in range(count * 300):
        time.sleep(max(0, start + turn * Config.interval / count - time.monotonic()))
        reporter, answerer = agents[turn % count]
        with suppress(TimeoutError):
            for _ in range(2):
                channel.sendto(reporter.report(Evidence()), (LOOPBACK, Config.port))
                while (accepted := reporter.read_reply(channel.recv(MAX_DATAGRAM))) is None:
                    pass
                if accepted:
                    break
            if reporter.query:
                answer = answer_of_n1(recorded, reporter.query)
                for part in answerer.signed_parts(reporter.query["id"], json.dumps(answer)):
                    channel.sendto(part, (LOOPBACK, Config.port))


def simulated(count):
    """Seconds, megabytes, the nodes not heard, and the calls to slurmctld."""
    with site(f"n[1-{count}]") as cluster:
        cluster.start_monitor(monitor_address=LOOPBACK)
        cluster.spawn("head", "env", "-C", ROOT, sys.executable, "-m", __spec__.name, cluster.folder / "key", count)
        eventually(lambda: cluster.verdict(f"n{count}") == "healthy")
        doctor = cluster.inside("head", cluster.doctor("--json"))
        before = parse_sdiag(cluster.run("head", cluster.folder / "bin/sdiag").stdout).rpcs
        seconds, peak, unseen, _findings = diagnosis(
            partial(here, env={**os.environ, "SLURM_CONF": str(cluster.conf)}), *doctor
        )
        calls = parse_sdiag(cluster.run("head", cluster.folder / "bin/sdiag").stdout).rpcs - before
    return seconds, peak, unseen, sum(number for name, number in calls.items() if name.startswith("REQUEST"))


def main():
    (first, *later), faulty = on_a_lab()
    explaining = statistics.median(faulty)
    usual, few, (seconds, peak, unseen, calls) = statistics.median(later), simulated(FEW)[-1], simulated(MANY)
    return conclude(
        [
            (f"{FEW} real nodes, median of {RUNS}", f"{usual:.1f} s", "under 3 s", usual < 3),
            ("With a fault to explain", f"{explaining:.1f} s", "under 3 s", explaining < 3),
            ("The first run, at which the agents load the checks", f"{first:.1f} s"),
            (
                f"{MANY} simulated agents",
                f"{seconds:.1f} s, {unseen} not heard",
                "under 10 s",
                seconds < 10 and not unseen,
            ),
            ("Its peak memory", f"{peak:.0f} MB", "under 100 MB", peak < 100),
            (f"Calls to slurmctld, {FEW} and {MANY} nodes", f"{few} and {calls}", "no more", calls <= few),
        ]
    )


if __name__ == "__main__":
    sys.exit(simulate(Path(sys.argv[1]).read_bytes(), int(sys.argv[2])) if sys.argv[1:] else main())
