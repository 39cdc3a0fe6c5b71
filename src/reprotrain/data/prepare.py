"""Preparation: read a source, write it into a store, and identify its content."""

import fcntl
from pathlib import Path

from reprotrain.base.atomic import replacing_folder
from reprotrain.data.download import cache_folder, download
from reprotrain.data.known import KNOWN, known_dataset
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import PixelDataset, SequenceDataset, SourceDataset
from reprotrain.data.sources.captioned_clips import video_dataset
from reprotrain.data.sources.registry import read_source, request_stamp
from reprotrain.data.sources.synthetic import moving_shapes, noise_dataset
from reprotrain.data.store.reader import MANIFEST, Manifest, Store
from reprotrain.data.store.writer import write_image_files, write_pixels, write_sequences
from reprotrain.errors import InputError
from reprotrain.recipes.datasets import DataKind
from reprotrain.recipes.plan import DataSummary


def prepare(request: DataRequest, folder: Path) -> Store:
    """Write the prepared data to `folder`, which stays as it was if the source is bad."""
    request.check()
    dataset = _read(request)
    with replacing_folder(folder) as partial:
        if isinstance(dataset, PixelDataset):
            manifest = write_pixels(partial, dataset)
        elif isinstance(dataset, SequenceDataset):
            manifest = write_sequences(partial, dataset)
        else:
            manifest = write_image_files(partial, dataset, request.skip_broken)
        _identified(manifest, request).save(partial / MANIFEST)
    return Store(folder)


def prepare_cached(request: DataRequest) -> Store:
    """Prepare into the user's cache, once for each state of a source."""
    request.check()
    folder = cache_folder() / "prepared" / request_stamp(request)[:16]
    if (folder / MANIFEST).is_file():
        return Store(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # A job's workers all get here at once.
        return Store(folder) if (folder / MANIFEST).is_file() else prepare(request, folder)


def find_cached(summary: DataSummary) -> Store:
    """The data that a plan was made for, from the cache or else by its name."""
    for manifest in sorted(cache_folder().glob(f"prepared/[!.]*/{MANIFEST}")):
        store = Store(manifest.parent)
        if store.manifest.summary == summary:
            return store
    if summary.match == "none":
        raise InputError("the run's data is not in the cache; give --data-dir")
    generated = summary.match == "generated"
    return prepare_cached(DataRequest(dataset=summary.name, generated_data=generated))


def describe(request: DataRequest) -> DataSummary:
    """The data's summary. A known dataset needs no files for that."""
    request.check()
    if request.generated_data or request.path:
        return prepare_cached(request).manifest.summary
    return known_dataset(request.dataset or "").summary


def _read(request: DataRequest) -> SourceDataset:
    if request.path:
        return read_source(request.path, request)
    known = known_dataset(request.dataset or "")
    if request.generated_data:
        return noise_dataset(known)
    if known.drawn:
        counts = {"train": known.train_samples, "validation": known.validation_samples}
        train, validation = (moving_shapes(*split) for split in counts.items())
        return video_dataset(train, validation, lax=False)
    return read_source(known.embedded or download(known), request)


def _identified(manifest: Manifest, request: DataRequest) -> Manifest:
    """Name the data by its content. File names prove nothing: MNIST's are Fashion-MNIST's."""
    found, like = manifest.summary, KNOWN.get(request.dataset or "")
    hashed = {"content_hash": found.content_hash}
    if like and request.generated_data:
        stand_in = hashed | {"match": "generated", "validation_samples": 1}
        return manifest.model_copy(update={"summary": like.summary.model_copy(update=stand_in)})
    for known in (known for known in KNOWN.values() if known.summary.kind is found.kind):
        reference = known.summary.model_copy(update=hashed)
        if not found.train_samples:  # A validation set alone can be recognised too.
            reference = reference.model_copy(update={"train_samples": 0})
        same_counts = reference.model_copy(update={"name": found.name, "match": "none"}) == found
        same_sizes = known.class_sizes and known.class_sizes.items() <= manifest.class_sizes.items()
        # Other kinds have no sizes of classes. Their totals decide, for the name that is asked for.
        by_totals = known is like and found.kind is not DataKind.IMAGES and not known.content_hash
        if same_counts and (same_sizes or by_totals or known.content_hash == found.content_hash):
            classes = known.classes or manifest.classes
            return manifest.model_copy(update={"summary": reference, "classes": classes})
    # Other content keeps the name that was asked for, if it has that dataset's form. Graphcore's
    # command lines say `imagenet` for any image files.
    same_shape = like and (like.summary.kind, like.image_shape) == (found.kind, found.image_shape)
    if like and same_shape and (like.class_count == found.class_count or not like.image_shape):
        return manifest.model_copy(update={"summary": found.model_copy(update={"name": like.name})})
    return manifest
