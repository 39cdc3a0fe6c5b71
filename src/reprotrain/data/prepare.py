"""Preparation: recognise a source, read it, identify its content and store it."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from reprotrain.data.cifar import CIFAR_10, CIFAR_100
from reprotrain.data.download import cache_folder, download
from reprotrain.data.generated import generate
from reprotrain.data.idx import IdxReader
from reprotrain.data.images import ImageDataset
from reprotrain.data.known import CUSTOM, KNOWN, KnownDataset, known_dataset
from reprotrain.data.request import DataRequest
from reprotrain.data.source import SourceFiles
from reprotrain.data.store import MANIFEST, Store, write_store
from reprotrain.errors import InputError
from reprotrain.recipes.plan import DataSummary


class Reader(Protocol):
    @property
    def files(self) -> tuple[str, ...]:
        """Every name that it may read. The first one marks a source as being of its format."""

    def read(self, source: SourceFiles) -> ImageDataset: ...


READERS: dict[str, Reader] = {"cifar-10": CIFAR_10, "cifar-100": CIFAR_100, "idx": IdxReader()}


def prepare(request: DataRequest, folder: Path) -> Store:
    """Write the prepared data to `folder`, which stays as it was if the source is bad."""
    write_store(folder, *_load(request))
    return Store(folder)


def prepare_cached(request: DataRequest) -> Store:
    """Prepare into the user's cache, once for each state of a source."""
    request.check()
    folder = cache_folder() / "prepared" / request.stamp()[:16]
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
    return reference_summary(known_dataset(request.dataset or ""))


def reference_summary(known: KnownDataset) -> DataSummary:
    return DataSummary(
        name=known.name,
        match="hash" if known.content_hash else "counts",
        content_hash=known.content_hash,
        image_shape=known.image_shape,
        class_count=known.class_count,
        train_samples=known.train_samples,
        validation_samples=known.validation_samples,
    )


def _load(request: DataRequest) -> tuple[ImageDataset, DataSummary]:
    request.check()
    if request.path:
        return _identify(_read(request.path, request.dataset), request.dataset)
    known = known_dataset(request.dataset or "")
    if not request.generated_data:
        return _identify(_read(known.embedded or download(known), known.name), known.name)
    dataset = generate(known)
    stand_in = {"match": "generated", "content_hash": dataset.content_hash()}
    return dataset, reference_summary(known).model_copy(update=stand_in | {"validation_samples": 1})


def _read(path: Path, expected: str | None) -> ImageDataset:
    source = SourceFiles(path, {name for reader in READERS.values() for name in reader.files})
    present = [name for name, reader in READERS.items() if reader.files[0] in source]
    if not present:
        markers = ", ".join(f"{reader.files[0]} ({name})" for name, reader in READERS.items())
        raise InputError(f"{path} holds no data that reprotrain reads; looked for {markers}")
    if len(present) > 1 and expected not in present:
        raise InputError(f"{path} holds {' and '.join(present)} data; point data_dir at one")
    return READERS[expected if expected in present else present[0]].read(source)


def _identify(dataset: ImageDataset, expected: str | None) -> tuple[ImageDataset, DataSummary]:
    """Name the data by its content. File names prove nothing: MNIST's are Fashion-MNIST's."""
    content_hash = dataset.content_hash()
    class_sizes = tuple(np.bincount(dataset.train.labels).tolist())
    summary = DataSummary(
        name=CUSTOM,
        match="none",
        content_hash=content_hash,
        image_shape=dataset.image_shape,
        class_count=len(dataset.classes),
        train_samples=len(dataset.train),
        validation_samples=len(dataset.validation),
    )
    for known in KNOWN.values():
        reference = reference_summary(known).model_copy(update={"content_hash": content_hash})
        same_counts = reference.model_copy(update={"name": CUSTOM, "match": "none"}) == summary
        if same_counts and (known.content_hash == content_hash or known.class_sizes == class_sizes):
            return replace(dataset, classes=known.classes or dataset.classes), reference
    like = KNOWN.get(expected or "")
    if like and (like.image_shape, like.class_count) == (summary.image_shape, summary.class_count):
        return dataset, summary.model_copy(update={"name": like.name})
    return dataset, summary
