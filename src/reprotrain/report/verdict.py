"""The rule that turns the seeds' values and a claim into a verdict.

A claim is the number that a recipe is said to reach. A "deviation" here is a standard deviation,
and a "point" a percentage point.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reprotrain.report.claims import Claim, is_proportion, metric_range
from reprotrain.report.intervals import (
    DEVIATION_AFTER_DECAY,
    Interval,
    MeanEstimate,
    assumed_deviation,
    best_of,
    binomial_deviation,
    estimate_mean,
    pooled_estimate,
    sequential_quantile,
)

MAX_SEEDS_SUGGESTED = 1000
# Fewer seeds than this say next to nothing of their own deviation.
SEEDS_FOR_A_DEVIATION = 3
# The default margin, in binomial deviations of the test set.
_MARGIN = 3
# In points: what rounding and another JPEG decoder may cost weights that are only evaluated.
_EVALUATION_TOLERANCE = 0.1


class Verdict(StrEnum):
    """The answers to "was the claim reproduced?"."""

    REPRODUCED = "reproduced"
    NOT_REPRODUCED = "not reproduced"
    INCONCLUSIVE = "inconclusive"
    NOT_COMPARABLE = "not comparable"
    NO_CLAIM = "no claim"
    FAILED = "failed"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Judgement:
    """A verdict, with its reason and the figures behind it, in the metric's unit."""

    verdict: Verdict
    reason: str
    # The worst true mean that counts as reproduced.
    threshold: float | None = None
    # Better than the claim by more than its margin, or beyond its band.
    suspicious: bool = False
    # How many seeds in all would decide, if the mean and the deviation stayed as they are.
    seeds_needed: int | None = None
    # It rests on one or two seeds and an assumed deviation.
    provisional: bool = False
    # The bounds that were compared with the threshold, and the noise that they allow for.
    interval: Interval | None = None
    covers: str | None = None
    assumptions: tuple[str, ...] = ()


def judge_seeds(
    values: Mapping[int, float], claim: Claim, examples: int | None, rate_ends_low: bool
) -> Judgement:
    """The verdict on trained runs, given by seed, each scored on `examples` test examples.

    It chooses the prior deviation, and leaves the test itself to `judge`. `rate_ends_low` says
    whether the learning rate had decayed by the end, which makes seeds differ less.
    """
    results, proportion = list(values.values()), is_proportion(claim.metric)
    if sorted(values) == sorted(claim.seeds) and round(fmean(results), 3) == claim.value:
        return Judgement(Verdict.REPRODUCED, "The same seeds give the same result.")
    if not proportion and (lacking := _lacking(claim, len(results))):
        reason = f"{claim.metric} is not a proportion of the test examples, so {lacking}."
        return Judgement(Verdict.INCONCLUSIVE, reason)
    prior, assumptions = claim.deviation, []
    if proportion and not prior:
        prior = assumed_deviation(claim.level, examples, rate_ends_low)
        assumptions.append(f"a run-to-run deviation of {prior:.2f} points")
        prior = estimate_mean(claim.values, prior).deviation if len(claim.values) > 1 else prior
    measured = estimate_mean(results, prior) if prior else pooled_estimate(results, 0, degrees=0)
    judgement = judge(measured, claim, examples)
    few = max(len(results), len(claim.values)) < SEEDS_FOR_A_DEVIATION
    reason = judgement.reason
    if band := claim.band:
        inside = sum(band[0] <= value <= band[1] for value in results)
        reason += f" Seeds inside the band: {inside} of {len(results)}."
    return replace(
        judgement,
        reason=reason,
        provisional=few and bool(assumptions),
        assumptions=(*assumptions, *judgement.assumptions),
    )


def _lacking(claim: Claim, seeds: int) -> str | None:
    """What a metric with no binomial deviation still needs before it can be judged."""
    if claim.value is not None and claim.margin is None:
        return "its claim must state a margin"
    if not claim.deviation and seeds < SEEDS_FOR_A_DEVIATION:
        return f"it needs a deviation in its claim, or {SEEDS_FOR_A_DEVIATION} seeds"
    return None


def judge_evaluation(value: float, claim: Claim) -> Judgement:
    """The verdict on given weights that were only evaluated, which leaves no seed noise."""
    sign, tolerance, assumptions = claim.sign, claim.margin or 0.0, []
    if claim.value is not None and claim.margin is None:
        tolerance = max(_EVALUATION_TOLERANCE, (claim.rounding or 0) / 2)
        assumptions.append(f"a tolerance of {tolerance:g} for rounding and decoding")
    threshold = claim.level - sign * tolerance
    met = round(sign * (value - threshold), 9) >= 0
    suspicious = met and round(sign * (value - _ceiling(claim, claim.level, tolerance)), 9) > 0
    side = f"at or {_side(sign)}" if met else _side(-sign)
    return Judgement(
        Verdict.REPRODUCED if met else Verdict.NOT_REPRODUCED,
        f"Nothing was trained, so there is no seed noise. The result is {side} the threshold of "
        f"{threshold:.2f}." + (" It is suspiciously good." if suspicious else ""),
        threshold,
        suspicious,
        assumptions=tuple(assumptions),
    )


def judge(measured: MeanEstimate, claim: Claim, examples: int | None = None) -> Judgement:
    """The verdict on a mean over seeds: a non-inferiority test against the claim.

    With n seeds of mean x and pooled deviation s, a prior deviation s0, and a claimed value v:

        D    = x - (v - e s0)
        SE^2 = s^2 (1/n + w) + rounding^2 / 12
        L, U = D - t SE, D + t SE      t is Student's quantile at 1 - 0.05/n, with n + 3 degrees

    It is reproduced if L >= -margin, not reproduced if U < -margin, and otherwise inconclusive.
    For the mean of m runs, e = 0 and w = 1/m; for their median, w = 1.57/m; for their best, e and
    w are the mean and variance of the largest of m standard normal values. The margin defaults to
    3 sqrt(v (100 - v) / examples). For a floor or a band, v is the edge and w = margin = 0.

    The test is the lower half of the two one-sided tests (TOST) for equivalence. The level of
    0.05/n pays for looking again after each added seed, and its error rate is simulated, not
    proved. That seed noise follows the test set's binomial deviation is from Jordan, "On the
    Variance of Neural Network Training with respect to Test Sets and Distributions",
    arXiv 2304.01910.
    """
    sign, seeds = claim.sign, measured.seeds
    prior = measured.prior or claim.deviation or measured.deviation
    excess, weight = _claim_noise(claim)
    expected = claim.level - sign * excess * prior
    margin, assumptions = _margin(claim, examples, prior), []
    claim_variance = weight * measured.deviation**2
    if claim.value is not None:
        claim_variance += (claim.rounding or 0) ** 2 / 12
        if claim.margin is None:
            assumptions.append(f"a margin of {margin:.2f} points")
        if excess:
            assumptions.append(f"that a best of {claim.runs} implies a mean of {expected:.2f}")

    t = measured.quantile(seeds)
    half_width = t * math.sqrt(measured.deviation**2 / seeds + claim_variance)
    # Errors are negated here, so that more is always better.
    difference = sign * (measured.mean - expected)
    low, high = difference - half_width, difference + half_width
    threshold = expected - sign * margin
    limit, needed, suspicious = f"the threshold of {threshold:.2f}", None, False
    worst_possible = metric_range(claim.metric)[claim.lower_is_better]
    if low >= -margin or (claim.value is None and threshold == worst_possible):
        verdict = Verdict.REPRODUCED
        reason = f"The whole interval is at or {_side(sign)} {limit}."
        if claim.value is not None:
            reason += _closeness(low, high, sign)
        ceiling = _ceiling(claim, expected, margin)
        if suspicious := sign * (measured.mean - ceiling) > 0:
            reason += f" The mean is {_side(sign)} {ceiling:.2f}, which is suspiciously good."
    elif high < -margin:
        verdict = Verdict.NOT_REPRODUCED
        reason = (
            f"The whole interval is {_side(-sign)} {limit}. "
            f"It falls short of the claim by {-high:.2f} to {-low:.2f}."
        )
    else:
        verdict, gap = Verdict.INCONCLUSIVE, abs(difference + margin)
        reason = f"The interval includes {limit}."
        if claim.value is not None and low <= 0 <= high:
            reason += " The result is consistent with the claim."
        if t * math.sqrt(claim_variance) > gap:
            reason += " The claimed figure is too uncertain for more seeds to help."
        else:
            needed = _seeds_to_decide(measured, claim_variance, gap)
            advice = f"about {needed}" if needed else f"not even {MAX_SEEDS_SUGGESTED}"
            reason += f" If the mean stays as it is, {advice} seeds in all would decide."
    return Judgement(
        verdict,
        reason,
        threshold,
        suspicious,
        needed,
        interval=(measured.mean - half_width, measured.mean + half_width),
        covers=_covered(claim),
        assumptions=tuple(assumptions),
    )


def _seeds_to_decide(measured: MeanEstimate, claim_variance: float, gap: float) -> int | None:
    """The fewest seeds whose interval would reach less than `gap` from the mean."""
    counts, quantiles = _later_quantiles(measured.seeds, measured.prior_degrees)
    deciding = counts[quantiles**2 * (measured.deviation**2 / counts + claim_variance) < gap**2]
    return int(deciding[0]) if deciding.size else None


@cache
def _later_quantiles(seeds: int, prior_degrees: int) -> tuple[NDArray[Any], NDArray[Any]]:
    counts = range(seeds + 1, MAX_SEEDS_SUGGESTED + 1)
    quantiles = [sequential_quantile(count, count - 1 + prior_degrees) for count in counts]
    return np.array(counts), np.array(quantiles)


def _claim_noise(claim: Claim) -> tuple[float, float]:
    """The claimed figure's expected excess over the true mean, and its variance.

    Both are for runs whose standard deviation is 1.
    """
    if claim.value is None:
        return 0, 0
    if claim.summary == "best_run" and claim.runs > 1:
        return best_of(claim.runs)
    # The median of one or two runs is their mean.
    return 0, (math.pi / 2 if claim.summary == "median" and claim.runs > 2 else 1) / claim.runs


def _margin(claim: Claim, examples: int | None, prior: float) -> float:
    """How much worse than the claim still counts. Noisy seeds cannot widen it."""
    if claim.value is None or claim.margin is not None:
        return claim.margin or 0
    if examples:
        return _MARGIN * binomial_deviation(claim.value, examples)
    return _MARGIN * prior / DEVIATION_AFTER_DECAY


def _ceiling(claim: Claim, expected: float, margin: float) -> float:
    """The best result that is not suspicious."""
    if claim.band:
        return claim.band[not claim.lower_is_better]
    return claim.sign * math.inf if claim.value is None else expected + claim.sign * margin


def _closeness(low: float, high: float, sign: int) -> str:
    """A sentence on how near the claim a result is, from the bounds of their difference."""
    better, worse = ("higher", "lower") if sign > 0 else ("lower", "higher")
    if low > 0:
        return f" The result is measurably {better} than the claim."
    but = f", but measurably {worse}" if high < 0 else ""
    return f" The result is at most {-low:.2f} {_side(-sign)} the claim{but}."


def _covered(claim: Claim) -> str:
    """A clause that says which noise the interval allows for."""
    if claim.value is None:
        return "seed noise on this test set"
    runs = "one run" if claim.runs == 1 else f"{claim.runs} runs"
    rounded = f", rounded to {claim.rounding:g}" if claim.rounding else ""
    return f"seed noise on this test set, ours and that of the claim's {runs}{rounded}"


def _side(sign: int) -> str:
    return "above" if sign > 0 else "below"
