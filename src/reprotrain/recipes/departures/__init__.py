"""Departures: how a plan differs from its recipe, and whether their results still compare."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import Field
from pydantic_core import to_jsonable_python

from reprotrain.base.documents import Document

# What a departure has as its `option` where it is about the data, or about the recipe as a whole.
DATA, WHOLE_RECIPE = "data", "it"
CLAIMS_RECIPE = "claim's recipe"
AUTHORS_CODE = "author's code"
REORDERED = "in another order"


class Departure(Document):
    """One way in which a run differs from its recipe. As text, it is a clause that says how."""

    option: str
    # The option's value in the recipe, and in the run.
    recipe: Any
    actual: Any
    # Whether the run's result can be compared with the recipe's all the same.
    comparable: bool
    # What the text calls the source of the value `recipe`.
    reference: str = "recipe"
    # For a stated option that the run cannot honour, why it cannot.
    obstacle: str | None = None

    def as_comparable(self) -> "Departure":
        """The same departure, as one that is only noted."""
        return self.model_copy(update={"comparable": True})

    @property
    def line(self) -> str:
        """The clause, after what it means for the verdict."""
        return f"{'Noted' if self.comparable else 'Not comparable'}: {self}"

    def __str__(self) -> str:
        option, reference = self.option, f"the {self.reference}"
        actual, recipe = as_written(self.actual), as_written(self.recipe)
        if self.obstacle:
            return f"the run cannot honour {option} = {recipe}, because {self.obstacle}"
        if option == WHOLE_RECIPE:
            return f"{reference} cannot run as it stands, and only the overrides complete it"
        if option == DATA and self.comparable:
            return f"the data is taken for {recipe} by its counts and classes only"
        if option == DATA and self.actual == REORDERED:
            return f"the images of {recipe} are {REORDERED}, which {reference} depends on"
        if option == DATA:
            return f"the data is other content than the {recipe} that {reference} names"
        if self.reference == AUTHORS_CODE:
            return f"{reference} has the {option} {actual}"
        if parts := self._parts():
            return "; ".join(parts)
        if self.recipe is None:
            return f"{option} is set to {actual}, and {reference} does not set it"
        if self.actual is None:
            return f"{option} is not set, and {reference} sets it to {recipe}"
        return f"{option} is {actual} where {reference} has {recipe}"

    def _parts(self) -> list[str]:
        """For two mappings, a clause for each key in which they differ."""
        recipe, actual = to_jsonable_python([self.recipe, self.actual])
        if not (isinstance(recipe, dict) and isinstance(actual, dict)):
            return []
        wanted = {key: recipe.get(key) for key in (*recipe, *actual)}
        return [
            str(part.model_copy(update={"option": f"{self.option}.{part.option}"}))
            if part.option in actual
            else f"{self.option} lacks the {self.reference}'s {part.option}"
            for part in differing(wanted, actual, self.reference)
        ]


class Binding(Document):
    """The options of a shipped claim's recipe as shipped, and the sources that the claim cites."""

    # The claim's `source` in each release. A claim that cites another source is the user's own.
    sources: tuple[str, ...]
    # Digests of the claim's entry as earlier releases shipped it.
    earlier_entries: tuple[str, ...] = ()
    # Why the claim no longer ships, if it does not.
    withdrawn: str | None = None
    # The recipe's resolved options, less those at their defaults.
    options: dict[str, Any] = Field(default_factory=dict)
    # For a curriculum `a+b`, the settings of `a` and of `a+b` that its last plan does not show.
    steps: dict[str, dict[str, Any]] = Field(default_factory=dict)


def as_written(value: Any) -> str:
    """An option's value as a recipe would write it: `false`, `[0.5, 0.75]` or `cosine`."""
    value = to_jsonable_python(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_written, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def as_typed(value: Any) -> str:
    """A value as a user types it, so with `8` for a whole number of epochs."""
    return as_written(value).removesuffix(".0" if isinstance(value, float) else "")


def differing(
    wanted: Mapping[str, Any], actual: Mapping[str, Any], reference: str = "recipe"
) -> list[Departure]:
    """A departure for each of the `wanted` values that `actual` does not have."""
    return [
        Departure(
            option=key, recipe=value, actual=actual.get(key), comparable=False, reference=reference
        )
        for key, value in wanted.items()
        if value != actual.get(key)
    ]
