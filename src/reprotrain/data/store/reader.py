"""Reading a store of prepared data: a manifest, and a memory-mapped Arrow file for each split.

This store holds a dataset. Finished runs have another, in `runs/run_store.py`.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from reprotrain.base.documents import StoredRecord
from reprotrain.data.samples import LabelledImages
from reprotrain.data.store.binary_column import BinaryColumn
from reprotrain.errors import InputError
from reprotrain.recipes.plan import DataSummary

MANIFEST = "manifest.json"
SPLITS = ("train", "validation")
DIGEST_BYTES = 32
SAMPLES_COLUMN = "samples"


class Manifest(StoredRecord):
    """What a store holds: a summary, the class names, and each split's samples per class.

    Equal content gives an equal summary, whatever files it came in.
    """

    summary: DataSummary
    classes: tuple[str, ...]
    class_sizes: dict[str, tuple[int, ...]]
    skipped_images: int = 0
    # Validation images whose pixels are those of a training image. None if they were not counted.
    leaked_images: int | None = None
    # Images that repeat an earlier one of their own split.
    repeated_images: int = 0
    # The number of images that had each correction, such as being turned upright.
    corrected_images: dict[str, int] = Field(default_factory=dict)
    # The values that became black and white, in images of more than 8 bits.
    pixel_range: tuple[float, float] | None = None
    # Each text file of the source that was not read as UTF-8, with its encoding.
    encodings: dict[str, str] = Field(default_factory=dict)

    @property
    def leakage_note(self) -> str | None:
        """A sentence on the validation images that are trained on too, if there are any."""
        leaked, total = self.leaked_images, self.summary.validation_samples
        return leakage_note(leaked, total) if leaked else None


def leakage_note(leaked: int, total: int) -> str:
    """A sentence which says that `leaked` of `total` validation images are trained on too."""
    some = f"all {total:,}" if leaked == total > 1 else f"{leaked:,} of {total:,}"
    return (
        f"{some} validation images {'is' if leaked == 1 else 'are'} also among the training "
        "images, so the score overstates how well the model does on new ones"
    )


def split_file(folder: Path, name: str) -> Path:
    """The Arrow file of the split `name` in a store's folder."""
    return folder / f"{name}.arrow"


class ImageFileSplit:
    """A stored split of image files.

    They are numbered in the order of their digests, so that a source's own order changes no run.
    """

    def __init__(self, batches: Sequence[pa.RecordBatch]) -> None:
        table = pa.Table.from_batches(batches)
        digests = table["digest"].combine_chunks().buffers()[1]
        self._order = np.argsort(np.frombuffer(digests, f"S{DIGEST_BYTES}", len(table)))
        self._images, self._boxes = BinaryColumn(table["image"]), BinaryColumn(table["boxes"])
        self.labels: NDArray[np.int32] = table["label"].to_numpy()[self._order]
        self._table = table

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: NDArray[np.int64]) -> dict[str, Any]:
        """The encoded files, boxes and labels at `indices`, as a batch."""
        rows = self._order[indices]
        images, boxes = self._images.take(rows), self._boxes.take(rows)
        return {"image": images, "boxes": boxes, "label": self.labels[indices]}

    def paths(self) -> list[str] | None:
        """Each image's path within its source. Release 0.1.0 kept none."""
        if "path" not in self._table.column_names:
            return None
        return [os.fsdecode(path) for path in self._table["path"].take(self._order).to_pylist()]


class Store:
    """The prepared data in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.load(folder / MANIFEST)

    def batches(self, split: str) -> list[pa.RecordBatch]:
        """The Arrow record batches of a split: views into its file, which is read on demand."""
        try:
            file = pa.ipc.open_file(pa.memory_map(str(split_file(self.folder, split))))
            return [file.get_batch(number) for number in range(file.num_record_batches)]
        except (OSError, pa.ArrowInvalid) as error:
            raise self._damaged(split, error) from None

    def split(self, name: str) -> LabelledImages | ImageFileSplit:
        """The "train" or "validation" split of images. `SequenceSplit` reads other data."""
        batches, shape = self.batches(name), self.manifest.summary.image_shape
        if shape is None:
            try:
                return ImageFileSplit(batches)
            except pa.ArrowInvalid as error:
                raise self._damaged(name, error) from None
        images = batches[0]["image"].values.to_numpy().reshape(-1, *shape)
        return LabelledImages(images, batches[0]["label"].to_numpy())

    def paths(self, name: str) -> list[str] | None:
        """The path of each image of `split(name)` within its source, in that split's order.

        It is None for arrays of pixels, and for data that release 0.1.0 prepared.
        """
        split = self.split(name)
        return split.paths() if isinstance(split, ImageFileSplit) else None

    def _damaged(self, split: str, error: Exception) -> InputError:
        path = split_file(self.folder, split)
        return InputError(f"{path} is damaged ({error}); delete {self.folder}")


class SequenceSplit:
    """A stored split of utterances, words or clips, with one row for each.

    `samples` holds what each row counts for in a batch: its frames, its tokens, or 1.
    """

    def __init__(self, store: Store, split: str) -> None:
        table = pa.Table.from_batches(store.batches(split))
        self._columns = dict(zip(table.column_names, table.columns, strict=True))
        self.samples: NDArray[np.int64] = table[SAMPLES_COLUMN].to_numpy()

    def __len__(self) -> int:
        return len(self.samples)

    def cell(self, row: int, column: str) -> bytes:
        """A copy of the bytes in one cell."""
        return bytes(self._columns[column][int(row)].as_py())

    def array(self, row: int, column: str, dtype: str = "<i4") -> NDArray[Any]:
        """One cell as a flat array, which is a view into the split's file."""
        return np.frombuffer(self._columns[column][int(row)].as_buffer(), dtype)
