"""From the arrays that people save, of any type and with their axes in any order, to a dataset."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reprotrain.base.randomness import random_words
from reprotrain.data.copies import held_out_positions, held_out_with_copies, pixel_fingerprints
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import LabelledImages, PixelDataset
from reprotrain.data.sources.class_names import classes_of, is_missing
from reprotrain.data.sources.labelled_files import LabelledFile, numbered_files
from reprotrain.data.sources.split_names import chosen_splits
from reprotrain.data.viewing import ValueRange, extremes_of, to_bytes, window_for
from reprotrain.errors import InputError, concerning

logger = logging.getLogger(__name__)

_IMAGES_AT_ONCE = 256


class RawSplit(NamedTuple):
    """A split as its file has it, with the images along the first axis."""

    where: str
    images: NDArray[Any]
    labels: Sequence[str]


def dataset_from_raw(
    splits: Mapping[str, RawSplit], listed_classes: tuple[str, ...], request: DataRequest
) -> PixelDataset:
    """The dataset of these splits. Unless classes are listed, they are the labels that occur."""
    raw = [splits[name] for name in chosen_splits(splits, request) if name]
    for split in raw:
        if missing := [row for row, label in enumerate(split.labels) if is_missing(label)]:
            raise InputError(f"{split.where}: the label of image {missing[0] + 1} is missing")
    counts = [Counter(split.labels) for split in raw]
    classes = listed_classes or classes_of(counts[0], counts[-1])
    if len(classes) < 2:
        raise InputError(f"{request.path}: a classifier needs two classes; found {list(classes)}")
    window, labelled = _window([split.images for split in raw], request), []
    for where, images, labels in raw:
        files = [LabelledFile(label, label, where) for label in set(labels)]
        numbers = numbered_files(files, classes, request.label_offset)
        with concerning(where):
            pixels = _as_bytes(_shaped(images, request.pixel_shape), window)
        labelled.append(LabelledImages(pixels, np.array([numbers[n] for n in labels], np.int32)))
    if (first := labelled[0].images.shape[1:]) != (last := labelled[-1].images.shape[1:]):
        raise InputError(
            f"{raw[0].where} has images of the shape {first}, but {raw[1].where} has {last}"
        )
    if len(labelled) == 1:
        labelled = hold_out_pixels(labelled[0], request)
    else:
        request.warn_of_unused_share()
    return PixelDataset(labelled[0], labelled[1], classes, window)


def hold_out_pixels(whole: LabelledImages, request: DataRequest) -> list[LabelledImages]:
    """The training and the validation split, each in the arrays' own order.

    Copies of an image stay on one side.
    """
    share = request.share_to_hold_out(has_validation=False)
    if share == 1 and request.path:
        return [LabelledImages(whole.images[:0], whole.labels[:0]), whole]
    if share == 1 or len(whole) == 1:
        raise InputError(
            "no image would be left to train on; give more images, a validation_share below 1, "
            "or validation arrays"
        )
    shuffle = random_words(request.split_seed, "held out", 0, len(whole))[:, 0]
    by_class = np.lexsort((shuffle, whole.labels))
    held_out = np.zeros(len(whole), bool)
    held_out[by_class[list(held_out_positions(len(whole), share))]] = True
    prints = pixel_fingerprints(whole.images)
    if np.isin(prints[held_out], prints[~held_out]).any():
        together = held_out_with_copies(by_class, whole.labels, prints, share)
        held_out = held_out if together is None else together
    subject = f"{request.path} has" if request.path else "the arrays have"
    logger.warning("%s no validation set; holding out %d", subject, held_out.sum())
    return [
        LabelledImages(whole.images[side], whole.labels[side]) for side in (~held_out, held_out)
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
            f"as in [{side}, {side}, 3], or [3, {side}, {side}] if the channels come first"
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
