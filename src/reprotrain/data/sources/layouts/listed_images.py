"""Reading a source by its tables and lists, and weighing them against its folders.

Each list may give labels, splits or both. What the lists leave unsaid comes from the folders or
the files' names. Where two of them disagree, the source is refused.
"""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from reprotrain.data.request import DataRequest
from reprotrain.data.samples import EncodedDataset
from reprotrain.data.sources.class_names import CLASS_LISTS, classes_of, is_number, likeness
from reprotrain.data.sources.labelled_files import LabelledFile, LabelledSplits
from reprotrain.data.sources.layouts.class_folders import label_by_folder
from reprotrain.data.sources.layouts.file_names import label_by_name
from reprotrain.data.sources.layouts.image_index import ImageIndex
from reprotrain.data.sources.layouts.image_table import (
    ImageTable,
    ImageTableRow,
    has_usual_name,
    speaks_of_labels,
)
from reprotrain.data.sources.layouts.label_files import read_lists, refuse_unused_lists
from reprotrain.data.sources.layouts.split_folders import find_split_folders
from reprotrain.data.sources.reading import NoFitError, Reading, Source
from reprotrain.data.sources.split_names import TRAIN
from reprotrain.data.sources.unpacking import ARCHIVE_SUFFIXES
from reprotrain.errors import InputError, quoted

_Rows = dict[str, ImageTableRow]


def find_listed_images(source: Source) -> Reading | None:
    """The reading of a source by its lists, or None if it has none that add to its folders."""
    return found.reading(source) if (found := label_by_lists(source)) else None


def find_tables(path: Path) -> list[Path]:
    """The tables and lists that give the labels or the splits of the source at `path`."""
    source = Source(path, DataRequest())
    return [table.path for table in read_lists(source, ImageIndex(source))]


def read_tables(tables: list[Path], request: DataRequest) -> EncodedDataset:
    """The dataset that these tables list, which lie in one folder."""
    named = request.model_copy(update={"label_files": tuple(table.name for table in tables)})
    source = Source(tables[0].parent if tables[1:] else tables[0], named)
    if not (found := label_by_lists(source)):
        raise InputError(f"{tables[0]} lists no images")
    return found.dataset(source)


def label_by_lists(source: Source) -> LabelledSplits | None:
    """The images of a source with the labels and splits of its lists, unless those add nothing."""
    request, index = source.request, ImageIndex(source)
    is_asked_for = bool(
        request.format
        or request.label_files
        or request.label_column
        or request.image_column
        or request.split_column
        or request.image_folder
    )
    lists = [file for file in source.other_files if file.name.lower() not in CLASS_LISTS]
    if not (lists or is_asked_for):
        return None
    unlisted = _without_lists(source)
    has_usual_table = any(has_usual_name(file) and file.parent == source.root for file in lists)
    if unlisted and unlisted.lists and not (is_asked_for or has_usual_table):
        return None  # ImageNet's layout, whose label file belongs to the reading of its folders.
    try:
        tables = read_lists(source, index)
    except InputError as error:
        if is_asked_for or not unlisted:
            raise
        raise InputError(
            f"{error}. Or set format: {unlisted.format}, since {unlisted.why}"
        ) from None
    if not tables:
        refuse_unused_lists(source, index, unlisted)
        return None
    listed = (row.path for table in tables for row in table.rows)
    if source.files_ending(*ARCHIVE_SUFFIXES) and not any(map(os.path.exists, listed)):
        raise NoFitError(f"none of the images that {tables[0].path} lists is there")
    found = _combined(tables, unlisted, source, index, is_asked_for)
    if unlisted and not (is_asked_for or has_usual_table) and _is_same(found, unlisted):
        return None
    return found


def _without_lists(source: Source) -> LabelledSplits | None:
    """The source's reading by its folders or else its files' names, if either fits."""
    source = source.with_settings(format=None)
    if not source.request.label_pattern:
        with suppress(NoFitError):
            return label_by_folder(source, need_validation=False)
    with suppress(NoFitError):
        return label_by_name(source)
    return None


def _claims(tables: list[ImageTable], source: Source) -> tuple[_Rows, _Rows]:
    """The row that gives each image its label, and the row that gives it its split."""
    labels, splits = _Rows(), _Rows()
    for table in tables:
        own = dict[str, str]()
        for row in table.rows:
            label = labels.setdefault(row.path, row) if row.label else row
            split = splits.setdefault(row.path, row) if row.split else row
            first = own.setdefault(row.path, row.origin)
            if first != row.origin:
                raise InputError(
                    f"{row.origin}: {row.path} is listed already, in {first}. An image can have "
                    "one label and one split"
                )
            differs = label.label != row.label and likeness(label.label) != likeness(row.label)
            if differs or split.split != row.split:
                raise InputError(
                    f"{row.origin}: {row.path} is listed already, with another "
                    f"{'label' if differs else 'split'}, in {(label if differs else split).origin}"
                    f". Set label_files to those that are meant of "
                    f"{source.listed(table.path for table in tables)}"
                )
    return labels, splits


def _combined(
    tables: list[ImageTable],
    unlisted: LabelledSplits | None,
    source: Source,
    index: ImageIndex,
    is_asked_for: bool,
) -> LabelledSplits:
    labels, splits = _claims(tables, source)
    by_place = {
        os.path.normpath(file.path): (file.label, split)
        for split, files in (unlisted.splits if unlisted else {}).items()
        for file in files
    }
    places = {path: by_place[path][0] for path in labels if path in by_place}
    names = _folder_names(tables, labels, places, source, is_asked_for)
    unmentioned = by_place.keys() - labels.keys() - splits.keys()
    if unlisted and unmentioned and not (splits or is_asked_for or _are_named_as_lists(tables)):
        raise InputError(
            f"{source.path} can be read in two ways: {unlisted.why}, but "
            f"{source.relative(tables[0].path)} lists only {len(labels):,} of the "
            f"{len(by_place):,} images. Set format: {unlisted.format}, or else format: table"
        )
    lists_training = any(row.split == TRAIN for row in splits.values())
    paths = dict.fromkeys((*splits, *(() if lists_training else labels)))
    found = LabelledSplits({}, _why(tables, source), lists=[table.path for table in tables])
    found.enclosing = [
        tables[0].path.parent,
        *(unlisted.enclosing if unlisted else []),
        source.root,
    ]
    lists_only_held_out = not lists_training and labels.keys() <= splits.keys()
    if unlisted and TRAIN in unlisted.splits and lists_only_held_out:
        # The folders give the training images.
        paths |= dict.fromkeys(path for path, (_, split) in by_place.items() if split == TRAIN)
        found.classes = classes_of(Counter(file.label for file in unlisted.splits[TRAIN]), {})
        found.why += f"; for the training images, {unlisted.why}"
        numbered = labels and all(is_number(row.label) for row in labels.values())
        if numbered and not (names or all(map(is_number, found.classes))):
            found.notes.append(
                "the listed labels are taken to number the classes in sorted order, unless a "
                "classes.txt gives another; label_offset is the number of the first"
            )
    in_folders = _splits_of_folders(source) if paths.keys() - splits.keys() else {}
    for path in paths:
        split = splits[path].split if path in splits else in_folders.get(path, TRAIN)
        if row := labels.get(path):
            file = LabelledFile(path, names.get(row.label, row.label), row.origin)
        elif path in by_place:
            file = LabelledFile(path, by_place[path][0])
        elif split == TRAIN or (unlisted and not Path(path).exists()):
            raise NoFitError(_no_label(splits[path], unlisted))
        else:
            continue
        found.splits.setdefault(split, []).append(file)
    found.notes += _notes(tables, found, source, index)
    return found


def _are_named_as_lists(tables: list[ImageTable]) -> bool:
    return any(speaks_of_labels(table.path) for table in tables)


def _splits_of_folders(source: Source) -> dict[str, str]:
    """The split of each image that lies in the folder of a held-out split."""
    folders = {}
    with suppress(NoFitError):
        folders = find_split_folders(source).folders if source.is_folder else {}
    return {
        os.path.normpath(path): split
        for split in folders.keys() - {TRAIN}
        for path in folders[split].images()
    }


def _no_label(row: ImageTableRow, unlisted: LabelledSplits | None) -> str:
    if unlisted:
        return f"{row.origin}: {row.path} is not among the images that have a class"
    return (
        f"{row.origin}: {row.path} has no label. The table needs a header with a column such as "
        "label or class; or set label_column, or label_pattern if the files' names have the labels"
    )


def _folder_names(
    tables: list[ImageTable],
    labels: _Rows,
    places: dict[str, str],
    source: Source,
    is_asked_for: bool,
) -> dict[str, str]:
    """The folder's name for each label that only numbers it. Rival readings are refused here."""
    pairs = {(labels[path].label, name) for path, name in places.items()}
    listed, placed = ({likeness(pair[side]) for pair in pairs} for side in (0, 1))
    alike = {(likeness(label), likeness(name)) for label, name in pairs}
    if len(alike) == len(listed) == len(placed) and all(map(is_number, listed)):
        # Such a table keeps its own numbering of the classes.
        is_kept = is_asked_for or any(has_usual_name(table.path) for table in tables)
        return {} if is_kept else dict(pairs)
    # Any table may have a column such as `category`; only its name shows that it is the labels'.
    guessed = any(table.is_guessed for table in tables) or not _are_named_as_lists(tables)
    differing = (p for p, name in places.items() if likeness(labels[p].label) != likeness(name))
    is_rival = len(listed & placed) > 1 or (
        guessed and not len(alike) == len(listed) == len(placed)
    )
    if is_rival and not is_asked_for and (path := next(differing, None)):
        raise InputError(
            f"{source.path} can be read in two ways: {labels[path].origin} labels "
            f"{source.relative(path)} as {quoted(labels[path].label)}, but its folder or name says "
            f"{quoted(places[path])}. Set format: table, or else format: folders or file-names"
        )
    return {}


def _is_same(found: LabelledSplits, unlisted: LabelledSplits) -> bool:
    def content(labelled: LabelledSplits) -> set[tuple[str, str, str]]:
        return {
            (split, os.path.normpath(file.path), file.label)
            for split, files in labelled.splits.items()
            for file in files
        }

    return content(found) == content(unlisted)


def _why(tables: list[ImageTable], source: Source) -> str:
    columns = {table.label_column for table in tables} - {None}
    named = ", ".join(sorted(quoted(column) for column in columns if column))
    labels = f", with labels from {named}" if named else "" if columns else ", for their splits"
    return f"the images are listed in {source.listed(table.path for table in tables)}{labels}"


def _notes(
    tables: list[ImageTable], found: LabelledSplits, source: Source, index: ImageIndex
) -> list[str]:
    notes = [
        f"{source.relative(table.path)}: the labels are those of {quoted(table.label_column)}, "
        f"and not {quoted(table.rivals[0])}; label_column chooses"
        for table in tables[:1]
        if table.rivals and not source.request.label_column
    ]
    if source.is_folder:
        used = {file.path for files in found.splits.values() for file in files}
        unused = [path for path in index.images() if os.path.normpath(path) not in used]
        if unused:
            notes.append(
                f"left out {len(unused):,} images that no list gives a label and a split, such as "
                f"{source.relative(unused[0])}"
            )
    return notes
