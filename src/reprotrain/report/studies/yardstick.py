"""The yardstick: the metric that experiments are compared by, and whether two can be compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from reprotrain.errors import InputError, quoted, unknown_name
from reprotrain.report.claims import is_lower_better, is_proportion, scored_examples
from reprotrain.report.intervals import binomial_deviation
from reprotrain.report.outcome import Outcome
from reprotrain.runs.scores import HELD_OUT_SPLIT, split_scored

# How the options that choose a held-out split begin.
_HELD_OUT = "held_out"
# The default margin of equivalence, in binomial deviations of the test set, as for a claim.
_MARGIN = 3
# How much of a hash a reader is shown.
HASH_DIGITS = 12


def seed_values(outcome: Outcome, metric: str) -> dict[int, float]:
    """The value of `metric` by seed. Empty unless every seed has it: survivors are no sample."""
    scores = outcome.scores
    if not outcome.finished or any(metric not in score.metrics for score in scores.values()):
        return {}
    return {seed: score.metrics[metric] for seed, score in scores.items()}


@dataclass(frozen=True)
class Yardstick:
    """What experiments are compared by: a metric, its direction and what counts as equivalent."""

    metric: str
    lower_is_better: bool
    # The largest difference that does not matter. Without one, nothing is called equivalent.
    margin: float | None
    # The number of examples behind each value, if it is known.
    examples: int | None

    @classmethod
    def for_outcomes(
        cls, outcomes: Sequence[Outcome], metric: str | None = None, margin: float | None = None
    ) -> Self:
        """The yardstick with this metric and margin, or by default with the outcomes' own."""
        if margin is not None and not 0 < margin < math.inf:
            raise InputError(f"the margin is {quoted(margin)}; it must be a number above 0")
        first = next((outcome for outcome in outcomes if outcome.scores), outcomes[0])
        metric = metric or first.metric
        claims = (o.claim for o in outcomes if o.claim and o.claim.metric == metric)
        lower = next((claim.lower_is_better for claim in claims), is_lower_better(metric))
        score = next(iter(first.scores.values()), None)
        is_counted = score and score.counts(metric)
        examples = scored_examples(metric, score.samples) if score and is_counted else None
        values = [value for outcome in outcomes for value in seed_values(outcome, metric).values()]
        if margin is None and values and examples and is_proportion(metric):
            margin = _MARGIN * binomial_deviation(fmean(values), examples)
        return cls(metric, lower, margin, examples)

    @property
    def sign(self) -> int:
        """1 where more is better, and -1 where less is."""
        return -1 if self.lower_is_better else 1

    @property
    def is_held_out(self) -> bool:
        """Whether the metric is measured on a split of the training data, not on the test set."""
        return self.split == HELD_OUT_SPLIT

    @property
    def split(self) -> str:
        """The name of the data that the metric is measured on."""
        return split_scored(self.metric)

    def format(self, value: float, sign: str = "") -> str:
        """A value as text, with the digits that suit the metric. `sign="+"` marks a gain."""
        return f"{value:{sign}.{4 if self.metric.endswith('loss') else 2}f}"

    def why_unmeasured(self, outcome: Outcome) -> str | None:
        """Why an experiment has no value of the metric for every seed, or None if it has."""
        if seed_values(outcome, self.metric):
            return None
        if not (outcome.finished and outcome.scores):
            why = "Validation is switched off." if outcome.finished else outcome.judgement.reason
            return f"{outcome.name} has no result. {why.removesuffix('.')}"
        known = next(iter(outcome.scores.values())).metrics
        return f"{outcome.name}: {unknown_name('metric', self.metric, known)}"

    def obstacle(self, a: Outcome, b: Outcome) -> str | None:
        """Why two experiments cannot be compared, or None if they can."""
        if why := self.why_unmeasured(a) or self.why_unmeasured(b):
            return why
        (data_a, size_a, split_a), (data_b, size_b, split_b) = map(self._scored_on, (a, b))
        unlike = f"{a.name} and {b.name} were scored on different {self.split}s"
        if data_a != data_b:
            return f"{unlike}: their data are {data_a} and {data_b}"
        if size_a != size_b:
            return f"{unlike}: they scored {size_a:,} and {size_b:,} examples"
        return f"{unlike}: they have {split_a} and {split_b}" if split_a != split_b else None

    def _scored_on(self, outcome: Outcome) -> tuple[str, int, str]:
        assert outcome.plan
        data, options = outcome.plan.data, outcome.plan.options
        split = {key: value for key, value in options if key.startswith(_HELD_OUT)}
        return (
            f"{data.name} ({str(data.content_hash)[:HASH_DIGITS]})",
            next(iter(outcome.scores.values())).samples,
            str(split) if self.is_held_out else "",
        )
