"""Optimisers and precision, against formulas worked out here."""

import math
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf

from reprotrain.engine.local.update import UpdateScalars, WeightUpdate, updated_weight
from reprotrain.engine.local.variables import TrainingVariables
from reprotrain.engine.program import Program
from reprotrain.models.layers import constant
from reprotrain.models.piece import Model, Piece, Role, Weight
from reprotrain.optim.precision import GROWTH_INTERVAL, LossScale, round_stochastically
from reprotrain.optim.update_rules import OPTIMISERS
from tests.training import known_options, known_program, pipeline_for, small_program, weights_after


def descend(steps, role=Role.KERNEL, name="kernel", storage=tf.float32, size=2, **settings):
    """A weight of ones after each (rate, gradient). Norm weights are exempt from decay."""
    piece = Piece("p", (Weight(name, (size,), role, constant(1)),), None)
    program = replace(known_program(**settings), model=Model((piece,), frozenset({Role.NORM})))
    variables = TrainingVariables(program, {"p": "CPU:0"}, storage, seed=0)
    update = WeightUpdate(program, variables, seed=0)
    for done, (rate, gradient) in enumerate(steps):
        variables.sums[name].assign(np.float32(gradient) * np.ones(size, np.float32))
        update(rate, done, terms=1, scale=1)
    return variables.weights[name].numpy()


def test_decay_is_coupled_and_momentum_is_free_of_the_rate():
    steps, settings = [(1, 0), (0.1, 0)], {"optimiser": "momentum", "weight_decay": 0.1}
    assert descend(steps, **settings)[0] == pytest.approx(0.9 - 0.1 * (0.9 * 0.1 + 0.1 * 0.9))
    assert descend(steps, Role.NORM, **settings)[0] == 1
    assert descend(steps, weight_decay=0.1)[0] == pytest.approx(0.9 * 0.99)


def test_rmsprop_starts_its_mean_square_at_one():
    rho, weight, square, velocity = 1 - 32 / 2**7, 1, 1, 0
    for rate, gradient in (steps := [(0.1, 2), (0.01, -3)]):
        square = rho * square + (1 - rho) * gradient**2
        velocity = 0.9 * velocity + rate * gradient / math.sqrt(square + 1e-3)
        weight -= velocity
    actual = descend(steps, optimiser="RMSprop", rmsprop_base_decay_exp=-7, weight_decay=0)
    assert actual[0] == pytest.approx(weight)


def test_lars():
    settings = {"optimiser": "LARS", "lars_eeta": 0.1, "lars_weight_decay": 0.5}
    weight, velocity, norm = np.ones(2), 0, np.linalg.norm
    for rate, gradient in (steps := [(1, np.array([3, 4])), (0.5, np.array([1, -1]))]):
        trust = 0.1 * norm(weight) / (norm(gradient) + 0.5 * norm(weight))
        velocity = 0.9 * velocity + rate * trust * (gradient + 0.5 * weight)
        weight = weight - velocity
    assert descend(steps, **settings) == pytest.approx(weight, rel=1e-5)
    assert descend(steps[:1], name="fc/bias", **settings).tolist() == [-2, -3]
    assert descend([(1, 0)], **settings).tolist() == [0.5, 0.5]


def test_an_infinite_gradient_changes_nothing():
    settings = {"optimiser": "momentum", "weight_decay": 0}
    assert descend([(1, [np.inf, 1]), (1, 0.25)], **settings).tolist() == [0.75, 0.75]


@pytest.mark.parametrize("value", [1.0003, -1.0003, 1.9999, 3e-8, 1e-5, 1000.1, 0.0, 0.5])
def test_stochastic_rounding_picks_a_neighbour_without_bias(value):
    rounded = round_stochastically(tf.fill([40_000], value), tf.constant([1, 2])).numpy()
    low, high = rounded.min(), rounded.max()
    assert float(low) <= np.float32(value) <= float(high)
    assert high in (low, np.nextafter(low, np.float16(np.inf)))
    assert abs(rounded.astype(np.float64).mean() - np.float32(value)) <= 0.01 * float(high - low)


def test_small_updates_survive_in_float16_only_with_stochastic_rounding():
    tiny_steps = {
        "steps": [(1, 1e-4)] * 100,
        "storage": tf.float16,
        "size": 1000,
        "weight_decay": 0,
    }
    assert descend(**tiny_steps).mean(dtype=np.float64) == pytest.approx(0.99, abs=3e-4)
    assert (descend(**tiny_steps, stochastic_rounding=False) == 1).all()


@pytest.mark.parametrize(
    ("settings", "half_weights"),
    [
        ({"precision": "16.32"}, False),
        ({"precision": "16.16", "group_norm": True, "shards": 2}, True),
        pytest.param(
            {"precision": "16.16", "offload_fp32_weight_copy": True}, False, marks=pytest.mark.slow
        ),
    ],
)
def test_strict_float16_is_real_and_follows_float32(tiny, settings, half_weights):
    start = pipeline_for(small_program(tiny, **settings)).weights()["b2/0/conv1/kernel"]
    full, half = (
        weights_after(small_program(tiny, **settings, strict_precision=strict), tiny, 1)[
            "b2/0/conv1/kernel"
        ]
        for strict in (False, True)
    )
    assert 1e-4 < np.linalg.norm(half - full) / np.linalg.norm(full - start) < 0.2
    assert (half == half.astype(np.float16)).all() == half_weights


def test_dynamic_scaling_comes_down_from_an_overflow(tiny):
    program = small_program(
        tiny,
        precision="16.32",
        strict_precision=True,
        dynamic_loss_scaling=True,
        loss_scaling=2**22,
    )
    pipeline = pipeline_for(program)
    applied = [r.applied for r in pipeline.run(program.stream(tiny, 1, 0), 0, [0.01] * 12)]
    assert (applied[0], applied[-1]) == (False, True)
    resumed = pipeline_for(program)
    resumed.load_state(pipeline.state())
    assert resumed.loss_scale == pipeline.loss_scale
    assert resumed.loss_scale.value == 2 ** (22 - applied.count(False))


def test_dynamic_scaling_grows_again_and_static_scaling_never_moves():
    dynamic, static = LossScale(8, dynamic=True), LossScale(8, dynamic=False)
    for finite in [False] + [True] * 2 * GROWTH_INTERVAL:
        dynamic.adjust(finite)
        static.adjust(finite)
    assert (dynamic.value, static.value) == (16, 8)


def rule_steps(options, gradients, counts, rate):
    """One weight's values under the engine's rule."""
    weight = Weight("w", (3,), Role.KERNEL, initialiser=None)
    program = Program(options, Model((Piece("p", (weight,), None),)), task=None, epoch_size=10**5)
    value, slots = tf.ones(3), OPTIMISERS[options.optimiser].first_slots((3,), tf.float32)
    for done, (gradient, count) in enumerate(zip(gradients, counts, strict=True)):
        moment = UpdateScalars(tf.constant(rate), tf.constant(done), tf.constant(count, tf.float32))
        value, slots = updated_weight(program, weight, value, slots, np.float32(gradient), moment)
        yield value.numpy()


GRADIENTS = np.array([[0.5, 1e-4, 0], [-9, 2e-4, 0], [0.1, -1e-4, 0.3]])


def test_fsadagrad_clips_the_sum_and_counts_each_updates_own_samples():
    counts, w, c, a, v = [70, 55, 81], 1, 0, 0, 0
    options = known_options("cmudict")
    for mean, n, actual in zip(
        GRADIENTS, counts, rule_steps(options, GRADIENTS, counts, 0.001), strict=True
    ):
        m, q, g = np.exp(-n / 1100), np.exp(-n / 720_000), np.clip(n * mean, -2.3 * n, 2.3 * n)
        c, a = q * c + (1 - q) * n, q * a + (1 - q) * g**2
        v = m * v + (1 - m) * g * np.minimum(10, np.sqrt(c) / np.sqrt(a + 1e-300))
        w = w - 0.001 * v
        np.testing.assert_allclose(actual, w, atol=2e-7)


def test_adamw_equals_kerass():
    theirs = keras.optimizers.AdamW(0.01, weight_decay=0.2, beta_1=0.98, beta_2=0.9, epsilon=1e-12)
    options, variable = (
        known_options("webvid", adam_epsilon=1e-12),
        keras.Variable(np.ones(3, "float32")),
    )
    for gradient, actual in zip(
        GRADIENTS, rule_steps(options, GRADIENTS, [1] * 3, 0.01), strict=True
    ):
        theirs.apply([tf.constant(gradient, tf.float32)], [variable])
        np.testing.assert_allclose(actual, variable.numpy(), atol=1e-6)
