"""A replay accepts every kind of faithful run, and rejects another seed, rate or augmentation."""

import shutil

import pytest

from reprotrain.engine.evaluation import validate
from reprotrain.engine.local.executor import LocalExecutor
from reprotrain.engine.planning import make_plan
from reprotrain.engine.registry import backend_for
from reprotrain.engine.replay.probes import Arithmetic, Probes
from reprotrain.engine.replay.replaying import replay
from reprotrain.recipes.settings import check_settings
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.scores import Scores
from reprotrain.trainers.builtin.training import initial_weights, train
from tests.ipu.conftest import doubled_python, sdk, stock_python  # noqa: F401 (fixtures)
from tests.processes import CLI, run
from tests.video_sources import TINY_FROZEN
from tests.workers import command

BRIEF = {"iterations": 12, "log_freq": 4, "warmup_epochs": 0, "snapshot_seconds": 0}
IMAGES = BRIEF | {
    "model": "tests.nets:small",
    "micro_batch_size": 8,
    "optimiser": "momentum",
    "abs_learning_rate": 0.05,
    "train_with_valid_preprocessing": False,
}
RESNET = {"model": "resnet", "model_size": 8}
RECURRENT = BRIEF | {"model_size": 6, "replicas": 2}
UNAUGMENTED = {"train_with_valid_preprocessing": True}
# For each kind of run: its data's fixture, its settings, and a change to its input.
KINDS = {
    "speech": (
        "speech",
        RECURRENT | {"truncation_length": 5, "micro_batch_size": 10, "standardise_features": True},
        {"standardise_features": False},
    ),
    "spelling": ("words", RECURRENT | {"micro_batch_size": 20}, {"shuffle": False}),
    "retrieval": (
        "clips",
        BRIEF | TINY_FROZEN | {"micro_batch_size": 4, "dropout_rate": 0.1},
        UNAUGMENTED,
    ),
}
ALL_CHECKS = 7


def plan_for(store, settings):
    return make_plan(None, check_settings(settings, "test"), store.manifest.summary)


def trained(store, path, settings):
    folder = RunFolder(path)
    train(plan_for(store, settings), store, folder, 1, code="first")
    validate(folder, store, folder.path)
    return folder


def replayed(store, folder, settings):
    plan = plan_for(store, settings)
    backend = backend_for(plan)
    return replay(plan, store, folder, backend, initial_weights(plan, backend.program))


def assert_all_agrees(found):
    assert (found.difference, found.skipped, len(found.agreed)) == (None, [], ALL_CHECKS)


def with_another_seed(folder, path):
    copy = RunFolder(shutil.copytree(folder.path, path))
    copy.record().changed(seed=2).save(copy.record_file)
    return copy


def interrupted(store, path, settings, after):
    """A run of which `after` updates were made."""
    folder, run_updates = RunFolder(path), LocalExecutor.run

    def failing(self, stream, done, rates):
        if done >= after:
            raise ZeroDivisionError
        return run_updates(self, stream, done, rates)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalExecutor, "run", failing)
        with pytest.raises(ZeroDivisionError):
            train(plan_for(store, settings), store, folder, 1, code="first")
    assert folder.has_snapshot()
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_half_finished_run_of_each_task_resumes_and_then_agrees(kind, request, tmp_path):
    data, settings, other_input = KINDS[kind]
    store = request.getfixturevalue(data)
    folder = interrupted(store, tmp_path / "run", settings, after=8)
    assert "update 1 is" in replayed(store, folder, settings | other_input).difference
    train(plan_for(store, settings), store, folder, 1, code="second")
    assert [known.role for known in folder.record().provenances] == ["began", "replayed", "resumed"]
    validate(folder, store, folder.path)
    assert_all_agrees(replayed(store, folder, settings))
    other = with_another_seed(folder, tmp_path / "other")
    assert "the initial weights differ" in replayed(store, other, settings).difference


@pytest.fixture(scope="module")
def images(tiny, tmp_path_factory):
    return trained(tiny, tmp_path_factory.mktemp("images"), IMAGES)


@pytest.fixture
def copy(images, tmp_path):
    return RunFolder(shutil.copytree(images.path, tmp_path / "copy"))


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"abs_learning_rate": 0.0501}, "the learning rate of update 1 is"),
        (UNAUGMENTED, "the loss in training.csv at update 1 is"),
        ({"momentum": 0.89}, "the loss in training.csv at update 4 is"),
    ],
)
def test_other_maths_is_rejected(tiny, images, change, difference):
    assert difference in replayed(tiny, images, IMAGES | change).difference


@pytest.mark.slow
def test_a_run_from_given_weights(tiny, images, tmp_path):
    """Its seed no longer shows in the initial weights, and some of those never move."""
    settings = IMAGES | {"init_path": str(images.path), "variable_filter": ["bias"]}
    folder = interrupted(tiny, tmp_path / "run", settings, after=4)  # Within the probed updates.
    assert "the first 4 updates" in replayed(tiny, folder, settings).agreed
    train(plan_for(tiny, settings), tiny, folder, 1, code="second")
    validate(folder, tiny, folder.path)
    assert_all_agrees(replayed(tiny, folder, settings))
    other = with_another_seed(folder, tmp_path / "other")
    assert "update 1 is" in replayed(tiny, other, settings).difference
    other_start = settings | {"init_path": str(images.checkpoint("ckpt-0"))}
    assert "the initial weights differ" in replayed(tiny, folder, other_start).difference

    plan = plan_for(tiny, settings)
    without_start = replay(plan, tiny, other, backend_for(plan), None)
    assert "not at hand" in without_start.skipped[0]
    assert "of update 1 differ" in without_start.difference


def test_a_run_that_only_validates(tiny, images, tmp_path):
    settings = {"model": IMAGES["model"], "epochs": 0, "init_path": str(images.path)}
    found = replayed(tiny, trained(tiny, tmp_path, settings), settings)
    assert not found.difference
    assert {"the initial weights", "the final weights' validation score"} <= {*found.agreed}


def test_a_tasks_fraction_is_compared_in_percent_as_it_is_stored(tiny, tmp_path):
    metrics = {"right": {"unit": "fraction", "better": "higher"}}
    settings = IMAGES | {"task": "tests.own_metrics:WithShareRight", "metrics": metrics}
    folder = trained(tiny, tmp_path, settings)
    assert Scores.load(folder.path / "validation.json").of("final").metrics["right"] >= 10
    assert_all_agrees(replayed(tiny, folder, settings))


FLOAT16 = IMAGES | {"precision": "16.16", "strict_precision": True}


@pytest.mark.slow
def test_float16_weights_that_barely_move_agree_with_float32(tiny, tmp_path):
    """Stochastic rounding then moves them more than the gradient does."""
    settings = FLOAT16 | {"abs_learning_rate": 1e-5}
    folder = trained(tiny, tmp_path, settings)
    assert_all_agrees(replayed(tiny, folder, settings | {"strict_precision": False}))
    other = settings | UNAUGMENTED | {"strict_precision": False}
    assert replayed(tiny, folder, other).difference


@pytest.mark.slow
def test_an_overflow_in_float16_is_only_repeated_in_float16(tiny, tmp_path):
    settings = FLOAT16 | RESNET | {"dynamic_loss_scaling": True, "loss_scaling": 2**20}
    folder = trained(tiny, tmp_path, settings)
    assert 1 not in Probes.of(folder).losses
    assert_all_agrees(replayed(tiny, folder, settings))
    found = replayed(tiny, folder, settings | {"strict_precision": False})
    assert not found.difference
    assert [reason[:33] for reason in found.skipped] == ["the first updates: one overflowed"]


def test_a_run_that_began_in_float16_and_ended_in_float32(tiny, tmp_path):
    """That is one that moved from a GPU to a CPU. run.json then has only the last layout."""
    folder = trained(tiny, tmp_path, FLOAT16)
    record = folder.record()
    layout = record.layout.model_copy(update={"precision": "32.32"})
    record.changed(layout=layout).save(folder.record_file)
    assert_all_agrees(replayed(tiny, folder, FLOAT16 | {"strict_precision": False}))


def test_without_probes_the_rows_reach_past_the_first_update(tiny, tmp_path):
    settings = IMAGES | {"iterations": 110, "log_freq": 105, "snapshot_seconds": 600}
    folder = trained(tiny, tmp_path, settings)
    folder.probes_file.unlink()
    assert "the first 105 updates" in replayed(tiny, folder, settings).agreed


@pytest.mark.slow
def test_an_ipus_updates_are_compared_on_a_cpu_unless_they_draw_dropout(tiny, copy, tmp_path):
    dropping = IMAGES | RESNET | {"dropout_rate": 0.5, "iterations": 1}
    for folder, settings in ((copy, IMAGES), (trained(tiny, tmp_path / "run", dropping), dropping)):
        on_ipu = {"arithmetics": (Arithmetic(device="IPU", precision="32.32"),)}
        Probes.of(folder).model_copy(update=on_ipu).save(folder.probes_file)
        found = replayed(tiny, folder, settings)
        assert not found.difference
        assert any("dropout" in reason for reason in found.skipped) == (settings is dropping)
    assert "the inputs (x)" in replayed(tiny, folder, dropping | UNAUGMENTED).difference


@pytest.mark.slow
@pytest.mark.usefixtures("sdk")
def test_a_run_on_ipus_agrees_there_and_on_a_cpu(tiny, tmp_path):
    maths = IMAGES | RESNET | {"dropout_rate": 0.5, "replicas": 2, "precision": "32.32"}
    settings = maths | {"device": "ipu", "snapshot_seconds": 600}
    folder = trained(tiny, tmp_path, settings)
    assert_all_agrees(replayed(tiny, folder, settings))
    on_cpu = replayed(tiny, folder, maths)
    assert (on_cpu.difference, len(on_cpu.agreed)) == (None, ALL_CHECKS - 1)
    assert replayed(tiny, folder, maths | UNAUGMENTED).difference


@pytest.mark.slow
@pytest.mark.parametrize(
    "combining", [{}, {"quantization_bits": 1}, {"block_size": 64}], ids=["sum", "1-bit", "block"]
)
def test_a_run_of_two_workers(combining, tiny_source, tmp_path):
    """It is replayed by the workers that would resume it, and by `verify`."""
    train_line = command(tiny_source, **BRIEF, **combining, replicas=2, workers=2, epochs=None)
    verify_line = [*CLI, "verify", "run", "--data-dir", tiny_source]
    run(train_line, tmp_path)
    assert "Not checked" not in run(verify_line, tmp_path)
    folder = RunFolder(tmp_path / "run")
    record = folder.record()
    older = record.changed(provenance=record.provenance.model_copy(update={"code": "older"}))
    if not combining:
        older.save(folder.record_file)
        run(train_line, tmp_path)
        assert folder.record().provenances[-1].role == "replayed"
    else:
        # With that seed's identity and no scores of the first, so that only the replay can tell.
        (folder.path / "validation.json").unlink()
        record.changed(seed=2, identity=folder.plan().identity(2)).save(folder.record_file)
        assert "the initial weights differ" in run(verify_line, tmp_path, status=1)
