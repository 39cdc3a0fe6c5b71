"""Claims: the number that a recipe is said to reach, and the unit and range of its metric."""

import math
import re
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from reprotrain.base.documents import Record, digest
from reprotrain.base.project_template import template_folder
from reprotrain.base.yaml_files import MAX_BYTES, named_entries, yaml_files
from reprotrain.errors import InputError, unknown_name
from reprotrain.recipes.catalogue import configs_folder
from reprotrain.recipes.options import OPTION_INFO
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.schema.fields import LISTED, LOWER_CASE, Count, Effect
from reprotrain.recipes.settings import check_settings
from reprotrain.report.bindings import shipped_bindings
from reprotrain.runs.scores import FINAL

_ORIGINS = {
    "published": "published",
    "plot": "read off a published plot",
    "measured": "measured by this project, not published",
    "target": "a target that this project set, not published",
    "baseline": "an accepted baseline, not published",
}

# The keys that may differ from epoch to epoch.
_OF_AN_EPOCH = ("value", "band", "floor", "deviation", "margin", "rounding")


def checkpoint_after(plan: Plan, epoch: int) -> int:
    """The update at which a run of `plan` has, or would have, its checkpoint of that epoch."""
    counts = plan.counts
    if epoch * counts.train_samples // plan.global_batch_size == counts.iterations:
        return counts.iterations
    return epoch * counts.iterations_per_epoch


def is_proportion(metric: str) -> bool:
    """Whether the metric is a percentage of examples, such as an accuracy or a recall."""
    return is_percentage(metric) and not metric.endswith("phoneme_error")


def is_percentage(metric: str) -> bool:
    """Whether the metric is in percent. Phoneme error is, but insertions can take it past 100."""
    return bool(re.search(r"(acc|error|_R\d+)$", metric))


def is_lower_better(metric: str) -> bool:
    """Whether less of the metric is better, as for an error, a loss or a rank."""
    return metric.endswith(("error", "loss", "rank"))


def metric_range(metric: str) -> tuple[float, float]:
    """The least and the most that the metric can be."""
    if is_percentage(metric):
        return 0.0, 100.0 if is_proportion(metric) else math.inf
    return 1.0 if metric.endswith("rank") else -math.inf, math.inf


def scored_examples(metric: str, samples: int) -> int | None:
    """The number of examples behind the metric, given the samples that validation counted.

    It is unknown for word error, since validation counts tokens and not words.
    """
    return None if metric.endswith("word_error") else samples


class Claim(Record):
    """A number that a recipe is said to reach. docs/verdicts.md explains each key."""

    metric: str = "val_acc"
    lower_is_better: bool = False
    # Exactly one of these three. For an error, a floor is the largest value allowed.
    value: float | None = None
    band: Annotated[tuple[float, float], LISTED] | None = None
    floor: float | None = None
    # The standard deviation from run to run.
    deviation: PositiveFloat | None = None
    margin: NonNegativeFloat | None = None
    statistic: str
    weights: str = FINAL
    # The epoch after which the figure was taken, and the figures after other epochs of those runs.
    epoch: Count | None = None
    at_epochs: Annotated[dict[Count, dict[str, Any]], Field(max_length=1000)] = Field(
        default_factory=dict
    )
    origin: Annotated[
        Literal["published", "plot", "measured", "target", "baseline"], LOWER_CASE
    ] = "published"
    source: str
    caveat: str | None = None
    # How many runs the value comes from, and how it sums them up.
    runs: Annotated[int, Field(gt=0, le=10**6)] = 1
    summary: Annotated[Literal["mean", "median", "best_run", "best_epoch"], LOWER_CASE] = "mean"
    # The unit of the value's last digit.
    rounding: NonNegativeFloat | None = None
    # The size of the test set.
    examples: Count | None = None
    # Confirms that a figure of 1 or less is not a fraction.
    unit: Annotated[Literal["percent"] | None, LOWER_CASE] = None
    # Options that a run must have, whatever its recipe says.
    options: dict[str, Any] = Field(default_factory=dict)
    # A baseline's seeds, and the value that each gave.
    seeds: Annotated[tuple[int, ...], LISTED] = ()
    values: Annotated[tuple[float, ...], LISTED] = ()

    @model_validator(mode="before")
    @classmethod
    def _direction_of_metric(cls, stated: dict[str, Any]) -> dict[str, Any]:
        return {"lower_is_better": is_lower_better(str(stated.get("metric")))} | stated

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if [self.value, self.band, self.floor].count(None) != 2:
            raise ValueError("give exactly one of value, band and floor")
        if self.band and self.band[0] >= self.band[1]:
            raise ValueError(f"band {list(self.band)} must go from low to high")
        if self.margin is not None and self.value is None:
            raise ValueError("a margin goes with a value, not with a band or a floor")
        if self.at_epochs and not self.epoch:
            raise ValueError("at_epochs needs epoch, which says when the main figure was taken")
        if self.epoch and self.weights != FINAL:
            raise ValueError("epoch names a checkpoint, so it cannot go with weights")
        if self.summary == "best_run" and "runs" not in self.model_fields_set:
            raise ValueError("summary = 'best_run' needs runs, the number that it is the best of")
        return self

    @classmethod
    def parse(cls, content: Any, origin: str) -> Self:
        """The claim in a YAML entry, checked for its unit. Errors begin with `origin`."""
        claim = super().parse(content, origin)
        if claim.origin != "baseline":
            claim._check_unit(origin)
        found: dict[str, Any] = {"options": check_settings(claim.options, f"{origin}: options")}
        for key in found["options"]:
            if OPTION_INFO[key].effect not in (Effect.MATHS, Effect.ROUNDING):
                raise InputError(f"{origin}: options: {key} changes no maths, so it binds nothing")
        # YAML's scalars arrive as text, which still has the digits that the source printed.
        printed = claim.origin in ("published", "plot") and isinstance(content.get("value"), str)
        if printed and claim.rounding is None:
            found["rounding"] = 10.0 ** int(Decimal(content["value"]).as_tuple().exponent)
        shared = {key: value for key, value in content.items() if key not in _OF_AN_EPOCH}
        shared.pop("at_epochs", None)
        found["at_epochs"] = {}
        for epoch, figure in claim.at_epochs.items():
            where = f"{origin}: at_epochs: {epoch}"
            if epoch == claim.epoch:
                raise InputError(f"{where}: that is the epoch of the main figure")
            if unknown := [key for key in figure if key not in _OF_AN_EPOCH]:
                raise InputError(f"{where}: {unknown_name('key', unknown[0], _OF_AN_EPOCH)}")
            checked = cls.parse(shared | figure, where)
            found["at_epochs"][epoch] = checked.model_dump(
                include=set(_OF_AN_EPOCH), exclude_none=True
            )
        return claim.model_copy(update=found)

    def at(self, epoch: int | None) -> Self:
        """The claim with its figure for `epoch` as the main one, if it has such a figure."""
        if epoch not in self.at_epochs:
            return self
        others = self.at_epochs | {
            self.epoch: self.model_dump(include=set(_OF_AN_EPOCH), exclude_none=True)
        }
        figure = dict.fromkeys(_OF_AN_EPOCH) | others.pop(epoch)
        return self.model_copy(update=figure | {"epoch": epoch, "at_epochs": others})

    def epochs_within(self, plan: Plan) -> list[int]:
        """The epochs that it has a figure for and that a run of `plan` reaches, in order."""
        stated = filter(None, [self.epoch, *self.at_epochs])
        return sorted(e for e in stated if checkpoint_after(plan, e) <= plan.counts.iterations)

    def _check_unit(self, origin: str) -> None:
        key = next(key for key in ("value", "band", "floor") if getattr(self, key) is not None)
        least, most = metric_range(self.metric)
        for number in self.band or (self.level,):
            problem = f"{origin}: {key} = {list(self.band) if self.band else f'{number:g}'}"
            unit = "in percent, " if is_percentage(self.metric) else ""
            if not least <= number <= most:
                limits = f"from {least:g} " + ("up" if math.isinf(most) else f"to {most:g}")
                raise InputError(f"{problem} is impossible: {self.metric} is {unit}{limits}")
            if unit and 0 < number <= 1 and not self.unit:
                raise InputError(
                    f"{problem} looks like a fraction, but the unit is percent: write "
                    f"{100 * number:g} for {number:g}. For a true figure of 1% or below, add "
                    "`unit: percent`"
                )

    @property
    def sign(self) -> int:
        """1 where more is better, and -1 where less is."""
        return -1 if self.lower_is_better else 1

    @property
    def level(self) -> float:
        """The number to reach: the value, the floor, or the band's worse edge."""
        if self.band:
            return self.band[self.lower_is_better]
        return (self.floor if self.value is None else self.value) or 0.0

    @property
    def target(self) -> str:
        """The value, band or floor in words, such as "at least 75.9"."""
        if self.band:
            return f"{self.band[0]:g} to {self.band[1]:g}"
        if self.floor is not None:
            return f"{'at most' if self.lower_is_better else 'at least'} {self.floor:g}"
        return f"{self.value:g}"

    @property
    def origin_text(self) -> str:
        """Where the number is from, in words that say whether it was published."""
        return _ORIGINS[self.origin]

    def __str__(self) -> str:
        when = f" after epoch {self.epoch}" if self.epoch else ""
        return f"{self.target}{when} ({self.origin_text})"


def read_claims() -> dict[str, Claim]:
    """The project's claims by recipe name, or outside a project the shipped ones.

    A recipe that extends another does not inherit its claim. An entry that is still as an earlier
    release shipped it is read as this release ships it.
    """
    configs, bindings, claims = configs_folder(), shipped_bindings(), {}
    recipes, shipped = _entries(configs / "recipes"), _entries(template_folder() / "configs/claims")
    for name, (path, entry) in _entries(configs / "claims").items():
        if name.startswith("_"):  # Only a part of other entries, as among recipes.
            continue
        if name not in recipes and (absent := [s for s in name.split("+") if s not in recipes]):
            problem = unknown_name("recipe", absent[0], recipes)
            raise InputError(f"{path}: {name}: a claim has its recipe's name; {problem}")
        if name in shipped and name in bindings and digest(entry) in bindings[name].earlier_entries:
            entry = shipped[name][1]
        claims[name] = Claim.parse(entry, f"{path}: {name}")
    return claims


def _entries(folder: Path) -> dict[str, tuple[Path, Any]]:
    """The entries of a folder's YAML files, parsed once however many experiments ask."""
    files = tuple(yaml_files(folder))
    return _parsed(files, tuple(map(_beginning, files)))


def _beginning(file: Path) -> bytes:
    """As much of a file as the YAML reader accepts."""
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None


@lru_cache(maxsize=8)
def _parsed(files: tuple[Path, ...], contents: tuple[bytes, ...]) -> dict[str, tuple[Path, Any]]:
    return named_entries(files)
