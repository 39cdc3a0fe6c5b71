"""A dataset as a source's reader returns it: pixel arrays, image files or sequences."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reprotrain.recipes.datasets import DataKind

# CNTK's converter gives CIFAR's training images a border of this width and grey level.
CNTK_BORDER, CNTK_BORDER_GREY = 4, 128
# The tokens before and after a word's letters, and before and after its phonemes.
START_TOKEN, END_TOKEN = "<s>", "</s>"


@dataclass(frozen=True)
class LabelledImages:
    """One split of images of one size, as an array of pixels and an array of class numbers."""

    images: NDArray[np.uint8]  # sample, row, column, channel
    labels: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: NDArray[np.int64]) -> dict[str, Any]:
        """The images and labels at `indices`, as a batch."""
        return {"image": self.images[indices], "label": self.labels[indices]}


@dataclass(frozen=True)
class PixelDataset:
    """A dataset of small images of one size, held in memory as pixels."""

    train: LabelledImages
    validation: LabelledImages
    classes: tuple[str, ...]


class EncodedImage(NamedTuple):
    """One labelled image file, by its content or by its path, that has not been decoded."""

    # The file, or the file and record, for messages.
    where: str
    label: int
    content: bytes | Path
    # Rows of top, left, bottom and right as shares of the image, in little-endian float32.
    boxes: bytes = b""


@dataclass(frozen=True)
class EncodedDataset:
    """A dataset of image files of any size, which are read one by one."""

    train: Iterable[EncodedImage]
    validation: Iterable[EncodedImage]
    classes: tuple[str, ...]


class SequenceRow(NamedTuple):
    """One utterance, word or clip, as a row of named cells."""

    # What the row counts for in a batch or an epoch: its frames, its tokens, or 1.
    samples: int
    # Arrays are little-endian, and stored as bytes.
    cells: dict[str, bytes]


@dataclass(frozen=True)
class SequenceDataset:
    """A dataset whose samples differ in length: speech, words or video clips."""

    kind: DataKind
    train: Iterable[SequenceRow]
    validation: Iterable[SequenceRow]
    classes: tuple[str, ...] = ()
    feature_count: int | None = None


SourceDataset = PixelDataset | EncodedDataset | SequenceDataset


def numbered_classes(count: int) -> tuple[str, ...]:
    """Names for `count` classes that have none: "0", "1" and so on."""
    return tuple(map(str, range(count)))
