import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from reprotrain.base.randomness import random_words
from reprotrain.data.sampling.order import BalancedOrder, EpochOrder, divided, stream_indices


@given(st.integers(0, 2**63 - 1), st.integers(1, 30), st.integers(0, 99), st.integers(1, 70))
def test_the_stream_does_not_depend_on_how_it_is_batched(seed, size, start, count):
    end = start + count
    assert (
        stream_indices(seed, size, start, count) == stream_indices(seed, size, 0, end)[start:]
    ).all()
    assert (random_words(seed, "x", start, count) == random_words(seed, "x", 0, end)[start:]).all()


def test_each_pass_is_a_new_permutation():
    passes = [*stream_indices(1, 50, 0, 100).reshape(2, 50), stream_indices(2, 50, 0, 50)]
    assert all(sorted(indices) == list(range(50)) for indices in passes)
    assert len({tuple(indices) for indices in passes}) == 3


@pytest.mark.parametrize("seed", range(3))
def test_balanced_sampling_draws_classes_equally_and_their_samples_in_turn(seed):
    labels = np.random.default_rng(seed).permutation(np.repeat([0, 2, 5], [12, 4, 1]))
    order = BalancedOrder(labels)
    drawn = order.indices(seed, 0, 72)
    assert (np.sort(labels[drawn].reshape(-1, 3)) == [0, 2, 5]).all()
    assert np.bincount(drawn).tolist() == [{0: 2, 2: 6, 5: 24}[label] for label in labels]
    parts = [order.indices(seed, start, 8) for start in range(0, 72, 8)]
    assert np.concatenate(parts).tolist() == drawn.tolist()
    assert order.indices(seed + 1, 0, 72).tolist() != drawn.tolist()


@given(st.integers(1, 200), st.none() | st.integers(1, 300), st.integers(0, 9))
def test_each_epoch_has_every_sample_once_and_none_before_the_buffer_reaches_it(size, buffer, seed):
    order = EpochOrder(size, size, buffer=buffer)
    epoch = order.indices(seed, size, size)
    assert sorted(epoch) == list(range(size))
    assert (epoch < np.arange(size) + (buffer or size)).all()
    assert order.indices(seed, size // 2, size)[size - size // 2 :].tolist() == [
        *epoch[: size // 2]
    ]


def test_the_buffer_delays_samples_as_tensorflows_does():
    theirs = np.array(list(tf.data.Dataset.range(4000).shuffle(500, seed=0).as_numpy_iterator()))
    ours = EpochOrder(4000, 4000, buffer=500).indices(0, 0, 4000)
    spreads = [np.percentile(order - np.arange(4000), [10, 50, 90]) for order in (ours, theirs)]
    np.testing.assert_allclose(*spreads, atol=50)


@given(st.integers(2, 99), st.sampled_from(["start", "end", "random"]))
def test_the_held_out_part_and_the_rest_divide_the_samples(size, where):
    rest, held = divided(size, size // 2, where)
    assert (len(held), sorted([*rest, *held])) == (size // 2, list(range(size)))
    assert where == "random" or {"start": 0, "end": size - 1}[where] in held
