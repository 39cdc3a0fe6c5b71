"""Generated data: one fixed random example that stands in for a whole dataset."""

import io

import numpy as np
from PIL import Image

from reprotrain.data.images import (
    EncodedDataset,
    EncodedImage,
    LabelledImages,
    PixelDataset,
    numbered_classes,
)
from reprotrain.data.known import KnownDataset
from reprotrain.data.rows import RowDataset
from reprotrain.data.video_sources import clip_row
from reprotrain.errors import InputError
from reprotrain.recipes.datasets import Kind

_MEAN, _DEVIATION = 127, 60
_FILE_SHAPE = (256, 256, 3)


def generate(like: KnownDataset) -> PixelDataset | EncodedDataset | RowDataset:
    if (kind := like.summary.kind) in (Kind.SPEECH, Kind.SPELLING):
        raise InputError(f"generated_data stands in for images and video, not for {kind}")
    # RandomState, because NumPy promises never to change its stream.
    random = np.random.RandomState(0)
    noise = random.standard_normal((1, *(like.image_shape or _FILE_SHAPE)))
    while (outside := np.abs(noise) > 2).any():
        noise[outside] = random.standard_normal(outside.sum())
    pixels = (_MEAN + _DEVIATION * noise).astype(np.uint8)
    if kind is Kind.VIDEO:  # A still image, so that it needs no video library.
        clips = [clip_row(_image_file(pixels[0]), 1, ["noise that stands still"])]
        return RowDataset(kind, clips, clips)
    labels = random.randint(like.class_count - 1, size=1).astype(np.int32)
    classes = like.classes or numbered_classes(like.class_count)
    if like.image_shape:
        return PixelDataset(LabelledImages(pixels, labels), LabelledImages(pixels, labels), classes)
    example = [EncodedImage("the generated image", int(labels[0]), _image_file(pixels[0]))]
    return EncodedDataset(example, example, classes)


def _image_file(pixels: np.ndarray) -> bytes:
    """Uncompressed, so that its hash does not depend on a compressor's version."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "PPM")
    return file.getvalue()
