"""The statistics of a verdict: from the seeds' values and a claim to one of three answers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy.special import stdtrit

from reprotrain.report.claims import Claim

ASSUMED_DEVIATION = 0.25
MAX_SEEDS_SUGGESTED = 1000
_CLAIM_DEGREES_OF_FREEDOM = 4
_MARGIN_IN_DEVIATIONS = 3
_CONFIDENCE = 0.95


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    NOT_REPRODUCED = "not reproduced"
    INCONCLUSIVE = "inconclusive"
    NOT_COMPARABLE = "not comparable"
    NO_CLAIM = "no claim"
    FAILED = "failed"


@dataclass(frozen=True)
class Estimate:
    """The seeds' mean with its one-sided 95% bounds."""

    mean: float
    deviation: float
    seeds: int

    def half_width(self, seeds: int) -> float:
        t = stdtrit(seeds - 1 + _CLAIM_DEGREES_OF_FREEDOM, _CONFIDENCE)
        return float(t * self.deviation / math.sqrt(seeds))

    @property
    def lower(self) -> float:
        return self.mean - self.half_width(self.seeds)

    @property
    def upper(self) -> float:
        return self.mean + self.half_width(self.seeds)


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    threshold: float | None = None
    suspicious: bool = False
    seeds_needed: int | None = None


def estimate(values: Sequence[float], claimed_deviation: float | None) -> Estimate:
    """Pool the seeds' own deviation with the claimed one, so that one seed has bounds too."""
    mean = float(np.mean(values))
    squares = sum((value - mean) ** 2 for value in values)
    squares += _CLAIM_DEGREES_OF_FREEDOM * (claimed_deviation or ASSUMED_DEVIATION) ** 2
    degrees = len(values) - 1 + _CLAIM_DEGREES_OF_FREEDOM
    return Estimate(mean, math.sqrt(squares / degrees), len(values))


def judge(measured: Estimate, claim: Claim) -> Judgement:
    # An error is judged as its negative, so that more is always better below.
    sign = -1 if claim.lower_is_better else 1
    mean, half_width = sign * measured.mean, measured.half_width(measured.seeds)
    worse, better = ("above", "below") if claim.lower_is_better else ("below", "above")
    worst, best = ("upper", "lower") if claim.lower_is_better else ("lower", "upper")
    if claim.value is not None:
        # From the claim's deviation alone: noisy seeds must not widen their own margin.
        margin = _MARGIN_IN_DEVIATIONS * (claim.deviation or ASSUMED_DEVIATION)
        margin = margin if claim.margin is None else claim.margin
        threshold, ceiling = sign * claim.value - margin, sign * claim.value + margin
        judged, judged_name = mean - half_width, f"The mean's {worst} bound"
    else:
        edges = sorted(sign * edge for edge in claim.band or (claim.floor or 0, sign * math.inf))
        threshold, ceiling = edges
        judged, judged_name = mean, "The mean"

    limit = f"the threshold of {sign * threshold:.2f}"
    if judged >= threshold:
        reason = f"{judged_name}, {sign * judged:.2f}, is at or {better} {limit}."
        if suspicious := judged > ceiling:
            reason += f" It is also {better} {sign * ceiling:.2f}, which is suspiciously good."
        return Judgement(Verdict.REPRODUCED, reason, sign * threshold, suspicious)
    if mean + half_width < threshold:
        reason = (
            f"Even the mean's {best} bound, {sign * (mean + half_width):.2f}, is {worse} {limit}."
        )
        return Judgement(Verdict.NOT_REPRODUCED, reason, sign * threshold)
    counts = range(measured.seeds + 1, MAX_SEEDS_SUGGESTED + 1)
    needed = next((n for n in counts if measured.half_width(n) < abs(mean - threshold)), None)
    advice = f"About {needed}" if needed else f"Not even {MAX_SEEDS_SUGGESTED}"
    reason = f"The interval includes {limit}. {advice} seeds in all would decide."
    return Judgement(Verdict.INCONCLUSIVE, reason, sign * threshold, seeds_needed=needed)
