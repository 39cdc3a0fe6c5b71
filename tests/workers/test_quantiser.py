import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from reprotrain.workers.combiners.quantised import stripe_sizes
from reprotrain.workers.combiners.quantiser import decode, encode


def round_trip(column, bits):
    return decode(encode(tf.constant([column], tf.float32), bits), len(column), bits).numpy()[0]


def test_one_bit_keeps_the_mean_of_each_side():
    words = encode(tf.constant([[0.5, -1, 1.5, -3]]), 1).numpy()
    assert words[0, 2:].tolist() == [0b0101]
    assert words[0, :2].view(np.float32).tolist() == [-3.5, 2.5]
    assert round_trip([0.5, -1, 1.5, -3], 1).tolist() == [1, -2, 1, -2]
    assert round_trip([1, 3], 1).tolist() == [2, 2]


def test_two_bits_at_a_deviation_of_one():
    column = [-2, 0, 2, 5] + [0] * 29
    assert round_trip(column, 2)[:4] == pytest.approx([-8 / 3, 0, 8 / 3, 16 / 3], abs=1e-6)


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_zeros_stay_zeros(bits):
    assert round_trip([0.0] * 5, bits).tolist() == [0] * 5


@given(st.integers(1, 70), st.sampled_from([2, 4, 8, 16]), st.integers(0, 1000))
def test_codes_are_interleaved_and_within_half_a_step(length, bits, seed):
    x = np.random.default_rng(seed).uniform(-1, 1, length).astype(np.float32)
    words = encode(tf.constant([x]), bits).numpy()[0]
    width, limit = -(-length * bits // 32), 4 * np.sqrt(np.mean(x**2))
    assert len(words) == 2 + width
    codes = [int(words[2 + i % width]) >> bits * (i // width) & 2**bits - 1 for i in range(length)]
    step = 2 * limit / (2**bits - 1)
    values = -limit + (np.array(codes) + 0.5) * step
    np.testing.assert_allclose(round_trip(x, bits), values, atol=1e-5)
    assert np.abs(values - x).max() <= step / 2 + 1e-5


def test_earlier_workers_own_the_columns_that_are_left_over():
    assert stripe_sizes(7, 3) == [3, 2, 2]
    assert stripe_sizes(1, 2) == [1, 0]
