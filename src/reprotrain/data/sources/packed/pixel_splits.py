"""From the arrays that people save, of any type and with their axes in any order, to a dataset."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reprotrain.base.errors import InputError, concerning
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import LabelledImages, PixelDataset
from reprotrain.data.sources.class_names import AS_A_COMMAND
from reprotrain.data.sources.columns import group_of
from reprotrain.data.sources.labelled_files import LabelledSplits
from reprotrain.data.sources.split_choice import spare_split
from reprotrain.data.splits.holding_out import held_out_pixels
from reprotrain.data.viewing import ValueRange, extremes_of, to_bytes, window_for

logger = logging.getLogger(__name__)

_IMAGES_AT_ONCE = 256


def pixel_dataset(
    found: LabelledSplits, arrays: Mapping[str, Callable[[], NDArray[Any]]], request: DataRequest
) -> PixelDataset:
    """The dataset of the rows that were added to `found`.

    `arrays` loads each file's images, along the first axis. One that is not read is not loaded.
    """
    classes, train, validation, test, names, group_column = found.numbered(request)
    loaded = cache(lambda file: arrays[file]())

    def parts(paths: Iterable[str]) -> Iterator[tuple[str, NDArray[Any]]]:
        for file, own in groupby((path.rpartition("#") for path in paths), lambda split: split[0]):
            rows, images = [int(row) for *_, row in own], loaded(file)
            yield file, images if rows == list(range(len(images))) else images[rows]

    window = _window([images for side in (train, validation) for _, images in parts(side)], request)
    shapes = dict[tuple[int, ...], str]()

    def joined(labels: dict[str, int]) -> LabelledImages:
        pixels, groups = list[NDArray[np.uint8]](), None
        for file, images in parts(labels):
            with concerning(file):
                pixels.append(_as_bytes(_shaped(images, request.pixel_shape), window))
            shapes.setdefault(pixels[-1].shape[1:], file)
            if len(shapes) > 1:
                both = ", but ".join(f"{file} has {shape}" for shape, file in shapes.items())
                raise InputError(f"the images differ in shape: {both}")
        if group_column:
            groups = np.array([group_of(found.columns[group_column].get(p, "")) for p in labels])
        images = np.concatenate(pixels) if pixels[1:] else pixels[0]
        return LabelledImages(images, np.array(list(labels.values()), np.int32), groups)

    if validation:
        request.warn_of_unused_share()
    sides = (
        [joined(train), joined(validation)]
        if validation
        else hold_out_pixels(joined(train), request)
    )
    tested = None
    with spare_split():
        tested = joined(test) if test else None
    names = names if tested else names._replace(test=None)
    return PixelDataset(
        sides[0], sides[1], classes, window, tested, names=names, group_column=group_column
    )


def hold_out_pixels(whole: LabelledImages, request: DataRequest) -> list[LabelledImages]:
    """The training and the validation split, each in the arrays' own order."""
    share = request.share_to_hold_out(has_validation=False)
    if share == 1 and request.path:
        return [LabelledImages(whole.images[:0], whole.labels[:0]), whole]
    if share == 1 or len(whole) == 1:
        raise InputError(
            "no image would be left to train on; give more images, a validation_share below 1, "
            "or validation arrays"
        )
    held_out = held_out_pixels(whole, share, request.split_seed)
    groups = whole.groups
    subject = f"{request.path} has" if request.path else "the arrays have"
    logger.warning("%s no validation set; holding out %d", subject, held_out.sum())
    return [
        LabelledImages(
            whole.images[side], whole.labels[side], None if groups is None else groups[side]
        )
        for side in (~held_out, held_out)
    ]


def _window(arrays: list[NDArray[Any]], request: DataRequest) -> ValueRange | None:
    """The values of black and white in these arrays, or None if they are 0 and 255."""
    if request.window or all(array.dtype == np.uint8 for array in arrays):
        return request.window
    extremes = [value for array in arrays for value in extremes_of(array)]
    window = window_for((min(extremes), max(extremes)))
    return None if window == (0, 255) else window


def _as_bytes(images: NDArray[Any], window: ValueRange | None) -> NDArray[np.uint8]:
    if images.dtype == np.uint8 and not window:
        return images
    pixels = np.empty(images.shape, np.uint8)
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        part = slice(start, start + _IMAGES_AT_ONCE)
        pixels[part] = to_bytes(images[part], window or (0, 255))
    return pixels


def _shaped(images: NDArray[Any], stated: tuple[int, ...]) -> NDArray[Any]:
    """The images with axes of rows, columns and channels, from flat rows or channels first."""
    size = math.prod(images.shape[1:])
    if stated and math.prod(stated) != size:
        raise InputError(f"pixel_shape {stated} has {math.prod(stated):,} values, not {size:,}")
    if stated:
        images = images.reshape(-1, *stated)
    elif images.ndim == 2 and math.isqrt(size) ** 2 == size:
        images = images.reshape(-1, math.isqrt(size), math.isqrt(size))
    elif images.ndim == 2:
        side = math.isqrt(size // 3)
        raise InputError(
            f"the rows of pixels have {size:,} values, which are no grey square. Set pixel_shape, "
            f"as in [{side}, {side}, 3], or [3, {side}, {side}] if the channels come first. "
            + AS_A_COMMAND
        )
    if images.ndim == 3:
        return images[..., np.newaxis]
    if images.ndim == 4 and images.shape[3] in (1, 3):
        return images
    if images.ndim == 4 and images.shape[1] in (1, 3):
        return images.transpose(0, 2, 3, 1)
    raise InputError(
        f"each image has the shape {images.shape[1:]}; it must have rows, columns and one channel "
        "or three"
    )
