"""Reading a CSV of image paths and labels, with an optional column that names each row's split."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reprotrain.data.request import DataRequest
from reprotrain.data.samples import EncodedDataset
from reprotrain.data.sources.labelled_files import (
    TEST_NAMES,
    TRAIN_NAMES,
    VALIDATION_NAMES,
    LabelledFile,
    dataset_from_files,
    read_class_list,
)
from reprotrain.data.sources.user_files import (
    find_named,
    is_image_name,
    numbered_rows,
    opening_rows,
    read_text,
)
from reprotrain.errors import InputError, unknown_name

# Names of each column, in order of preference, without case, spaces or punctuation.
_PATH_COLUMNS = ("path", "filepath", "imagepath", "file", "filename", "image")
_LABEL_COLUMNS = ("label", "class", "classname", "synset", "category", "target")
_SPLIT_COLUMNS = ("split", "set", "subset")
_ROWS_BEFORE_HEADER = 20


class ImageTableRow(NamedTuple):
    """One row of a table of images. `origin` is its file and line, and `split` may be empty."""

    path: str
    label: str
    origin: str
    split: str


class _TableLayout(NamedTuple):
    """How a table is written: its delimiter, the line of its header, and its columns."""

    delimiter: str
    header_line: int
    # The number of columns.
    width: int
    # Where the path, the label and the split are.
    columns: tuple[int, int, int | None]


def find_tables(path: Path) -> list[Path]:
    """The tables of the source at `path`: none, one, or a training and a validation table."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in (".csv", ".tsv") and path.exists() else []
    if train := find_named([path], (f"{name}.csv" for name in TRAIN_NAMES)):
        validation = find_named([path], (f"{name}.csv" for name in VALIDATION_NAMES))
        test = find_named([path], (f"{name}.csv" for name in TEST_NAMES))
        if test and not validation and _table_layout(test, read_text(test)):
            validation = test
        return [train, validation] if validation else [train]
    return [table] if (table := find_named([path], ["labels.csv"])) else []


def read_tables(tables: list[Path], request: DataRequest) -> EncodedDataset:
    """The dataset that the tables list. A second table holds the validation split.

    Without validation or test rows, `request` says how much of the training data is held out.
    """
    name_groups = (TRAIN_NAMES, VALIDATION_NAMES, TEST_NAMES)
    splits = {name: list[LabelledFile]() for names in name_groups for name in names}
    first_seen: dict[str, str] = {}
    for table, default in zip(tables, (TRAIN_NAMES[0], VALIDATION_NAMES[0]), strict=False):
        for path, label, origin, split in read_table_rows(table):
            if (split := split.lower() or default) not in splits:
                raise InputError(f"{origin}: {unknown_name('split', split, splits)}")
            if (earlier := first_seen.setdefault(path, origin)) != origin:
                raise InputError(f"{origin}: {path} is listed already, in {earlier}")
            splits[split].append(LabelledFile(path, label, origin))
    train, validation, test = (
        [file for name in names for file in splits[name]] for names in name_groups
    )
    if not train:
        raise InputError(f"{tables[0]} lists no training images")
    return dataset_from_files(
        train, validation or test, read_class_list([tables[0].parent]), request
    )


def read_table_rows(table: Path) -> Iterator[ImageTableRow]:
    """The rows of a table, with relative paths resolved from the table's own folder."""
    text, folder = read_text(table), str(table.parent)
    if not (layout := _table_layout(table, text)):
        raise InputError(
            f"{table} needs a header with one of {', '.join(_PATH_COLUMNS)} and one of "
            f"{', '.join(_LABEL_COLUMNS)}, or else just two columns: path and label"
        )
    for line, cells in numbered_rows(table, text, layout.delimiter):
        if line <= layout.header_line:
            continue
        origin = f"{table}, line {line}"
        if any(cells[layout.width :]):
            raise InputError(
                f"{origin}: the row has too many cells; quote one that holds {layout.delimiter!r}"
            )
        path, label, split = (
            cells[column] if column is not None and column < len(cells) else ""
            for column in layout.columns
        )
        if not (path and label):
            raise InputError(f"{origin}: the {'label' if path else 'path'} is missing")
        # Spreadsheets write whole numbers as 3.0, and Windows writes backslashes.
        label = re.sub(r"^(\d+)[.,]0+$", r"\1", label)
        path = os.path.join(folder, path.replace("\\", "/"))  # noqa: PTH118 (Path is slow)
        yield ImageTableRow(path, label, origin, split)


def _table_layout(table: Path, text: str) -> _TableLayout | None:
    """The layout of a table of paths and labels, or None if `text` is no such table."""
    for delimiter, rows in opening_rows(table, text, _ROWS_BEFORE_HEADER):
        for line, cells in rows:
            names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            path, label, split = (
                next((names.index(name) for name in wanted if name in names), None)
                for wanted in (_PATH_COLUMNS, _LABEL_COLUMNS, _SPLIT_COLUMNS)
            )
            if path is not None and label is not None:
                return _TableLayout(delimiter, line, len(cells), (path, label, split))
            if path is not None and split is not None:
                break  # A header without labels, whose splits must not be taken for classes.
            if len(cells) == 2 and is_image_name(cells[0]):
                return _TableLayout(delimiter, line - 1, 2, (0, 1, None))
    return None
