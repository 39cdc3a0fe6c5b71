"""What the option schema is written with: an option's description, and the types of its values."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from reprotrain.recipes.datasets import DataKind


class Effect(StrEnum):
    """What changing an option changes."""

    MATHS = "maths"
    ROUNDING = "rounding"
    LAYOUT = "layout"
    RECORDS = "records"
    RUN = "run"
    IPU_HINT = "IPU hint"
    NOTHING = "nothing"  # The help says why.


@dataclass(frozen=True, init=False)
class OptionInfo:
    """An option's effect and help. Keywords name the values of other options that it needs."""

    effect: Effect
    help: str
    needs: tuple[tuple[str, tuple[Any, ...]], ...]

    def __init__(self, effect: Effect, help: str, **needs: tuple[Any, ...]) -> None:
        vars(self).update(effect=effect, help=help, needs=tuple(needs.items()))


def any_case(*choices: str) -> BeforeValidator:
    """Accept the choices in any letter case."""
    spelling = {choice.casefold(): choice for choice in choices}
    return BeforeValidator(lambda value: spelling.get(str(value).casefold(), str(value)))


def _listed(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    parts: list[Any] = []
    for item in items:
        parts += item.replace(",", " ").split() if isinstance(item, str) else [item]
    return parts


def _size(value: Any) -> Any:
    text = str(value).strip()
    return int(text) if text.isdecimal() else text


LISTED = BeforeValidator(_listed)
LOWER_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
NUMBER_OR_NAME = BeforeValidator(_size)

MATHS, ROUNDING, LAYOUT, RECORDS, RUN, HINT, NOTHING = Effect

Count = Annotated[int, Field(gt=0, lt=2**31)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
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
