"""A dataset as a source's reader returns it: pixel arrays, image files or sequences."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reprotrain.recipes.datasets import DataKind

# CNTK's converter stores CIFAR's training images with this border, and its crops start from that.
CNTK_BORDER, CNTK_BORDER_GREY = 4, 128
# A word's letters, and its phonemes, stand between these.
START_TOKEN, END_TOKEN = "<s>", "</s>"

SourceDataset = PixelDataset | EncodedDataset | SequenceDataset


@dataclass(frozen=True)
class LabelledImages:
    images: NDArray[np.uint8]  # sample, row, column, channel
    labels: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: NDArray[np.int64]) -> dict[str, Any]:
        return {"image": self.images[indices], "label": self.labels[indices]}


@dataclass(frozen=True)
class PixelDataset:
    train: LabelledImages
    validation: LabelledImages
    classes: tuple[str, ...]


class EncodedImage(NamedTuple):
    # The file, or the file and record, for messages.
    where: str
    label: int
    content: bytes | Path
    # Rows of top, left, bottom and right as shares of the image, in little-endian float32.
    boxes: bytes = b""


@dataclass(frozen=True)
class EncodedDataset:
    train: Iterable[EncodedImage]
    validation: Iterable[EncodedImage]
    classes: tuple[str, ...]


def numbered_classes(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


class SequenceRow(NamedTuple):
    # What the row counts for in a batch or an epoch: its frames, its tokens, or 1.
    samples: int
    # Arrays are little-endian, and stored as bytes.
    cells: dict[str, bytes]


@dataclass(frozen=True)
class SequenceDataset:
    kind: DataKind
    train: Iterable[SequenceRow]
    validation: Iterable[SequenceRow]
    classes: tuple[str, ...] = ()
    feature_count: int | None = None
