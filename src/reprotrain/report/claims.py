"""Claims: the number that a recipe is said to reach, and what exactly that number is."""

from typing import Annotated, Any, Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat, model_validator

from reprotrain.documents import Record
from reprotrain.recipes.catalogue import configs_folder, named_entries, yaml_files
from reprotrain.recipes.fields import LISTED, LOWER_CASE
from reprotrain.runs.scores import FINAL

_ORIGINS = {
    "published": "published",
    "plot": "read off a published plot",
    "measured": "measured by this project, not published",
    "target": "a target that this project set, not published",
    "baseline": "an accepted baseline, not published",
}


class Claim(Record):
    metric: str = "val_acc"
    lower_is_better: bool = False
    # Exactly one of these three. For an error, a floor is the largest value allowed.
    value: float | None = None
    band: Annotated[tuple[float, float], LISTED] | None = None
    floor: float | None = None
    deviation: PositiveFloat | None = None
    margin: NonNegativeFloat | None = None
    statistic: str
    weights: str = FINAL
    origin: Annotated[
        Literal["published", "plot", "measured", "target", "baseline"], LOWER_CASE
    ] = "published"
    source: str
    caveat: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _direction_of_metric(cls, stated: dict[str, Any]) -> dict[str, Any]:
        return {"lower_is_better": str(stated.get("metric")).endswith(("error", "rank"))} | stated

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if [self.value, self.band, self.floor].count(None) != 2:
            raise ValueError("give exactly one of value, band and floor")
        if self.band and self.band[0] >= self.band[1]:
            raise ValueError(f"band {list(self.band)} must go from low to high")
        if self.margin is not None and self.value is None:
            raise ValueError("a margin goes with a value, not with a band or a floor")
        return self

    @property
    def target(self) -> str:
        if self.band:
            return f"{self.band[0]:g} to {self.band[1]:g}"
        if self.floor is not None:
            return f"{'at most' if self.lower_is_better else 'at least'} {self.floor:g}"
        return f"{self.value:g}"

    @property
    def origin_text(self) -> str:
        return _ORIGINS[self.origin]

    def __str__(self) -> str:
        return f"{self.target} ({self.origin_text})"


def read_claims() -> dict[str, Claim]:
    """By recipe name. A recipe that extends another does not inherit its claim."""
    entries = named_entries(yaml_files(configs_folder() / "claims"))
    return {name: Claim.parse(entry, f"{path}: {name}") for name, (path, entry) in entries.items()}
