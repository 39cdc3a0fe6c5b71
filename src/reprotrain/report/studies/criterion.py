"""The criterion: what experiments are compared by, and whether two can be compared."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Self

from reprotrain.base.errors import InputError, quoted, unknown_name
from reprotrain.recipes.metrics import (
    HELD_OUT,
    REPORTED,
    Metric,
    metric_named,
    role_of,
    task_metrics,
)
from reprotrain.recipes.run_plan import HASH_DIGITS
from reprotrain.report.intervals import binomial_margin
from reprotrain.report.outcome import Outcome


@dataclass(frozen=True)
class Criterion:
    """What experiments are compared by: a metric of their final weights, and a margin."""

    metric: Metric
    # The largest difference that does not matter. Without one, nothing is called equivalent.
    margin: float | None
    is_margin_stated: bool
    # The data that the metric is measured on, and its number of examples if that is known.
    split: str
    examples: int | None
    # The decimals that the seeds' noise calls for.
    decimals: int
    # Why an experiment's values must not be used although it has them, by its name.
    ruled_out: Mapping[str, str] = field(default_factory=dict)
    # What another trainer's experiment has in place of the metric, by the experiment's name.
    counterparts: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def for_outcomes(
        cls,
        outcomes: Sequence[Outcome],
        metric: str | None = None,
        margin: float | None = None,
        declared: Mapping[str, Metric] | None = None,
    ) -> Self:
        """The criterion with this metric and margin, or by default with the outcomes' own.

        `declared` has the metrics of experiments that may have no plan yet.
        """
        if margin is not None and not 0 < margin < math.inf:
            raise InputError(f"the margin is {quoted(margin)}; it must be a number above 0")
        first = next((outcome for outcome in outcomes if outcome.scores), outcomes[0])
        known = task_metrics() | dict(declared or {})
        for outcome in (*outcomes, first):
            known |= outcome.metrics
        if declared and not (metric or first.plan or first.metric in known):
            metric = next(iter(declared))  # A variant to pick from lacks the claim's metric.
        chosen = metric_named(metric or first.metric, known)
        # Trainers name their metrics differently, so each is taken by the one that it is judged by.
        trainers = {o.plan.trainer for o in outcomes if o.plan and o.metric == chosen.name}
        others = (o for o in outcomes if o.plan and trainers and o.plan.trainer not in trainers)
        named = {o.name: o.metric for o in others if chosen.name not in o.metrics}
        scored = [outcome.for_metric(named.get(outcome.name, chosen.name)) for outcome in outcomes]
        sides = [outcome.sample for outcome in scored if outcome.sample]
        shown = next((outcome for outcome in scored if outcome.sample), scored[0])
        mean = fmean(value for side in sides for value in side) if sides else 0
        is_stated = margin is not None
        if not is_stated and sides and shown.examples and chosen.is_proportion:
            margin = binomial_margin(mean, shown.examples)
        scales = [stdev(side) for side in sides if side[1:]] or [0]
        noise = min(filter(None, [fmean(scales), margin]), default=None)
        decimals = chosen.decimals(mean, noise)
        return cls(chosen, margin, is_stated, shown.split, shown.examples, decimals, {}, named)

    @property
    def is_held_out(self) -> bool:
        """Whether the metric is measured on a split to choose by, and not on the one to report."""
        return role_of(self.metric.name) == HELD_OUT

    @property
    def margin_note(self) -> str | None:
        """A sentence on what "equivalent" means, and who set that."""
        if not self.margin:
            return None
        origin = ", a stated margin" if self.is_margin_stated else ""
        return f"Equivalent means within ±{self.format(self.margin)}{origin}."

    def format(self, value: float, sign: str = "") -> str:
        """A value of the metric as text. `sign="+"` marks a gain."""
        return f"{value:{sign}.{self.decimals}f}"

    def scored(self, outcome: Outcome) -> Outcome:
        """The runs of `outcome` by this metric, on their final weights whatever its claim names."""
        if why := self.ruled_out.get(outcome.name):
            outcome = replace(outcome, failure=why)
        name = self.counterparts.get(outcome.name, self.metric.name)
        is_scored = outcome.chosen_metric == name and not outcome.claim
        return outcome if is_scored else outcome.for_metric(name)

    def obstacle(self, a: Outcome, b: Outcome) -> str | None:
        """Why two experiments cannot be compared, or None if they can."""
        a, b = self.scored(a), self.scored(b)
        if why := self._why_unmeasured(a) or self._why_unmeasured(b):
            return why
        name = self.metric.name
        is_mixed = type(a.plan) is not type(b.plan)
        if is_mixed and (silent := [o.name for o in (a, b) if not (o.plan and o.plan.scored_on)]):
            return (
                f"{silent[0]} does not say what it is scored on; state its `test_set`, with the "
                "name of the other's dataset and its number of examples"
            )
        conditions = (self._conditions(side, is_mixed) for side in (a, b))
        for (unlike, of_a), (_, of_b) in zip(*conditions, strict=True):
            if of_a != of_b and None not in (of_a, of_b):
                return f"{a.name} and {b.name} {unlike} {of_a} and {of_b}"
        if difference := a.plan and b.plan and a.plan.metric_difference(name, b.plan):
            return (
                f"{a.name} and {b.name} each measure {name} in their own way, since {difference}; "
                "compare them by a metric that they share"
            )
        return None

    def _why_unmeasured(self, scored: Outcome) -> str | None:
        if scored.sample:
            return None
        if scored.failed_because or not scored.first_score:
            is_unscored = scored.runs and not scored.failed_because
            why = "Validation is switched off." if is_unscored else scored.judgement.reason
            return f"{scored.name} has no result. {why.removesuffix('.')}"
        return (
            f"{scored.name}: {unknown_name('metric', self.metric.name, scored.first_score.metrics)}"
        )

    def _conditions(self, scored: Outcome, is_mixed: bool) -> list[tuple[str, str | None]]:
        """What two experiments must share, each after the words that say that they do not.

        Two trainers hash their data differently, so between them only its name and size count.
        """
        assert scored.plan
        data, name = scored.plan.scored_on, scored.metric
        unlike, declared = (
            f"were scored on different {self.split}s:",
            scored.metrics.get(name, self.metric),
        )
        content = data.name.casefold() if data else "not named"
        if data and data.content_hash and not is_mixed:
            content = f"{data.name} ({data.content_hash[:HASH_DIGITS]})"
        is_held_out = role_of(name) == HELD_OUT
        part = data and data.parts.get(HELD_OUT if is_held_out else REPORTED)
        if is_mixed:
            part = f"a part that {scored.name} held out" if is_held_out else None
        examples = next(iter(scored.scores.values())).split(name).examples
        # The options settle the size of a held-out part, which older scores may not state.
        is_sized = not is_held_out and (examples or scored.is_checked)
        unit = "percent" if declared.is_percentage else "a number"
        return [
            (f"{unlike} their data are", content),
            (f"{unlike} they have", part or "the usual one"),
            (f"{unlike} they scored", f"{examples or 0:,} examples" if is_sized else None),
            (f"declare {name} differently:", f"{unit}, {declared.better} is better"),
            (f"take {name} differently:", f"`{scored.taken}`"),
        ]
