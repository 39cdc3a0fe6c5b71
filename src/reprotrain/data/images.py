"""What every image reader returns."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class LabelledImages:
    images: NDArray[np.uint8]  # sample, row, column, channel
    labels: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class ImageDataset:
    train: LabelledImages
    validation: LabelledImages
    classes: tuple[str, ...]

    @property
    def image_shape(self) -> tuple[int, int, int]:
        _, height, width, channels = self.train.images.shape
        return height, width, channels

    def content_hash(self) -> str:
        """SHA-256 of shapes, labels and pixels in order, whatever files they came in."""
        content = hashlib.sha256()
        for split in (self.train, self.validation):
            content.update(np.array(split.images.shape, dtype="<i8").data)
            content.update(split.labels.astype("<i4").data)
            content.update(np.ascontiguousarray(split.images).data)
        return content.hexdigest()


def numbered_classes(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))
