import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from reprotrain.data.augment.graphcore_transforms import ImageNetTransform, SmallImageTransform
from reprotrain.data.augment.mixing import mix, mixing_draws
from reprotrain.data.known import KNOWN
from reprotrain.data.prepare import prepare_arrays
from reprotrain.models.piece import run_pieces
from reprotrain.tasks.classification import Classification
from tests.sources import image_bytes, noise, prepared, write_files
from tests.training import known_options, small_program


def sent(content, draws=None, boxes=b"", **settings):
    """What the host makes of one image: once to evaluate it, or once for each row of draws."""
    count = 1 if draws is None else len(draws)
    read = {"image": [content] * count, "boxes": [boxes] * count}
    reads = tf.data.Dataset.from_tensors(read if draws is None else read | {"draws": draws})
    transform = ImageNetTransform(known_options("imagenet", **settings))
    return next(iter(transform.on_host(reads, count, draws is not None)))["image"].numpy()


def ramps(height, width):
    """Red is half the row and green half the column."""
    rows, columns = np.mgrid[:height, :width] // 2
    return np.stack([rows, columns, 0 * rows], -1).astype(np.uint8)


def test_standardise_then_mirror_pad_and_crop():
    pixels = np.random.default_rng(0).integers(256, size=(2, 6, 5, 3), dtype=np.uint8)
    draws = tf.constant([[0, 8, 0, 0], [9 + 2, 3, 1, 0]])
    actual = SmallImageTransform((6, 5, 3), standardise=True).on_device(pixels, draws, {})
    standard = [(image - image.mean()) / image.std() for image in pixels]
    padding = [(4, 4), (4, 4), (0, 0)]
    expected = [
        np.pad(standard[0], padding)[:6, 8:],
        np.pad(standard[1][:, ::-1], padding)[2:8, 3:8],
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_evaluation_resizes_as_the_recipe_says():
    pixels = noise(0, 375, 500)
    content = image_bytes(pixels, "PNG")
    # To 256 x 341 without half-pixel centres, then the middle 224 x 224.
    expected = pixels.astype(float)
    for axis, (old, new) in enumerate([(375, 256), (500, 341)]):
        positions = (np.arange(224) + (new - 224) // 2) * old / new
        expected = np.apply_along_axis(
            lambda line, at=positions: np.interp(at, np.arange(len(line)), line), axis, expected
        )
    np.testing.assert_allclose(sent(content)[0], expected, atol=0.05)
    narrow = sent(content, eight_bit_io=True)
    assert narrow.dtype == np.uint8
    np.testing.assert_array_equal(narrow, np.floor(sent(content)))
    assert sent(content, resize_method="bicubic").std() < 0.95 * expected.std()
    whole = sent(image_bytes(ramps(375, 500), "PNG"), validation_crop_share=1)
    assert (whole[0, 0, 0, 0], round(whole[0, -1, 0, 0])) == (0, 186)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
def test_training_windows_cover_a_box_and_are_mirrored_half_the_time(file_format):
    content = image_bytes(ramps(400, 400), file_format, quality=100)
    draws = np.random.default_rng(0).integers(2**31, size=(200, 4), dtype=np.int32)
    corner = np.array([0, 0, 0.1, 0.1], "<f4").tobytes()
    images = sent(content, draws, image_size=32)
    heights, widths = (np.ptp(images[..., channel], (1, 2)) / 200 for channel in (0, 1))
    assert 0.08 < (heights * widths).min() < 0.15 < 0.8 < (heights * widths).max()
    assert 0.7 < (widths / heights).min() < 0.85 < 1.2 < (widths / heights).max() < 1.42
    np.testing.assert_array_equal(images[:, 0, 0, 1] > images[:, 0, -1, 1], draws[:, 2] % 2)
    assert images[:, 0, 0, 0].max() > 60
    assert sent(content, draws, corner, image_size=32)[:, 0, 0, 0].max() < 22


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [255 - 123.68, -116.78, 51 - 103.94]),
        (
            {"normalise_input": True, "fused_preprocessing": True},
            [0.515 / 0.229, -0.456 / 0.224, -0.206 / 0.225, 0],
        ),
    ],
)
def test_input_normalisation(settings, expected):
    transform = ImageNetTransform(known_options("imagenet", **settings))
    actual = transform.on_device(np.array([[[[255, 0, 51]]]], np.uint8), None, {})
    np.testing.assert_allclose(np.ravel(actual), expected, 1e-5)


def test_crops_differ_by_position_and_repeat_by_seed(tmp_path):
    files = {"train/a/1.jpg": 1, "val/a/2.jpg": 2, "classes.txt": "a\nb"}
    store = prepared(write_files(tmp_path / "s", files))
    program = small_program(store, model_size=10, image_size=8, micro_batch_size=1, replicas=2)

    def crops(seed, done, count):
        stream = program.stream(store, seed, done)
        return [next(stream)["image"].numpy().tobytes() for _ in range(count)]

    first = crops(1, 0, 4)
    assert len({*first, *crops(2, 0, 4)}) == 8
    assert crops(1, 1, 2) == first[2:]


@given(st.integers(2, 5), st.sampled_from([0, 0.3]), st.sampled_from([1, 0.6]), st.integers(0, 99))
def test_mixing_follows_its_formulas_within_each_micro_batch(size, alpha, kept, seed):
    options = known_options(
        micro_batch_size=size, mixup_alpha=alpha, cutmix_lambda=kept, cutmix_version=2
    )
    images = np.random.default_rng(seed).random((2 * size, 9, 12, 1), np.float32)
    draws = mixing_draws(options, seed, 0, 2 * size)
    mixed, blend = (np.asarray(t) for t in mix(options, tf.constant(images), tf.constant(draws)))
    for batch in (slice(size), slice(size, None)):
        own, x, y = draws[batch, :1], images[batch], np.eye(2 * size)[batch]
        x = own[..., None, None] * x + (1 - own[..., None, None]) * np.roll(x, 1, 0)
        y = own * y + (1 - own) * np.roll(y, 1, 0)
        box = []
        for pixels, centre in zip((9, 12), draws[batch][0, 2:], strict=True):
            half = pixels * np.sqrt(1 - kept) / 2
            middle = np.clip(pixels * centre, half, pixels - half)
            box.append(slice(round(middle - half), round(middle + half)))
        distance, share = min(2, size - 1), 1 - x[0, *box].size / (9 * 12)
        x[:, *box] = np.roll(x, distance, 0)[:, *box]
        np.testing.assert_allclose(mixed[batch], x, atol=1e-6)
        expected = share * y + (1 - share) * np.roll(y, distance, 0)
        np.testing.assert_allclose(blend[batch], expected, atol=1e-6)


def test_the_draws_have_their_distributions():
    own, kept, *_ = mixing_draws(known_options(mixup_alpha=0.2, cutmix_lambda=0.85), 1, 0, 20_000).T
    beta = np.random.default_rng(0).beta(0.2, 0.2, 20_000)
    assert own.mean() == pytest.approx(np.maximum(beta, 1 - beta).mean(), abs=0.005)
    assert (kept == 1).mean() == pytest.approx(0.3575, abs=0.01)
    assert np.median(kept[kept < 1]) == pytest.approx(
        1 + np.log((1 + np.exp(-4)) / 2) / 4, abs=0.01
    )


def test_the_loss_takes_mixed_targets_and_the_accuracy_own_labels():
    data = KNOWN["cifar-10"].summary.model_copy(update={"class_count": 3})
    loss = Classification(known_options(label_smoothing=0.2), data).loss_piece()
    probabilities, blend = np.array([[0.5, 0.3, 0.2], [0.6, 0.3, 0.1]]), [[0.6, 0.4], [0.0, 1.0]]
    tensors = {
        "x": np.log(probabilities),
        "label": tf.constant([0, 1]),
        "blend": tf.constant(blend),
    }
    totals = run_pieces([loss], {}, tensors).tensors
    targets = np.array([[0.52, 0.38, 0.1], [0.1, 0.8, 0.1]])
    assert float(totals["loss/sum"]) == pytest.approx(-(targets * np.log(probabilities)).sum())
    assert float(totals["accuracy/sum"]) == 100


@pytest.mark.parametrize("crop", ["graphcore", "side"])
@pytest.mark.parametrize("stored_as", ["pixels", "files"])
def test_without_mirror_a_ramp_keeps_its_direction_and_is_still_cropped(tmp_path, crop, stored_as):
    ramp = np.tile(np.arange(0, 256, 8, dtype=np.uint8)[:, None], (32, 1, 3))
    ramps = np.uint8([ramp // 2 + n for n in range(24)])
    if stored_as == "pixels":
        store = prepare_arrays((ramps, np.arange(24) % 2))
    else:
        files = {f"{n % 2}/{n}.png": image_bytes(image, "PNG") for n, image in enumerate(ramps)}
        store = prepared(write_files(tmp_path / "ramps", files))
    size = {"model_size": 10, "image_size": 32} if stored_as == "files" else {}
    slopes = {}
    for mirror in (True, False):
        task = small_program(store, crop=crop, mirror=mirror, **size).task
        middle = task.as_seen(store, "train", np.arange(20))[:, 16, :, 0]
        if (crop, stored_as) == ("side", "pixels"):
            (mean_image,) = task.fitted(store).values()
            middle = middle + mean_image[16, :, 0]
        slopes[mirror] = set(np.sign(middle[:, 22] - middle[:, 10]))
        assert len(set(np.round(middle[:, 16], 2))) > 3
    assert slopes == {True: {-1, 1}, False: {1}}
