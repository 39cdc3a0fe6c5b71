"""Options that say which data is read, and how its source is to be understood."""

import codecs
import re
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BeforeValidator, JsonValue, NonNegativeInt

from reprotrain.base.field_types import regular_expression
from reprotrain.recipes import datasets
from reprotrain.recipes.datasets import LARGE_IMAGES
from reprotrain.recipes.schema.fields import (
    LISTED,
    LOWER_CASE,
    MATHS,
    RUN,
    HeldOutShare,
    Only,
    OptionGroup,
    Seed,
    Width,
)

_DATASETS_OF_MEDIA_FILES = (*LARGE_IMAGES, *datasets.VIDEO)


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("expected the name of an encoding, such as utf-8 or cp1251") from None
    return codecs.lookup(name).name


def _delimiter(name: str) -> str:
    if len(character := {"tab": "\t", "\\t": "\t", "space": " "}.get(name.lower(), name)) != 1:
        raise ValueError("expected one character, or tab or space")
    return character


def _with_a_group(pattern: str) -> str:
    if not re.compile(pattern).groups:
        raise ValueError("it needs a group in brackets for the label, as in '^([a-z]+)_'")
    return pattern


def _as_mapping(value: Any) -> Any:
    try:
        return yaml.safe_load(value) if isinstance(value, str) else value
    except (yaml.YAMLError, RecursionError):
        raise ValueError("expected names and values, as in '{level: 2}'") from None


def _rising_pair(values: tuple[float, ...]) -> tuple[float, ...]:
    if values and (len(values) != 2 or values[0] >= values[1]):
        raise ValueError("expected the value of black, and then the greater one of white")
    return values


def _image_sides(sides: tuple[int, ...]) -> tuple[int, ...]:
    if len(sides) not in (0, 2, 3):
        raise ValueError("expected height and width, with any channels before or after them")
    return sides


FormatName = Annotated[str, AfterValidator(lambda name: name if ":" in name else name.lower())]
FormatArguments = Annotated[dict[str, JsonValue], BeforeValidator(_as_mapping)]
Encoding = Annotated[str, AfterValidator(_text_encoding)]
LabelFiles = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
ColumnName = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, int) else v)]
SplitName = ColumnName
SplitList = Annotated[
    tuple[SplitName, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | int) else v)
]
LabelPattern = Annotated[str, regular_expression(groups=None), AfterValidator(_with_a_group)]
PixelRange = Annotated[tuple[float, ...], LISTED, AfterValidator(_rising_pair)]
PixelShape = Annotated[tuple[Width, ...], LISTED, AfterValidator(_image_sides)]


class SourceOptions(OptionGroup):
    """The options that name the data and say how to read its source."""

    dataset: Annotated[str, LOWER_CASE, MATHS]
    """Names a known dataset, such as cifar-10. Without it, the data is recognised by its
    content."""

    data_dir: Annotated[str | None, RUN] = None
    """Gives the folder, archive or CSV file that holds the data. Without it, $DATA_DIR is used."""

    generated_data: Annotated[bool, MATHS] = False
    """Trains on one repeated random example in place of the dataset, as for measuring speed."""

    validation_share: Annotated[HeldOutShare | None, RUN] = None
    """Sets the share of the training data, from 0 to 1, that is held out if the source has no
    validation set. For images, 1 only validates."""

    split_seed: Annotated[Seed, RUN] = 0
    """Seeds the choice of the samples that are held out for validation."""

    skip_broken: Annotated[bool, RUN, Only(dataset=_DATASETS_OF_MEDIA_FILES)] = False
    """Leaves out unreadable files and counts them, instead of refusing the data."""

    label_offset: Annotated[NonNegativeInt | None, RUN] = None
    """Gives the number that the labels use for the first class. Without it, that is 1 in TFRecords
    and 0 in text files."""

    train_on: Annotated[SplitList, RUN] = ()
    """Names the splits that are trained on, as the source names them. Without it, that is the
    training split alone."""

    validate_on: Annotated[SplitName | None, RUN] = None
    """Names the split that is scored, as the source names it. Without it, that is the validation
    split, or else the test split."""

    format: Annotated[FormatName | None, RUN] = None
    """Names the reader of the source, such as folders or table, or your own as module:function.
    Without it, the one reader that fits is used."""

    format_arguments: Annotated[FormatArguments | None, RUN] = None
    """Gives the keyword arguments of your own reader, as in '{level: 2}'."""

    encoding: Annotated[Encoding | None, RUN] = None
    """Names the encoding of the source's text files. Without it, each is read as UTF-8, UTF-16 or
    Windows-1252."""

    delimiter: Annotated[Annotated[str, AfterValidator(_delimiter)] | None, RUN] = None
    """Gives the character between the cells of the source's tables, or tab. Without it, each
    table's opening lines show it."""

    label_files: Annotated[LabelFiles, RUN] = ()
    """Names the tables or lists to read, by their paths within the source."""

    image_column: Annotated[ColumnName | None, RUN] = None
    """Names the column or array that holds the images, or their paths or ids."""

    label_column: Annotated[ColumnName | None, RUN] = None
    """Names the column or array that holds the labels. In a table without a header, it is the
    column's number from 1."""

    split_column: Annotated[ColumnName | None, RUN] = None
    """Names the column that says which split each row belongs to."""

    group_column: Annotated[ColumnName | None, RUN] = None
    """Names the column, such as a patient's, whose groups of images stay on one side when a part is
    held out."""

    image_folder: Annotated[str | None, RUN] = None
    """Names the folder, within the source, of the images that a table lists."""

    label_pattern: Annotated[LabelPattern | None, RUN] = None
    """Gives a regular expression whose first group finds the label in a file's name."""

    pixel_range: Annotated[PixelRange, RUN] = ()
    """Gives the values that become black and white in images of more than 8 bits. Without it, one
    range is chosen for the whole source."""

    pixel_shape: Annotated[PixelShape, RUN] = ()
    """Gives the shape of an image that is stored as one row of numbers, such as 28 28 3, or 3 32 32
    if its channels come first."""
