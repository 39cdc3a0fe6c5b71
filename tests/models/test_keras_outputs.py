"""Whatever a Keras model gives, probabilities or logits, its loss is the one that Keras has."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from reprotrain.base.errors import InputError
from reprotrain.data.prepare import prepare_arrays
from reprotrain.models.keras.own import keras_model
from reprotrain.models.layers import GLOBAL_AVERAGE, Dense, layer_piece
from reprotrain.models.piece import Piece, run_pieces
from reprotrain.tasks.classification import Classification
from tests.training import model_inputs, pipeline_for, random_weights, small_plan, small_program

HERE = "tests.models.test_keras_outputs"
IMAGES = np.random.default_rng(0).integers(256, size=(24, 4, 4, 1), dtype=np.uint8)
X = tf.constant(IMAGES[:6] / 255, tf.float32)


class Ensemble(keras.Model):
    def __init__(self):
        super().__init__()
        self.heads = [layers.Dense(3, "softmax") for _ in range(2)]

    def call(self, x):
        return (self.heads[0](x) + self.heads[1](x)) / 2


def by_hand(z):
    return ops.exp(z) / ops.sum(ops.exp(z), 1, keepdims=True)


def softmax(x):
    return layers.Dense(3, "softmax")(x)


def sigmoid(x):
    return layers.Dense(1, "sigmoid")(x)


HEADS = {
    "mean": lambda x: layers.Average()([softmax(x), softmax(x)]),
    "maximum": lambda x: layers.Maximum()([softmax(x), softmax(x)]),
    "sum": lambda x: softmax(x) + softmax(x),
    "reshaped": lambda x: layers.Flatten()(layers.Reshape((1, 3))(softmax(x))),
    "identity": lambda x: layers.Identity()(softmax(x)),
    "dropout": lambda x: layers.Dropout(0.5)(softmax(x)),
    "by_hand": lambda x: layers.Lambda(by_hand)(layers.Dense(3, kernel_initializer="zeros")(x)),
    "ops": lambda x: ops.softmax(layers.Dense(3)(x)),
    "twice": lambda x: layers.Softmax()(softmax(x)),
    "subclass": lambda x: Ensemble()(x),
    "one_sigmoid": lambda x: layers.Average()([sigmoid(x), sigmoid(x)]),
    "one_logit": lambda x: layers.Average()([layers.Dense(1)(x), layers.Dense(1)(x)]) / 100,
    "logits_summed": lambda x: layers.Dense(3)(x) + layers.Dense(3, "relu")(x),
    "logits_rectified": lambda x: layers.Dense(3, "relu")(x / 100),
    "logits_after_softmax": lambda x: layers.Dense(3)(softmax(x)),
    "logits_of_log_softmax": lambda x: layers.Dense(3, "log_softmax")(x),
    "logits_of_log": lambda x: ops.log((softmax(x) + softmax(x)) / 2),
}
NEITHER = {
    "noisy": lambda x: layers.GaussianNoise(0.1)(softmax(x)),
    "shifted": lambda x: softmax(x) - 0.5,
    "one_log": lambda x: layers.Dense(1, "log_sigmoid")(x),
    "one_of_three": lambda x: layers.Dense(1)(x),
}


def build(input_shape, head):
    images = keras.Input(input_shape)
    return keras.Model(images, (HEADS | NEITHER)[head](layers.Flatten()(images)))


def pieces():
    last = Piece("softmax", (), lambda t, _: t | {"x": tf.identity(tf.nn.softmax(t["x"]))})
    return [layer_piece("mean", GLOBAL_AVERAGE), layer_piece("fc", Dense("fc", 1, 3)), last]


class Measured(Classification):
    """A task that keeps our loss."""


def in_float16(input_shape, classes):
    keras.mixed_precision.set_global_policy("mixed_float16")
    return keras.Sequential([keras.Input(input_shape), layers.Flatten(), layers.Dense(classes)])


class OwnStep(keras.Sequential):
    def train_step(self, data):
        return super().train_step(data)


def own_step(classes):
    return OwnStep([layers.Flatten(), layers.Dense(classes)])


def data(classes=3):
    labels = np.arange(24) % classes
    return prepare_arrays((IMAGES[:16], labels[:16]), (IMAGES[16:], labels[16:]))


def settings(head, **more):
    steps = [{"scale": "1/255"}]
    return {
        "model": f"{HERE}:build",
        "model_arguments": {"head": head},
        "train_steps": steps,
    } | more


@pytest.mark.parametrize("head", HEADS)
def test_the_probabilities_are_the_models_own(head):
    store = data(2 if head.startswith("one") else 3)
    program = small_program(store, **settings(head))
    weights = random_weights(program.model)
    expected = keras_model(program.options, store.manifest.summary, weights)(X).numpy()
    if head.startswith("one"):
        second = tf.sigmoid(expected) if "logit" in head else expected
        expected = np.hstack([1 - second, second])
    expected = tf.nn.softmax(expected) if "logits" in head else expected / expected.sum(1)[:, None]
    logits = run_pieces(program.model.pieces, weights, {"x": X}).tensors["x"]
    np.testing.assert_allclose(tf.nn.softmax(logits), expected, atol=1e-5)


@pytest.mark.parametrize("more", [{}, {"task": f"{HERE}:Measured"}])
def test_an_update_of_averaged_softmaxes_is_kerass_own(more):
    program = small_program(store := data(), **settings("mean", optimiser="SGD", **more))
    pipeline = pipeline_for(program)
    model = keras_model(program.options, store.manifest.summary, pipeline.weights())
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy", run_eagerly=True)
    batch = next(program.stream(store, 1, 0))
    model.train_on_batch(model_inputs(program, store), batch["label"])
    pipeline.run(program.stream(store, 1, 0), 0, [0.5])
    for weight in model.weights:
        np.testing.assert_allclose(pipeline.weights()[weight.path], weight.numpy(), atol=1e-5)


def test_dropout_after_a_softmax_leaves_probabilities_in_training():
    model = small_program(data(), **settings("dropout")).model
    weights, keys = random_weights(model), tf.constant([[1, 2]])
    whole, thinned = (
        tf.nn.softmax(run_pieces(model.pieces, weights, {"x": X}, each).tensors["x"]).numpy()
        for each in (None, keys)
    )
    kept = whole * (thinned > 1e-6)
    assert (kept == 0).any()
    rows = np.ptp(thinned, axis=1) > 0  # A row that lost every class says nothing.
    np.testing.assert_allclose(thinned[rows], (kept / kept.sum(1)[:, None])[rows], atol=1e-5)


def test_pieces_may_end_in_probabilities_too():
    model = small_program(data(), model=f"{HERE}:pieces").model
    weights = random_weights(model)
    ours, logits = (
        run_pieces(part, weights, {"x": X}).tensors["x"] for part in (model.pieces, pieces()[:2])
    )
    np.testing.assert_allclose(ours, tf.nn.log_softmax(logits), atol=1e-5)


@pytest.mark.parametrize(
    ("head", "classes", "more", "message"),
    [
        ("noisy", 3, {}, "layers after its softmax"),
        ("shifted", 3, {}, "layers after its softmax"),
        ("one_log", 2, {}, "gives a log-probability"),
        ("one_of_three", 3, {"task": f"{HERE}:Measured"}, "3 classes need a logit each"),
    ],
)
def test_an_output_that_is_neither_is_refused(head, classes, more, message):
    with pytest.raises(InputError, match=message):
        small_plan(data(classes), **settings(head, **more))


def test_a_model_in_float16_gets_a_dynamic_loss_scale():
    program = small_program(store := data(), model=f"{HERE}:in_float16", optimiser="SGD")
    pipeline = pipeline_for(program)
    assert (pipeline.loss_scale.value, pipeline.loss_scale.dynamic) == (128, True)
    model = keras_model(program.options, store.manifest.summary, pipeline.weights())
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.1), loss, run_eagerly=True, auto_scale_loss=False)
    batch = next(program.stream(store, 1, 0))
    model.train_on_batch(tf.image.per_image_standardization(batch["image"]), batch["label"])
    pipeline.run(program.stream(store, 1, 0), 0, [0.1])
    for weight in model.weights:
        np.testing.assert_allclose(pipeline.weights()[weight.path], weight.numpy(), atol=1e-3)


def test_a_training_step_that_would_not_run_is_refused():
    with pytest.raises(InputError, match="has its own train_step"):
        small_plan(data(), model=f"{HERE}:own_step")
