"""What the option schema is written with: an option's description, and the types of its values."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

from reprotrain.base.documents import Document
from reprotrain.base.field_types import LISTED as LISTED
from reprotrain.base.field_types import LOWER_CASE as LOWER_CASE
from reprotrain.base.field_types import Count as Count
from reprotrain.base.field_types import Seed as Seed
from reprotrain.recipes.datasets import DataKind


class Effect(StrEnum):
    """What changes when an option's value does."""

    MATHS = "maths"  # The weights that training arrives at.
    ROUNDING = "rounding"  # Only the precision in which the same maths is done.
    LAYOUT = "layout"  # How the work is spread over devices and time.
    RECORDS = "records"  # What is logged, saved and validated.
    RUN = "run"  # The seed and the paths of one run.
    IPU_HINT = "IPU hint"  # How Poplar compiles for an IPU.
    NOTHING = "nothing"


class OptionGroup(Document):
    """Some options, as fields. A field's docstring is the option's help.

    Its annotation has its `Effect` and perhaps an `Only`, or else says that it is `Ignored`.
    """

    model_config = ConfigDict(use_attribute_docstrings=True)


class Only:
    """Limits an option to the runs in which other options, or properties, have these values.

    `Only(optimiser=("LARS",))` marks an option that only LARS reads.
    """

    def __init__(self, **needs: tuple[Any, ...]) -> None:
        self.needs = needs


@dataclass(frozen=True)
class Ignored:
    """Marks an option that has no effect here. Its help says what Graphcore's trainer does."""

    because: str


class OptionInfo(NamedTuple):
    """An option's effect, its help, and what it needs in order to have that effect."""

    effect: Effect
    help: str
    needs: tuple[tuple[str, tuple[Any, ...]], ...]
    # Why its effect is `NOTHING`, as a clause.
    ignored_because: str | None

    @classmethod
    def of(cls, field: FieldInfo) -> "OptionInfo":
        """What the field of an `OptionGroup` declares."""
        assert field.description, "every option has a docstring"
        marks = {type(mark): mark for mark in field.metadata}
        because = marks[Ignored].because if Ignored in marks else None
        effect = Effect.NOTHING if because else marks[Effect]
        needs = marks.get(Only, Only()).needs
        if effect is Effect.IPU_HINT:
            needs = needs | {"device": ("ipu",)}
        return cls(effect, field.description.replace("\n", " "), tuple(needs.items()), because)


def any_case(*choices: str) -> BeforeValidator:
    """A validator that reads a value as text, and accepts the `choices` in any letter case."""
    spelling = {choice.casefold(): choice for choice in choices}
    return BeforeValidator(lambda value: spelling.get(str(value).casefold(), str(value)))


def _number_or_name(value: Any) -> Any:
    text = str(value).strip()
    return int(text) if text.isdecimal() else text


NUMBER_OR_NAME = BeforeValidator(_number_or_name)

MATHS = Effect.MATHS
ROUNDING = Effect.ROUNDING
LAYOUT = Effect.LAYOUT
RECORDS = Effect.RECORDS
RUN = Effect.RUN
HINT = Effect.IPU_HINT

Proportion = Annotated[float, Field(ge=0, le=1)]
Probability = Annotated[float, Field(ge=0, lt=1)]
Exponent = Annotated[float, Field(ge=-64, le=16)]
Width = Annotated[int, Field(gt=0, le=2**16)]
Frames = Annotated[int, Field(gt=0, le=64)]
Multiplier = Annotated[float, Field(gt=0, le=16)]
HeldOutShare = Annotated[float, Field(gt=0, le=1)]
Names = Annotated[tuple[str, ...], LISTED]

# For an option that needs data of one kind.
IMAGES, VIDEO = (DataKind.IMAGES,), (DataKind.VIDEO,)
