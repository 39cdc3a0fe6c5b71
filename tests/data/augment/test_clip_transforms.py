"""The frames and the crop that are taken from a clip."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reprotrain.data.augment.clip_transforms import clip_pixels, crop_box, frame_numbers
from tests.training import known_options
from tests.video_sources import counting_clip


@given(st.integers(1, 99), st.integers(1, 8), st.floats(0, 1, exclude_max=True))
def test_a_frame_comes_from_each_segment(length, frames, share):
    edges = np.linspace(0, length, min(frames, length) + 1).astype(int)
    assert frame_numbers(length, frames) == ((edges[:-1] + edges[1:] - 1) // 2).tolist()
    drawn = frame_numbers(length, frames, np.full(frames, share))
    assert ((edges[:-1] <= drawn) & (drawn < edges[1:])).all()


@given(st.integers(8, 99), st.integers(8, 99), st.integers(0, 999))
def test_a_crop_lies_within_the_frame(width, height, seed):
    left, top, right, bottom = crop_box(
        (width, height), 0.5, np.random.default_rng(seed).random((10, 4))
    )
    assert 0 <= left < right <= width + 1e-9
    assert 0 <= top < bottom <= height + 1e-9
    assert 0.7499 <= (right - left) / (bottom - top) <= 1.3334


def test_the_chosen_frames_are_decoded_and_a_short_clip_is_padded():
    options = known_options("webvid", image_size=8, patch_size=8)
    pixels, present = clip_pixels(options, counting_clip(12), 12, 4, draw=None)
    np.testing.assert_allclose(pixels.mean((1, 2, 3)), [20, 80, 140, 200], atol=3)
    assert present.tolist() == [1] * 4
    assert clip_pixels(options, counting_clip(2), 2, 4, draw=(1, 0))[1].tolist() == [1, 1, 0, 0]
