import numpy as np
import pytest
import tensorflow as tf

from reprotrain.base.machine.startup import uses_onednn
from reprotrain.models.layers import GELU, SWISH, Conv, Dropout, glorot_uniform, swish
from reprotrain.models.layers.norms import Affine, BatchNorm, GaussianProxy, GroupNorm
from reprotrain.models.piece import Call

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(5, 2, (3, 4, 4, 6)).astype(np.float32)


def random_weights(layer):
    return {w.name: RANDOM.uniform(0.5, 2, w.shape).astype(np.float32) for w in layer.weights}


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_group_norm_is_strided(groups):
    layer = GroupNorm(Affine("n", 6), groups, epsilon=1e-3)
    weights, expected = random_weights(layer), np.empty_like(X)
    for sample, group in np.ndindex(3, groups):
        members = X[sample, ..., group::groups]
        expected[sample, ..., group::groups] = (members - members.mean()) / np.sqrt(
            members.var() + 1e-3
        )
    actual = layer(tf.constant(X), Call(weights, None, {}))
    np.testing.assert_allclose(actual, expected * weights["n/gamma"] + weights["n/beta"], atol=1e-5)


def test_batch_norm_evaluates_with_its_moving_statistics():
    layer = BatchNorm(Affine("n", 6), epsilon=1e-3)
    gamma, beta, mean, variance = (weights := random_weights(layer)).values()
    actual = layer(tf.constant(X), Call(weights, None, {}))
    np.testing.assert_allclose(
        actual, gamma * (X - mean) / np.sqrt(variance + 1e-3) + beta, atol=1e-4
    )


def test_dropout_masks_each_joined_micro_batch_as_if_alone():
    def dropped(*keys):
        return Dropout("d", 0.2)(
            tf.ones((50 * len(keys), 100)), Call({}, tf.constant(keys), {})
        ).numpy()

    first, second = dropped([7, 0]), dropped([7, 1])
    np.testing.assert_array_equal(dropped([7, 0], [7, 1]), np.concatenate([first, second]))
    assert set(first.flat) == {0, 1.25}
    assert first.mean() == pytest.approx(1, abs=0.03)
    assert (first != second).any()


def test_stochastic_depth_drops_whole_samples():
    layer = Dropout("d", 0.5, whole_samples=True)
    samples = layer(tf.ones((40, 2, 2, 3)), Call({}, tf.constant([[7, 0]]), {})).numpy()
    assert {frozenset(sample.flat) for sample in samples} == {frozenset([0]), frozenset([2])}


@pytest.mark.parametrize("onednn", [True, False])
@pytest.mark.parametrize("groups", [2, 6])
def test_a_grouped_convolution_is_a_block_diagonal_one(groups, onednn, monkeypatch):
    if not onednn:
        monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    layer, width = Conv("c", 6, 6, 3, glorot_uniform, stride=2, groups=groups), 6 // groups
    x, kernel = tf.constant(X), tf.constant(random_weights(layer)["c/kernel"])
    same_group = np.equal.outer(np.arange(6) // width, np.arange(6) // width)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, kernel])
        actual = layer(x, Call({"c/kernel": kernel}, None, {}))
        expected = tf.nn.conv2d(x, tf.tile(kernel, [1, 1, groups, 1]) * same_group, 2, "SAME")
    results = [[y, *tape.gradient(y, [x, kernel], X[:, ::2, ::2])] for y in (actual, expected)]
    for ours, plain in zip(*results, strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-5)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [1, 2, 5, (1, 3)])
@pytest.mark.parametrize("shape", [(3, 1, 1), (3, 2, 3), (1, 4, 4)])
def test_small_kernels_small_inputs_and_lone_samples_convolve_as_usual(shape, size, stride):
    layer, x = Conv("c", 6, 6, size, glorot_uniform, stride=stride), X[*map(slice, shape)]
    x, kernel = tf.constant(x), tf.constant(random_weights(layer)["c/kernel"])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, kernel])
        actual = layer(x, Call({"c/kernel": kernel}, None, {}))
        expected = tf.nn.conv2d(x, kernel, stride, "SAME")
    upstream = x[:, ::stride, ::stride]
    results = [[y, *tape.gradient(y, [x, kernel], upstream)] for y in (actual, expected)]
    for ours, plain in zip(*results, strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-5)


@pytest.mark.parametrize(
    ("activation", "expected"), [(swish, (0.206048, 1.714977)), (tf.nn.relu, (0.398451, 1.648373))]
)
def test_the_proxy_starts_at_graphcores_values(activation, expected):
    affine = Affine("n", 1)
    proxy = GaussianProxy(affine, activation, epsilon=0.03)
    weights = {w.name: w.initial_value(0) for w in (*affine.weights, *proxy.weights)}
    np.testing.assert_allclose(np.ravel(proxy.moments(Call(weights, None, {}))), expected, 1e-5)


@pytest.mark.parametrize(
    ("activation", "formula"),
    [
        (SWISH, lambda y: y * tf.sigmoid(y)),
        (GELU, lambda y: y * (1 + tf.math.erf(y / np.sqrt(2))) / 2),
    ],
)
@pytest.mark.parametrize(("side", "compiled"), [(4, False), (128, True)])
def test_the_fast_gradients_equal_the_automatic_ones(activation, formula, side, compiled):
    layer = GroupNorm(Affine("n", 6), 2, epsilon=1e-3)
    x, upstream = RANDOM.normal(5, 2, (2, 3, side, side, 6)).astype(np.float32)
    values = [x, *random_weights(layer).values()]

    def fast(x, gamma, beta):
        call = Call({"n/gamma": gamma, "n/beta": beta}, tf.zeros((1, 2), tf.int32), {})
        return activation(layer(x, call), call)

    def plain(x, gamma, beta):
        mean, variance = tf.nn.moments(grouped := tf.reshape(x, (3, -1, 2)), [1], keepdims=True)
        normal = tf.reshape((grouped - mean) / tf.sqrt(variance + 1e-3), x.shape)
        return formula(normal * gamma + beta)

    def results(function, dtype):
        variables = [tf.constant(value, dtype) for value in values]
        with tf.GradientTape() as tape:
            tape.watch(variables)
            y = function(*variables)
        return y, *tape.gradient(y, variables, tf.constant(upstream, dtype))

    graph = tf.function(fast, autograph=False).get_concrete_function(*values).graph
    assert any("Call" in op.type for op in graph.get_operations()) == (compiled and uses_onednn())
    for ours, exact in zip(results(fast, tf.float32), results(plain, tf.float64), strict=True):
        np.testing.assert_allclose(ours, exact, rtol=1e-4, atol=1e-4)
