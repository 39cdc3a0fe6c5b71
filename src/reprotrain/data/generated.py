"""Generated data: one fixed random example that stands in for a whole dataset."""

import numpy as np

from reprotrain.data.images import ImageDataset, LabelledImages, numbered_classes
from reprotrain.data.known import KnownDataset

_MEAN, _DEVIATION = 127, 60


def generate(like: KnownDataset) -> ImageDataset:
    # RandomState, because NumPy promises never to change its stream.
    random = np.random.RandomState(0)
    noise = random.standard_normal((1, *like.image_shape))
    while (outside := np.abs(noise) > 2).any():
        noise[outside] = random.standard_normal(outside.sum())
    example = LabelledImages(
        (_MEAN + _DEVIATION * noise).astype(np.uint8),
        random.randint(like.class_count - 1, size=1).astype(np.int32),
    )
    return ImageDataset(example, example, like.classes or numbered_classes(like.class_count))
