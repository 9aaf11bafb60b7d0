"""The modules, filters and playbooks that need no cluster, and the inventory plugin on a file."""

import json
import shutil
import sys
from pathlib import Path

from tests.benchmarks.parse import line_per_node
from tests.harness.private_host import private_host
from tests.harness.stopwatch import here

from .timing import THIS_MACHINE, Floor, ansible_call, call, compare

PROLOG = Path(__file__).parents[1] / "prologs/incident.sh"


def measure(scale, folder):
    nodes, conf = 200 * scale, folder / "slurm.conf"
    conf.write_text("\n".join(["ClusterName=big", "SlurmctldHost=head", *line_per_node(nodes), ""]))
    yield from modules(scale, folder, conf, nodes)
    yield from on_a_private_host(scale, folder)
    yield from filters(nodes)
    yield inventory(folder, conf, nodes)
    if scale == 1:
        yield from playbooks(folder)


def modules(scale, folder, conf, nodes):
    def beside_ping(name, given, arguments, says, **how):
        return compare(name, given, THIS_MACHINE.module(name, arguments, says=says), THIS_MACHINE.ping(), **how)

    yield beside_ping("slurm_conf_info", f"{nodes:,} nodes", {"path": str(conf)}, f"n{nodes - 1}")

    scripts = 10 * scale
    for number in range(scripts):
        shutil.copy(PROLOG, folder / f"prolog{number}.sh")
    yield beside_ping(
        "prolog_audit", f"{scripts} scripts", {"paths": [f"{folder}/prolog*.sh"]}, f"{scripts} scripts analysed"
    )

    paths = [folder / f"done{number}" for number in range(100 * scale)]
    for path in paths:
        path.touch()
    yield beside_ping("wait_for_sentinel", f"{len(paths):,} files", {"paths": list(map(str, paths))}, "found")

    if scale == 1:
        dest = folder / "trimtab"
        yield beside_ping(
            "agent_install", "", {"dest": str(dest)}, "CHANGED", before=lambda: dest.unlink(missing_ok=True)
        )


def on_a_private_host(scale, folder):
    (disk := folder / "disk").mkdir()
    with private_host(disk) as host:
        names = [f"eth{number + 1}" for number in range(4 * scale)]
        for name in names:
            host.run(f"ip link add {name} type veth peer name to-{name}; ip link set {name} up")
        target, given = THIS_MACHINE._replace(prefix=tuple(host.prefix)), f"{len(names)} NICs"
        yield compare("node_info", given, target.module("node_info", says=names[-1]), target.ping())
        tune = target.module("tune_node", {"profile": "head", "interfaces": names, "persist": False}, says="CHANGED")
        yield compare("tune_node", given, tune, target.ping(), once=True)


def filters(nodes):
    def debug(expression):
        return ansible_call(
            "ansible", "localhost", "-m", "debug", "-a", json.dumps({"msg": f"{{{{ {expression} }}}}"}), says="SUCCESS"
        )

    floor, names = Floor("a built-in filter", debug("'n' | upper")), [f"n{3 * number // 2}" for number in range(nodes)]
    for name, expression in {
        "hostlist_compress": f"{names} | trimtab.hpc.hostlist_compress",
        "hostlist_expand": f"'n[1-{nodes}]' | trimtab.hpc.hostlist_expand",
        "slurm_plan": f"{nodes} | trimtab.hpc.slurm_plan('24.11')",
    }.items():
        yield compare(name, f"{nodes:,} nodes", debug(expression), floor)


def inventory(folder, conf, nodes):
    """The floor is the same hosts and variables in a static file."""
    source, static = folder / "big.slurm.yml", folder / "static.json"
    source.write_text(json.dumps({"plugin": "trimtab.hpc.slurm", "path": str(conf)}))
    static.write_text(json.dumps(as_static(ansible_call("ansible-inventory", "-i", source, "--list").time().printed)))
    ours, theirs = (
        ansible_call("ansible", "-i", path, "--list-hosts", "all", says=f"n{nodes - 1}") for path in (source, static)
    )
    return compare("The inventory plugin", f"{nodes:,} nodes", ours, Floor("a static inventory", theirs))


def as_static(listed):
    groups = json.loads(listed)
    variables = groups.pop("_meta")["hostvars"]
    members = {name: {"hosts": dict.fromkeys(group.get("hosts", ()))} for name, group in groups.items()}
    return {**members, "all": {"hosts": variables}}


def playbooks(folder):
    image = THIS_MACHINE.playbook("cordoner_image.yml", cordoner_image_dir=str(folder / "image"))
    yield compare("cordoner_image.yml", "", image, THIS_MACHINE.ping(), once=True)

    def wheelhouse(name):
        return THIS_MACHINE.playbook("wheelhouse.yml", wheelhouse_dir=str(folder / name), wheelhouse_python="3.11")

    wheelhouse("first").time()  # This names the wheels, and fills pip's cache for both.
    pins = ["==".join(wheel.name.split("-")[:2]) for wheel in (folder / "first").iterdir()]
    download = 'exec "$@" --dest="$(mktemp --directory --tmpdir="$0")"'
    pip = (sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--python-version=3.11", *pins)
    floor = Floor("pip download", call(here, "sh", "-c", download, folder, *pip))
    yield compare("wheelhouse.yml", "", wheelhouse("second"), floor, once=True)
