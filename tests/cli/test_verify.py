"""`reprotrain verify`, and the same replay when changed code meets a run folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from reprotrain import InputError, RunError
from reprotrain.engine import loop
from reprotrain.engine.evaluation import validate
from reprotrain.engine.local import update
from reprotrain.engine.replay import probes
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.scores import VALIDATION_JSON, Scores
from reprotrain.tasks import classification
from reprotrain.trainers.builtin.training import train
from tests.processes import ROOT
from tests.sequence_sources import write_an4
from tests.training import assert_same_run, small_plan, small_run

# 24 updates, with augmentation.
RECIPE = {
    "model": "tests.nets:small",
    "micro_batch_size": 8,
    "epochs": 2,
    "logs_per_epoch": 3,
    "weight_decay": 1e-4,
    "augment": True,
}


@pytest.fixture(scope="module")
def stored(tiny, tmp_path_factory):
    folder = small_run(tiny, tmp_path_factory.mktemp("stored"), **RECIPE)
    validate(folder, tiny, folder.path)
    return folder.path


@pytest.fixture
def copy(stored, tmp_path):
    return RunFolder(shutil.copytree(stored, tmp_path / "elsewhere"))


@pytest.fixture
def verify(cli, tiny_source):
    return lambda folder, status=0: cli(
        "verify", folder.path, "--data-dir", tiny_source, status=status
    )


def as_first_release_wrote_it(folder):
    folder.probes_file.unlink()
    folder.record().model_copy(update={"checksums": {}}).save(folder.record_file)
    scores = folder.path / VALIDATION_JSON
    Scores.load(scores).model_copy(update={"weights_checksum": None}).save(scores)


def break_mirroring(monkeypatch):
    """Make the test of the draw that decides the mirroring false in every traced graph."""
    equal = tf.equal

    def never(x, y, *rest):
        is_the_draw = not tf.executing_eagerly() and isinstance(y, int) and x.shape[1:] == (1,)
        return False if is_the_draw else equal(x, y, *rest)

    monkeypatch.setattr(tf, "equal", never)


def test_a_true_run_passes_every_check_and_is_left_as_it_was(verify, copy):
    before = {file: file.read_bytes() for file in copy.path.iterdir()}
    output = verify(copy)
    assert output.count("Agrees") == 8
    assert "Not checked" not in output
    assert {file: file.read_bytes() for file in copy.path.iterdir()} == before


@pytest.mark.parametrize("probed", [True, False])
def test_a_fault_in_mirroring_is_found(verify, copy, monkeypatch, probed):
    if not probed:
        as_first_release_wrote_it(copy)
        assert "Not checked: the input across the run" in verify(copy)
    break_mirroring(monkeypatch)
    assert "the loss in training.csv at update 1 is" in verify(copy, status=1)


def test_another_seeds_rows_are_found_with_and_without_checksums(verify, copy, tiny, tmp_path):
    other = small_run(tiny, tmp_path / "other", seed=2, **RECIPE)
    shutil.copyfile(other.training_csv, copy.training_csv)
    assert "training.csv is not the file that the run wrote" in verify(copy, status=1)
    as_first_release_wrote_it(copy)
    assert "the loss in training.csv at update 1 is" in verify(copy, status=1)


def test_faults_that_act_late_are_found(verify, copy, monkeypatch):
    words, updated = classification.random_words, update.updated_weight

    def late_words(seed, purpose, position, count):
        return words(seed + (position > 150), purpose, position, count)

    def late_decay(program, weight, value, slots, mean, at):
        return updated(program, weight, value, slots, mean + 1e-4 * value * int(at.done > 20), at)

    with monkeypatch.context() as patch:
        patch.setattr(classification, "random_words", late_words)
        assert "the inputs (x) of update 24 differ" in verify(copy, status=1)
    monkeypatch.setattr(probes, "updated_weight", late_decay)
    assert "the rule's steps at update 24 differ" in verify(copy, status=1)


def test_an_edited_score_is_found(verify, copy):
    file = copy.path / "validation.csv"
    *rows, last = (line.split(",") for line in file.read_text().splitlines())
    last[3] = str(abs(float(last[3]) - 10))
    file.write_text("".join(",".join(row) + "\n" for row in (*rows, last)))
    assert f"val_acc is {float(last[3]):g} in the run" in verify(copy, status=1)


def test_bad_input(cli, copy, tmp_path, monkeypatch):
    monkeypatch.setenv("REPROTRAIN_CACHE", str(tmp_path / "empty"))
    assert "give --data-dir" in cli("verify", copy.path, status=2)
    assert "is not a run folder" in cli("verify", tmp_path, status=2)


def test_a_run_from_a_gpu_is_validated_and_verified_without_one(cli, copy, tiny_source):
    plan = json.loads(copy.plan_file.read_text())
    plan["options"]["device"] = "gpu"
    copy.plan_file.write_text(json.dumps(plan))
    assert "ckpt-24" in cli("validate", copy.path, "--data-dir", tiny_source)
    assert "verified" in cli("verify", copy.path, "--device cpu --data-dir", tiny_source)


def test_changed_code_resumes_only_after_a_replay(tiny, stored, tmp_path, monkeypatch):
    plan, folder, rate = small_plan(tiny, **RECIPE), RunFolder(tmp_path), loop.learning_rates

    def failing(options, counts, dones):
        if max(dones) > 12:
            raise RunError("interrupted")
        return rate(options, counts, dones)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "learning_rates", failing)
        with pytest.raises(RunError):
            train(plan, tiny, folder, 1, code="first")
    with monkeypatch.context() as patch:
        break_mirroring(patch)
        with pytest.raises(InputError, match=r"does not repeat: the loss.*--restart"):
            train(plan, tiny, folder, 1, code="faulty")
    train(plan, tiny, folder, 1, code="second")
    assert [(p.code, p.role) for p in folder.record().provenances] == [
        ("first", "began"),
        ("second", "replayed"),
        ("second", "resumed"),
    ]
    assert_same_run(tmp_path, stored)
    assert folder.probes_file.read_bytes() == RunFolder(stored).probes_file.read_bytes()


def test_another_layout_rounds_differently_and_agrees(verify, copy):
    plan = json.loads(copy.plan_file.read_text())
    plan["options"] |= {"shards": 3, "pipeline": True, "enable_recomputation": True}
    copy.plan_file.write_text(json.dumps(plan))
    assert "verified" in verify(copy)


@pytest.mark.parametrize("size", [1e-6, 1e-2])
def test_sketches_keep_relative_distances(size):
    random = np.random.default_rng(0)
    ratios = []
    for number in range(200):
        array = random.standard_normal(500) + 1
        moved = array + size * random.standard_normal(500)
        one, other = (np.array(probes.sketch({f"w{number}": a})) for a in (array, moved))
        true = np.linalg.norm(array - moved) / np.linalg.norm(array)
        ratios.append(np.linalg.norm(one - other) / np.linalg.norm(one) / true)
    assert 0.9 < np.median(ratios) < 1.1
    assert 0.2 < min(ratios) < max(ratios) < 5


def source_of(dataset, request):
    """The flags that give `verify` a dataset which it would otherwise download, or lack."""
    if dataset == "cifar-10":
        folder = request.getfixturevalue("real_cifar")
    elif dataset == "fashion-mnist":
        folder = Path("/usr/share/datasets/fashion-mnist")
        if not folder.is_dir():
            pytest.skip("Debian's dataset-fashion-mnist is not installed")
    elif dataset == "cmudict":
        folder = request.getfixturevalue("test_data") / "data/cmudict"
    elif dataset == "an4":
        cepstra = request.getfixturevalue("test_data") / "data/an4"
        folder = write_an4(cepstra, request.getfixturevalue("tmp_path") / "an4")
    else:
        return []
    return ["--data-dir", folder]


def entries_of(trainer):
    plans = sorted(ROOT.glob("reports/reproductions/*/plan.json"))
    return [
        p.parent for p in plans if json.loads(p.read_text()).get("trainer", "builtin") == trainer
    ]


def test_the_recorded_commands_are_verified_without_their_environments(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("REPROTRAIN_CACHE", str(cache := tmp_path / "cache"))
    for entry in entries_of("command"):
        output = cli("verify", entry)
        seeds = len([*entry.glob("seed-*")])
        assert output.count("Agrees: the metrics in its stored output") == seeds > 2
    assert not cache.exists()


@pytest.mark.slow
@pytest.mark.parametrize("entry", entries_of("builtin"), ids=lambda entry: entry.name)
def test_the_record_is_verified(cli, request, entry):
    plan = json.loads((entry / "plan.json").read_text())
    output = cli("verify", entry, *source_of(plan["data"]["name"], request))
    if plan["options"].get("linear_probe"):
        assert "Agrees: the logistic regression's results" in output
        assert "Agrees: the features" in output
    else:
        assert "Agrees: the learning rate" in output
        # The record has no weights, so a run that started from another's cannot be replayed.
        assert ("Agrees: the first" in output) == (plan["init_hash"] is None)
    assert "Not checked: the final weights" in output
