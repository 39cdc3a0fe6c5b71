"""CNTK's image transforms."""

import numpy as np
import pytest
import tensorflow as tf

from reprotrain.data.augment.cntk_transforms import CntkFileTransform
from reprotrain.data.augment.step_transform import preset_transform
from tests.sources import image_bytes, noise, stored_samples
from tests.training import known_options, small_program


@pytest.mark.parametrize(("share", "top", "left"), [(0.5, 1, 7), (0.75, 4, 2), (1, 0, 0)])
def test_stored_pixels_are_framed_cropped_resized_mirrored_and_centred(tiny, share, top, left):
    options = small_program(tiny, crop="side", crop_range=[0.5, 1]).options
    images, side = stored_samples(tiny, "train")["image"], round(16 * share)
    draw = int((2 * share - 1) * (2**31 - 1))
    draws = tf.constant([[draw, top, left, 0], [draw, top, left, 1]])
    transform = preset_transform(options, tiny.manifest.summary)
    actual = transform.on_device(images[:2], draws, transform.fitted(tiny)) / options.pixel_scale
    framed = np.pad(images[:2], [[0], [4], [4], [0]], constant_values=128)
    first, second = tf.image.resize(framed[:, top : top + side, left : left + side], (8, 8))
    expected = np.stack([first, second[:, ::-1]]) - images.mean(0)
    np.testing.assert_allclose(actual, expected, atol=1e-2)


def test_xla_rounds_the_crop_as_the_host_does(tiny):
    options = small_program(tiny, crop="side", crop_range=[0.3, 1]).options
    data = tiny.manifest.summary.model_copy(update={"image_shape": (32, 28, 3)})
    random = np.random.default_rng(0)
    images = tf.constant(random.integers(256, size=(500, 32, 28, 3), dtype=np.uint8))
    draws = tf.constant(random.integers(2**31, size=(500, 4), dtype=np.int32))
    arguments = images, draws, {"mean": tf.fill((32, 28, 3), 120.7)}
    crop = preset_transform(options, data).on_device
    np.testing.assert_array_equal(tf.function(crop, jit_compile=True)(*arguments), crop(*arguments))


def sent(pixels, count, augment=True, **settings):
    draws = np.random.default_rng(0).integers(2**31, size=(count, 4), dtype=np.int32)
    read = {"image": [image_bytes(pixels, "PNG")] * count, "boxes": [b""] * count, "draws": draws}
    transform = CntkFileTransform(known_options("imagenet", model="vgg", **settings))
    (batch,) = transform.on_host(tf.data.Dataset.from_tensors(read), count, augment)
    return batch["image"].numpy()


def test_evaluation_keeps_the_central_square():
    pixels = noise(0, 40, 60)
    (image,) = sent(pixels, 1, augment=False, image_size=20, validation_crop_share=0.5)
    assert (image == pixels[10:30, 20:40]).all()


@pytest.mark.parametrize("crop", ["side", "area"])
def test_random_crops_span_their_range(crop):
    rows, columns = np.mgrid[:100, :200]
    ramps = np.stack([rows, columns, 0 * rows], -1).astype(np.uint8)
    images = sent(ramps, 200, crop=crop, crop_range=[0.2, 0.3], image_size=128)
    height, width = (np.ptp(images[..., channel], (1, 2)) + 1 for channel in (0, 1))
    shares = height / 100 if crop == "side" else height * width / 20_000
    assert (shares.min(), shares.max()) == pytest.approx((0.2, 0.3), abs=0.01)
    aspects = (1, 1) if crop == "side" else (0.75, 1.33)
    assert ((width / height).min(), (width / height).max()) == pytest.approx(aspects, abs=0.03)
    assert 70 < (images[:, 0, 0, 1] > images[:, 0, -1, 1]).sum() < 130


def test_jitter_moves_a_grey_by_contrast_and_brightness():
    greys = sent(np.full((8, 8, 3), 100, np.uint8), 500, colour_jitter=True, image_size=4)
    assert 37.5 <= greys.min() < 45
    assert 155 < greys.max() <= 162.5
