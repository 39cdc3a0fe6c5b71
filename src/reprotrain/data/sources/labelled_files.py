"""From labelled images in any format to classes and splits, and to a dataset of image files."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple

from reprotrain.base.errors import InputError, concerning, quoted
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import (
    EncodedDataset,
    EncodedImage,
    HoldOut,
    ImageStream,
    SplitNames,
    numbered_classes,
)
from reprotrain.data.sources.class_names import (
    MAX_CLASSES,
    checked_label,
    class_numbers,
    classes_of,
    find_class_list,
    is_number,
    label_text,
    read_class_list,
    warn_of_doubtful_classes,
)
from reprotrain.data.sources.columns import (
    Column,
    find_group_column,
    find_labels,
    find_split_column,
    group_of,
    splits_of_rows,
)
from reprotrain.data.sources.reading import Reading, Source
from reprotrain.data.sources.split_choice import choose_labelled, role_of, spare_split
from reprotrain.data.splits.holding_out import held_out_positions, shuffling_key

logger = logging.getLogger(__name__)

# Given the class number of each wanted path, it yields each path with its image, in any order.
ImageLoader = Callable[[Mapping[str, int]], Iterable[tuple[str, EncodedImage]]]


class LabelledFile(NamedTuple):
    """The path of an image file, and its class as the source writes it."""

    path: str
    # A class's name or, from a table or label file, perhaps its number.
    label: str
    # The file and line that gave the label, if no folder did.
    origin: str = ""


class NumberedSplits(NamedTuple):
    """The class number of each image, by its path, in the splits that are read."""

    classes: tuple[str, ...]
    train: dict[str, int]
    # Empty if a part of `train` is to be held out.
    validation: dict[str, int]
    test: dict[str, int]
    names: SplitNames
    group_column: str | None


@dataclass
class LabelledSplits:
    """A source's labelled images, by its own names of their splits, and how they were found."""

    splits: dict[str, list[LabelledFile]]
    why: str = ""
    # The folders in which a list of classes would count, nearest first.
    enclosing: list[Path] = field(default_factory=list)
    # The classes in order, where the source states them other than by such a list.
    classes: tuple[str, ...] = ()
    # The tables and lists that were read.
    lists: list[Path] = field(default_factory=list)
    # What was left out. These become warnings when the images are read.
    notes: list[str] = field(default_factory=list)
    # The value of `format` that asks for this reading.
    format: str = "table"
    # The other columns of its tables, each with a cell for an image's path. One may give groups.
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    # Whether the classes are all numbers up to the highest label, unless they are listed.
    are_numbered: bool = False
    # The name of the labels' column in the first table that `add_table` was given.
    label_column: str | None = None

    def add_rows(
        self,
        file: str,
        origin: str,
        splits: Iterable[str],
        labels: Sequence[str],
        columns: Iterable[Column] = (),
    ) -> None:
        """Add the images that are packed in one file. Each gets the path `FILE#ROW`."""
        paths = [f"{file}#{row}" for row in range(len(labels))]
        for path, split, label in zip(paths, splits, labels, strict=False):
            self.splits.setdefault(split, []).append(LabelledFile(path, label, origin))
        for name, cells in columns:
            self.columns.setdefault(name, {}).update(zip(paths, cells, strict=True))

    def add_table(
        self,
        table: Path,
        columns: Sequence[Column],
        whole: str,
        source: Source,
        classes: Mapping[str, tuple[str, ...]],
    ) -> set[str]:
        """Add a table that has an image in each row, the training one first, and return its splits.

        `whole` is the split that its name gives, and `classes` names the numbers in some columns.
        """
        request, file = source.request, source.relative(table)
        with concerning(str(table)):
            split_at = find_split_column(columns, request)
            others = [("", ()) if n == split_at else column for n, column in enumerate(columns)]
            if not (found := find_labels(others, request, self.label_column, list(classes))):
                problem = f"it has no column {quoted(self.label_column)}"
                if role_of(whole, request) == "train" or whole in self.splits:
                    raise InputError(problem)
                self.notes.append(f"{file} is not read: {problem}")
                return set()
            self.label_column, labels = found[0], list(map(label_text, found[1]))
            if names := classes.get(found[0]):
                self.classes = self.classes or names
                labels = [
                    names[checked_label(int(c), 0, len(names), f"row {row}")]
                    if c.isdecimal()
                    else c
                    for row, c in enumerate(labels)
                ]
            splits = list(
                map(splits_of_rows(columns, split_at, whole, request), range(len(labels)))
            )
        facts = (column for column in others if column[1] and column[0] != found[0])
        self.add_rows(file, str(table), splits, labels, facts)
        return set(splits)

    def reading(self, source: Source) -> Reading:
        """The reading of `source` in which each path is a file of its own."""

        def files() -> Iterator[str | Path]:
            yield from (*self.lists, *find_class_list(self.enclosing))
            yield from (file.path for split in self.splits.values() for file in split)

        return Reading(self.why, files, partial(self.dataset, source))

    def numbered(self, request: DataRequest) -> NumberedSplits:
        """The splits that are read, with one numbering of the classes for all of them."""
        for note in self.notes:
            logger.warning("%s", note)
        listed, offset = read_class_list(self.enclosing) or self.classes, request.label_offset
        counts = {name: Counter(f.label for f in files) for name, files in self.splits.items()}
        are_folders = not any(file.origin for files in self.splits.values() for file in files)
        choice, withheld = choose_labelled(counts, listed, request, are_folders, self.are_numbered)
        train, validation, test = (
            [file for name in names for file in self.splits[name] if file.label not in withheld]
            for names in choice
        )
        columns = [(n, [c.get(f.path, "") for f in train]) for n, c in self.columns.items()]
        holds_out = not validation and request.validation_share != 1
        group_column = find_group_column(columns, [f.label for f in train], request, holds_out)
        labels = [Counter(file.label for file in files) for files in (train, validation)]
        if self.are_numbered:
            highest = max(map(int, filter(is_number, labels[0] + labels[1])), default=0)
            offset = offset or 0
            listed = listed or numbered_classes(min(highest + 1 - offset, MAX_CLASSES))
        if len(classes := listed or classes_of(*labels)) < 2:
            raise InputError(
                f"{request.path}: a classifier needs two classes; found {list(classes)}"
            )
        if not (listed or are_folders):
            warn_of_doubtful_classes(classes, len(train) + len(validation))

        def numbers(files: list[LabelledFile]) -> dict[str, int]:
            # Only listed classes have an order. If training's labels count them, all numbers do.
            from_zero = listed and any(_count_classes(own, classes) for own in (train, files))
            return _numbers(files, classes, 0 if offset is None and from_zero else offset)

        trained, scored = numbers(train), numbers(validation)
        is_by_number = offset is None and not class_numbers(labels[0], classes)
        _check_classes(set(trained.values()), set(scored.values()), classes, is_by_number, request)
        tested = {}
        with spare_split():
            tested = numbers(test)
        names = (choice if tested else choice._replace(test=[])).names(request)
        return NumberedSplits(classes, trained, scored, tested, names, group_column)

    def dataset(self, source: Source, load: ImageLoader | None = None) -> EncodedDataset:
        """The dataset of these images. `load` gets them, if they are not files of their own."""
        request, load = source.request, load or partial(_loose_files, source.relative)
        classes, train, validation, test, names, group_column = self.numbered(request)
        if share := request.share_to_hold_out(has_validation=bool(validation)):
            train, validation = _held_out(train, share, request)
        groups = self.columns[group_column] if group_column else {}

        def images(labels: Mapping[str, int]) -> Iterator[EncodedImage]:
            for path, image in load(labels):
                yield image._replace(group=group_of(groups[path])) if path in groups else image

        return EncodedDataset(
            ImageStream(partial(images, train), len(train)) if train else (),
            ImageStream(partial(images, validation), len(validation)),
            classes,
            HoldOut(share, request.split_seed) if 0 < share < 1 else None,
            test=ImageStream(partial(images, test), len(test)) if test else None,
            names=names,
            group_column=group_column,
        )


def _loose_files(
    name: Callable[[str], str], labels: Mapping[str, int]
) -> Iterator[tuple[str, EncodedImage]]:
    for path, label in labels.items():
        yield path, EncodedImage(path, label, Path(path), path=name(path))


def _check_classes(
    trained: set[int],
    scored: set[int],
    classes: tuple[str, ...],
    is_by_number: bool,
    request: DataRequest,
) -> None:
    if scored and not trained & scored:
        raise InputError(
            f"{request.path}: no validation class, such as {quoted(classes[min(scored)])}, is "
            f"among the training classes, such as {quoted(classes[min(trained)])}"
        )
    if is_by_number and min(trained | scored) == 1:
        raise InputError(
            f"{request.path}: no label is 0. If 1 stands for {quoted(classes[0])}, set "
            "label_offset: 1, and otherwise label_offset: 0"
        )
    if unseen := scored - trained:
        logger.warning("no training image is of the class %r", classes[min(unseen)])


def _are_numbers(files: Sequence[LabelledFile]) -> bool:
    return all(file.origin and is_number(file.label) for file in files)


def _count_classes(files: Sequence[LabelledFile], classes: tuple[str, ...]) -> bool:
    """Whether a split's labels are all numbers, of which some are the name of no class."""
    labels = {file.label for file in files}
    return _are_numbers(files) and len(class_numbers(labels, classes)) < len(labels)


def _numbers(
    files: Sequence[LabelledFile], classes: tuple[str, ...], offset: int | None
) -> dict[str, int]:
    """The class number of each file, by its path. Without an `offset`, a number is a name."""
    if offset is not None and _are_numbers(files):
        return {
            file.path: checked_label(int(file.label), offset, len(classes), file.origin)
            for file in files
        }
    numbers = class_numbers({file.label for file in files}, classes)
    if unknown := next((file for file in files if file.label not in numbers), None):
        raise InputError(
            f"{unknown.origin or unknown.path}: the class {quoted(unknown.label)} is not in the "
            "list of classes, which a classes.txt gives if there is one"
        )
    return {file.path: numbers[file.label] for file in files}


def _held_out(
    labels: dict[str, int], share: Fraction, request: DataRequest
) -> list[dict[str, int]]:
    """The training and the validation split of these files, before any copies are known."""
    if share == 1:
        return [{}, labels]
    if len(labels) == 1:
        raise InputError(f"{request.path} has one image, which cannot be split")
    paths = sorted(labels, key=lambda path: shuffling_key(labels[path], path, request.split_seed))
    positions = held_out_positions(len(paths), share)
    logger.warning("%s has no validation set; holding out %d", request.path, len(positions))
    return [labels, {paths[n]: labels.pop(paths[n]) for n in sorted(positions)}]
