"""Writing rows into a store, and hashing their content on the way."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from reprotrain.data.rows import SAMPLES, Row, RowDataset
from reprotrain.data.store import Manifest, split_file
from reprotrain.data.writing import in_batches, with_progress
from reprotrain.errors import InputError
from reprotrain.recipes.datasets import Kind
from reprotrain.recipes.plan import DataSummary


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
            table = pa.Table.from_pylist([row.cells | {SAMPLES: row.samples} for row in batch])
            writer = writer or pa.ipc.new_file(file, table.schema)
            writer.write_table(table)
        if writer:
            writer.close()
    return samples
