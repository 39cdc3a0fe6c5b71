import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from reprotrain.data.order import stream_indices
from reprotrain.data.transforms import ImageNetTransform, SmallImageTransform
from reprotrain.randomness import random_words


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


def test_standardise_then_mirror_pad_and_crop():
    pixels = np.random.default_rng(0).integers(256, size=(2, 6, 5, 3), dtype=np.uint8)
    draws = tf.constant([[0, 8, 0, 0], [9 + 2, 3, 1, 0]])
    actual = SmallImageTransform(standardise=True).on_device(pixels, draws)
    standard = [(image - image.mean()) / image.std() for image in pixels]
    padding = [(4, 4), (4, 4), (0, 0)]
    expected = [
        np.pad(standard[0], padding)[:6, 8:],
        np.pad(standard[1][:, ::-1], padding)[2:8, 3:8],
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_eight_bit_input_truncates_resized_pixels():
    pixels = np.broadcast_to(np.array([0, 101], np.uint8)[:, None], (1, 2, 2, 3))
    wide, narrow = (ImageNetTransform(4, eight_bit, normalise=True) for eight_bit in (False, True))
    assert wide.on_host(pixels)[0, 0, :, 0].numpy().tolist() == [0, 50.5, 101, 101]
    sent = narrow.on_host(pixels)
    assert (sent.dtype, sent[0, 0, :, 0].numpy().tolist()) == (tf.uint8, [0, 50, 101, 101])
    np.testing.assert_allclose(
        narrow.on_device(sent, None)[0, 0, 1, 0], (50 / 255 - 0.485) / 0.229, 1e-5
    )
