"""What readers return: pixels of one size in memory, or a stream of encoded images."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# CNTK's converter stores CIFAR's training images with this border, and its crops start from that.
BORDER, BORDER_VALUE = 4, 128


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
