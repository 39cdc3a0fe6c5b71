"""A user's own Keras model or pieces, against Keras itself."""

import re
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

from reprotrain.base.errors import InputError
from reprotrain.base.machine.startup import uses_onednn
from reprotrain.engine.starting_weights import starting_weights
from reprotrain.models.piece import run_pieces
from reprotrain.runs.tensor_files import write_arrays
from reprotrain.user_code.source_hashes import source_hash
from tests.processes import ROOT, run
from tests.sources import write_files
from tests.training import (
    assert_close,
    pipeline_for,
    small_plan,
    small_program,
    small_run,
    weights_after,
)
from tests.workers import command

NETS = """
import keras
from keras import layers

from reprotrain.models import layers as ours
from reprotrain.models.piece import layer_piece

from .sizes import WIDTH


def Branching(input_shape, classes, options):
    x = inputs = keras.Input(input_shape)
    x = layers.Conv2D(WIDTH, 3, name="stem", kernel_regularizer=keras.regularizers.L2(0.1))(x)
    inner = [layers.BatchNormalization(momentum=0.8, name="norm"), layers.ReLU(name="relu")]
    x = keras.Sequential(inner)(x)
    x = x + layers.Conv2D(WIDTH, 1, name="branch")(x)
    twice = layers.Dense(WIDTH, name="twice")
    x = twice(layers.ReLU()(twice(layers.GlobalAveragePooling2D(name="pool")(x))))
    x = layers.Dense(WIDTH, name="frozen", trainable=False)(x)
    x = layers.Dropout(options.dropout_rate, name="dropout")(x)
    return keras.Model(inputs, layers.Dense(classes, "softmax", name="head")(x))


class Subclassed(keras.Model):
    def __init__(self, classes):
        super().__init__()
        self.head = layers.Dense(classes)

    def call(self, x):
        return self.head(keras.ops.mean(x, (1, 2)))


def unbuilt(classes):
    return keras.Sequential([layers.Flatten(), layers.Dense(classes)])


def pieces(classes):
    head = ours.Dense("fc", 1, classes)
    return [layer_piece("mean", ours.GLOBAL_AVERAGE), layer_piece("fc", head)]


def tuning(input_shape, classes):
    base = keras.Sequential([keras.Input(input_shape), layers.BatchNormalization(name="kept")])
    x = layers.Flatten()(base(inputs := keras.Input(input_shape), training=False))
    return keras.Model(inputs, layers.Softmax()(layers.Dense(classes, name="head")(x)))


def binary():
    return keras.Sequential([layers.Flatten(), layers.Dense(1, "sigmoid")])


def narrow():
    return unbuilt(2)


def fixed():
    return keras.Sequential([keras.Input((9, 9, 3)), layers.Flatten(), layers.Dense(4)])


def broken():
    return 1 / 0


def nothing():
    pass


def normalising(**given):
    scaling = layers.Normalization()
    scaling.adapt(keras.ops.reshape(keras.ops.arange(8.0), (2, 2, 2, 1)))
    head = layers.Dense(given["classes"], name="head")
    return keras.Sequential([keras.Input(given["input_shape"]), scaling, layers.Flatten(), head])


class Scale(layers.Layer):
    def build(self, shape):
        self.factor = self.add_weight((), "ones", name="factor")

    def call(self, x):
        return self.factor * x


def comparing(classes):
    one = keras.ops.ones(1)
    largest = layers.Lambda(lambda x: keras.ops.where(x == keras.ops.max(x), one, 0.0), lambda s: s)
    return keras.Sequential([largest, layers.Flatten(), layers.Dense(classes, use_bias=False)])


def scaled(classes):
    return keras.Sequential([unbuilt(classes), Scale()])


def wide(num_classes=10):
    return unbuilt(num_classes)


def misnamed(num_classes):
    return unbuilt(num_classes)
"""


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    files = {"__init__.py": "", "nets.py": NETS, "sizes.py": "WIDTH = 3", "other.py": ""}
    yield write_files(tmp_path / "mine", files)
    for name in [name for name in sys.modules if name.partition(".")[0] == "mine"]:
        del sys.modules[name]


@pytest.mark.parametrize("size", [4, 1])
def test_updates_equal_kerass_own(tiny, size):
    settings = {"optimiser": "SGD", "train_with_valid_preprocessing": True, "raw_pixels": True}
    settings |= {"shards": 3, "micro_batch_size": size}
    program = small_program(tiny, model="mine.nets:Branching", **settings)
    assert program.piece_names == [
        "stem",
        "norm",
        "relu",
        "branch",
        "pool",
        "twice",
        "frozen",
        "dropout",
        "head",
    ]
    pipeline = pipeline_for(program)
    model = sys.modules["mine.nets"].Branching((8, 8, 1), 4, program.options)
    model.set_weights(
        [pipeline.weights()[weight.name] for weight in by_keras_order(program, model)]
    )
    model.compile(keras.optimizers.SGD(0.001), "sparse_categorical_crossentropy", run_eagerly=True)
    results, stream = (
        pipeline.run(program.stream(tiny, 1, 0), 0, [0.001] * 3),
        program.stream(tiny, 1, 0),
    )
    for result in results:
        batch = next(stream)
        model.reset_metrics()
        loss = model.train_on_batch(tf.cast(batch["image"], tf.float32), batch["label"])
        assert result.totals["loss/sum"] / size == pytest.approx(float(loss), rel=1e-4)
    names = [weight.name for weight in by_keras_order(program, model)]
    assert_close(pipeline.weights(), dict(zip(names, model.get_weights(), strict=True)), 1e-4)


@pytest.mark.skipif(not uses_onednn(), reason="only oneDNN is slow on one image")
@pytest.mark.parametrize(("plain", "samples"), [(False, 2), (True, 1)])
def test_a_lone_image_is_convolved_in_company(tiny, plain, samples):
    model = small_program(tiny, model="mine.nets:Branching").model
    weights = {weight.name: weight.initial_value(1) for weight in model.weights}
    forward = tf.function(
        lambda x: run_pieces(model.pieces, weights, {"x": x}, plain=plain).tensors
    )
    graph = forward.get_concrete_function(tf.zeros((1, 8, 8, 1))).graph
    convolutions = [op for op in graph.get_operations() if op.type == "Conv2D"]
    assert [op.inputs[0].shape[0] for op in convolutions] == [samples] * 2


def by_keras_order(program, model):
    def tail(path):
        return path.split("/")[-2:]

    return [w for v in model.weights for w in program.model.weights if tail(w.name) == tail(v.path)]


def test_weights_and_dropout_follow_the_seed_and_not_the_layout(tiny):
    settings = {"model": "mine.nets:Branching", "gradient_accumulation_count": 2}
    plain, split, without = (
        small_program(tiny, **settings, **more)
        for more in (
            {"dropout_rate": 0.5},
            {"dropout_rate": 0.5, "shards": 2, "enable_recomputation": True},
            {},
        )
    )
    trained = weights_after(plain, tiny)
    assert_close(weights_after(split, tiny), trained)
    assert np.abs(weights_after(without, tiny)["head/kernel"] - trained["head/kernel"]).max() > 1e-4
    stem = plain.model.weights[0]
    assert np.abs(stem.initial_value(1) - stem.initial_value(2)).max() > 0.01


@pytest.mark.parametrize(("name", "pieces"), [("Subclassed", 1), ("unbuilt", 2), ("pieces", 2)])
def test_other_forms_train(tiny, name, pieces):
    program = small_program(tiny, model=f"mine.nets:{name}")
    assert len(program.piece_names) == pieces
    bias = next(weight.name for weight in program.model.weights if weight.name.endswith("bias"))
    assert weights_after(program, tiny)[bias].any()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("mine.nets:branching", "nearest known one is 'Branching'"),
        ("mine.net:build", "no module mine.net is installed or in the current folder"),
        ("nets.py:build", "expected a form such as"),
        ("mine.nets.build", "Your own is named as module:function"),
        ("mine.nets:misnamed", "needs num_classes, but gets only input_shape, classes, options"),
        ("mine/nets.py:build", "expected a form such as"),
        ("mine.nets:broken", r"ZeroDivisionError at nets.py, line \d+"),
        ("mine.nets:nothing", "must return a Keras model or pieces, not None"),
        ("mine.nets:fixed", r"takes images of \(9, 9, 3\), and these are \(8, 8, 1\)"),
        ("mine.nets:binary", "4 classes need a logit each"),
        ("mine.nets:narrow", "4 classes need a logit each"),
    ],
)
def test_a_mistake_is_named(tiny, model, message):
    with pytest.raises(InputError, match=message):
        pipeline_for(small_program(tiny, model=model))


def test_an_adapted_normalisation_acts_and_its_lone_number_is_stored(tiny):
    settings = {"model": "mine.nets:normalising", "raw_pixels": True, "weight_avg_N": [1]}
    small_run(tiny, Path("run"), shards=2, **settings)
    program = small_program(tiny, init_path="run/weight_avg_N_1", **settings)
    weights = starting_weights(program.options, program.model, classes=4)
    assert [value.shape for name, value in weights.items() if name.endswith("count")] == [()]
    kernel, bias = (next(v for n, v in weights.items() if end in n) for end in ("kernel", "bias"))
    images = np.arange(128, dtype=np.float32).reshape(2, 8, 8, 1)
    logits = run_pieces(program.model.pieces, weights, {"x": tf.constant(images)}).tensors["x"]
    scaled = (images.reshape(2, 64) - np.mean(range(8))) / np.std(range(8))
    np.testing.assert_allclose(logits, scaled @ kernel + bias, rtol=1e-4)


def test_more_outputs_than_classes_are_warned_of(tiny, warned):
    small_program(tiny, model="mine.nets:wide")
    assert "for 4 classes" in warned.text


@pytest.mark.parametrize("optimiser", ["AdamW", "LARS"])
def test_a_weight_may_be_one_number(tiny, optimiser):
    trained = weights_after(
        small_program(tiny, model="mine.nets:scaled", optimiser=optimiser), tiny
    )
    (factor,) = (value for name, value in trained.items() if name.endswith("factor"))
    assert factor.shape == ()
    assert factor != 1


def test_a_layer_may_compare_tensors_and_hold_one(tiny):
    """Were the comparison always false, the kernel would get no gradient."""
    program = small_program(tiny, model="mine.nets:comparing")
    (kernel,) = program.model.weights
    assert np.abs(weights_after(program, tiny)[kernel.name] - kernel.initial_value(1)).max() > 1e-3


def test_options_that_it_cannot_read_are_shown_as_unused(tiny):
    stated = {"dropout_rate": 0.5, "BN_decay": 0.9}
    deaf, told = (
        small_plan(tiny, model=f"mine.nets:{n}", **stated) for n in ("unbuilt", "Branching")
    )
    assert deaf.unused.keys() == {"model_size", "dropout_rate", "BN_decay"}
    assert told.unused.keys() == {"BN_decay"}
    # The first has no batch norm to act on, and the second has one with another momentum.
    assert [departure.option for departure in deaf.deviations] == ["dropout_rate"]
    assert [departure.option for departure in told.deviations] == ["BN_decay"]
    assert not small_plan(tiny, model="mine.nets:Branching", BN_decay=0.8).deviations


@pytest.mark.slow
def test_two_workers_train_it_as_one_does(tiny, tiny_source, tmp_path):
    maths = {"model": "mine.nets:Branching", "replicas": 2, "iterations": 2}
    run(command(tiny_source, **maths, workers=2), tmp_path)
    folded = small_run(tiny, tmp_path / "folded", **maths)
    assert_close(load_file(tmp_path / "run/weights.safetensors"), load_file(folded.weights))


def test_the_manuals_model_of_pieces_trains_in_shards(tiny, package):
    page = (ROOT / "docs/own.md").read_text()
    (package / "gated.py").write_text(re.search(r"# gated\.py\n(.*?)```", page, re.DOTALL)[1])
    program = small_program(tiny, model="mine.gated:build", shards=2, pipeline_splits=["gate"])
    assert program.piece_names == ["stem", "gate", "head"]
    assert weights_after(program, tiny)["gate/logit"].all()


def test_a_base_stays_in_evaluation_and_another_head_starts_afresh(tiny):
    program = small_program(tiny, model="mine.nets:tuning")
    trained = weights_after(program, tiny)
    (mean,) = (value for name, value in trained.items() if name.endswith("moving_mean"))
    assert not mean.any()
    narrower = {name: value[..., :2].copy() for name, value in trained.items()}
    write_arrays(Path("old.safetensors"), narrower, {})
    options = program.options.model_copy(update={"init_path": "old.safetensors"})
    kept = starting_weights(options, program.model, classes=4)
    assert trained.keys() - kept.keys() == {"head/kernel", "head/bias"}


def test_its_source_and_what_that_imports_belong_to_the_run(tiny, package):
    before = small_plan(tiny, model="mine.nets:pieces")
    (package / "other.py").write_text("unused = 1")
    assert source_hash("mine.nets:pieces") == before.model_hash
    (package / "sizes.py").write_text("WIDTH = 4")
    after = small_plan(tiny, model="mine.nets:pieces")
    assert after.resume_conditions() != before.resume_conditions()
    # A replay decides whether the run is kept.
    assert after.identity(1) == before.identity(1)
