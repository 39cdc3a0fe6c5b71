"""Reading images and labels from NumPy arrays. Whatever would have to be guessed is refused."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reprotrain.base.errors import InputError, concerning, quoted
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import LabelledImages, PixelDataset, SplitNames, numbered_classes
from reprotrain.data.sources.class_names import (
    AS_A_COMMAND,
    MAX_CLASSES,
    NO_REGRESSION,
    in_class_order,
    withheld_labels,
)
from reprotrain.data.sources.packed.pixel_splits import hold_out_pixels

logger = logging.getLogger(__name__)


def dataset_from_arrays(
    train: tuple[ArrayLike, ArrayLike],
    validation: tuple[ArrayLike, ArrayLike] | None,
    classes: Sequence[str] | None,
    request: DataRequest,
) -> PixelDataset:
    """The dataset of these pairs of images and labels. `request` says how to hold out a split."""
    pairs = {"train": train} if validation is None else {"train": train, "validation": validation}
    images, labels = {}, {}
    for split, pair in pairs.items():
        with concerning(split):
            images[split], labels[split] = _checked_pair(pair)
    shapes = [array.shape[1:] for array in images.values()]
    if shapes[0] != shapes[-1]:
        raise InputError(
            f"the training images have the shape {shapes[0]}, but the validation images have "
            f"{shapes[1]}; resize them to one shape"
        )
    names = _classes_of(list(labels.values())) if classes is None else _checked_classes(classes)
    if classes is None and _are_names(labels["train"]):
        _refuse_withheld(labels)
    if len(names) < 2:
        raise InputError(f"a classifier needs two classes, and there is only {quoted(names)}")
    splits = []
    for split in pairs:
        with concerning(split):
            splits.append(LabelledImages(images[split], _class_numbers(labels[split], names)))
    if validation is None:
        splits = hold_out_pixels(splits[0], request)
    elif request.validation_share:
        logger.warning("validation_share is unused, since there are validation arrays")
    return PixelDataset(splits[0], splits[1], names, names=SplitNames(*pairs))


def _refuse_withheld(labels: Mapping[str, NDArray[Any]]) -> None:
    train, *held_out = (set(own.tolist()) for own in labels.values())
    withheld = withheld_labels(train, set().union(*held_out), (), are_folders=False)
    if withheld:
        raise InputError(
            f"the label {quoted(min(withheld))} stands for no label; leave those images out, or "
            "give classes if it is a class"
        )


def _checked_pair(pair: object) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise InputError(f"expected the pair (images, labels), got {type(pair).__name__}")
    try:
        images, labels = np.asarray(pair[0]), np.asarray(pair[1])
    except ValueError:
        raise InputError(
            "the images or the labels differ in shape among themselves; resize the images to one "
            "shape, or save them as files and give data_dir"
        ) from None
    images, labels = _checked_images(images), _checked_labels(labels)
    if len(images) != len(labels):
        raise InputError(
            f"there are {len(images):,} images but {len(labels):,} labels; give one label for "
            "each image, with the images along the first axis"
        )
    return images, labels


def _checked_images(images: NDArray[Any]) -> NDArray[np.uint8]:
    """The images with an axis of channels, which a grey image may come without."""
    if not images.size:
        raise InputError(f"there are no images: their shape is {images.shape}")
    if images.dtype != np.uint8:
        remedy = _conversion_to_bytes(images) + (f". {AS_A_COMMAND}" if images.ndim == 2 else "")
        raise InputError(f"the images are {images.dtype}, and must be uint8; {remedy}")
    if images.ndim == 3:
        return images[..., np.newaxis]
    if images.ndim == 4 and images.shape[3] in (1, 3):
        return images
    if images.ndim != 4:
        remedy = "convert them with images.reshape(-1, height, width, channels)"
    elif images.shape[1] in (1, 3):
        remedy = "move channels that come first with images.transpose(0, 2, 3, 1)"
    else:
        remedy = "keep one channel or three, as images[..., :3] does with RGBA"
    raise InputError(
        f"the images have the shape {images.shape}, and must have (N, H, W), (N, H, W, 1) or "
        f"(N, H, W, 3); {remedy}"
    )


def _conversion_to_bytes(images: NDArray[Any]) -> str:
    """How to make uint8 of these images, by the range of their values."""
    if images.dtype.kind not in "biuf":
        return "give an array of pixel values, or the folder of image files as data_dir"
    low, high = float(images.min()), float(images.max())
    if low >= 0 and high <= 1:
        return "convert values from 0 to 1 with (images * 255).round().astype('uint8')"
    if low >= 0 and high <= 255:
        rounded = "images.round()" if images.dtype.kind == "f" else "images"
        return f"convert values from 0 to 255 with {rounded}.astype('uint8')"
    return (
        f"their values run from {low:g} to {high:g}, so give the original pixels from 0 to 255, "
        "which the recipe standardises itself"
    )


def _checked_labels(labels: NDArray[Any]) -> NDArray[Any]:
    """The labels along one axis, as integers or as strings."""
    if labels.dtype.kind == "f" and (labels[np.isfinite(labels)] % 1).any():
        raise InputError(f"the labels are continuous values, and no classes: {NO_REGRESSION}")
    if labels.ndim > 1 and labels.size == len(labels):
        labels = labels.ravel()
    if labels.ndim != 1:
        raise InputError(
            f"the labels have the shape {labels.shape}, and must have (N,) or (N, 1); convert "
            "one-hot labels with labels.argmax(axis=1)"
        )
    # pandas keeps strings as objects.
    if labels.dtype.kind in "OT" and all(isinstance(label, str) for label in labels):
        return np.array(labels.tolist(), dtype=str)
    if labels.dtype.kind not in "iuU":
        raise InputError(
            f"the labels are {labels.dtype}, and must be integers or strings with none missing; "
            "convert them with labels.astype(int) or labels.astype(str)"
        )
    return labels


def _are_names(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind == "U"


def _classes_of(splits: Sequence[NDArray[Any]]) -> tuple[str, ...]:
    """The class names that the labels of all splits imply."""
    if all(map(_are_names, splits)):
        return in_class_order(np.unique(np.concatenate(splits)).tolist())
    if any(map(_are_names, splits)):
        raise InputError(
            "the labels are names in one split and numbers in the other; give classes, the list "
            "of names that the numbers index"
        )
    if (highest := max(int(labels.max()) for labels in splits)) >= MAX_CLASSES:
        raise InputError(
            f"the label {highest} would make more than {MAX_CLASSES:,} classes; if the labels "
            "are identifiers, convert them with labels.astype(str)"
        )
    return numbered_classes(max(highest, 0) + 1)


def _checked_classes(classes: Sequence[str]) -> tuple[str, ...]:
    ordered = isinstance(classes, Collection) and not isinstance(classes, str | Set | Mapping)
    if not (ordered and all(isinstance(name, str) for name in classes)):
        raise InputError(f"classes = {quoted(classes)}: expected a list of names")
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise InputError(f"classes names {quoted(str(repeated[0]))} twice")
    return tuple(map(str, classes))


def _class_numbers(labels: NDArray[Any], classes: tuple[str, ...]) -> NDArray[np.int32]:
    if _are_names(labels):
        numbers = {name: number for number, name in enumerate(classes)}
        if unknown := set(labels.tolist()) - set(numbers):
            raise InputError(f"the label {quoted(min(unknown))} is not in classes")
        return np.array([numbers[name] for name in labels.tolist()], np.int32)
    if (labels == -1).any():
        raise InputError(
            f"the label -1 is outside 0 to {len(classes) - 1}. If it stands for no label, leave "
            "those images out; otherwise number the classes from 0"
        )
    if (outside := labels[(labels < 0) | (labels >= len(classes))]).size:
        raise InputError(
            f"the label {outside[0]} is outside 0 to {len(classes) - 1}; number the classes "
            "from 0, or convert the labels to names with labels.astype(str)"
        )
    return labels.astype(np.int32)
