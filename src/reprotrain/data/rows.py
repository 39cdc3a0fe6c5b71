"""Data whose samples differ in length: one Arrow row for each utterance, word or clip."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reprotrain.data.store import Store
from reprotrain.recipes.datasets import Kind

SAMPLES = "samples"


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
        self.samples: NDArray[np.int64] = table[SAMPLES].to_numpy()

    def __len__(self) -> int:
        return len(self.samples)

    def cell(self, row: int, column: str) -> bytes:
        return bytes(self._columns[column][int(row)].as_py())

    def array(self, row: int, column: str, dtype: str = "<i4") -> NDArray[Any]:
        return np.frombuffer(self._columns[column][int(row)].as_buffer(), dtype)
