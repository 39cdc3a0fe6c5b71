"""Pixels are stored as a viewer shows them."""

import hashlib
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from reprotrain import InputError
from reprotrain.data.file_checks import check_image
from reprotrain.data.given_images import encoded_images
from reprotrain.data.samples import EncodedImage
from tests.sources import image_bytes, noise, stored_pixels

OTHERS = {"train/b/1.jpg": 1, "val/a/2.jpg": 2}
RAMP = np.tile(np.arange(256), (4, 1))


def shown(content):
    return np.asarray(Image.open(io.BytesIO(check_image(EncodedImage("", 0, content)).image)))


def by_path(store, split="train"):
    return dict(zip(store.paths(split), stored_pixels(store, split), strict=True))


def deep_png(values):
    """Pillow cannot write colour of 16 bits."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    framed = ((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def tiff(values):
    """A TIFF of 16 bits with any number of bands."""
    height, width, bands = values.shape
    data = values.astype("<u2").tobytes() + struct.pack("<H", 16) * bands
    size = len(data) - 2 * bands
    tags = {256: width, 257: height, 258: 8 + size, 259: 1, 262: 2 if bands == 3 else 1}
    tags |= {273: 8, 277: bands, 278: height, 279: size}
    entries = (struct.pack("<HHII", t, 3, bands if t == 258 else 1, v) for t, v in tags.items())
    directory = struct.pack("<H", len(tags)) + b"".join(entries) + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", [2, 3, 5, 6, 8])
def test_a_photo_is_upright(file_format, orientation):
    pixels = np.zeros((16, 32, 3), np.uint8)
    pixels[:8, :16], (exif := Image.Exif())[274] = 250, orientation
    content = image_bytes(pixels, file_format, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    assert expected.shape[0] == (32 if orientation > 4 else 16)
    np.testing.assert_allclose(shown(content), expected, atol=8)


@pytest.mark.parametrize(
    ("mode", "file_format"), [("RGBA", "PNG"), ("LA", "PNG"), ("P", "GIF"), ("RGBA", "TIFF")]
)
@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_stands_out_from_its_background(mode, file_format, ink):
    pixels = np.full((8, 8, 4), (ink, ink, ink, 0), np.uint8)
    pixels[2, :, 3] = 255
    result = shown(image_bytes(pixels, file_format, None if mode == "P" else mode))
    assert (result[2] == ink).all()
    assert (result[3:] == 255 - ink).all()


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(image_bytes(np.uint16(RAMP * 16 + 9), "PNG"), id="12 bits"),
        pytest.param(image_bytes(np.uint16(RAMP), "TIFF"), id="8 bits in 16"),
        pytest.param(image_bytes(np.uint16(RAMP * 257), "PNG"), id="16 bits"),
        pytest.param(image_bytes(np.int32(RAMP * 6 - 1000), "TIFF"), id="signed"),
        pytest.param(image_bytes(np.float32(RAMP / 255), "TIFF"), id="floats"),
        pytest.param(deep_png(np.dstack([RAMP * 16] * 3)), id="12 bits of colour"),
        pytest.param(tiff(np.dstack([RAMP * 4] * 3)), id="10 bits of colour"),
    ],
)
def test_a_deep_ramp_keeps_its_levels(content):
    np.testing.assert_allclose(np.atleast_3d(shown(content))[..., 0], RAMP, atol=1)


def test_one_range_serves_a_whole_source_and_its_predictions(read, tmp_path):
    dark, bright = (image_bytes(np.uint16(RAMP * factor), "PNG") for factor in (1, 16))
    files = OTHERS | {"train/a/dark.png": dark, "val/b/bright.png": bright}
    store = read(files)
    assert store.manifest.pixel_range == (0, 4095)
    np.testing.assert_array_equal(by_path(store)["train/a/dark.png"], RAMP // 16)
    stated = by_path(read(files, pixel_range=[0, 511]))
    np.testing.assert_array_equal(stated["train/a/dark.png"], RAMP // 2)
    (tmp_path / "dark.png").write_bytes(dark)
    _, (encode,) = encoded_images(tmp_path / "dark.png", store.manifest.pixel_range)
    np.testing.assert_array_equal(Image.open(io.BytesIO(encode())), RAMP // 16)


def test_only_a_changed_reading_is_new_data():
    def is_as_released(content):
        released = hashlib.sha256(b"0  " + content).digest()
        return check_image(EncodedImage("", 0, content)).digest == released

    (exif := Image.Exif())[274] = 6
    assert is_as_released(image_bytes(noise(0), "PNG", "RGBA"))
    assert is_as_released(image_bytes(noise(0), "TIFF", exif=exif))
    assert is_as_released(image_bytes(np.uint16(RAMP * 257), "PNG"))
    assert not is_as_released(image_bytes(noise(0), "JPEG", exif=exif))
    assert not is_as_released(image_bytes(np.uint16(RAMP * 16), "PNG"))
    assert not is_as_released(image_bytes(np.dstack([noise(0), noise(1)[..., 0]]), "PNG"))


def test_a_large_colour_profile_is_no_fault():
    np.testing.assert_array_equal(
        shown(image_bytes(noise(0), "PNG", icc_profile=bytes(2_000_000))), noise(0)
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "it is HEIC; convert it"),
        ("a.tif", tiff(np.zeros((4, 4, 13))), "a TIFF of 13 bands"),
        ("a.jpg", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
    ids=["HEIC", "bands", "LFS"],
)
def test_what_cannot_be_read_is_named_and_no_class_vanishes(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(OTHERS | {f"train/a/{name}": content})
    with pytest.raises(InputError, match=f"no image of the class 'c' can be read.*{message}"):
        read(OTHERS | {"train/a/3.jpg": 3, f"train/c/{name}": content}, skip_broken=True)
