"""Data whose samples differ in length: one Arrow row for each utterance, word or clip."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reprotrain.data.store import Manifest, Store, split_file
from reprotrain.data.writing import in_batches, with_progress
from reprotrain.errors import InputError
from reprotrain.recipes.datasets import Kind
from reprotrain.recipes.plan import DataSummary

_SAMPLES = "samples"


class Row(NamedTuple):
    # What the row counts for in a batch or an epoch: its frames, its tokens, or 1.
    samples: int
    # Arrays are little-endian, and stored as bytes.
    cells: dict[str, bytes]


@dataclass(frozen=True)
class RowDataset:
    kind: Kind
    train: Iterable[Row]
    validation: Iterable[Row]
    classes: tuple[str, ...] = ()
    feature_count: int | None = None


class Rows:
    """A split in a store. Cells are views into its file."""

    def __init__(self, store: Store, split: str) -> None:
        table = pa.Table.from_batches(store.batches(split))
        self._columns = dict(zip(table.column_names, table.columns, strict=True))
        self.samples: NDArray[np.int64] = table[_SAMPLES].to_numpy()

    def __len__(self) -> int:
        return len(self.samples)

    def cell(self, row: int, column: str) -> bytes:
        return bytes(self._columns[column][int(row)].as_py())

    def array(self, row: int, column: str, dtype: str = "<i4") -> NDArray[Any]:
        return np.frombuffer(self._columns[column][int(row)].as_buffer(), dtype)


def write_rows(folder: Path, dataset: RowDataset) -> Manifest:
    """The content hash is of every cell in order, whatever files they came in."""
    content, samples = hashlib.sha256(), {}
    for name, rows in {"train": dataset.train, "validation": dataset.validation}.items():
        shown = with_progress(rows, f"Preparing {name} data")
        samples[name] = _write_split(split_file(folder, name), shown, content)
        if not samples[name]:
            raise InputError(f"the {name} split is empty")
        content.update(len(samples[name]).to_bytes(8))
    summary = DataSummary(
        name=str(dataset.kind),
        match="none",
        content_hash=content.hexdigest(),
        image_shape=None,
        class_count=len(dataset.classes),
        train_samples=sum(samples["train"]),
        validation_samples=sum(samples["validation"]),
        feature_count=dataset.feature_count,
        longest_word=max(samples["train"]) if dataset.kind is Kind.SPELLING else None,
    )
    return Manifest(summary=summary, classes=dataset.classes, class_sizes={})


def _write_split(path: Path, rows: Iterable[Row], content: "hashlib._Hash") -> list[int]:
    samples: list[int] = []
    writer = None
    with path.open("wb") as file:
        for batch in in_batches(rows, lambda row: sum(map(len, row.cells.values()))):
            for cell in (cell for row in batch for cell in row.cells.values()):
                content.update(len(cell).to_bytes(8) + cell)
            samples += [row.samples for row in batch]
            table = pa.Table.from_pylist([row.cells | {_SAMPLES: row.samples} for row in batch])
            writer = writer or pa.ipc.new_file(file, table.schema)
            writer.write_table(table)
        if writer:
            writer.close()
    return samples
