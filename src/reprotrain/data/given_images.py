"""The images that a caller gives for prediction, as files, folders or an array, checked."""

import io
import logging
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from reprotrain.data.file_checks import UnreadableFile, check_image
from reprotrain.data.samples import EncodedImage
from reprotrain.data.sources.user_files import is_image_name, walk_files
from reprotrain.data.store.reader import Store
from reprotrain.data.viewing import ValueRange
from reprotrain.errors import InputError

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Images = PathLike | Iterable[PathLike] | NDArray[np.uint8]
_Encoders = tuple[pd.Index, list[Callable[[], bytes]]]


def encoded_images(images: Images, pixel_range: ValueRange | None = None) -> _Encoders:
    """Each image's file name or position, and for each a function that returns a file's bytes.

    Every image is checked here, but none is held in memory until its function is called.
    `pixel_range` is that of the training data's manifest, for files of more than 8 bits.
    """
    if isinstance(images, np.ndarray):
        return _from_arrays(images)
    return _from_files(images, pixel_range)


def _from_files(images: PathLike | Iterable[PathLike], pixel_range: ValueRange | None) -> _Encoders:
    given = [images] if isinstance(images, str | os.PathLike) else list(images)
    if not all(isinstance(file, str | os.PathLike) for file in given):
        raise InputError("images must be paths of files, or one uint8 array that holds them all")
    given = [file for path in given for file in _images_at(path)]
    files = [Path(file).expanduser() for file in given]
    for file in files:  # So that a bad one is named before the wait for TensorFlow.
        _content(file, pixel_range)
    return pd.Index([os.fspath(file) for file in given], name="file"), [
        partial(_content, f, pixel_range) for f in files
    ]


def _images_at(path: PathLike) -> list[PathLike]:
    """The path itself or, for a folder, the image files in it and below it."""
    if not (folder := Path(path).expanduser()).is_dir():
        return [path]
    files = list(walk_files(folder))
    images: list[PathLike] = [file.path for file in files if is_image_name(file.name)]
    if not images:
        raise InputError(f"the folder {path} has no images")
    if others := [file.path for file in files if not is_image_name(file.name)]:
        logger.warning(f"passing over {len(others):,} files that are no images, as {others[0]}")
    return images


def readable_files(paths: Iterable[PathLike]) -> list[PathLike]:
    """The image files at these paths that can be read. Each of the others gets a warning."""
    readable = []
    for file in (file for path in paths for file in _images_at(path)):
        try:
            _content(Path(file).expanduser(), None)
            readable.append(file)
        except InputError as error:
            logger.warning("skipping: %s", error)
    return readable


def stored_images(store: Store, split: str) -> _Encoders:
    """What `encoded_images` returns, for a split of prepared data. Files go by their paths."""
    samples = store.split(split)

    def encode(number: int) -> bytes:
        (image,) = samples.take(np.array([number]))["image"]
        return image if isinstance(image, bytes) else _png(image)

    index = pd.Index(store.paths(split) or range(len(samples)))
    return index, [partial(encode, number) for number in range(len(samples))]


def _content(file: Path, pixel_range: ValueRange | None) -> bytes:
    checked = check_image(EncodedImage(str(file), 0, file), pixel_range)
    if isinstance(checked, UnreadableFile):
        raise InputError(checked.problem)
    return checked.image


def _from_arrays(images: NDArray[np.uint8]) -> _Encoders:
    pixels = images[..., 0] if images.shape[3:] == (1,) else images
    # A last axis of 1 or 3 beside only two others is one image, and not a stack of narrow ones.
    is_stack = pixels.shape[3:] == (3,) or (
        pixels.ndim == 3 and images.shape[2:] not in [(1,), (3,)]
    )
    if images.dtype != np.uint8 or not is_stack:
        raise InputError(
            "images must be a uint8 array of shape (N, H, W), (N, H, W, 1) or (N, H, W, 3), "
            f"not {images.dtype} of shape {images.shape}"
        )
    return pd.RangeIndex(len(images)), [partial(_png, image) for image in pixels]


def _png(pixels: NDArray[np.uint8]) -> bytes:
    Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue()
