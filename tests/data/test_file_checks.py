"""What is in an image file, whatever its name says."""

import tracemalloc
import zlib

import numpy as np
import pytest

from reprotrain import InputError
from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest
from tests.sources import image_bytes, noise, write_classes, write_files
from tests.training import small_program

ORANGE = np.full((16, 16, 3), (250, 120, 10), np.uint8)
JPEG, PNG = image_bytes(noise(0, 99, 99)), image_bytes(noise(0), "PNG")


def png_claiming(side):
    header = b"IHDR" + side.to_bytes(4) * 2 + PNG[24:29]
    return PNG[:12] + header + zlib.crc32(header).to_bytes(4) + PNG[33:]


def prepared(folder, content, **request):
    files = {"train/a/odd.JPEG": content, "train/b/1.jpg": 1, "val/a/2.jpg": 2}
    source = write_files(folder / "source", files)
    return prepare(DataRequest(data_dir=str(source), **request), folder / "store")


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        pytest.param(image_bytes(ORANGE, "PNG", "RGBA"), (250, 120, 10), id="RGBA PNG"),
        pytest.param(image_bytes(ORANGE, "JPEG", "CMYK"), (250, 120, 10), id="CMYK JPEG"),
        pytest.param(
            image_bytes(ORANGE, "JPEG", progressive=True), (250, 120, 10), id="progressive"
        ),
        pytest.param(image_bytes(ORANGE, "AVIF", quality=100), (250, 120, 10), id="AVIF"),
        pytest.param(image_bytes(ORANGE, "GIF"), (250, 120, 10), id="palette"),
        pytest.param(image_bytes(ORANGE, "WEBP"), (250, 120, 10), id="WebP"),
        pytest.param(image_bytes(ORANGE[..., 1], "JPEG"), (120,) * 3, id="grey JPEG"),
        pytest.param(image_bytes(ORANGE[..., 1] * np.uint16(257), "PNG"), (120,) * 3, id="16 bits"),
    ],
)
def test_the_model_sees_the_right_colours(tmp_path, content, colour):
    store = prepared(tmp_path, content)
    program = small_program(store, model_size=10, image_size=8, micro_batch_size=2)
    batch = next(program.stream(store, seed=0, done=0))
    image = batch["image"][np.argmin(batch["label"])]
    np.testing.assert_allclose(image, np.broadcast_to(colour, (8, 8, 3)), atol=3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(JPEG[: len(JPEG) // 2], "truncated", id="half a JPEG"),
        pytest.param(PNG[:-14] + b"xx" + PNG[-12:], "checksum", id="a PNG's checksum"),
        pytest.param(JPEG[:2000].ljust(len(JPEG), b"\0"), "truncated", id="zero-filled"),
        pytest.param(b"", "empty", id="empty"),
        pytest.param(b"<html>", "not an image", id="a web page"),
        pytest.param(image_bytes(noise(0, 1, 101)), "101 x 1; the limits", id="a sliver"),
        pytest.param(png_claiming(30_000), "limit of 67,108,864 pixels", id="enormous"),
        pytest.param(png_claiming(10_000), "limits are 67,108,864 pixels", id="too large"),
    ],
)
def test_a_broken_file_is_named_or_else_counted(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"odd\.JPEG .*{message}.*--skip-broken"):
        prepared(tmp_path, content)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]
    manifest = prepared(tmp_path, content, skip_broken=True).manifest
    assert (manifest.skipped_images, manifest.summary.train_samples) == (1, 1)


def test_preparing_holds_only_a_few_images_at_once(tmp_path):
    source, content = write_classes(tmp_path / "source", {"b": 1}), image_bytes(noise(0, 600, 600))
    write_files(source, {f"a/{number}.jpg": content for number in range(400)})
    tracemalloc.start()
    store = prepare(DataRequest(data_dir=str(source)), tmp_path / "store")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 400 * len(content) / 2
    assert store.split("validation").take(np.arange(40))["image"].tolist() == [content] * 40
