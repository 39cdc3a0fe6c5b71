"""Reading the IDX files of MNIST and Fashion-MNIST."""

import math
import struct

import numpy as np
from numpy.typing import NDArray

from reprotrain.data.samples import LabelledImages, PixelDataset, numbered_classes
from reprotrain.data.sources.archives import SourceFiles
from reprotrain.errors import InputError

_UNSIGNED_BYTE = 0x08


def parse_idx(where: str, content: bytes, rank: int) -> NDArray[np.uint8]:
    """The array of `rank` dimensions in an IDX file of bytes. `where` names the file in errors."""
    header = 4 + 4 * rank
    if len(content) < header:
        raise InputError(f"{where} is truncated: {len(content)} bytes are less than its header")
    if content[:4] != bytes([0, 0, _UNSIGNED_BYTE, rank]):
        raise InputError(f"{where} is not an IDX file of bytes in {rank} dimensions")
    shape = struct.unpack_from(f">{rank}I", content, 4)
    promised, held = math.prod(shape), len(content) - header
    if promised == 0:
        raise InputError(f"{where} holds no samples")
    if held != promised:
        problem = "is truncated" if held < promised else "is too long"
        raise InputError(f"{where} {problem}: its header promises {promised:,} bytes, not {held:,}")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


class IdxReader:
    """The reader of the four IDX files of a dataset in MNIST's format."""

    files: tuple[str, ...] = (
        "train-images-idx3-ubyte",
        "train-labels-idx1-ubyte",
        "t10k-images-idx3-ubyte",
        "t10k-labels-idx1-ubyte",
    )

    def read(self, source: SourceFiles) -> PixelDataset:
        """The dataset in `source`, with the test set as its validation split."""
        train, test = _split(source, *self.files[:2]), _split(source, *self.files[2:])
        shapes = train.images.shape[1:3], test.images.shape[1:3]
        if shapes[0] != shapes[1]:
            raise InputError(
                f"{source.path}: the training images are {shapes[0]} pixels, "
                f"but the test images are {shapes[1]}"
            )
        class_count = int(max(train.labels.max(), test.labels.max())) + 1
        if class_count < 2:
            raise InputError(f"{source.path}: every label is 0; a classifier needs two classes")
        return PixelDataset(train, test, numbered_classes(class_count))


def _split(source: SourceFiles, images_name: str, labels_name: str) -> LabelledImages:
    images = parse_idx(*source.read(images_name), rank=3)
    labels = parse_idx(*source.read(labels_name), rank=1)
    if len(images) != len(labels):
        raise InputError(
            f"{source.path}: {images_name} has {len(images):,} images, "
            f"but {labels_name} has {len(labels):,} labels"
        )
    return LabelledImages(images[..., np.newaxis], labels.astype(np.int32))
