"""`trimtab readcheck --newest` on folders as training programs leave them."""

import os
import zipfile

import pytest

from tests.harness.storage.commands import trimtab


def save(folder, *names):
    """Writes the files, each a minute after the last. A name that ends in `!` is cut short."""
    for minute, name in enumerate(names):
        path = folder / name.rstrip("!")
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("data", "weights" * 100)
        if name.endswith("!"):
            os.truncate(path, 300)
        os.utime(path, (0, 1_700_000_000 + 60 * minute))


@pytest.mark.parametrize(
    ("names", "newest", "note"),
    [
        (["step-1000.pt", "step-900.pt"], "step-1000.pt", ""),
        (["step-9.pt", "step-10.pt!"], "step-9.pt", "passing over"),
        (["step-9.pt", "last.ckpt", "train.log", "logs/events"], "last.ckpt", ""),
        (["best.pt", "step-9.pt", ".step-10.pt", "tmp-step-11/model.pt", "step-12.pt.tmp"], "step-9.pt", ""),
        (["loss=0.1-epoch=4.ckpt", "loss=0.9-epoch=3.ckpt"], "loss=0.1-epoch=4.ckpt", ""),
        (["c-1/model.pt", "c-1/optimizer.pt", "c-2/model.pt"], "c-1", "it lacks optimizer.pt, which c-1 has"),
        (["step-200.pt", "training_args.bin", "rng_state.pth", "eval/predictions.pt", "pca.pkl"], "step-200.pt", ""),
        (["model-200.pt", "optimizer-200.pt"], "model-200.pt", ""),
        (["step-100.pt", "eval_model-200.pt", "eval_results-200.pt"], "eval_model-200.pt", ""),
        (["tokenizer_lm-200.pt", "tokenizer.pt", "optimizer_adam-200.pt"], "tokenizer_lm-200.pt", ""),
        (["pca.pkl", "optimus-200.pt", "random_states_0.pkl", "lr_scheduler.pt"], "optimus-200.pt", ""),
        (["resnet.pt", "optimizer.pt"], "resnet.pt", ""),
        (["c-1/model.pt", "c-1/optimizer.pt", "c-2/model.pt", "c-3/model.pt"], "c-1", "which c-1 has"),
        (["c-1/model.pt", "c-1/.metadata", "c-2/model.pt"], "c-1", "it lacks .metadata"),
        (["partial_ft-200.pt", "partial_ft-300.partial.pt", "partial-step-4.pt"], "partial_ft-200.pt", ""),
        (["ckpt-12-31-2026.pt", "ckpt-01-01-2027.pt"], "ckpt-01-01-2027.pt", ""),
        (["step=1.ckpt", "step=2.ckpt", "step=2-unfinished"], "step=1.ckpt", "a marker"),
    ],
)
def test_the_newest_whole_checkpoint_is_printed(tmp_path, names, newest, note):
    save(tmp_path, *names)
    done = trimtab("readcheck", "--newest", tmp_path)
    assert (done.returncode, done.stdout) == (0, f"{tmp_path / newest}\n")
    assert note in done.stderr if note else not done.stderr


@pytest.mark.parametrize(
    ("names", "status", "words"),
    [
        (["train.log"], 0, "there is no checkpoint"),
        (["step-1.pt!"], 1, "is whole"),
        (["100/default/d/0af3"], 1, "no weights in a format that is known"),
        (["step1_rank0.pt", "step1_rank1.pt"], 1, "holds shards"),
    ],
)
def test_only_a_folder_without_checkpoints_lets_a_job_start_from_scratch(tmp_path, names, status, words):
    save(tmp_path, *names)
    done = trimtab("readcheck", "--newest", tmp_path)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def test_a_mistyped_folder_is_an_error(tmp_path):
    assert trimtab("readcheck", "--newest", tmp_path / "missing").returncode == 1


@pytest.mark.parametrize("more", ["--json", "--max-bytes=1M", "second"])
def test_options_that_contradict_it_are_refused(tmp_path, more):
    assert trimtab("readcheck", "--newest", tmp_path, more).returncode == 2
