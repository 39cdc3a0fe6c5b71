"""Inspecting a source: how it is read, and what preparing finds in it or in a sample of it."""

import heapq
import io
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from reprotrain.base.console import held_warnings
from reprotrain.data.contact_sheet import MOST_CLASSES
from reprotrain.data.prepare import open_request, write_store
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import EncodedDataset, EncodedImage, LabelledImages, SequenceDataset
from reprotrain.data.splits.near_copies import (
    FINGERPRINT_BYTES,
    Fingerprints,
    as_fingerprints,
    count_copies,
    fingerprint_of,
)
from reprotrain.data.store.reader import SPLITS, Store, leakage_note

# A split of more images or bytes than this is sampled.
MOST_IMAGES, MOST_BYTES = 2000, 2**26
# Each class has at least this many images in a sample, so that the contact sheet shows it.
_LEAST_OF_A_CLASS = 4
_BYTES_HASHED = 2**10


@dataclass
class Inspection:
    """How a source is read, and what it holds."""

    format: str
    why: str
    classes: tuple[str, ...]
    encodings: dict[str, str]
    # What preparing would warn of.
    warnings: list[str] = field(default_factory=list)
    # The images that were opened, as prepared data. None for speech, spelling and video.
    store: Store | None = None
    # What the source calls each split that is read.
    split_names: dict[str, str] = field(default_factory=dict)
    # Each split's images per class, whether they were opened or not.
    class_sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # Validation images that are trained on too, and images that repeat one of their own split.
    # Those that were not opened count if their files are equal.
    leaked_images: int = 0
    repeated_images: int = 0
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
        with held_warnings() as warnings, open_request(request) as opened:
            dataset = opened.dataset
            found = Inspection(opened.format, opened.why, dataset.classes, opened.encodings)
            if isinstance(dataset, EncodedDataset) and not everything:
                dataset = _sampled(dataset, found)
            if isinstance(dataset, SequenceDataset):
                found.split_names = {s: n for s in SPLITS if (n := getattr(dataset.names, s))}
            else:
                lenient = request.model_copy(update={"skip_broken": True})
                found.store = write_store(dataset, lenient, Path(folder, "store"), opened.encodings)
        found.warnings = [record.getMessage() for record in warnings]
        if found.store:
            _measure(found, found.store)
        yield found


class _Sample:
    """Some of a split's images, chosen by a hash of their content, and a tally of all of them."""

    def __init__(self, images: Iterable[EncodedImage]) -> None:
        self.counts, self.images = Counter[int](), list[EncodedImage]()
        self.groups = Counter[str]()
        # A hash of each image's middle, with its file or else a hash of the whole.
        self._marks = list[tuple[bytes, Path | bytes]]()
        heap, size = list[tuple[bytes, int, int, EncodedImage]](), 0
        for position, image in enumerate(images):
            key, length = _middle_hash_and_size(content := image.content)
            if length:
                self._marks.append(
                    (key, content if isinstance(content, Path) else fingerprint_of(content))
                )
            self.counts[image.label] += 1
            self.groups.update([image.group] if image.group else [])
            if self.counts[image.label] <= _LEAST_OF_A_CLASS and image.label < MOST_CLASSES:
                self.images.append(image)
                continue
            heapq.heappush(heap, (key, position, length, image))
            size += length
            while len(heap) > MOST_IMAGES or size > MOST_BYTES:
                size -= heapq.heappop(heap)[2]
        self.images += [entry[3] for entry in heap]
        self.keys = Counter(key for key, _ in self._marks)

    def suspects(self, keys: Counter[bytes]) -> Fingerprints:
        """The hash of each whole file whose middle is that of another, by the tally `keys`."""
        wholes = (whole for key, whole in self._marks if keys[key] > 1)
        hashes = (fingerprint_of(w.read_bytes()) if isinstance(w, Path) else w for w in wholes)
        return as_fingerprints(b"".join(hashes))


def _sampled(dataset: EncodedDataset, found: Inspection) -> EncodedDataset:
    """A sample of a large dataset, whose counts as a whole go into `found`."""
    train, validation, test = samples = [
        _Sample(images) for images in (dataset.train, dataset.validation, dataset.test or ())
    ]
    if any(len(sample.images) < sample.counts.total() for sample in samples):
        for split, sample in zip((*SPLITS, "test"), samples, strict=True):
            if split in SPLITS or sample.counts:
                counts = (sample.counts[n] for n in range(len(dataset.classes)))
                found.class_sizes[split] = tuple(counts)
        keys = train.keys + validation.keys
        copies = [sample.suspects(keys) for sample in (train, validation)]
        if dataset.hold_out:  # Our own split will keep them together.
            copies = [np.concatenate(copies), copies[0][:0]]
        found.leaked_images, found.repeated_images = count_copies(*copies)
        if not dataset.hold_out:
            shared = sum(validation.groups[group] for group in train.groups)
            found.leaked_images = max(found.leaked_images, shared)
    return replace(dataset, train=train.images, validation=validation.images, test=test.images)


def _middle_hash_and_size(content: bytes | Path) -> tuple[bytes, int]:
    """A hash of the middle of a file, which is quick to read, and the file's size."""
    with suppress(OSError, ValueError):
        if isinstance(content, bytes) or content.is_file():
            with (
                io.BytesIO(content) if isinstance(content, bytes) else content.open("rb", 0) as file
            ):
                file.seek((size := file.seek(0, os.SEEK_END)) // 2)
                return fingerprint_of(b"%d %b" % (size, file.read(_BYTES_HASHED))), size
    return b"\xff" * FINGERPRINT_BYTES, 0  # A missing file is always in the sample.


def _measure(found: Inspection, store: Store) -> None:
    manifest = store.manifest
    found.classes, found.class_sizes = manifest.classes, found.class_sizes or manifest.class_sizes
    found.split_names = {s: name for s in found.class_sizes if (name := store.split_name(s))}
    found.repeated_images = max(found.repeated_images, manifest.repeated_images)
    found.leaked_images = max(found.leaked_images, manifest.leaked_images or 0)
    if found.is_sampled:  # Preparing has warned of the sample's counts, and not the source's.
        found.warnings = [
            text
            for text in found.warnings
            if text != manifest.leakage_note and not text.startswith("to keep ")
        ]
        if found.leaked_images:
            found.warnings.append(
                leakage_note(found.leaked_images, sum(found.class_sizes["validation"]))
            )
    for name, sizes in manifest.class_sizes.items():
        if not sum(sizes):
            continue
        if isinstance(split := store.split(name), LabelledImages):
            _, height, width, channels = split.images.shape
            found.sizes[width, height] += len(split)
            found.grey_images += len(split) * (channels == 1)
            continue
        for content in split.cells("image"):
            with Image.open(io.BytesIO(content)) as image:
                found.sizes[image.size] += 1
                found.grey_images += image.mode == "L"
