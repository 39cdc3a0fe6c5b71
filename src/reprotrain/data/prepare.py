"""Preparation: read a source, write it into a store, and identify its content."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from reprotrain.base.atomic import replacing_folder
from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError
from reprotrain.base.machine.locks import locked
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.data.download import download
from reprotrain.data.known import KNOWN, known_dataset
from reprotrain.data.recognition import decoded_copy, identified, is_copy
from reprotrain.data.request import NO_DATA, DataRequest
from reprotrain.data.samples import EncodedDataset, PixelDataset, SequenceDataset, SourceDataset
from reprotrain.data.sources.captioned_clips import video_dataset
from reprotrain.data.sources.opening import (
    READERS_VERSION,
    OpenedSource,
    open_source,
    request_stamp,
)
from reprotrain.data.sources.packed.numpy_arrays import dataset_from_arrays
from reprotrain.data.sources.synthetic import moving_shapes, noise_dataset
from reprotrain.data.splits.leaked_images import StoredSplit, leaked_images
from reprotrain.data.store.file_writer import write_image_files
from reprotrain.data.store.reader import HELD_OUT_VALIDATION, MANIFEST, Manifest, Store, split_file
from reprotrain.data.store.writer import pixels_hash, write_pixels, write_sequences
from reprotrain.recipes.datasets import DataSummary

logger = logging.getLogger(__name__)

_EMPTY = DataSummary(
    name="none",
    match="none",
    content_hash=None,
    image_shape=None,
    class_count=0,
    train_samples=0,
    validation_samples=0,
)


def prepare(request: DataRequest, folder: Path) -> Store:
    """Write the prepared data to `folder`, which stays as it was if the source is bad."""
    request.check()
    if request == NO_DATA:
        with replacing_folder(folder) as partial:
            Manifest(summary=_EMPTY, classes=(), class_sizes={}).save(partial / MANIFEST)
        return Store(folder)
    with open_request(request) as opened:
        return write_store(opened.dataset, request, folder, opened.encodings)


def prepare_cached(request: DataRequest) -> Store:
    """Prepare into the user's cache, once for each state of a source."""
    request.check()
    return _cached(request_stamp(request), lambda folder: prepare(request, folder))


def prepare_arrays(
    train: tuple[ArrayLike, ArrayLike],
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    classes: Sequence[str] | None = None,
    validation_share: float | None = None,
    split_seed: int = 0,
) -> Store:
    """Prepare images and labels from NumPy arrays into the user's cache, once for each content.

    The content hash is that of the same pixels in IDX or CIFAR files, so a known dataset is
    recognised here too.

    Args:
        train: Images and their labels. Images are uint8, of shape (N, H, W), (N, H, W, 1) or
            (N, H, W, 3). Labels are class numbers from 0 or class names, of shape (N,) or (N, 1).
        validation: The same for validation. Without it, a share of `train` is held out.
        classes: The class names in order. By default they are the labels' own, sorted.
        validation_share: The share of each class to hold out; 0.1 by default.
        split_seed: The seed that chooses the held-out images.

    Example:
        train, test = keras.datasets.fashion_mnist.load_data()
        store = prepare_arrays(train, test)
    """
    split = {"validation_share": validation_share, "split_seed": split_seed}
    request = DataRequest.parse(split, "the arrays")
    dataset = dataset_from_arrays(train, validation, classes, request)
    key = digest([pixels_hash(dataset), dataset.classes, READERS_VERSION])
    return _cached(key, lambda folder: write_store(dataset, request, folder))


def find_stores(summary: DataSummary, folders: Iterable[Path] = ()) -> Iterator[Store]:
    """Yield each store that holds this data, from `folders` of stores and then from the cache.

    A store that is damaged, or that a newer release wrote, is passed over.
    """
    for folder in (*folders, _cached_stores()):
        for manifest in sorted(folder.glob(f"[!.]*/{MANIFEST}")):
            with suppress(InputError):
                if (store := Store(manifest.parent)).manifest.summary.holds(summary):
                    yield store


def find_cached(summary: DataSummary) -> Store:
    """The data that a plan was made for, from the cache or else by its name."""
    if store := next(find_stores(summary), None):
        return store
    if summary.match == "none":
        raise InputError("the run's data is not in the cache; give --data-dir")
    generated = summary.match == "generated"
    return prepare_cached(DataRequest(dataset=summary.name, generated_data=generated))


def describe(request: DataRequest) -> DataSummary:
    """The summary of the requested data, which is prepared first unless it is a known dataset."""
    request.check()
    if request.generated_data or request.path:
        return prepare_cached(request).manifest.summary
    return _EMPTY if request == NO_DATA else known_dataset(request.dataset or "").summary


def _cached_stores() -> Path:
    return cache_folder() / "prepared"


def _cached(key: str, write: Callable[[Path], Store]) -> Store:
    """The store that the user's cache holds under `key`, which `write` makes if it is missing."""
    folder = _cached_stores() / key[:16]
    if (folder / MANIFEST).is_file():
        return _with_warning(Store(folder))
    with locked(folder.with_name(f".{folder.name}.lock")):  # A job's workers all come at once.
        return Store(folder) if (folder / MANIFEST).is_file() else write(folder)


def write_store(
    dataset: SourceDataset,
    request: DataRequest,
    folder: Path,
    encodings: dict[str, str] | None = None,
) -> Store:
    """Write a dataset to `folder`. `encodings` has those of its text files that are not UTF-8."""
    with replacing_folder(folder) as partial:
        manifest = _written(dataset, request, partial)
        manifest = manifest.model_copy(update={"encodings": encodings or {}})
        if request.generated_data:  # Its one example stands in for both splits.
            manifest = manifest.model_copy(update={"leaked_images": None})
        elif not isinstance(dataset, SequenceDataset):
            is_ours = isinstance(dataset, EncodedDataset) and bool(dataset.hold_out)
            manifest = _with_related_images(Store(partial, manifest), is_ours)
        manifest.save(partial / MANIFEST)
    return _with_warning(Store(folder))


def _written(dataset: SourceDataset, request: DataRequest, folder: Path) -> Manifest:
    """Write a dataset's splits. Image files that encode a known dataset become its pixels."""
    copy_of = None
    if isinstance(dataset, PixelDataset):
        manifest, asked_for = write_pixels(folder, dataset), KNOWN.get(request.dataset or "")
        is_other = asked_for and asked_for.content_hash != manifest.summary.content_hash
        copy_of = asked_for if asked_for and is_other and is_copy(dataset, asked_for) else None
    elif isinstance(dataset, SequenceDataset):
        manifest = write_sequences(folder, dataset)
    else:
        dataset = replace(dataset, upright=False) if _is_imagenet(dataset) else dataset
        manifest = write_image_files(folder, dataset, request.skip_broken, request.window)
        if decoded := decoded_copy(Store(folder, manifest)):
            copy_of, manifest = decoded[0], write_pixels(folder, decoded[1])
            split_file(folder, "test").unlink(missing_ok=True)
    named = {"split_names": _split_names(dataset, manifest), "group_column": dataset.group_column}
    return identified(manifest.model_copy(update=named), request, copy_of)


def _split_names(dataset: SourceDataset, manifest: Manifest) -> dict[str, str]:
    train, validation, test = dataset.names
    if not validation:  # Where nothing is left to train on, a whole split is scored.
        validation = HELD_OUT_VALIDATION if manifest.summary.train_samples else train
    names = {"train": train, "validation": validation, "test": manifest.summary.test_hash and test}
    return {split: name for split, name in names.items() if name}


def _with_related_images(store: Store, is_held_out: bool) -> Manifest:
    """A store's manifest with the hash of its groups, and all the leakage in a user's own split.

    A split that we held out has no near-copies in training, unless it has exact ones too.
    """
    manifest, data = store.manifest, store.manifest.summary
    groups = [store.split(name).groups for name, n in manifest.class_sizes.items() if sum(n)]
    if any(names is not None for names in groups):
        groups_hash = digest([None if names is None else names.tolist() for names in groups])
        data = data.model_copy(update={"groups_hash": groups_hash})
    exact = leaked = manifest.leaked_images or 0
    if data.train_samples and not store.is_published and (exact or not is_held_out):
        scored, trained = StoredSplit(store, "validation"), np.arange(data.train_samples)
        leaked = int(leaked_images(scored, store, trained, exact=False).sum())
    found = {"summary": data, "leaked_images": leaked, "related_images": leaked - exact}
    return manifest.model_copy(update=found)


def _is_imagenet(dataset: EncodedDataset) -> bool:
    """Whether a dataset has ImageNet's numbers of classes and of validation images."""
    known, images = KNOWN["imagenet"], dataset.validation
    count = len(images) if isinstance(images, Sized) else None
    return (len(dataset.classes), count) == (known.class_count, known.validation_samples)


def _with_warning(store: Store) -> Store:
    if note := store.manifest.leakage_note:
        logger.warning("%s", note)
    return store


@contextmanager
def open_request(request: DataRequest) -> Iterator[OpenedSource]:
    """The requested dataset, from its source or else as a known one. It lasts for the block."""
    known = None if request.path else known_dataset(request.dataset or "")
    if known and request.generated_data:
        yield OpenedSource(noise_dataset(known), "generated", "generated_data is set", {})
    elif known and known.drawn:
        counts = {"train": known.train_samples, "validation": known.validation_samples}
        train, validation = (moving_shapes(*split) for split in counts.items())
        yield OpenedSource(video_dataset(train, validation), "drawn", "it is drawn", {})
    else:
        path = (known.embedded or download(known)) if known else request.path
        with open_source(Path(path or ""), request) as opened:
            yield opened
