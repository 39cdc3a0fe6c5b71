"""Inspecting a source: how it is read, and what preparing finds in it or in a sample of it."""

import hashlib
import heapq
import io
import logging
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from reprotrain.data.prepare import open_request, write_store
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import (
    EncodedDataset,
    EncodedImage,
    LabelledImages,
    SequenceDataset,
)
from reprotrain.data.store.reader import Store

SPLITS = ("train", "validation")
# A split of more images or bytes than this is sampled.
MOST_IMAGES, MOST_BYTES = 3000, 2**27
# Each class has at least this many images in a sample, so that the contact sheet shows it.
_LEAST_OF_A_CLASS, _CLASSES_KEPT = 4, 40
_BYTES_HASHED = 2**10


@dataclass
class Inspection:
    """How a source is read, and what it holds."""

    format: str
    why: str
    classes: tuple[str, ...]
    encodings: dict[str, str]
    # What preparing would warn of.
    warnings: list[str]
    # The images that were opened, as prepared data. None for speech, spelling and video.
    store: Store | None = None
    # Each split's images per class, whether they were opened or not.
    class_sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # Of the opened images: the number of each width and height, and the number that are grey.
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    grey_images: int = 0

    @property
    def is_sampled(self) -> bool:
        """Whether only some of the images were opened."""
        return bool(self.store and self.store.manifest.class_sizes != self.class_sizes)


@contextmanager
def inspect_source(request: DataRequest, everything: bool = False) -> Iterator[Inspection]:
    """Inspect the requested data. The result's store is there until the block ends.

    Broken images are counted, and not refused. Unless `everything` is set, only a sample of a
    large source is opened.
    """
    request.check()
    with tempfile.TemporaryDirectory() as folder:
        with _collected_warnings() as warnings, open_request(request) as opened:
            dataset, counts = opened.dataset, None
            found = Inspection(
                opened.format, opened.why, dataset.classes, opened.encodings, warnings
            )
            if isinstance(dataset, EncodedDataset) and not everything:
                dataset, counts = _sampled(dataset)
            if not isinstance(dataset, SequenceDataset):
                lenient = request.model_copy(update={"skip_broken": True})
                store = write_store(dataset, lenient, Path(folder, "store"), opened.encodings)
                found.store, found.classes = store, store.manifest.classes
                found.class_sizes = counts or store.manifest.class_sizes
                _measure(found, store)
        yield found


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    messages = list[str]()

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    logger = logging.getLogger(__package__)
    logger.addHandler(handler := Collector())
    propagated, logger.propagate = logger.propagate, False
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagated


def _sampled(dataset: EncodedDataset) -> tuple[EncodedDataset, dict[str, tuple[int, ...]] | None]:
    """The dataset itself if it is small; else a sample, and each whole split's images per class."""
    (train, in_train), (validation, in_validation) = map(
        _sample, (dataset.train, dataset.validation)
    )
    if len(train) + len(validation) == in_train.total() + in_validation.total():
        return replace(dataset, train=train, validation=validation), None
    counts = {
        split: tuple(counted[label] for label in range(len(dataset.classes)))
        for split, counted in zip(SPLITS, (in_train, in_validation), strict=True)
    }
    return replace(dataset, train=train, validation=validation), counts


def _sample(images: Iterable[EncodedImage]) -> tuple[list[EncodedImage], Counter[int]]:
    """The images whose content has the greatest hashes, and the number of all in each class.

    Copies of a file have one hash, so they are sampled together and a leak shows.
    """
    counts, firsts, size = Counter[int](), [], 0
    heap = list[tuple[bytes, int, int, EncodedImage]]()
    for position, image in enumerate(images):
        counts[image.label] += 1
        if counts[image.label] <= _LEAST_OF_A_CLASS and image.label < _CLASSES_KEPT:
            firsts.append(image)
            continue
        key, length = _hash_and_size(image.content)
        heapq.heappush(heap, (key, position, length, image))
        size += length
        while len(heap) > MOST_IMAGES or size > MOST_BYTES:
            size -= heapq.heappop(heap)[2]
    return firsts + [entry[3] for entry in heap], counts


def _hash_and_size(content: bytes | Path) -> tuple[bytes, int]:
    """A hash of the middle of a file, which is quick to read, and the file's size."""
    try:
        if isinstance(content, Path) and not content.is_file():
            raise OSError
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
            file.seek((size := file.seek(0, os.SEEK_END)) // 2)
            return hashlib.sha256(file.read(_BYTES_HASHED)).digest(), size
    except (OSError, ValueError):
        return b"\xff" * 32, 0  # A missing file is always in the sample.


def _measure(found: Inspection, store: Store) -> None:
    for name in SPLITS:
        if not sum(store.manifest.class_sizes[name]):
            continue
        if isinstance(split := store.split(name), LabelledImages):
            _, height, width, channels = split.images.shape
            found.sizes[width, height] += len(split)
            found.grey_images += len(split) * (channels == 1)
            continue
        for row in range(len(split)):
            with Image.open(io.BytesIO(split.take(np.array([row]))["image"][0])) as image:
                found.sizes[image.size] += 1
                found.grey_images += image.mode == "L"
