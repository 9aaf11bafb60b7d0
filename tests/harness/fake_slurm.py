"""Stand-ins for Slurm's commands, for states and records that are hard to bring about on the lab.

A test describes a cluster, and each command prints the columns that it is asked for, as the real one does. The file
is also the program that runs as each command.
"""

import calendar
import json
import os
import sys
import time
from pathlib import Path

COMMANDS = ("scontrol", "squeue", "sacct", "sacctmgr", "sreport")
_ALIASES = {"TimeStart": "Start", "TimeEnd": "End"}


def install(folder, monkeypatch, **cluster):
    """Puts the commands on PATH. See the functions below for the keys of `cluster`; all are optional."""
    (folder / "cluster.json").write_text(json.dumps(cluster))
    for name in COMMANDS:
        (folder / name).write_text(f'#!/bin/sh\nexec {sys.executable} -SI {__file__} {folder} {name} "$@"\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def _option(words, name, default=""):
    return next((word.partition("=")[2] for word in words if word.startswith(f"{name}=")), default)


def _within(record, since, until):
    def epoch(text):
        return calendar.timegm(time.strptime(text, "%Y-%m-%dT%H:%M:%S"))

    if not since or not until:
        return True
    start, end = record.get("Start"), record.get("End")
    return not isinstance(start, int) or (start < epoch(until) and (not isinstance(end, int) or end >= epoch(since)))


def _pairs(record):
    return " ".join(f"{key}={value}" for key, value in record.items())


def scontrol(cluster, words):
    if "--version" in words:
        yield "slurm 24.11.5"
        return
    if "ping" in words:
        yield f"Slurmctld(primary) at head is {'DOWN' if 'scontrol' in cluster.get('failing', ()) else 'UP'}"
        return
    what = next(word for word in words[words.index("show") + 1 :] if word != "--")
    if what == "config":
        config = {"AccountingStorageType": "accounting_storage/slurmdbd", **cluster.get("config", {})}
        yield from (f"{key} = {value}" for key, value in config.items())
    elif what in ("nodes", "node"):
        for node in cluster.get("nodes", []):
            if node["NodeName"] == words[-1] or (what == "nodes" and not node.get("hidden")):
                yield "\n   ".join(f"{key}={value}" for key, value in node.items())
    elif what == "job":
        yield f"JobId={words[-1]}\n   " + "\n   ".join(cluster.get("job_lines", []))
    elif what == "assoc_mgr":
        yield cluster.get("assoc_mgr", "")
    else:
        yield from map(_pairs, cluster.get(what, []))


def squeue(cluster, words):
    columns = [column.split(":") for column in os.environ["SQUEUE_FORMAT2"].split(",")]
    wanted = _option(words, "--jobs")
    for job in cluster.get("queue", []):
        if not _option(words, "--nodelist") and wanted in ("", job.get("JobArrayID", "").partition("_")[0]):
            yield "".join(f"{job.get(name, 'N/A')}{suffix}" for name, suffix in columns)


def sacct(cluster, words):
    local = "--local" in words or "SACCT_LOCAL" in os.environ
    for record in cluster.get("records", []) + ([] if local else cluster.get("siblings_records", [])):
        if _option(words, "--uid") not in ("", str(record.get("UID"))):
            continue
        if _within(record, _option(words, "--starttime"), _option(words, "--endtime")):
            shown = {
                "Suspended": "00:00:00",
                **record,
                **(record.get("truncated", {}) if "--truncate" in words else {}),
            }
            columns = _option(words, "--format").split(",")
            yield "".join(f"{shown.get(name, '')}{_option(words, '--delimiter')}" for name in columns)


def sacctmgr(cluster, words):
    what = words[words.index("show") + 1]
    if what == "config":
        yield "PrivateData = none\n\nSlurmDBD configuration:"
        yield from (f"{key} = {value}" for key, value in cluster.get("slurmdbd", {}).items())
        return
    if what == "event":
        if cluster.get("denies_events"):
            sys.exit("Error with request: Access/permission denied")
        what = "cluster_events" if "event=cluster" in words else "node_events"
    for record in cluster.get(what, []):
        if _within(record, _option(words, "start"), _option(words, "end")):
            columns = _option(words, "format").split(",")
            yield "|".join(str(record.get(_ALIASES.get(name, name), "")) for name in columns)


def sreport(cluster, _words):
    yield from cluster.get("usage", [])


if __name__ == "__main__":
    _folder, _name, *_words = sys.argv[1:]
    _cluster = json.loads(Path(_folder, "cluster.json").read_text())
    if _name in _cluster.get("failing", ()) and not {"ping", "--version"} & set(_words):
        sys.exit(f"{_name}: error: Connection refused")
    for _line in globals()[_name](_cluster, _words):
        print(_line)
