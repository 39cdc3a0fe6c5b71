"""Decoding every file once while preparing, so that none can fail hours into a training."""

import hashlib
import io
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from reprotrain.data.samples import EncodedImage
from reprotrain.errors import InputError

logger = logging.getLogger(__name__)


T = TypeVar("T")

MAX_FILE_BYTES = 2**28
MAX_PIXELS = 2**26
MAX_ASPECT_RATIO = 100
# Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
# What TensorFlow decodes to the same RGB as Pillow. Anything else is stored as an RGB PNG.
_KEPT = {("JPEG", "RGB"), ("JPEG", "L"), ("MPO", "RGB"), ("PNG", "RGB"), ("PNG", "L")}
_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"


class CheckedImage(NamedTuple):
    """An image file that decodes, in the form that a store keeps it."""

    image: bytes
    label: int
    boxes: bytes
    # SHA-256 of the label, the boxes and the file as it came.
    digest: bytes


class UnreadableFile(NamedTuple):
    """A file that could not be decoded. `problem` names the file and the cause."""

    problem: str


def check_image(image: EncodedImage) -> CheckedImage | UnreadableFile:
    """Decode an image once, and return it ready to store, or else what is wrong with it."""
    try:
        content = image.content
        if isinstance(content, Path):
            content = read_plain_file(content, MAX_FILE_BYTES)
        stored = _decodable(content)
    except UnidentifiedImageError:
        return UnreadableFile(f"{image.where} is not an image in one of {', '.join(_FORMATS)}")
    except Image.DecompressionBombError:  # Pillow's own limit is above ours, and is met first.
        return UnreadableFile(
            f"{image.where} is unreadable: it is over the limit of {MAX_PIXELS:,} pixels"
        )
    except Exception as error:  # Pillow's decoders raise many kinds.
        return UnreadableFile(
            f"{image.where} is unreadable: {getattr(error, 'strerror', None) or error}"
        )
    digest = hashlib.sha256(f"{image.label} {image.boxes.hex()} ".encode())
    digest.update(content)
    return CheckedImage(stored, image.label, image.boxes, digest.digest())


def read_plain_file(path: Path, limit: int) -> bytes:
    """The content of a regular file of at most `limit` bytes. A pipe or device is refused."""
    if path.stat().st_size > limit or not path.is_file():
        raise ValueError(f"it is not a plain file of at most {limit:,} bytes")
    return path.read_bytes()


def _decodable(content: bytes) -> bytes:
    """An image file in a form that TensorFlow can decode: as it came, or else as an RGB PNG."""
    if not content:
        raise ValueError("it is empty")
    with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
        width, height = image.size
        if width * height > MAX_PIXELS or max(image.size) > MAX_ASPECT_RATIO * min(image.size):
            raise ValueError(
                f"it is {width} x {height}; the limits are {MAX_PIXELS:,} pixels and "
                f"sides of {MAX_ASPECT_RATIO} to 1"
            )
        # Pillow passes a JPEG whose last scan has no end marker, and TensorFlow may not.
        unfinished = content.startswith(_JPEG_START) and (
            content.rfind(_JPEG_END) < content.rfind(_JPEG_SCAN)
        )
        if unfinished and content.endswith(bytes(16)):
            raise ValueError("it is truncated, and filled up with zeros")
        if (image.format, image.mode) in _KEPT and not unfinished:
            image.draft(None, (1, 1))  # An eighth of the size still reads all of a JPEG's data.
            image.load()
            if image.format == "PNG":
                Image.open(io.BytesIO(content)).verify()  # TensorFlow insists on the checksums.
            return content
        if image.mode == "F":
            raise ValueError("its pixels are floating-point numbers")
        # Pillow would clip 16-bit greys to white.
        narrow = _top_byte(image) if image.mode.startswith("I") else image
        encoded = io.BytesIO()
        narrow.convert("RGBA").convert("RGB").save(encoded, "PNG", compress_level=1)
        return encoded.getvalue()


def _top_byte(image: Image.Image) -> Image.Image:
    return Image.fromarray((np.clip(np.asarray(image), 0, 2**16 - 1) >> 8).astype(np.uint8))


def readable_only(
    results: Iterable[T | UnreadableFile], skipped: list[UnreadableFile] | None
) -> Iterator[T]:
    """Yield the readable results, and add the others to `skipped`.

    If `skipped` is None, the first unreadable file is an error.
    """
    for result in results:
        if not isinstance(result, UnreadableFile):
            yield result
        elif skipped is None:
            raise InputError(f"{result.problem}. Mend it, or set skip_broken (--skip-broken)")
        else:
            logger.warning("skipped: %s", result.problem)
            skipped.append(result)
