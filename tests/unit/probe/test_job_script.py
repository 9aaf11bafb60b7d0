"""The probe's batch script under a real bash. A stand-in for scontrol keeps the comment."""

import re
import subprocess
from dataclasses import replace

import pytest

from ansible_collections.trimtab.hpc.plugins.module_utils._probe import job_script
from ansible_collections.trimtab.hpc.plugins.module_utils._probe.job_script import Step


@pytest.fixture
def take(tmp_path):
    def take_steps(*steps, can_report=True):
        comment = tmp_path / "comment"
        comment.write_text("")
        scontrol = tmp_path / "scontrol"
        scontrol.write_text(f'#!/bin/sh\nprintf %s "${{3#Comment=}}" >{comment}\n' if can_report else "#!/bin/false\n")
        scontrol.chmod(0o755)
        script = job_script.script_of(steps, 20, tmp_path)
        env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
        done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, check=False)
        return done.returncode, job_script.failed_steps(steps, comment.read_text(), f"{done.returncode}:0")

    return take_steps


def test_the_usual_steps_pass_on_a_sound_host_and_leave_no_file(take, tmp_path):
    steps = [*job_script.ON_EACH_NODE, *job_script.AS_A_PERSON]
    assert take(*(step for step in steps if not step.remembered)) == (0, {})
    assert not list(tmp_path.glob(".trimtab*"))


def test_it_goes_on_after_an_optional_step_and_stops_at_another(take):
    steps = [Step("a", "echo one; echo two; false", optional=True), Step("b", "exit 3"), Step("c", "false")]
    assert take(*steps) == (101, {"a": "one; two", "b": "exit status 3"})


def test_a_step_that_hangs_is_ended(take):
    assert take(Step("a", "sleep 99 | cat", seconds=0.2))[1]["a"].startswith(job_script.TIMED_OUT)


def test_the_exit_status_names_the_step_if_the_comment_cannot_be_set(take):
    steps = [Step("a", "true"), Step("b", "false", optional=True)]
    assert take(*steps, can_report=False) == (101, {"b": "it could not report why"})


def test_what_a_node_may_lack_is_reported_and_never_fails_the_job(take):
    step = Step("a", "false", optional=True, remembered=True)
    assert (take(step), take(step, can_report=False)) == ((0, {"a": "exit status 1"}), (0, {}))


def test_a_mount_is_told_from_another_filesystem_in_its_place(take, tmp_path):
    inode = tmp_path.stat().st_ino
    assert take(*job_script.mount_steps(str(tmp_path), inode)) == (0, {})
    assert list(take(*job_script.mount_steps(str(tmp_path), inode + 1))[1].values()) == [
        "it is another filesystem there"
    ]


@pytest.mark.parametrize(("program", "failed"), [("/bin/true", 0), ("/no/lmod", 1)])
def test_a_module_command_that_lacks_its_program_fails_though_its_status_is_0(take, program, failed):
    define = f'module() {{ eval "$({program} bash "$@")"; }}; '
    assert len(take(Step("module", define + job_script.AS_A_PERSON[-1].command))[1]) == failed


def test_a_library_is_found_or_not(take):
    steps = map(job_script._library, ["libm.so.6", "libnosuch.so.1"])
    assert take(*steps) == (0, {"load libnosuch.so.1": "cannot open shared object file"})


def test_a_folders_name_stays_text(take, tmp_path):
    folder = tmp_path / "a b'$(false)"
    folder.mkdir()
    assert take(*job_script.folder_steps(str(folder))) == (0, {})


def test_a_missing_folder_fails_one_step(take, tmp_path):
    steps = job_script.folder_steps(str(tmp_path / "gone"))
    assert list(take(*steps)[1]) == [steps[0].action]


def test_no_failed_step_is_lost_when_the_comment_is_full(take):
    steps = [Step(f"step {at}", "seq 500; false", optional=True) for at in range(12)]
    assert list(take(*steps)[1]) == [step.action for step in steps]


def test_a_note_that_is_cut_short_ends_with_a_whole_line(take):
    (said,) = take(Step("a", "yes 'srun: error: no' | head -n 99; false"))[1].values()
    assert set(said.split("; ")) == {"srun: error: no"}


def test_a_path_that_a_variable_names_must_be_there(take, tmp_path):
    assert take(*job_script.variable_steps("SCRATCH", str(tmp_path))) == (0, {})
    assert list(take(*job_script.variable_steps("LMOD_CMD", "/no/lmod"))[1]) == ["find /no/lmod, which $LMOD_CMD names"]


@pytest.mark.parametrize(
    ("epilog", "failed"), [("true", 0), ("exit 1", 0), ('rm "$(ls -t /tmp/.trimtab-probe-* | head -n 1)"', 1)]
)
def test_an_epilog_must_spare_a_running_jobs_files_where_a_second_job_can_start(take, tmp_path, epilog, failed):
    for name, script in (("srun", f"{epilog}; echo 7"), ("squeue", "true")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    assert len(take(job_script.epilog_step([]))[1]) == failed


def test_the_job_beside_the_probe_has_the_admins_options(take, tmp_path):
    (tmp_path / "srun").write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >{tmp_path}/given; exit 1\n')
    (tmp_path / "srun").chmod(0o755)
    options = ["--qos=high", "--comment=it's $(a) {b}"]
    take(job_script.epilog_step(options))
    assert (tmp_path / "given").read_text().splitlines()[-4:-2] == options


@pytest.mark.parametrize(("umask", "failed"), [("022", []), ("077", ["share its new files with its group"])])
def test_the_steps_that_need_only_the_kernel_pass_here(take, umask, failed):
    steps = [step for step in job_script.ON_EACH_NODE if re.search("4,000|System V|fd and|share its", step.action)]
    assert len(steps) == 5
    assert list(take(*(replace(step, command=f"umask {umask}; {step.command}") for step in steps))[1]) == failed
