"""Whole runs: their files, their checkpoints and how they fail."""

import errno
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from reprotrain import InputError, RunError
from reprotrain.base.errors import exit_on_error
from reprotrain.engine.evaluation import validate
from reprotrain.engine.local.executor import LocalExecutor
from reprotrain.runs.folder import RunFolder
from tests.training import assert_close, assert_same_run, small_run

# 12 updates an epoch.
RECIPE = {
    "epochs": 4,
    "gradient_accumulation_count": 2,
    "logs_per_epoch": 2,
    "BN_decay": 0.5,
    "dropout_rate": 0.1,
    "train_with_valid_preprocessing": True,
    "weight_avg_exp": [0.6],
    "weight_avg_N": [1],
}


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    folder = small_run(tiny, tmp_path_factory.mktemp("whole"), **RECIPE)
    validate(folder, tiny, folder.path)
    return folder


@pytest.fixture(scope="module")
def filled_its_disk(tiny, tmp_path_factory):
    path, fsync = tmp_path_factory.mktemp("full"), os.fsync

    def fail_at_third_checkpoint(descriptor):
        if list(path.glob(".ckpt-36.*")):
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="ckpt-36") as raised:  # noqa: PT012
        patch.setattr(os, "fsync", fail_at_third_checkpoint)
        small_run(tiny, path, **RECIPE)
    return path, raised.value


@pytest.fixture
def interrupted(filled_its_disk, tmp_path):
    return shutil.copytree(filled_its_disk[0], tmp_path / "run")


def test_the_csv_files_have_graphcores_columns(whole):
    training = pd.read_csv(whole.training_csv)
    assert " ".join(training.columns) == (
        "step iteration epoch lr loss_batch loss_avg train_acc_batch train_acc_avg "
        "it_time img_per_sec total_time"
    )
    assert training.iteration.tolist() == [1, *range(6, 49, 6)]
    assert (training.lr.iloc[0], training.lr.iloc[-1], training.epoch.iloc[-1]) == (0.05, 0.0005, 4)
    assert training.loss_avg.iloc[-1] == pytest.approx(training.loss_batch[-2:].mean())
    validation = pd.read_csv(whole.path / "validation.csv").set_index("name")
    expected = "iteration epoch val_acc raw_acc val_time val_size img_per_sec latency val_loss"
    assert " ".join(validation.columns) == f"{expected} val_split"
    names = "ckpt-12 ckpt-24 ckpt-36 ckpt-48 weight_avg_N_1 weight_avg_exp_0.6"
    assert " ".join(validation.index) == names
    assert validation.val_acc["ckpt-48"] == 100


def test_averages_cover_statistics_too(whole):
    saved = [load_file(whole.checkpoint(f"ckpt-{n}")) for n in (12, 24, 36, 48)]
    shares = {"weight_avg_N_1": [0, 0, 0.5, 0.5], "weight_avg_exp_0.6": [0.216, 0.144, 0.24, 0.4]}
    assert "b0/conv/norm/moving_mean" in saved[0]
    for average, share in shares.items():
        expected = {k: np.average([s[k] for s in saved], axis=0, weights=share) for k in saved[0]}
        assert_close(load_file(whole.checkpoint(average)), expected, 1e-6)


def test_retention_loses_no_row_and_no_average(tiny, whole, tmp_path):
    # A batch of 3 leaves a remainder of the 10 validation images.
    lean = small_run(tiny, tmp_path, **RECIPE, keep_ckpts=1, validation_micro_batch_size=3)
    validate(lean, tiny, tmp_path)
    assert [path.name for path in tmp_path.glob("ckpt-*.safetensors")] == ["ckpt-48.safetensors"]
    rows = [
        pd.read_csv(run.path / "validation.csv")[["name", "val_acc", "val_size"]]
        for run in (lean, whole)
    ]
    pd.testing.assert_frame_equal(*rows)
    assert set(rows[0].val_size) == {10}
    average = "weight_avg_exp_0.6"
    assert lean.checkpoint(average).read_bytes() == whole.checkpoint(average).read_bytes()


def test_a_full_disk_is_explained_and_loses_nothing(
    tiny, whole, filled_its_disk, interrupted, capsys
):
    with pytest.raises(SystemExit, match="1"), exit_on_error():
        raise filled_its_disk[1]
    assert "the disk is full" in capsys.readouterr().err
    small_run(tiny, interrupted, **RECIPE)
    assert "snapshot-0000000024" in capsys.readouterr().out
    assert_same_run(interrupted, whole.path)


def test_a_damaged_snapshot_falls_back_to_the_one_before(tiny, whole, interrupted, capsys):
    newest = max(interrupted.glob("scratch/*"))
    content = bytearray(newest.read_bytes())
    content[-100] ^= 1
    newest.write_bytes(content)
    small_run(tiny, interrupted, **RECIPE)
    printed = capsys.readouterr()
    assert "snapshot-0000000024.safetensors is damaged" in printed.err
    assert "snapshot-0000000012" in printed.out
    assert_same_run(interrupted, whole.path)


def test_a_run_tells_how_long_it_waited_for_input(whole):
    share = whole.record().input_wait_share
    assert 0 < share < 1
    assert f"Training spent {share:.0%} of its time waiting for input" in whole.log.read_text()


def test_a_run_continues_under_another_layout(tiny, whole, interrupted):
    resumed = small_run(tiny, interrupted, **RECIPE, shards=3, enable_recomputation=True)
    assert len(resumed.record().layout.shards) == 3
    assert_close(load_file(resumed.weights), load_file(whole.weights), 1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"momentum": 0.8}, "momentum is 0.9, not 0.8"), ({"seed": 2}, "seed is 1")],
)
def test_another_recipe_never_resumes_old_state(tiny, interrupted, change, message):
    before = {path: path.read_bytes() for path in interrupted.rglob("*.*")}
    with pytest.raises(InputError, match=message):
        small_run(tiny, interrupted, **RECIPE | change)
    assert {path: path.read_bytes() for path in interrupted.rglob("*.*")} == before


def test_restart_from_given_weights_removes_only_the_runs_own_files(tiny, whole, interrupted):
    (interrupted / "notes.txt").write_text("mine")
    start = str(whole.path / "weight_avg_exp_0.6")
    run = small_run(tiny, interrupted, restart=True, iterations=1, init_path=start)
    assert sorted(path.stem for path in interrupted.glob("ckpt-*")) == ["ckpt-0", "ckpt-1"]
    assert (interrupted / "notes.txt").exists()
    assert_close(load_file(run.checkpoint("ckpt-0")), load_file(f"{start}.safetensors"), 0)


def test_weights_that_are_missing_or_do_not_fit_are_errors(tiny, whole, interrupted, tmp_path):
    with pytest.raises(InputError, match=r"nothing\.safetensors is missing"):
        small_run(tiny, tmp_path / "new", init_path="nothing")
    with pytest.raises(InputError, match="b1/1/conv1/kernel is absent in the file"):
        small_run(tiny, tmp_path / "new", model_size=14, init_path=str(whole.path))
    with pytest.raises(InputError, match="has not finished"):
        validate(RunFolder(interrupted), tiny, interrupted)
    copy = RunFolder(shutil.copytree(whole.path, tmp_path / "copy"))
    copy.checkpoint("ckpt-24").unlink()
    with pytest.raises(InputError, match=r"ckpt-24\.safetensors is missing"):
        validate(copy, tiny, copy.path)


def test_two_trainers_never_share_a_folder(tiny, tmp_path):
    with RunFolder(tmp_path).claimed(), pytest.raises(InputError, match="another process"):
        small_run(tiny, tmp_path)


def test_a_lasting_nan_stops_the_run_and_keeps_the_last_good_checkpoint(
    tiny, tmp_path, monkeypatch
):
    run = LocalExecutor.run

    def blow_up_in_second_epoch(pipeline, stream, done, rates):
        return run(pipeline, stream, done, [1e38 if done >= 14 else rate for rate in rates])

    monkeypatch.setattr(LocalExecutor, "run", blow_up_in_second_epoch)
    with pytest.raises(RunError, match=r"NaN or infinite|not finite"):
        small_run(tiny, tmp_path, **RECIPE, keep_ckpts=1)
    good = load_file(tmp_path / "ckpt-12.safetensors")
    assert all(np.abs(value).max() < 1e3 for value in good.values())
    assert not RunFolder(tmp_path).record().finished


@pytest.mark.slow
def test_a_loss_that_sticks_at_chance_gets_a_warning(tiny, tmp_path, capsys):
    # A huge decay kills every activation.
    small_run(tiny, tmp_path, iterations=250, log_freq=25, ckpts_per_epoch=0, weight_decay=5)
    assert capsys.readouterr().err.count("where guessing gets 1.386") == 1
