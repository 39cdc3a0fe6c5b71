import numpy as np
import pytest
import tensorflow as tf

from reprotrain.models.layers import Dropout
from reprotrain.models.norms import BatchNorm, GroupNorm
from reprotrain.models.piece import Call

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(5, 2, (3, 4, 4, 6)).astype(np.float32)


def random_weights(layer):
    return {w.name: RANDOM.uniform(0.5, 2, w.shape).astype(np.float32) for w in layer.weights}


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_group_norm_is_strided(groups):
    layer = GroupNorm("n", 6, groups, epsilon=1e-3)
    weights, expected = random_weights(layer), np.empty_like(X)
    for sample, group in np.ndindex(3, groups):
        members = X[sample, ..., group::groups]
        expected[sample, ..., group::groups] = (members - members.mean()) / np.sqrt(
            members.var() + 1e-3
        )
    actual = layer(tf.constant(X), Call(weights, None, {}))
    np.testing.assert_allclose(actual, expected * weights["n/gamma"] + weights["n/beta"], atol=1e-5)


def test_batch_norm_evaluates_with_its_moving_statistics():
    layer = BatchNorm("n", 6, epsilon=1e-3)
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
