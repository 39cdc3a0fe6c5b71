"""Prepared data: a manifest, and one memory-mapped Arrow IPC file for each split."""

import math
from pathlib import Path

import numpy as np
import pyarrow as pa

from reprotrain.atomic import replacing_folder
from reprotrain.data.images import ImageDataset, LabelledImages
from reprotrain.documents import StoredRecord
from reprotrain.errors import InputError
from reprotrain.recipes.plan import DataSummary

MANIFEST = "manifest.json"


class Manifest(StoredRecord):
    """Holds nothing about the source's files, so equal content gives an equal manifest."""

    summary: DataSummary
    classes: tuple[str, ...]
    class_sizes: dict[str, tuple[int, ...]]


def write_store(folder: Path, dataset: ImageDataset, summary: DataSummary) -> None:
    splits = {"train": dataset.train, "validation": dataset.validation}
    sizes = {
        name: tuple(np.bincount(split.labels, minlength=summary.class_count).tolist())
        for name, split in splits.items()
    }
    with replacing_folder(folder) as partial:
        for name, split in splits.items():
            pixels = pa.FixedSizeListArray.from_arrays(
                split.images.reshape(-1), math.prod(summary.image_shape)
            )
            table = pa.table({"image": pixels, "label": split.labels})
            with pa.ipc.new_file(str(partial / f"{name}.arrow"), table.schema) as writer:
                writer.write_table(table)
        Manifest(summary=summary, classes=dataset.classes, class_sizes=sizes).save(
            partial / MANIFEST
        )


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.load(folder / MANIFEST)

    def split(self, name: str) -> LabelledImages:
        """Views into the file, which is read as samples are asked for."""
        path = self.folder / f"{name}.arrow"
        try:
            batch = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(f"{path} is damaged ({error}); delete {self.folder}") from None
        images = batch["image"].values.to_numpy().reshape(-1, *self.manifest.summary.image_shape)
        return LabelledImages(images, batch["label"].to_numpy())
