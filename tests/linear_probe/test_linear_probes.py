"""Whole linear probes on a tiny backbone: their result, their cache, their replay and verdict."""

import json
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import reprotrain
from reprotrain.base.errors import InputError, StopRequestError
from reprotrain.base.machine.locks import locked
from reprotrain.base.project_root import project_root
from reprotrain.data.known import KNOWN
from reprotrain.data.splits.leaked_images import StoredSplit, related_images
from reprotrain.engine.evaluation import Evaluator, validate
from reprotrain.engine.linear_probe import feature_cache, logistic_regression
from reprotrain.engine.linear_probe.backbone import Backbone, head_of
from reprotrain.engine.linear_probe.feature_cache import FeatureCache
from reprotrain.engine.linear_probe.head_fitting import held_out_folds
from reprotrain.engine.planning import make_plan
from reprotrain.engine.program import Program
from reprotrain.recipes.settings import check_settings
from reprotrain.runs.engine_files.checkpoints import read_any_weights
from reprotrain.runs.engine_files.linear_probe_fit import LinearProbeFit
from reprotrain.runs.feature_folders import feature_folder, mark_as_used, unused_features
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.tensor_files import write_arrays
from reprotrain.trainers.builtin.training import replay_stored, train_and_validate
from tests.processes import CLI, eventually, run, started
from tests.projects import make_project, repro, verdicts
from tests.sources import prepared, write_idx
from tests.training import assert_close, known_program, random_weights

# One dense layer with a ReLU, on pixels from 0 to 1.
NET = {"model": "tests.nets:small", "train_steps": [{"scale": "1/255"}]}
PROBE = NET | {"linear_probe": True, "linear_probe_c": 0.5}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REPROTRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(feature_cache, "IMAGES_PER_CHUNK", 40)


def plan_of(store, **settings):
    return make_plan(None, check_settings(settings, "test"), store.manifest.summary, store=store)


def write_start(path, store, **settings):
    plan = plan_of(store, **settings)
    write_arrays(path, random_weights(Program.build(plan.options, plan.data).model), {})
    return str(path)


@pytest.fixture(scope="module")
def start(tiny, tmp_path_factory):
    return write_start(tmp_path_factory.mktemp("start") / "start.safetensors", tiny, **PROBE)


def probed(store, path, **settings):
    return train_and_validate(plan_of(store, **PROBE | settings, logs_path=str(path)), store, [])


def plain_features(start, images):
    kernel, bias = sorted(read_any_weights(start).values(), key=np.shape, reverse=True)[:3:2]
    return np.maximum(images.reshape(len(images), -1) / 255 @ kernel + bias, 0)


def cache_of(store, start, user_files=(), **settings):
    plan = plan_of(store, **PROBE | settings, init_path=start)
    backbone = Backbone(plan)
    values = backbone.values(read_any_weights(plan.options.init_path), 0)
    return FeatureCache(backbone, values, plan, store, dict(user_files))


def test_a_run_is_scikit_learn_on_the_features_and_a_variant_computes_none(
    tiny, start, tmp_path, monkeypatch
):
    folder = probed(tiny, tmp_path / "first", init_path=start)
    train, test = tiny.split("train"), tiny.split("validation")
    plain = LogisticRegression(C=0.5, tol=1e-9, max_iter=10_000)
    plain.fit(plain_features(Path(start), train.images), train.labels)
    expected = plain.predict_proba(plain_features(Path(start), test.images))
    loaded = reprotrain.load_run(folder.path)
    loss = -np.log(expected[np.arange(10), test.labels]).mean()
    assert loaded.validation.val_loss.item() == pytest.approx(loss, abs=1e-3)
    # The saved weights are the whole model, which gives that score from the images too.
    plan = loaded.plan
    evaluator = Evaluator(Program.build(plan.options, plan.data), plan, tiny)
    whole = evaluator.evaluate(read_any_weights(folder.weights)).columns
    assert whole["val_loss"] == pytest.approx(loss, abs=1e-3)
    assert plan.is_deterministic

    monkeypatch.setattr(Backbone, "features", None)
    second = probed(tiny, tmp_path / "second", init_path=start, linear_probe_iterations=2, seed=3)
    assert not LinearProbeFit.of(second).converged
    assert "not converged" in reprotrain.load_run(second.path).outcome.marks


# Only a real image makes it read the file, so planning does not see that.
LATE_READER = """
import numpy as np, tensorflow as tf

def scaled(image):
    product = tf.numpy_function(lambda x: x * np.load("scale.npy"), [image], tf.float32, False)
    return tf.ensure_shape(product, image.shape)
"""


def test_a_stopped_probe_leaves_no_features_of_a_file_that_their_key_lacks(
    tiny, start, tmp_path, monkeypatch
):
    def stop(*_):
        raise StopRequestError("stopped")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("late_reader.py").write_text(LATE_READER)
    settings = {"init_path": start, "train_steps": ["late_reader:scaled"]}
    settings["validation_steps"] = settings["train_steps"]
    np.save("scale.npy", np.float32(1 / 16))
    with monkeypatch.context() as patch:
        patch.setattr(logistic_regression.Regression, "fit", stop)
        with pytest.raises(StopRequestError):
            probed(tiny, tmp_path / "run", **settings)
    np.save("scale.npy", np.float32(1 / 255))
    folder = probed(tiny, tmp_path / "run", **settings)
    expected = read_any_weights(probed(tiny, tmp_path / "plain", init_path=start).weights)
    assert_close(read_any_weights(folder.weights), expected, tolerance=1e-3)
    assert "the file scale.npy" in folder.record().observed()


def test_features_that_are_computed_after_the_run_can_be_cleaned_up(
    tiny, start, tmp_path, monkeypatch
):
    folder = probed(tiny, tmp_path / "run", init_path=start)
    for name, score in {
        "validated": lambda: validate(folder, tiny, tmp_path / "scores"),
        "replayed": lambda: replay_stored(folder, folder.plan(), tiny, folder.path),
    }.items():
        monkeypatch.setenv("REPROTRAIN_CACHE", str(tmp_path / name))
        score()
        (features,) = tmp_path.glob(f"{name}/features/*")
        assert not list(unused_features(project_root(), {folder.record().identity}))
        assert list(unused_features(project_root(), ())) == [features]


def test_options_of_updates_are_unused_and_no_part_of_the_identity(tiny):
    plain, stated = plan_of(tiny, **PROBE), plan_of(tiny, **PROBE, lr=0.1, epochs=7, momentum=0.5)
    assert stated.unused.keys() == {"abs_learning_rate", "epochs", "momentum"}
    assert not stated.deviations
    assert stated.identity(0) == plain.identity(0)
    assert not plain.is_deterministic  # Its backbone comes from the seed.
    (departure,) = plan_of(tiny, **PROBE, label_smoothing=0.1).deviations
    assert (departure.option, departure.comparable) == ("label_smoothing", False)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"workers": 2}, "one process"), ({"model": "squeezenet"}, "last dense layer")],
)
def test_what_cannot_be_probed_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        make_plan(None, {"linear_probe": True} | settings, KNOWN["cifar-10"].summary)


@pytest.mark.parametrize("model", ["resnet", "vit", "convnet"])
def test_built_in_models_end_in_a_layer_that_can_be_fitted(model):
    kernel, bias = head_of(known_program(model=model, linear_probe=True))
    assert kernel.shape[1:] == bias.shape == (10,)


def test_clean_up_keeps_the_features_that_any_run_may_need(tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    users = {"kept": [(ours, "a"), (ours, "b")], "left": [(ours, "b")]}
    users |= {"shared": [(ours, "b"), (theirs, "b")], "foreign": [(theirs, "c")]}
    for key, marks in users.items():
        for project, identity in marks:
            mark_as_used(feature_folder(key), project, identity)
    assert list(unused_features(ours, {"a"})) == [feature_folder("left")]


@pytest.mark.slow
def test_whatever_decides_the_features_is_in_their_key(tiny, start, tmp_path):
    other_data = prepared(write_idx(tmp_path / "other", seed=1))
    arrays = {name: value + 1 for name, value in read_any_weights(Path(start)).items()}
    write_arrays(other_start := tmp_path / "other.safetensors", arrays, {})
    caches = [
        cache_of(tiny, start),
        cache_of(other_data, start),
        cache_of(tiny, str(other_start)),
        cache_of(tiny, start, train_steps=[{"scale": "1/256"}]),
        cache_of(tiny, start, strict_precision=True),
        cache_of(tiny, start, user_files={"table.npy": "0"}),
    ]
    assert len({cache.folder for cache in caches}) == len(caches)
    same = cache_of(tiny, start, linear_probe_c=9, held_out="10%", balanced_sampling=True)
    assert same.folder == caches[0].folder


@pytest.mark.slow
def test_a_chunk_that_another_has_begun_is_waited_for_and_a_damaged_one_is_redone(tiny, start):
    cache = cache_of(tiny, start)
    filling = threading.Thread(target=cache.fill, args=[["train"]])
    with locked(cache.folder / ".train-40.lock"):
        filling.start()
        eventually(lambda: cache.missing(["train"]) == 40)
        assert filling.is_alive()
    filling.join()
    assert cache.missing(["train"]) == 0
    file = cache.folder / "train-80.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    expected = plain_features(Path(start), tiny.split("train").images[::5])
    np.testing.assert_allclose(cache.take("train", np.arange(0, 96, 5)), expected, atol=1e-4)


@pytest.mark.slow
def test_c_is_chosen_without_the_test_set_or_the_held_out_part_and_with_groups_whole(tmp_path):
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    images = random.integers(200, size=(60, 8, 8), dtype=np.uint8)
    images[labels == 1, 0] += 30
    fits = []
    for name, test in (("a", images[:4] // 2), ("b", 255 - images[:4])):
        arrays = {"x_train": images, "y_train": labels, "x_test": test, "y_test": labels[:4]}
        np.savez(source := tmp_path / f"{name}.npz", **arrays, group_train=np.arange(60) // 6)
        store = prepared(source)
        folder = probed(store, tmp_path / name, linear_probe_c=None, held_out="20%")
        fits.append(LinearProbeFit.of(folder))
    assert fits[0] == fits[1]
    assert (fits[0].held_out_images, len(fits[0].trials)) == (48, 45)
    groups = related_images([StoredSplit(store, "train")])[1]
    assert len(set(groups)) == 10
    for part in held_out_folds(store, np.arange(60)):
        assert not set(groups[part]) & set(groups[~part])


@pytest.mark.slow
def test_one_image_of_each_class_is_enough(tmp_path):
    store = prepared(write_idx(tmp_path / "source", train=4))
    folder = probed(store, tmp_path / "run", linear_probe_c=None)
    assert LinearProbeFit.of(folder).c == 1
    assert "no training image can be held out" in folder.log.read_text()


@pytest.mark.slow
def test_a_replay_sees_other_features_and_another_fit(tiny, start, tmp_path, monkeypatch):
    folder = probed(tiny, tmp_path / "run", init_path=start)

    def replayed():
        return replay_stored(folder, folder.plan(), tiny, folder.path)

    assert (len((found := replayed()).agreed), found.skipped, found.difference) == (3, [], None)
    with monkeypatch.context() as patch:
        patch.setattr(logistic_regression, "_TOLERANCE", 0.1)
        assert "logistic regression" in replayed().difference
    features = Backbone.features
    monkeypatch.setattr(Backbone, "features", lambda *a: (1.01 * x for x in features(*a)))
    assert "the features of 16 training images differ" in replayed().difference


@pytest.mark.slow
def test_a_killed_probe_goes_on_from_its_features_to_the_same_weights(tmp_path, monkeypatch):
    source = write_idx(tmp_path / "source", train=6000)
    flags = ["--model-size", "8", "--linear-probe", "--linear-probe-c", "1", "--data-dir", source]
    with started([*CLI, "train", *flags, "--logs-path", "killed"], tmp_path) as process:
        eventually(lambda: [*tmp_path.glob("cache/features/*/train-0.safetensors")])
        process.send_signal(signal.SIGKILL)
    assert not RunFolder(tmp_path / "killed").record().finished
    output = run([*CLI, "train", *flags, "--logs-path", "killed"], tmp_path)
    assert "Features of 0 of" not in output
    monkeypatch.setenv("REPROTRAIN_CACHE", str(tmp_path / "empty"))
    assert "Features of 0 of" in run([*CLI, "train", *flags, "--logs-path", "whole"], tmp_path)
    assert (
        len({(tmp_path / n / "weights.safetensors").read_bytes() for n in ("killed", "whole")}) == 1
    )


@pytest.mark.slow
def test_a_project_judges_records_verifies_and_cleans_a_probe(tiny, tiny_source, tmp_path):
    start = write_start(tmp_path / "start.safetensors", tiny, model_size=8, raw_pixels=True)
    entry = {"recipe": "probe", "dataset": "tiny", "seeds": [1, 2]}
    project = make_project(tmp_path / "project", tiny_source, {"probe": entry})
    recipe = {"model_size": 8, "init_path": start, "linear_probe": True, "linear_probe_c": 1}
    claim = {"value": 20, "margin": 1, "statistic": "one run", "source": "this test"}
    for kind, content in (("recipes", recipe), ("claims", claim)):
        (project / f"configs/{kind}/probe.yml").write_text(json.dumps({"probe": content}))
    repro(project)
    assert verdicts(project) == ["reproduced"]
    assert "The recipe is deterministic" in run([*CLI, "check", "probe"], project)
    assert "C = 1; the fit converged" in (project / "reports/report.html").read_text()
    run([*CLI, "record", "probe"], project)
    verified = run([*CLI, "verify", "reports/reproductions/probe/seed-1"], project)
    assert "the features of 16 training images" in verified
    (features,) = tmp_path.glob("cache/features/*")
    assert str(features) not in run([*CLI, "clean", "--dry-run"], project)
    run([*CLI, "remove", "probe"], project)
    run([*CLI, "clean"], project)
    assert not features.exists()
