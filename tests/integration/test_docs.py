"""The manual's links lead somewhere, and the product accepts its examples."""

import ast
import importlib
import importlib.util
import json
import re
import shutil
import subprocess
import sys
from functools import cache
from itertools import pairwise
from unittest import mock

import pytest
import yaml
from ansible.module_utils.basic import FILE_COMMON_ARGUMENTS, AnsibleModule
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.parsing.splitter import parse_kv

from ansible_collections.trimtab.hpc.plugins.filter.slurm_plan import slurm_plan
from ansible_collections.trimtab.hpc.plugins.plugin_utils._cluster.tuning_plan import SIZE_TIERS, tuning_plan
from ansible_collections.trimtab.hpc.plugins.plugin_utils._preflight.preflight import GROUPS, inventory_problems
from tests.harness import reference
from tests.harness.manual import PAGES, Page, arguments_of, mappings, split_commands
from tests.harness.support import ROOT, ansible

ROLES = tuple(f"{path.name}_" for path in (ROOT / "roles").iterdir())
EXAMPLE_INVENTORIES = sorted(path for path in (ROOT / "inventory").iterdir() if path.is_dir() and path.name != "lab")
SLURM_CONF = "ClusterName=docs\nSlurmctldHost=head\nNodeName=n[1-2] Gres=gpu:4\nPartitionName=main Nodes=ALL\n"
every_page = pytest.mark.parametrize("page", PAGES, ids=str)


@cache
def role_options():
    specs = [yaml.safe_load(path.read_text()) for path in ROOT.glob("roles/*/meta/argument_specs.yml")]
    entries = [entry for spec in specs for entry in spec["argument_specs"].values()]
    return {name: option for entry in entries for name, option in entry.get("options", {}).items()}


@cache
def shared_variables():
    """Those that belong to no role, such as trimtab_allow_restart: the code reads each with a default."""
    files = [*ROOT.glob("playbooks/**/*.yml"), *ROOT.glob("roles/*/defaults/*.yml")]
    return {name for path in files for name in re.findall(r"(\w+) \| default\(", path.read_text())}


@cache
def command_parsers():
    return reference.command_parsers()


def check_arguments(spec, given, **rules):
    """A templated value is known only at run time, so it counts as given but is not judged."""
    templated = {name for name, value in given.items() if isinstance(value, str) and "{{" in value}
    spec = {name: {"type": "raw"} if name in templated else option for name, option in spec.items()}
    assert ArgumentSpecValidator(spec, **rules).validate(given).error_messages == [], given


def check_variables(given):
    for name, value in given.items():
        if name in role_options():
            check_arguments({name: role_options()[name]}, {name: value})
        elif str(name).startswith((*ROLES, "trimtab_", "wheelhouse_")) and name != "cluster_size":  # A module's option.
            assert name in {*shared_variables(), *GROUPS}, f"no role or playbook reads {name}"
    if "slurm_settings" in given or "slurm_flags" in given:
        tuning_plan(1, None, {}, given.get("slurm_settings") or {}, given.get("slurm_flags") or {})


def check_module_call(name, given):
    module = importlib.import_module(f"ansible_collections.trimtab.hpc.plugins.modules.{name}")
    if not hasattr(module, "main"):  # An action plugin does the work, and the module is only its documentation.
        check_arguments(yaml.safe_load(module.DOCUMENTATION)["options"], given)
        return
    with mock.patch.object(AnsibleModule, "__init__", side_effect=SystemExit) as made, pytest.raises(SystemExit):
        module.main()
    rules = {key: value for key, value in made.call_args.kwargs.items() if key.startswith(("required_", "mutually_"))}
    spec = made.call_args.args[0] if made.call_args.args else made.call_args.kwargs["argument_spec"]
    common = FILE_COMMON_ARGUMENTS if made.call_args.kwargs.get("add_file_common_args") else {}
    check_arguments({**common, **spec}, given, **rules)


def check_inventory(folder):
    """Load a folder as Ansible does. The plugin reads a small slurm.conf in place of the reader's cluster."""
    conf = folder.with_name("slurm.conf")
    conf.write_text(SLURM_CONF)
    for path in folder.glob("*slurm.yml"):
        path.write_text(json.dumps({**yaml.safe_load(path.read_text()), "source": "file", "path": str(conf)}))
    strict = {"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "1"}
    done = ansible("ansible-inventory", "-i", folder, "--list", env=strict)
    assert (done.returncode, done.stderr) == (0, "")
    listed = json.loads(done.stdout)
    variables = listed.pop("_meta")["hostvars"]

    def members(name):
        group = listed.get(name, {})
        return [*group.get("hosts", ()), *(host for child in group.get("children", ()) for host in members(child))]

    groups = {name: members(name) for name in listed}
    assert list(inventory_problems(groups, {host: variables.get(host, {}) for host in groups["all"]})) == []


def is_inventory(document):
    groups = (mapping[name] for mapping in mappings(document) for name in GROUPS if name in mapping)
    return any(isinstance(group, dict) for group in groups)


def uses_the_plugin(document):
    return isinstance(document, dict) and document.get("plugin") == "trimtab.hpc.slurm"


def values_of(flag, words):
    return [value for before, value in pairwise(words) if before == flag]


def commands_and_spans(page, program):
    spans = [words for span in page.spans() if span.startswith(f"{program} ") for words in split_commands(span)]
    return arguments_of(program, [*page.commands(), *spans])


def test_the_reference_is_current():
    on_file = {path.name: path.read_text(encoding="utf-8") for path in reference.FOLDER.glob("*.md")}
    wanted = reference.pages(reference.collection_docs())
    stale = sorted(name for name in {*on_file, *wanted} if on_file.get(name) != wanted.get(name))
    assert not stale, "docs/reference is out of date: run `python -m tests.harness.reference`"


def test_what_is_labelled_internal_is_not_in_the_reference():
    text = "".join(path.read_text(encoding="utf-8") for path in reference.FOLDER.glob("*.md"))
    assert not re.search(r" \(internal[^.)]*\)", text)
    names = ("agent_install", "slurm_conf", "slurm_packages", "cluster_facts", "run_summary")
    assert [name for name in names if f"## trimtab.hpc.{name}\n" in text] == ["agent_install", "slurm_conf"]


@every_page
def test_links_and_anchors_resolve(page):
    for link in page.links():
        name, _, anchor = link.partition("#")
        target = page.path.parent / name if name else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors(), link


@every_page
def test_variables_exist_and_take_their_values(page):
    inline = [yaml.safe_load(span) for span in page.spans() if re.match(r"[a-z]+_\w+: ", span)]
    commands = [*page.commands(), *(span.split() for span in page.spans() if span.startswith("-e "))]
    extra = [parse_kv(value) for words in commands for value in values_of("-e", words)]
    for mapping in mappings([*page.documents(), *inline, *extra]):
        check_variables(mapping)


@every_page
def test_modules_take_their_examples_arguments(page):
    for task in mappings(page.documents()):
        for name in (name for name in task if re.fullmatch(r"trimtab\.hpc\.\w+", str(name))):
            check_module_call(name.rpartition(".")[2], task[name] or {})
    for words in arguments_of("ansible", page.commands()):
        for name in (name for name in values_of("-m", words) if name.startswith("trimtab.hpc.")):
            text = "".join(values_of("-a", words))
            check_module_call(name.rpartition(".")[2], json.loads(text) if text.startswith("{") else parse_kv(text))


@every_page
def test_trimtab_command_lines_parse(page):
    containers = [m["command"] for m in mappings(page.documents()) if isinstance(m.get("command"), list)]
    for name, *words in arguments_of("trimtab", [*page.commands(), *containers]):
        try:
            command_parsers()[name].parse_args(words)
        except SystemExit:
            pytest.fail(f"trimtab refuses: {name} {' '.join(words)}")


@every_page
def test_trimtab_commands_and_flags_in_the_prose_exist(page):
    """Prose leaves arguments out, so only the names are checked."""
    for span in page.spans():
        if found := re.match(r"trimtab ([a-z]+)(?![\w:])(?: ([a-z]+))?", span):
            parser = command_parsers()[found[1]]
            if found[2] and (actions := reference.subcommands(parser)):
                parser = actions[found[2]]
            for flag in re.findall(r"--[a-z][a-z0-9-]*", span.partition(" -- ")[0]):
                assert flag in parser._option_string_actions, span


@every_page
def test_named_playbooks_and_programs_exist(page):
    named = re.findall(r"\bplaybooks/[\w/]+\.yml", page.text)
    for words in commands_and_spans(page, "ansible-playbook"):
        named += [f"playbooks/{word.rpartition('.')[2]}.yml" for word in words if word.startswith("trimtab.hpc.")]
        named += [path for path in values_of("-i", words) if path.startswith("inventory/")]
    assert [name for name in named if not (ROOT / name).exists()] == []
    for module in re.findall(r"python -m (tests[a-z_.]*[a-z])(?![\w.]*[A-Z])", page.text):
        assert importlib.util.find_spec(module), module


@every_page
def test_named_make_targets_exist(page):
    rules = re.findall(r"^([a-z][\w-]*):", (ROOT / "Makefile").read_text(), re.M)
    named = {word for words in commands_and_spans(page, "make") for word in words if re.fullmatch(r"[a-z][\w-]*", word)}
    assert named <= set(rules)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search(r"^ *(plugin|slurm_head|k8s_admin):", page.text, re.M)], ids=str
)
def test_inventories_in_pages_load_and_pass_the_preflight(page, tmp_path):
    for number, document in enumerate(d for d in page.documents() if is_inventory(d) or uses_the_plugin(d)):
        folder = tmp_path / str(number)
        folder.mkdir()
        (folder / ("slurm.yml" if uses_the_plugin(document) else "hosts.yml")).write_text(json.dumps(document))
        check_inventory(folder)


@pytest.mark.parametrize("example", EXAMPLE_INVENTORIES, ids=lambda path: path.name)
def test_example_inventories_load_and_pass_the_preflight(example, tmp_path):
    for mapping in mappings([yaml.safe_load(path.read_text()) for path in example.rglob("*.yml")]):
        check_variables(mapping)
    check_inventory(shutil.copytree(example, tmp_path / example.name))


def test_our_errors_on_the_troubleshooting_page_are_in_the_source():
    sources = [path for folder in ("playbooks", "plugins", "roles") for path in (ROOT / folder).rglob("*.*")]
    texts = [path.read_text() for path in sources if path.suffix == ".yml"]
    for tree in (ast.parse(path.read_text()) for path in sources if path.suffix == ".py"):
        texts += [str(node.value) for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    source = " ".join(" ".join(texts).split())
    section = Page(ROOT / "docs/troubleshooting.md").text.partition("\n## From Trimtab\n")[2]
    parts = [part.strip() for error in re.findall(r"^### `(.*)`", section, re.M) for part in error.split("…")]
    assert parts
    assert [part for part in parts if part not in source] == []


def test_the_pages_that_the_product_names_exist():
    folders = ("charts", "docs/prometheus", "inventory", "playbooks", "plugins", "roles", "src")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".yml")]
    named = {name for path in files for name in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_code_that_contributors_are_shown_is_in_the_source():
    source = "".join(path.read_text() for tree in ("plugins", "src") for path in (ROOT / tree).rglob("*.py"))
    shown = Page(ROOT / "CONTRIBUTING.md").blocks("python", "text")
    assert shown
    assert [block for block in shown if block not in source] == []


def test_the_map_of_the_code_names_every_folder_and_no_other():
    table = Page(ROOT / "docs/architecture.md").text.partition("| Subject | Roles |")[2].partition("\n\n")[0]
    rows = table.partition("\n")[2]
    parents = ("roles", "plugins/module_utils", "plugins/plugin_utils", "src/trimtab")
    folders = {path.name for parent in parents for path in (ROOT / parent).iterdir() if path.is_dir()}
    assert set(re.findall(r"`(\w+)`", rows)) == folders - {"__pycache__", "_shared"}


def test_the_command_runs_from_a_clone_with_no_library():
    argv = [sys.executable, "-S", "-B", "-m", "trimtab", "doctor", "--help"]
    assert "--jobs" in subprocess.check_output(argv, cwd=ROOT, env={"PYTHONPATH": "src"}, text=True)


def test_the_tuning_table_is_the_plan():
    text = Page(ROOT / "docs/tuning.md").text
    rows = re.findall(r"^\| `?([^|`]+)`? \| (\d+) \| (\d+) \| (\d+) \| (\d+) \|", text, re.M)
    assert (
        f"| 1 to {SIZE_TIERS[0] - 1} | {SIZE_TIERS[0]} to {SIZE_TIERS[1] - 1} |"
        f" {SIZE_TIERS[1]} to {SIZE_TIERS[2] - 1} |" in text
    )
    for column, size in enumerate((1, *SIZE_TIERS), 1):
        planned = slurm_plan(size)
        del planned["values"]["TreeWidth"]
        expected = {**planned["values"], "munged's threads": planned["munge_threads"]}
        assert {row[0]: int(row[column]) for row in rows} == expected


def test_the_parallelcluster_block_is_what_a_run_prints():
    printed = slurm_plan(200)["parallelcluster"]["yaml"]
    assert printed in Page(ROOT / "docs/parallelcluster.md").blocks("yaml")


def test_the_table_of_interfaces_names_every_command_public_plugin_and_playbook():
    table = (ROOT / "docs/benchmarks.md").read_text().partition("| Interface |")[2].partition("\n\n")[0]
    plugins = "".join((ROOT / f"docs/reference/{page}.md").read_text() for page in ("modules", "filters"))
    names = [
        *(f"trimtab {name}" for name in command_parsers()),
        *re.findall(r"^## trimtab\.hpc\.(\w+)", plugins, re.MULTILINE),
        *(path.name for path in ROOT.glob("playbooks/*.yml")),
    ]
    assert [name for name in names if not re.search(rf"^\| `{name}\b", table, re.MULTILINE)] == []
