"""Claims: the number that a recipe is said to reach, checked against its declared metric."""

import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PrivateAttr, model_validator

from reprotrain.base.documents import Document, digest
from reprotrain.base.errors import InputError, concerning, unknown_name
from reprotrain.base.field_types import LISTED, LOWER_CASE, Count
from reprotrain.base.project_template import template_folder
from reprotrain.base.yaml_files import named_entries, yaml_files
from reprotrain.recipes.catalogue import Catalogue, configs_folder, pinned_options
from reprotrain.recipes.metrics import BEST, LAST, Metric, Take, metric_named, task_metrics
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.report.bindings import shipped_bindings
from reprotrain.report.intervals import binomial_deviation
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
# No seeds differ by less than this share of a test set's binomial deviation, so a smaller figure
# is a fraction. Where a claim does not give the set's size, ImageNet's is allowed for.
_LEAST_SPREAD, _LARGE_TEST_SET = 0.2, 50_000
# The keys whose numbers may have a % sign, which confirms that a small one is no fraction.
_FIGURES = ("value", "floor", "deviation", "margin", "rounding")


class PlusMinus(Document):
    """The figure after a source's "±", with what it means. Only one over runs is seed noise."""

    value: NonNegativeFloat
    # An `interval` is half of a 95% confidence interval for the mean.
    kind: Annotated[Literal["deviation", "standard_error", "interval", "unknown"], LOWER_CASE]
    # What varied, such as runs, episodes or test examples, and how many of them there were.
    over: Annotated[str, LOWER_CASE, Field(min_length=1)]
    count: Annotated[int, Field(gt=1, le=10**6)] | None = None

    @model_validator(mode="after")
    def _is_counted(self) -> Self:
        if self.is_over_runs and not self.count:
            raise ValueError(f"it needs count, the number of {self.over}")
        return self

    @property
    def is_over_runs(self) -> bool:
        """Whether whole runs varied under it."""
        return self.over in ("runs", "seeds")

    @property
    def deviation(self) -> float | None:
        """The run-to-run deviation that it implies, if any. A printed 0 is no evidence of one."""
        if self.kind == "unknown" or not (self.is_over_runs and self.count and self.value):
            return None
        # Student's quantile in place of 1.96 would give less, and sources seldom say which it was.
        errors = {"deviation": math.sqrt(self.count), "standard_error": 1, "interval": 1.96}
        return float(f"{self.value * math.sqrt(self.count) / errors[self.kind]:.6g}")

    def __str__(self) -> str:
        kinds = {"deviation": "a standard deviation", "standard_error": "a standard error"}
        kinds |= {"interval": "a 95% interval", "unknown": "of unknown kind"}
        over = f" over {self.count:,} {self.over}" if self.count else f" over {self.over}"
        use = "which says nothing of how runs differ, and is not used"
        if self.deviation:
            use = f"which gives a run-to-run deviation of {self.deviation:.3g}"
        what = kinds[self.kind] + ("" if self.over == "unknown" else over)
        return f"The claim's ± {self.value:g} is {what}, {use}."


class Claim(Document):
    """A number that a recipe is said to reach. docs/verdicts.md explains each key."""

    metric: str = "val_acc"
    # It may repeat the metric's declaration, from which it is filled in.
    lower_is_better: bool | None = None
    # Exactly one of these three. For an error, a floor is the largest value allowed.
    value: float | None = None
    band: Annotated[tuple[float, float], LISTED] | None = None
    floor: float | None = None
    # The standard deviation from run to run.
    deviation: PositiveFloat | None = None
    # What the source prints after "±". Over runs, it fills in `deviation` and `runs`.
    plus_minus: PlusMinus | None = None
    margin: NonNegativeFloat | None = None
    statistic: str
    weights: str = FINAL
    # The epoch after which the figure was taken, and the figures after other epochs of those runs.
    epoch: Count | None = None
    at_epochs: dict[Count, dict[str, Any]] = Field(default_factory=dict, max_length=1000)
    origin: Annotated[
        Literal["published", "plot", "measured", "target", "baseline"], LOWER_CASE
    ] = "published"
    source: str
    caveat: str | None = None
    # How many runs the value comes from, and how it sums them up.
    runs: Annotated[int, Field(gt=0, le=10**6)] = 1
    summary: Annotated[Literal["mean", "median", "best_run", "best_epoch"], LOWER_CASE] = "mean"
    # Which of each run's values the figure is of; the last, unless it is stated.
    take: Take | None = None
    # The unit of the value's last digit.
    rounding: NonNegativeFloat | None = None
    # The test set's size and name, and the beginning of the hash of the data.
    examples: Count | None = None
    test_set: str | None = None
    data_hash: Annotated[str, LOWER_CASE, Field(pattern=r"^[0-9a-f]{8,64}$")] | None = None
    # Confirms that small figures are in percent and points, and are not fractions.
    unit: Annotated[Literal["percent"] | None, LOWER_CASE] = None
    # Options that a run must have, whatever its recipe says.
    options: dict[str, Any] = Field(default_factory=dict)
    # A baseline's seeds, and the value that each gave.
    seeds: Annotated[tuple[int, ...], LISTED] = ()
    values: Annotated[tuple[float, ...], LISTED] = ()
    values_without_leakage: Annotated[tuple[float, ...], LISTED] = ()

    _declared: Metric | None = PrivateAttr(None)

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
        if self.summary == "best_epoch" and self.take not in (None, BEST):
            raise ValueError(f"summary = 'best_epoch' contradicts take = {self.take!r}")
        if self.plus_minus and self.at_epochs:
            raise ValueError("with at_epochs, give each epoch's deviation in place of plus_minus")
        if self.summary == "best_run" and "runs" not in self.model_fields_set:
            raise ValueError("summary = 'best_run' needs runs, the number that it is the best of")
        return self

    @classmethod
    def parse(
        cls,
        content: Any,
        origin: str,
        metrics: Mapping[str, Metric] | None = None,
        pinned: Callable[[dict[str, Any], str], dict[str, Any]] = pinned_options,
    ) -> Self:
        """The claim in a YAML entry, on the one of `metrics` that it names, or else on the first.

        They are by default the tasks' own. `pinned` checks its `options`. Errors begin with
        `origin`.
        """
        metrics, in_percent = metrics or task_metrics(), list[str]()
        if isinstance(content, dict):
            in_percent = [key for key in _FIGURES if str(content.get(key)).endswith("%")]
            content = {"metric": next(iter(metrics))} | content
            content |= {key: content[key][:-1].strip() for key in in_percent}
            content |= _implied_by_plus_minus(content, origin)
        claim = super().parse(content, origin)
        with concerning(origin):
            metric = metric_named(claim.metric, metrics)
            if in_percent and not metric.is_percentage:
                raise InputError(f"{in_percent[0]} has a % sign, but {metric.name} is a number")
            claim._check_direction(metric)
            if claim.origin != "baseline":
                claim._check_figure(metric, in_percent)
                claim._check_spreads(metric, content, in_percent)
        found: dict[str, Any] = {"options": pinned(claim.options, f"{origin}: options")}
        # YAML's scalars arrive as text, which still has the digits that the source printed.
        printed = claim.origin in ("published", "plot") and isinstance(content.get("value"), str)
        if printed and claim.rounding is None:
            found["rounding"] = _last_digit(content["value"])
        shared = {key: value for key, value in content.items() if key not in _OF_AN_EPOCH}
        shared.pop("at_epochs", None)
        found["at_epochs"] = {}
        for epoch, figure in claim.at_epochs.items():
            where = f"{origin}: at_epochs: {epoch}"
            if epoch == claim.epoch:
                raise InputError(f"{where}: that is the epoch of the main figure")
            if unknown := [key for key in figure if key not in _OF_AN_EPOCH]:
                raise InputError(f"{where}: {unknown_name('key', unknown[0], _OF_AN_EPOCH)}")
            checked = cls.parse(shared | figure, where, metrics, pinned)
            found["at_epochs"][epoch] = checked.model_dump(
                include=set(_OF_AN_EPOCH), exclude_none=True
            )
        return claim.model_copy(update=found).on(metric)

    def on(self, metric: Metric) -> Self:
        """The claim with `metric` as its declaration, whatever direction it was stored with."""
        claim = self.model_copy(update={"lower_is_better": metric.lower_is_better})
        claim._declared = metric
        return claim

    @property
    def is_declared(self) -> bool:
        """Whether it has its metric's declaration, which is not stored with it."""
        return self._declared is not None

    @property
    def declared(self) -> Metric:
        """Its metric, with the direction and the unit."""
        return self._declared or metric_named(self.metric, task_metrics())

    def at(self, epoch: int | None) -> Self:
        """The claim with its figure for `epoch` as the main one, if it has such a figure."""
        if epoch not in self.at_epochs:
            return self
        others = self.at_epochs | {
            self.epoch: self.model_dump(include=set(_OF_AN_EPOCH), exclude_none=True)
        }
        figure = dict.fromkeys(_OF_AN_EPOCH) | others.pop(epoch)
        return self.model_copy(update=figure | {"epoch": epoch, "at_epochs": others})

    def epochs_within(self, plan: RunPlan) -> list[int]:
        """The epochs that it has a figure for and that a run of `plan` reaches, in order."""
        stated = filter(None, [self.epoch, *self.at_epochs])
        return sorted(epoch for epoch in stated if plan.step_after(epoch) is not None)

    def _check_direction(self, metric: Metric) -> None:
        if self.lower_is_better not in (None, metric.lower_is_better):
            raise InputError(
                f"lower_is_better = {str(self.lower_is_better).lower()} contradicts {metric.name}, "
                f"which is declared with `better: {metric.better}`; delete the claim's key"
            )

    def _check_figure(self, metric: Metric, in_percent: list[str]) -> None:
        if self.unit and not metric.is_percentage:
            raise InputError(
                f"unit = percent contradicts {metric.name}, which is declared with `unit: number`; "
                "delete the claim's key"
            )
        key = next(key for key in ("value", "band", "floor") if getattr(self, key) is not None)
        least, most = metric.range
        for number in self.band or (self.level,):
            problem = f"{key} = {list(self.band) if self.band else f'{number:g}'}"
            unit = "in percent, " if metric.is_percentage else ""
            if not least <= number <= most:
                limits = f"from {least:g} " + ("up" if math.isinf(most) else f"to {most:g}")
                raise InputError(f"{problem} is impossible: {self.metric} is {unit}{limits}")
            if unit and 0 < number <= 1 and not (self.unit or key in in_percent):
                raise InputError(
                    f"{problem} looks like a fraction, but the unit is percent: write "
                    f"{100 * number:g} for {number:g}. For a true figure of 1% or below, "
                    f"write {number:g}%, or in a file add `unit: percent`"
                )

    def _check_spreads(
        self, metric: Metric, content: Mapping[str, Any], in_percent: list[str]
    ) -> None:
        """Refuse a deviation, margin or rounding that is too small to be in points."""
        if self.unit or not metric.is_percentage:
            return
        examples = max(self.examples or 0, _LARGE_TEST_SET)
        least = _LEAST_SPREAD * binomial_deviation(self.level, examples)
        limits = {"deviation": least, "margin": least}
        if self.value is not None:  # 0.861 has a last digit of 0.001, and 86.1 one of 0.1.
            limits["rounding"] = _last_digit(content["value"]) / 50
        for key, limit in limits.items():
            if 0 < (number := getattr(self, key) or 0) < limit and key not in in_percent:
                raise InputError(
                    f"{key} = {number:g} looks like a fraction, but the unit is percentage points: "
                    f"write {100 * number:g} for {number:g}. If it is truly {number:g} points, "
                    f"write {number:g}%, or in a file add `unit: percent`"
                )

    @property
    def taken(self) -> str:
        """Which of each run's values it is about."""
        return self.take or (BEST if self.summary == "best_epoch" else LAST)

    @property
    def level(self) -> float:
        """The number to reach: the value, the floor, or the band's worse edge."""
        if self.band:
            return self.band[bool(self.lower_is_better)]
        return (self.floor if self.value is None else self.value) or 0.0

    @property
    def target(self) -> str:
        """The value, band or floor in words, such as "at least 75.9"."""
        if self.band:
            return f"{self.band[0]:.10g} to {self.band[1]:.10g}"
        if self.floor is not None:
            return f"{'at most' if self.lower_is_better else 'at least'} {self.floor:.10g}"
        return f"{self.value:.10g}"

    @property
    def origin_text(self) -> str:
        """Where the number is from, in words that say whether it was published."""
        return _ORIGINS[self.origin]

    def __str__(self) -> str:
        when = f" after epoch {self.epoch}" if self.epoch else ""
        return f"{self.target}{when} ({self.origin_text})"


def _implied_by_plus_minus(content: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """The `runs` and `deviation` that follow from an entry's `plus_minus`."""
    written = content.get("plus_minus")
    if re.search(r"±|\+/?-", str(content.get("value"))) or isinstance(written, str | float | int):
        raise InputError(
            f"{origin}: a ± needs its meaning, as in `plus_minus: {{value: 0.3, kind: deviation, "
            "over: runs, count: 5}`. Its kind may be deviation, standard_error, interval or unknown"
        )
    if written is None:
        return {}
    spread = PlusMinus.parse(written, f"{origin}: plus_minus")
    if not spread.is_over_runs:
        return {}
    if "deviation" in content or str(content.get("runs", spread.count)) != str(spread.count):
        raise InputError(f"{origin}: plus_minus over runs gives deviation and runs; delete those")
    return {"runs": spread.count, "deviation": spread.deviation}


def _last_digit(written: object) -> float:
    """The unit of a number's last digit, as it is written."""
    return 10.0 ** int(Decimal(str(written)).as_tuple().exponent)


def read_claims() -> dict[str, Claim]:
    """The project's claims by recipe name, or outside a project the shipped ones.

    A recipe that extends another does not inherit its claim. An entry that is still as an earlier
    release shipped it is read as this release ships it.
    """
    configs, bindings, claims = configs_folder(), shipped_bindings(), {}
    recipes, catalogue = named_entries(yaml_files(configs / "recipes")), Catalogue()
    shipped = named_entries(yaml_files(template_folder() / "configs/claims"))
    for name, (path, entry) in named_entries(yaml_files(configs / "claims")).items():
        if name.startswith("_"):  # Only a part of other entries, as among recipes.
            continue
        if name not in recipes and (absent := [s for s in name.split("+") if s not in recipes]):
            problem = unknown_name("recipe", absent[0], recipes)
            raise InputError(f"{path}: {name}: a claim has its recipe's name; {problem}")
        if name in shipped and name in bindings and digest(entry) in bindings[name].earlier_entries:
            entry = shipped[name][1]
        if any(_lineage_declares(part, recipes) for part in {name, *name.split("+")}):
            try:
                recipe = catalogue.recipe(name)
            except InputError:  # It spoils no other claim, and whatever would run it says why.
                continue
            claims[name] = Claim.parse(entry, f"{path}: {name}", recipe.metrics, recipe.pinned)
        else:  # Resolving a recipe is slow, and this one has only the tasks' metrics.
            claims[name] = Claim.parse(entry, f"{path}: {name}")
    return claims


def _lineage_declares(recipe: str, recipes: Mapping[str, tuple[Path, Any]]) -> bool:
    """Whether a recipe, or any that it extends, has `metrics`."""
    lineage = [recipe]
    for name in lineage:
        if isinstance(entry := recipes.get(name, (None, None))[1], dict):
            if "metrics" in entry:
                return True
            parents = entry.get("extends") or []
            parents = parents if isinstance(parents, list) else [parents]
            lineage += [parent for parent in map(str, parents) if parent not in lineage]
    return False
