"""A pretrained model's own preprocessing, on every kind of source, against Pillow."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from reprotrain.data.augment.pillow_resize import pillow_resized
from reprotrain.engine.planning import options_for
from reprotrain.engine.program import Program
from reprotrain.models.piece import run_pieces
from reprotrain.recipes.settings import check_settings
from tests.published import write_vit
from tests.sources import image_bytes, prepared, write_cifar10, write_classes, write_idx

METHODS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
SOURCES = {
    "grey": write_idx,
    "colour": write_cifar10,
    "jpegs": lambda folder: write_classes(folder, {"cat": 10, "dog": 10}),
}


@pytest.mark.parametrize("method", METHODS)
def test_the_resize_gives_pillows_bytes(method):
    specs = [tf.TensorSpec((None, None, 3), tf.uint8), tf.TensorSpec((2,), tf.int32)]
    resized = tf.function(lambda *given: pillow_resized(*given, method), specs, autograph=False)
    random = np.random.default_rng(0)
    for before, after in [
        ((32, 32), (224, 256)),
        ((8, 8), (4, 8)),
        *random.integers(1, 70, (60, 2, 2)),
    ]:
        pixels = np.uint8(random.normal(128, 150, (*before, 3)).clip(0, 255))
        wider = Image.fromarray(pixels).resize((after[1], before[0]), METHODS[method])
        expected = wider.resize(tuple(after[::-1]), METHODS[method])
        np.testing.assert_array_equal(resized(pixels, np.int32(after)), expected)


def as_published(image, kind):
    """What the processor of `write_vit`'s model makes of an image."""
    image = image.convert("RGB")
    if kind == "vit":
        return (np.array(image.resize((12, 12), METHODS["bilinear"])) / 255 - 0.5) / 0.25
    width, height = (int(15 * side / min(image.size)) for side in image.size)
    pixels = np.array(image.resize((width, height), METHODS["bicubic"]))
    pixels = pixels[(height - 12) // 2 :, (width - 12) // 2 :][:12, :12]
    return (pixels / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.4]


def program_on(source, folder, kind="dinov2", **settings):
    (folder / "data").mkdir()
    store = prepared(SOURCES[source](folder / "data"))
    write_vit(folder / "model", kind)
    settings = check_settings(settings | {"init_path": str(folder / "model")}, "test")
    data = store.manifest.summary
    return Program.build(options_for(settings, data), data), store


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("grey", "dinov2"),
        ("jpegs", "dinov2"),
        pytest.param("jpegs", "vit", marks=pytest.mark.slow),
        pytest.param("colour", "vit", marks=pytest.mark.slow),
    ],
)
def test_stored_images_and_files_get_the_models_own_preprocessing(source, kind, tmp_path):
    program, store = program_on(source, tmp_path, kind)
    stored = store.split("validation").take(np.arange(2))["image"]
    files = [s if source == "jpegs" else image_bytes(s.squeeze(), "PNG") for s in stored]
    expected = [as_published(Image.open(io.BytesIO(file)), kind) for file in files]
    seen = program.task.as_seen(store, "validation", np.arange(2))
    np.testing.assert_allclose(seen, expected, atol=1e-5)
    np.testing.assert_allclose(program.task.from_files(tf.constant(files), {}), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [None, [{"resize": {"size": 12}}], ["preset", "mirror"]])
@pytest.mark.parametrize("source", SOURCES)
def test_training_images_become_rgb_of_the_models_size(source, steps, tmp_path):
    program, store = program_on(source, tmp_path, micro_batch_size=2, train_steps=steps)
    batch, piece = next(program.stream(store, 1, 0)), program.task.input_piece(tf.float32)
    images = run_pieces([piece], {}, batch, tf.zeros((1, 2), tf.int32)).tensors["x"].numpy()
    assert images.shape == (2, 12, 12, 3)
    assert images.std((1, 2)).all()
