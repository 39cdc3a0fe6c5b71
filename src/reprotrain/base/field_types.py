"""Types for documents' fields, which take a value in the ways that users write it."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

MAX_SEEDS = 1000


def _listed(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    parts: list[Any] = []
    for item in items:
        parts += item.replace(",", " ").split() if isinstance(item, str) else [item]
    return parts


def regular_expression(groups: int | None) -> AfterValidator:
    """A validator of a pattern, which needs this many groups unless that is None."""

    def checked(pattern: str) -> str:
        try:
            found = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        if groups not in (None, found):
            raise ValueError(
                f"it has {found} groups, and needs exactly one, around the number: "
                r"'accuracy: (\S+)'. Write any other as (?:...)"
            )
        return pattern

    return AfterValidator(checked)


def distinct(problem: str) -> AfterValidator:
    """A validator that refuses a list in which something stands twice, with this message."""

    def checked(items: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(set(items)) < len(items):
            raise ValueError(problem)
        return items

    return AfterValidator(checked)


# A list, which may also be written as one value, or as text with commas or spaces.
LISTED = BeforeValidator(_listed)
LOWER_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
# A section that may be left blank.
MAY_BE_BLANK = BeforeValidator(lambda value: value or {})
Count = Annotated[int, Field(gt=0, lt=2**31)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
_ONCE_EACH = distinct("a repeated seed would count one run twice")
Seeds = Annotated[tuple[Seed, ...], LISTED, Field(min_length=1, max_length=MAX_SEEDS), _ONCE_EACH]
