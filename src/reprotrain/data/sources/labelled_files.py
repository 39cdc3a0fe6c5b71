"""From labelled image files to a dataset: numbering the classes, and holding out a split."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from reprotrain.base.randomness import derive_seed
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import EncodedDataset, EncodedImage
from reprotrain.data.sources.user_files import find_named, numbered_lines, read_text
from reprotrain.errors import InputError, quoted

logger = logging.getLogger(__name__)


TRAIN_NAMES = ("train", "training")
VALIDATION_NAMES = ("val", "valid", "validation")
# A test set often has no labels, so it is validated on only where there is no validation set.
TEST_NAMES = ("test", "testing")
_CLASS_LISTS = ("classes.txt", "synsets.txt")


class LabelledFile(NamedTuple):
    """The path of an image file, and its class as the source writes it."""

    path: str
    # A class's name or, from a table or label file, perhaps its number.
    label: str
    # The file and line that gave the label, if no folder did.
    origin: str = ""


def read_class_list(folders: Iterable[Path]) -> tuple[str, ...]:
    """The names in a classes.txt or synsets.txt in one of `folders`, if there is such a file."""
    if not (path := find_named(folders, _CLASS_LISTS)):
        return ()
    names = tuple(line for _, line in numbered_lines(read_text(path)))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} names the class {quoted(repeated[0])} twice")
    return names


def dataset_from_files(
    train: Sequence[LabelledFile],
    validation: Sequence[LabelledFile],
    listed_classes: tuple[str, ...],
    request: DataRequest,
) -> EncodedDataset:
    """The dataset of these files, with one numbering of the classes for both splits.

    `listed_classes` gives that numbering, unless it is empty. If `validation` is empty, a share of
    each class is held out.
    """
    classes = listed_classes or _sorted_classes(train, validation)
    if len(classes) < 2:
        raise InputError(f"{request.path}: a classifier needs two classes; found {list(classes)}")
    splits = [_numbered(files, classes, request.label_offset) for files in (train, validation)]
    trained, validated = ({label for label, _ in split} for split in splits)
    if share := request.share_to_hold_out(has_validation=bool(validation)):
        splits = _held_out(splits[0], share, request)
        logger.warning("%s has no validation set; holding out %d", request.path, len(splits[1]))
    elif not trained & validated:
        raise InputError(
            f"{request.path}: no validation class, such as {quoted(classes[min(validated)])}, is "
            f"among the training classes, such as {quoted(classes[min(trained)])}"
        )
    elif unseen := validated - trained:
        logger.warning("no training image is of the class %r", classes[min(unseen)])
    return EncodedDataset(_ImageFiles(splits[0]), _ImageFiles(splits[1]), classes)


def _sorted_classes(
    train: Sequence[LabelledFile], validation: Sequence[LabelledFile]
) -> tuple[str, ...]:
    names = {file.label for file in train}
    folded = Counter(map(str.casefold, names))
    if alike := sorted(name for name in names if folded[name.casefold()] > 1):
        logger.warning("%s differ only in letter case, and are separate classes", alike[:2])
    names |= {file.label for file in validation if folded[file.label.casefold()] != 1}
    return in_class_order(names)


def in_class_order(names: Collection[str]) -> tuple[str, ...]:
    """Class names in sorted order: as numbers if all of them are numbers, and else as text."""
    return tuple(sorted(names, key=int if all(map(_is_number, names)) else str))


def _is_number(label: str) -> bool:
    return label.isdecimal() and len(label) < 10


def _numbered(
    files: Sequence[LabelledFile], classes: tuple[str, ...], offset: int | None
) -> list[tuple[int, str]]:
    """The class number and the path of each file.

    Whether labels are names or numbers is decided for a whole split, since a name may be a number.
    """
    by_name = {name.casefold(): n for n, name in enumerate(classes)}
    by_name |= {name: n for n, name in enumerate(classes)}
    if all(file.origin and _is_number(file.label) for file in files) and (
        offset is not None or any(file.label not in by_name for file in files)
    ):
        return [
            (checked_label(int(file.label), offset or 0, len(classes), file.origin), file.path)
            for file in files
        ]
    numbered = []
    for path, label, origin in files:
        if (number := by_name.get(label, by_name.get(label.casefold()))) is None:
            raise InputError(
                f"{origin or path}: the class {quoted(label)} is not in the list of classes"
            )
        numbered.append((number, path))
    return numbered


def checked_label(number: int, offset: int, class_count: int, where: str) -> int:
    """The class number, counted from 0, of a label that is counted from `offset`."""
    if not 0 <= number - offset < class_count:
        raise InputError(
            f"{where}: label {number} is outside {offset} to {offset + class_count - 1}; "
            "label_offset is the number of the first class"
        )
    return number - offset


def _held_out(
    files: list[tuple[int, str]], share: Fraction, request: DataRequest
) -> list[list[tuple[int, str]]]:
    """The training and the validation split of files that come as class number and path."""
    if share == 1:
        return [[], files]
    if len(files) == 1:
        raise InputError(f"{request.path} has one image, which cannot be split")
    # By file name alone, so that a folder and a table of the same files split alike.
    files.sort(key=lambda f: (f[0], derive_seed(request.split_seed, Path(f[1]).name), f[1]))
    held_out = held_out_positions(len(files), share)
    train = [file for position, file in enumerate(files) if position not in held_out]
    return [train, [files[position] for position in sorted(held_out)]]


def held_out_positions(total: int, share: Fraction) -> set[int]:
    """Evenly spaced positions that make up `share` of `total`: at least one, and never all.

    Among samples that are sorted by class, they take the same share of each class.
    """
    count = min(max(round(share * total), 1), total - 1)
    return {(2 * number + 1) * total // (2 * count) for number in range(count)}


class _ImageFiles:
    """A split's files as `EncodedImage`s. Its length lets the progress bar show the time left."""

    def __init__(self, files: Sequence[tuple[int, str]]) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[EncodedImage]:
        return (EncodedImage(path, label, Path(path)) for label, path in self._files)
