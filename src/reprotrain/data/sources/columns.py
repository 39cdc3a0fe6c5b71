"""Which of a table's columns holds the images, the labels and the splits."""

import re
from collections.abc import Sequence

from reprotrain.data.request import DataRequest
from reprotrain.data.sources.class_names import is_missing, label_text
from reprotrain.data.sources.split_names import TRAIN, VALIDATION, is_only_a_split, split_named
from reprotrain.errors import InputError, quoted, unknown_name

# Names of each column, in order of preference, without case, spaces or punctuation.
IMAGE_COLUMNS = (
    *("path", "filepath", "imagepath", "file", "filename", "image", "filepaths", "filenames"),
    *("imagefile", "imagefilename", "imagename", "imageid", "img", "imgpath", "imgname", "imgid"),
    *("fname", "images", "photo", "id", "name"),
)
LABEL_COLUMNS = (
    *("label", "class", "classname", "synset", "category", "target", "labels", "labelname"),
    *("classlabel", "categoryname", "classid", "labelid", "categoryid", "classindex", "cls"),
)
# The name of the labels that several columns give together.
ONE_HOT = "one-hot columns"
# The value of `split_column` which says that there is none.
NO_COLUMN = "none"
_SPLIT_COLUMNS = ("split", "set", "subset", "partition")
_FLAG = re.compile(r"is(\w+?)(?:image|set)?")
_TRUE, _FALSE = {"1", "true", "yes", "y", "t"}, {"0", "false", "no", "n", "f", ""}
_MEASURE = re.compile(
    r"(image|img|roi)?(width|height|w|h|channels|[xy](min|max|\d)|(file)?size|format|mode)|k?fold"
)

# A column's name, which is empty in a table without a header, and its cells.
Column = tuple[str, Sequence[str]]


def plain_name(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def column_named(names: Sequence[str], usual: Sequence[str]) -> int | None:
    """The position among `names` of the first of the `usual` names that is there."""
    plain = list(map(plain_name, names))
    return next((plain.index(name) for name in usual if name in plain), None)


def stated_column(names: Sequence[str], request: DataRequest, key: str) -> int | None:
    """The position of the column that the setting `key` names or numbers, if it is set."""
    if (wanted := getattr(request, key)) is None:
        return None
    if wanted in names:
        return names.index(wanted)
    if (position := column_named(names, [plain_name(wanted)])) is not None:
        return position
    if wanted.isdecimal() and 0 < int(wanted) <= len(names):
        return int(wanted) - 1
    raise InputError(f"{key}: {unknown_name('column', wanted, filter(None, names))}")


def find_split_column(columns: Sequence[Column], request: DataRequest) -> int | None:
    """The position of the column that says each row's split, by its name or else by its values."""
    names = [name for name, _ in columns]
    if request.split_column == NO_COLUMN and NO_COLUMN not in names:
        return None
    if (stated := stated_column(names, request, "split_column")) is not None:
        return stated
    if (usual := column_named(names, _SPLIT_COLUMNS)) is not None:
        return usual
    for position, (name, cells) in enumerate(columns):
        values = set(cells) - {""}
        if (flag := _FLAG.fullmatch(plain_name(name))) and split_named(flag[1]):
            return position
        splits = {split_named(value) for value in values} if len(values) < 6 else {None}
        is_label = plain_name(name) in LABEL_COLUMNS and not {TRAIN} < splits
        if None not in splits and any(map(is_only_a_split, values)) and not is_label:
            return position
    # A lone column of yes and no called `train`. Among others, it would be a class.
    flags = [
        position
        for position, (name, cells) in enumerate(columns)
        if _are_flags(cells) and plain_name(name) not in LABEL_COLUMNS
    ]
    return flags[0] if len(flags) == 1 and is_only_a_split(names[flags[0]]) else None


def split_in_cell(column: str, cell: str) -> str | None:
    """The split that a cell gives: by its name, or as yes or no in a column such as `is_valid`."""
    flag, answer = _FLAG.fullmatch(plain_name(column)), label_text(cell).lower()
    if (flagged := split_named(flag[1] if flag else column)) and answer in _TRUE | _FALSE:
        return flagged if answer in _TRUE else VALIDATION if flagged == TRAIN else TRAIN
    return split_named(cell) if cell else TRAIN


def guess_labels(columns: Sequence[Column]) -> Column | None:
    """The labels among columns of unusual names: one-hot columns, or the one whose values recur.

    It is None if no column could hold classes. If several could, that is an `InputError`.
    """
    columns = [(name, list(map(label_text, cells))) for name, cells in columns]
    flags = [(name, cells) for name, cells in columns if name and _are_flags(cells)]
    fitting = [column for column in columns if _could_be_classes(*column)]
    # Two columns may as well be `male` and `female`, beside the real labels.
    if len(flags) > 2 or (len(flags) == 2 and all(column in flags for column in fitting)):
        return ONE_HOT, _one_hot(flags)
    if any(not is_same_partition(fitting[0][1], cells) for _, cells in fitting[1:]):
        raise InputError(
            f"the labels could be in any of the columns {quoted([name for name, _ in fitting])}; "
            "set label_column to one"
        )
    # Of a class's number and its name, the name.
    return min(fitting, key=lambda column: column[1][0].isdecimal(), default=None)


def are_one_hot(columns: Sequence[Column]) -> bool:
    """Whether there are three or more columns, all of yes and no, with one yes in each row."""
    rows = (
        [label_text(c).lower() for c in row] for row in zip(*(c for _, c in columns), strict=True)
    )
    return len(columns) > 2 and all(
        _are_flags(row) and sum(cell in _TRUE for cell in row) == 1 for row in rows
    )


def is_same_partition(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two columns group the rows alike, as a class's number and its name do."""
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _are_flags(cells: Sequence[str]) -> bool:
    return {cell.lower() for cell in cells} <= _TRUE | _FALSE and any(cells)


def _one_hot(flags: Sequence[Column]) -> list[str]:
    names, labels = [name for name, _ in flags], []
    for row in zip(*(cells for _, cells in flags), strict=True):
        marked = [name for name, cell in zip(names, row, strict=True) if cell.lower() in _TRUE]
        if len(marked) > 1:
            raise InputError(
                f"images seem to have several labels: a row has both {quoted(marked[0])} and "
                f"{quoted(marked[1])}. A classifier learns one; set label_column to choose it"
            )
        labels.append(marked[0] if marked else "")
    return labels


def _could_be_classes(name: str, cells: Sequence[str]) -> bool:
    values = {cell for cell in cells if not is_missing(cell)}
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d+(e-?\d+)?", value) for value in values)
    is_measure = has_fractions or _MEASURE.fullmatch(plain_name(name))
    return 2 <= len(values) <= 0.75 * len(cells) and not is_measure
