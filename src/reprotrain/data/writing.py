"""Writing a dataset's splits into a store, and hashing their content on the way."""

import hashlib
import logging
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
from PIL.Image import DecompressionBombWarning
from rich.console import Console
from rich.progress import track

from reprotrain.data.checking import Broken, check_image
from reprotrain.data.images import EncodedDataset, PixelDataset
from reprotrain.data.parallel import in_parallel
from reprotrain.data.store import DIGEST_BYTES, Manifest, split_file
from reprotrain.errors import InputError
from reprotrain.recipes.datasets import OWN_IMAGES, OWN_PIXELS
from reprotrain.recipes.plan import DataSummary

T = TypeVar("T")
logger = logging.getLogger(__name__)

_BYTES_PER_BATCH = 2**23
_SECONDS_BETWEEN_LINES = 5
_ENCODED = pa.schema(
    {
        "image": pa.binary(),
        "label": pa.int32(),
        "boxes": pa.binary(),
        "digest": pa.binary(DIGEST_BYTES),
    }
)


def write_pixels(folder: Path, dataset: PixelDataset) -> Manifest:
    """The content hash is of shapes, labels and pixels in order, whatever files they came in."""
    content, sizes = hashlib.sha256(), {}
    _, height, width, channels = dataset.train.images.shape
    for name, split in {"train": dataset.train, "validation": dataset.validation}.items():
        flat = np.ascontiguousarray(split.images).reshape(-1)
        content.update(np.array(split.images.shape, dtype="<i8").data)
        content.update(split.labels.astype("<i4").data)
        content.update(flat.data)
        sizes[name] = np.bincount(split.labels, minlength=len(dataset.classes)).tolist()
        pixels = pa.FixedSizeListArray.from_arrays(flat, math.prod(split.images.shape[1:]))
        table = pa.table({"image": pixels, "label": split.labels})
        with pa.ipc.new_file(str(split_file(folder, name)), table.schema) as writer:
            writer.write_table(table)
    return _manifest(dataset.classes, sizes, content.hexdigest(), (height, width, channels))


def write_encoded(folder: Path, dataset: EncodedDataset, skip_broken: bool) -> Manifest:
    """The content hash is of each split's sorted digests, so names and order do not count."""
    content, sizes, skipped = hashlib.sha256(), {}, list[Broken]()
    for name, images in {"train": dataset.train, "validation": dataset.validation}.items():
        digests, sizes[name] = [], [0] * len(dataset.classes)
        checked = in_parallel(check_image, with_progress(images, f"Preparing {name} images"))
        whole = unbroken(checked, skipped if skip_broken else None)
        with (
            pa.ipc.new_file(str(split_file(folder, name)), _ENCODED) as writer,
            # Such an image is over our own limit too, and is refused in our words.
            warnings.catch_warnings(action="ignore", category=DecompressionBombWarning),
        ):
            for batch in in_batches(whole, lambda image: len(image.image)):
                writer.write_batch(pa.record_batch(list(zip(*batch, strict=True)), _ENCODED))
                for image in batch:
                    digests.append(image.digest)
                    sizes[name][image.label] += 1
        if not digests and (name == "validation" or images):
            raise InputError(f"the {name} split has no readable image")
        content.update(len(digests).to_bytes(8) + b"".join(sorted(digests)))
    manifest = _manifest(dataset.classes, sizes, content.hexdigest(), image_shape=None)
    if skipped:
        logger.warning("skipped %d broken images in all", len(skipped))
    return manifest.model_copy(update={"skipped_images": len(skipped)})


def unbroken(results: Iterable[T | Broken], skipped: list[Broken] | None) -> Iterator[T]:
    """Without a list to leave them in, the first broken one is an error."""
    for result in results:
        if not isinstance(result, Broken):
            yield result
        elif skipped is None:
            raise InputError(f"{result.problem}. Mend it, or set skip_broken (--skip-broken)")
        else:
            logger.warning("skipped: %s", result.problem)
            skipped.append(result)


def in_batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= _BYTES_PER_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def with_progress(items: Iterable[T], title: str) -> Iterator[T]:
    """On standard error, since `plan --json` may prepare data too."""
    total = len(items) if isinstance(items, Sized) else None
    if sys.stderr.isatty():
        yield from track(items, title, total, console=Console(stderr=True), transient=True)
        return
    shown = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            print(f"{title}: {done:,}{f' of {total:,}' if total else ''}", file=sys.stderr)
            shown = time.monotonic()
        yield item


def _manifest(
    classes: tuple[str, ...],
    sizes: dict[str, list[int]],
    content_hash: str,
    image_shape: tuple[int, int, int] | None,
) -> Manifest:
    summary = DataSummary(
        name=OWN_PIXELS if image_shape else OWN_IMAGES,
        match="none",
        content_hash=content_hash,
        image_shape=image_shape,
        class_count=len(classes),
        train_samples=sum(sizes["train"]),
        validation_samples=sum(sizes["validation"]),
    )
    class_sizes = {name: tuple(counts) for name, counts in sizes.items()}
    return Manifest(summary=summary, classes=classes, class_sizes=class_sizes)
