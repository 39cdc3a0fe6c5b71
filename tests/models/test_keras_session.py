"""An own Keras model beside the caller's session: state, random draws and the trained model."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from reprotrain.base.errors import InputError
from reprotrain.base.randomness import derive_seed
from reprotrain.models.keras.own import keras_model
from reprotrain.models.layers import GLOBAL_AVERAGE, Dense, layer_piece
from reprotrain.models.piece import fold_name, run_pieces
from reprotrain.recipes.plug_ins import plug_in
from tests.training import small_plan, small_program, weights_after

HERE = "tests.models.test_keras_session"
IMAGES = np.random.default_rng(0).normal(size=(5, 8, 8, 1)).astype(np.float32)


def by_numpy(shape, dtype=None):
    return np.random.normal(size=shape).astype(np.float32) * random.random()


def by_tensorflow(shape, dtype=None):
    return tf.random.normal(shape) + keras.random.normal(shape)


def drawing(input_shape, classes, kernel=by_numpy):
    hidden = [layers.Conv2D(2, 3), layers.BatchNormalization(momentum=0.5), layers.Flatten()]
    head = layers.Dense(classes, kernel_initializer=kernel)
    return keras.Sequential([keras.Input(input_shape), *hidden, layers.Dropout(0.1), head])


def drawing_from_all(input_shape, classes):
    keras.mixed_precision.set_global_policy("float32")
    return drawing(input_shape, classes, lambda s, dtype=None: by_numpy(s) + by_tensorflow(s))


def clearing(input_shape, classes):
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(3)
    return drawing(input_shape, classes)


def pieces(classes):
    return [layer_piece("mean", GLOBAL_AVERAGE), layer_piece("fc", Dense("fc", 1, classes))]


class DrawsTwice(layers.Layer):
    def __init__(self):
        super().__init__()
        self.generator = keras.random.SeedGenerator()

    def call(self, x):
        draws = [keras.random.uniform((1, 2), seed=self.generator) for _ in range(2)]
        return keras.ops.concatenate(draws, 1) + 0 * x[:, 0, :4, 0]


def twice(input_shape, classes):
    return keras.Sequential([keras.Input(input_shape), DrawsTwice(), layers.Dense(classes)])


@pytest.fixture(autouse=True)
def _own_session():
    yield
    keras.backend.clear_session(free_memory=False)
    tf.random.set_seed(None)


def initial_weights(store, function, seed=1):
    model = small_program(store, model=f"{HERE}:{function}").model
    return {weight.name: weight.initial_value(seed).numpy() for weight in model.weights}


def what_the_caller_sees(meanwhile, seeded_op):
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(7)
    keras.mixed_precision.set_global_policy("mixed_float16")

    def look():
        layer = layers.Dense(1)
        names = [layer.name, layer.dtype_policy.name, keras.Sequential().name]
        names.append(keras.Model(x := keras.Input((1,)), layer(x)).name)
        draws = [tf.random.uniform(()), keras.random.uniform(()), np.random.rand(), random.random()]
        draws += [tf.random.uniform((), seed=1)] if seeded_op else []
        return names, list(map(float, draws))

    look()
    meanwhile()
    return look()


@pytest.mark.parametrize("function", ["drawing", "drawing_from_all", "clearing"])
def test_the_callers_session_and_random_state_are_untouched(tiny, function):
    def plan_and_build():
        small_plan(tiny, model=f"{HERE}:{function}")
        weights = initial_weights(tiny, function)
        program = small_program(tiny, model=f"{HERE}:{function}")
        keras_model(program.options, tiny.manifest.summary, weights)

    # TensorFlow cannot seed its own ops without restarting those that have a seed of their own.
    seeded_op = function == "drawing"
    expected = what_the_caller_sees(lambda: None, seeded_op)
    assert what_the_caller_sees(plan_and_build, seeded_op) == expected


def test_names_and_values_are_those_of_a_cleared_and_seeded_session(tiny):
    """That is how the first release built them."""
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(derive_seed(1, "Keras"))
    expected = {w.path: w.numpy() for w in drawing_from_all((8, 8, 1), 4).weights}
    keras.mixed_precision.set_global_policy("float64")
    for _ in range(2):
        np.testing.assert_equal(initial_weights(tiny, "drawing_from_all"), expected)


def test_a_layer_that_draws_twice_repeats_no_draw_in_the_next_micro_batch(tiny):
    piece = small_program(tiny, model=f"{HERE}:twice").model.pieces[0]
    keys = [tf.constant([[5, number]]) for number in range(3)]
    draws = [run_pieces([piece], {}, {"x": IMAGES[:1]}, key).tensors["x"][0] for key in keys]
    assert len(np.unique(draws)) == 12
    # The first draw is the one that a layer which draws once has always had.
    generator = keras.random.SeedGenerator()
    key = fold_name(fold_name(keys[1], piece.name), "0")[0]
    generator.state.assign(tf.cast(key, generator.state.dtype))
    np.testing.assert_array_equal(draws[1][:2], keras.random.uniform((2,), seed=generator))


def test_the_trained_keras_model_gives_our_outputs(tiny):
    program = small_program(tiny, model=f"{HERE}:drawing")
    trained = weights_after(program, tiny)
    assert next(value for name, value in trained.items() if "moving_mean" in name).any()
    model = keras_model(program.options, tiny.manifest.summary, trained)
    ours = run_pieces(program.model.pieces, trained, {"x": tf.constant(IMAGES)}).tensors["x"]
    np.testing.assert_allclose(model(IMAGES), ours, rtol=1e-5, atol=1e-5)
    with pytest.raises(InputError, match="has the function changed"):
        keras_model(program.options, tiny.manifest.summary, dict(list(trained.items())[1:]))


def test_layers_that_the_caller_made_keep_their_weights_and_their_methods(tiny, monkeypatch):
    existing = [layers.Conv2D(2, 3, name="base"), layers.Flatten(name="flat")]

    def on_existing(input_shape, classes):
        top = layers.Dense(classes, name="top")
        return keras.Sequential([keras.Input(input_shape), *existing, top])

    # As in a script, whose function is given as it is while nothing that it reads has changed.
    monkeypatch.setattr(plug_in, "load_function", lambda *_: on_existing)
    program = small_program(tiny, model=f"{HERE}:pieces")
    before = existing[0].get_weights()
    trained = weights_after(program, tiny)
    model = keras_model(program.options, tiny.manifest.summary, trained)
    np.testing.assert_equal(model.get_weights(), list(trained.values()))
    np.testing.assert_equal(existing[0].get_weights(), before)
    assert existing[0].call.__func__ is layers.Conv2D.call


@pytest.mark.parametrize("model", ["resnet", f"{HERE}:pieces"])
def test_only_a_keras_model_comes_back_as_one(tiny, model):
    with pytest.raises(InputError, match="not a Keras model"):
        keras_model(small_program(tiny, model=model).options, tiny.manifest.summary, {})
