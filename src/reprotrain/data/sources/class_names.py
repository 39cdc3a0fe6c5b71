"""Class names: their list and order, spellings that look alike, and labels that are no class."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from reprotrain.base.errors import InputError, quoted
from reprotrain.base.text import read_lines
from reprotrain.data.sources.reading import find_named

logger = logging.getLogger(__name__)

MAX_CLASSES = 2**16
CLASS_LISTS = ("classes.txt", "synsets.txt")
# What spreadsheets and pandas write in place of a value.
_NO_VALUE = re.compile(r"(#(N/A|NA|VALUE!|REF!|NAME\?|DIV/0!|NULL!|NUM!)|N/A|<NA>|NaN)?", re.I)
# What stands for a label that is withheld, unless the training labels show it to be a class.
_MARK = re.compile(
    r"-1|-100|-9+|255|65535|4294967295|9{3,}|\?+|-+|\.|null|none|nil|na|unk|unknown|unlabell?ed"
    r"|no[ _-]?label|hidden|withheld|missing|tbd",
    re.IGNORECASE,
)
# What R, SQL and Python write for no value, and what may as well be the name of a class.
_DOUBTFUL = {"NA", "NULL", "null", "None", "?"}
_FRACTION = re.compile(r"[-+]?(\d*[.,]\d+(e[-+]?\d+)?|\d+e-\d+|inf)", re.IGNORECASE)
_WHOLE = re.compile(r"[-+]?\d{1,18}")
AS_A_COMMAND = "For regression or a table of features, run your own script as a command recipe"
NO_REGRESSION = f"regression is unsupported by the engine. {AS_A_COMMAND}"
# Cyrillic and Greek letters that are drawn like Latin ones.
_LATIN_TWINS = str.maketrans("\u0430\u0441\u0435\u0456\u043e\u0440\u0445\u0443\u03bf", "aceiopxyo")


def find_class_list(folders: Iterable[Path]) -> list[Path]:
    """The first classes.txt or synsets.txt in one of `folders`, or no file."""
    return [path] if (path := find_named(folders, CLASS_LISTS)) else []


def read_class_list(folders: Iterable[Path]) -> tuple[str, ...]:
    """The names in a classes.txt or synsets.txt in one of `folders`, if there is such a file."""
    if not (found := find_class_list(folders)):
        return ()
    names = tuple(line for _, line in read_lines(found[0]))
    parts = [name.split(maxsplit=1) for name in names]
    numbers = [pair[0] for pair in parts if len(pair) == 2]
    if any(numbers == [str(n + first) for n in range(len(names))] for first in (0, 1)):
        names = tuple(pair[1] for pair in parts)  # The lines are numbered, as in `1 albatross`.
    counts = Counter(map(tidied, names))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{found[0]} names the class {quoted(repeated[0])} twice")
    return tuple(counts)


def is_number(label: str) -> bool:
    """Whether a label is a whole number that could count classes."""
    return label.isdecimal() and len(label) < 10


def is_missing(label: str) -> bool:
    """Whether a label is empty, or is what a program writes for a missing value."""
    return bool(_NO_VALUE.fullmatch(label))


def are_unlabelled(labels: Iterable[str]) -> bool:
    """Whether a split has no labels: they are all missing, or one mark such as -1 throughout."""
    values = {label for label in labels if not is_missing(label)}
    return len(values) <= 1 and all(map(_MARK.fullmatch, values))


def withheld_labels(
    train: Collection[str], held_out: Collection[str], classes: tuple[str, ...], are_folders: bool
) -> set[str]:
    """The labels that stand for no label. One that may as well be a class is refused."""
    labels = {label for label in (*train, *held_out) if tidied(label) not in classes}
    missing = set() if are_folders else set(filter(is_missing, labels))
    marks = set(filter(_MARK.fullmatch, labels))
    others = set(train) - marks - missing
    numbers = sorted(int(label) for label in others if _WHOLE.fullmatch(label))
    highest = len(classes) or max(numbers, default=0) + 1
    # A number among the classes' own is one of them.
    marks = {mark for mark in marks if not (mark.isdecimal() and int(mark) <= highest)}
    if classes:
        return missing | marks
    for mark in sorted(marks & set(train)):
        is_negative = mark[0] == "-" and mark[1:].isdecimal()
        if mark.lower().startswith("unlabel"):
            continue
        if len(others) < 2 or (is_negative and min(numbers, default=0) < 0):  # As with -1 and 1.
            marks.remove(mark)
        elif not are_folders and _may_be_either(mark, others, numbers):
            raise InputError(
                f"the label {quoted(mark)} may be a class, or may stand for no label. List the "
                "classes, with it or else without it, in a classes.txt beside the data (for arrays "
                "in Python, in classes)"
            )
        elif not is_negative:
            marks.remove(mark)
    return missing | marks


def _may_be_either(mark: str, others: set[str], numbers: list[int]) -> bool:
    if mark == "-1":
        return others == {"0", "1"}
    if mark.isdecimal():  # Such as -1 in a byte, far above classes that count from 0 or 1.
        return len(numbers) == len(others) >= numbers[-1] if numbers else False
    return mark in _DOUBTFUL and not (mark == "?" and all(len(name) == 1 for name in others))


def refuse_continuous(labels: Counter[str], may_be_few: bool = False) -> None:
    """Refuse labels that are measurements: fractions, or scattered numbers that seldom recur."""
    example = next(filter(_FRACTION.fullmatch, labels), None)
    if not all(_FRACTION.fullmatch(label) or _WHOLE.fullmatch(label) for label in labels):
        return
    if not (example or may_be_few) and len(labels) > max(0.75 * labels.total(), 15):
        numbers = sorted(map(int, labels))
        example = str(numbers[-1]) if numbers[-1] - numbers[0] >= len(numbers) else None
    if example:
        raise InputError(
            f"the labels are continuous values, such as {example}, and no classes: "
            f"{NO_REGRESSION}. If each value is a class, list them in a classes.txt beside the data"
        )


def label_text(value: object) -> str:
    """A table's or an array's label as text. Programs write whole numbers as 3.0 or 3.0e+00."""
    if isinstance(value, list):
        return "|".join(map(label_text, value))
    text = "" if value is None else str(value).strip()
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", text) and float(text).is_integer():
        return str(int(float(text)))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def tidied(name: str) -> str:
    """A name with its accents composed, its spaces plain, and no invisible characters."""
    visible = re.sub("[\0\u200b\u200e\u200f\u2060\ufeff\xad]", "", name)
    return " ".join(unicodedata.normalize("NFC", visible).split())


def likeness(name: str) -> str:
    """What spellings that look alike share, such as `Tabby_cat` and `tabby cat`, or 01 and 1."""
    plain = unicodedata.normalize("NFKC", tidied(name)).casefold().translate(_LATIN_TWINS)
    if is_number(plain):
        return str(int(plain))
    return (
        re.sub(r"(?<=\w)[ _\u2010-\u2015-]+(?=\w)", " ", plain.replace("\u2019", "'")).rstrip(".")
        or plain
    )


def in_class_order(names: Collection[str]) -> tuple[str, ...]:
    """Class names in sorted order: as numbers if all of them are numbers, and else as text."""
    return tuple(sorted(names, key=int if all(map(is_number, names)) else str))


def classes_of(train: Mapping[str, int], validation: Mapping[str, int]) -> tuple[str, ...]:
    """The sorted classes of these labels, which come with their counts.

    Spellings that look alike are one class, under the spelling that training has most often.
    """
    spellings = defaultdict[str, list[str]](list)
    for name in sorted({*train, *validation}, key=lambda n: (train.get(n, 0), n), reverse=True):
        spellings[likeness(name)].append(name)
    for names in spellings.values():
        shown = list(dict.fromkeys(map(tidied, names)))
        if len({name.casefold() for name in shown}) < len(shown) and _is_a_letter(shown[0]):
            raise InputError(
                f"the classes {quoted(shown[0])} and {quoted(shown[1])} differ only in letter "
                "case. List both in a classes.txt to keep them apart, or one to join them"
            )
        if len(shown) > 1:
            logger.warning(
                "%s look alike, and are read as one class; a classes.txt can keep them apart",
                " and ".join(map(repr, shown)),
            )
    return tuple(map(tidied, in_class_order([names[0] for names in spellings.values()])))


def _is_a_letter(name: str) -> bool:
    """Whether a class is a character, as in `A` or `Letter_A`, whose case may be the point."""
    return bool(re.search(r"(^|[\W_])[^\W\d_]$", name))


def class_numbers(labels: Iterable[str], classes: tuple[str, ...]) -> dict[str, int]:
    """The number of each label that names one of the classes, exactly or else by its looks."""
    exact = {name: number for number, name in enumerate(classes)}
    alike = defaultdict[str, list[int]](list)
    for name, number in exact.items():
        alike[likeness(name)].append(number)
    numbers = {}
    for label in labels:
        if tidied(label) in exact:
            numbers[label] = exact[tidied(label)]
        elif len(found := alike[likeness(label)]) == 1:
            numbers[label] = found[0]
    return numbers


def checked_label(number: int, offset: int, class_count: int, where: str) -> int:
    """The class number, counted from 0, of a label that is counted from `offset`."""
    if not 0 <= number - offset < class_count:
        raise InputError(
            f"{where}: label {number} is outside {offset} to {offset + class_count - 1}; "
            "label_offset is the number of the first class"
        )
    return number - offset


def warn_of_doubtful_classes(classes: tuple[str, ...], images: int) -> None:
    """Warn if a table's labels seem to be lists of labels, or captions or measurements."""
    if example := _several_labels(classes):
        logger.warning(
            "images seem to have several labels, as in %s. Each combination is read as a class "
            "of its own, %d in all",
            quoted(example),
            len(classes),
        )
    elif images >= 10 and len(classes) > 0.75 * images:
        logger.warning(
            "%d images have %d different labels, so these may be no classes; see label_column",
            images,
            len(classes),
        )


def _several_labels(classes: tuple[str, ...]) -> str | None:
    """A class that seems to be a list of labels, since its parts recur in other classes."""
    for separator in (r"\s*[|;,+/]\s*", " "):
        parts = {name: set(re.split(separator, re.sub(r"[\[\]'\"]", "", name))) for name in classes}
        uses = Counter(part for own in parts.values() for part in own)
        for name, own in parts.items():
            recurring = [part for part in own if uses[part] > 1]
            if len(own) > 1 and separator != " " and recurring:
                return name
            # Names have spaces too, so here every part must recur, and one be a class by itself.
            if len(own) > 1 and len(recurring) == len(own) and own & parts.keys():
                return name
    return None
