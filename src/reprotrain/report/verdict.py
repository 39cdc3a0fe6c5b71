"""The rule that turns the seeds' values and a claim into a verdict.

A claim is the number that a recipe is said to reach. A "deviation" here is a standard deviation,
and a "point" a percentage point.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from statistics import fmean

import numpy as np

from reprotrain.recipes.metrics import Metric
from reprotrain.report.claims import Claim
from reprotrain.report.intervals import (
    DEVIATION_AFTER_DECAY,
    MAX_SEEDS_SUGGESTED,
    SEEDS_FOR_A_DEVIATION,
    Interval,
    MeanEstimate,
    NoiseModel,
    assumed_deviation,
    best_of,
    binomial_margin,
    estimate_mean,
    finest_scale,
)
from reprotrain.report.published_run import Standing

# In points: what rounding and another JPEG decoder may cost weights that are only evaluated.
_EVALUATION_TOLERANCE = 0.1
# The default margin of a metric that is no proportion, as a share of the claimed value.
_RELATIVE_MARGIN = 0.05
_BOUNDS = "one-sided 95% bounds, widened so that seeds may be added"
STUDENTS, WILSONS = "Student's 95% interval", "Wilson's 95% interval"


class Verdict(StrEnum):
    """The answers to "was the claim reproduced?"."""

    REPRODUCED = "reproduced"
    NOT_REPRODUCED = "not reproduced"
    INCONCLUSIVE = "inconclusive"
    NOT_COMPARABLE = "not comparable"
    NO_CLAIM = "no claim"
    FAILED = "failed"
    NOT_RUN = "not run"

    @property
    def passes(self) -> bool:
        """Whether a check that gives this verdict succeeds."""
        return self in (Verdict.REPRODUCED, Verdict.NO_CLAIM)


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
    # What kind of interval that is.
    method: str | None = None
    # How far from a claimed value the threshold is.
    margin: float | None = None
    # The least difference that matters here, which decides the digits that are shown.
    scale: float | None = None
    # What the seeds settle by themselves, where the claim's own noise keeps the verdict open.
    standing: Standing | None = None
    # Whether more seeds could change an inconclusive verdict. Its reason says what else would.
    wants_seeds: bool = False


def judge_seeds(
    values: Mapping[int, float],
    claim: Claim,
    examples: int | None,
    rate_ends_low: bool,
    split: str = "test set",
) -> Judgement:
    """The verdict on trained runs, given by seed, each scored on `examples` examples of `split`.

    It chooses the prior deviation, and leaves the test itself to `judge`. `rate_ends_low` says
    whether the learning rate had decayed by the end, which makes seeds differ less.
    """
    results, metric = list(values.values()), claim.declared
    if sorted(values) == sorted(claim.seeds) and _is_the_baseline(fmean(results), claim):
        return Judgement(Verdict.REPRODUCED, "The same seeds give the same result.")
    has_spread = len(results) >= SEEDS_FOR_A_DEVIATION and len(set(results)) > 1
    if not (metric.is_proportion or claim.deviation or has_spread):
        return Judgement(
            Verdict.INCONCLUSIVE,
            f"{metric.name} is not a proportion of the examples, so it needs a deviation in its "
            f"claim, or {SEEDS_FOR_A_DEVIATION} seeds whose values differ. Next, add seeds.",
            wants_seeds=True,
        )
    prior, assumptions = claim.deviation, []
    if metric.is_proportion and not prior:
        prior = assumed_deviation(claim.level, examples, rate_ends_low)
        assumptions.append(f"a run-to-run deviation of {_amount(prior, metric)}")
        prior = estimate_mean(claim.values, prior).deviation if len(claim.values) > 1 else prior
    judgement = judge(estimate_mean(results, prior), claim, examples, split, prior, results)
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


def _is_the_baseline(mean: float, claim: Claim) -> bool:
    """Whether a mean is a baseline's, but for the digits that were not stored."""
    if claim.declared.is_percentage or not claim.values:
        return round(mean, 3) == claim.value
    return math.isclose(mean, fmean(claim.values), rel_tol=1e-6)


def stored_figure(value: float, metric: Metric | None) -> float:
    """A mean or a bound as files keep it: a percentage to three decimals, or else six digits."""
    return round(value, 3) if metric and metric.is_percentage else float(f"{value:.6g}")


def judge_evaluation(value: float, claim: Claim, why: str = "Nothing was trained") -> Judgement:
    """The verdict on a result that has no seed noise, for the reason `why`."""
    metric, tolerance, assumptions = claim.declared, claim.margin or 0.0, []
    if claim.value is not None and claim.margin is None:
        usual = (
            _EVALUATION_TOLERANCE if metric.is_percentage else _RELATIVE_MARGIN * abs(claim.value)
        )
        tolerance = max(usual, (claim.rounding or 0) / 2)
        assumptions.append(f"a tolerance of {tolerance:g}, since no margin is stated")
    sign = metric.sign
    threshold = claim.level - sign * tolerance
    met = not _is_past(threshold, value, sign)
    suspicious = met and _is_past(value, _ceiling(claim, claim.level, tolerance), sign)
    side = f"at or {_side(sign)}" if met else _side(-sign)
    scale = finest_scale(threshold, tolerance, threshold, None if met else value - threshold)
    return Judgement(
        Verdict.REPRODUCED if met else Verdict.NOT_REPRODUCED,
        f"{why}, so there is no seed noise. The result is {side} the threshold of "
        f"{metric.format(threshold, scale)}." + (" It is suspiciously good." if suspicious else ""),
        threshold,
        suspicious,
        assumptions=tuple(assumptions),
        margin=None if claim.value is None else tolerance,
        scale=scale,
    )


def unit_mistake(mean: float, claim: Claim) -> str | None:
    """How a mean is so far from its claim that their units may differ, as a clause, if it is."""
    level = claim.level
    for factor, words in ((100, "a hundred"), (1000, "a thousand")):
        if mean and level and 0.8 < max(mean / level, level / mean) / factor < 1.25:
            return f"they differ about {words}fold, as figures on two scales do"
    gap = abs(mean - level)
    if claim.declared.is_proportion and gap > 20 and abs(100 - mean - level) < gap / 10:
        return "they add up to about 100, as an accuracy and an error do"
    return None


def _is_past(value: float, limit: float, sign: int) -> bool:
    """Whether `value` is better than `limit` by more than the rounding of a subtraction."""
    return sign * (value - limit) > 0 and not math.isclose(value, limit, rel_tol=1e-11)


def judge(
    measured: MeanEstimate,
    claim: Claim,
    examples: int | None = None,
    split: str = "test set",
    prior: float | None = None,
    values: Sequence[float] = (),
) -> Judgement:
    """The verdict on a mean over seeds: a non-inferiority test against the claim.

    With n seeds of mean x and pooled deviation s, a prior deviation s0, and a claimed value v:

        D    = x - (v - e s0)
        SE^2 = s^2 (1/n + w) + rounding^2 / 12
        L, U = D - t SE, D + t SE      t is Student's quantile at 1 - 0.05/n, with n + 3 degrees

    It is reproduced if L >= -margin, not reproduced if U < -margin, and otherwise inconclusive.
    For the mean of m runs, e = 0 and w = 1/m; for their median, w = 1.57/m; for their best, e and
    w are the mean and variance of the largest of m standard normal values. The margin defaults to
    3 sqrt(v (100 - v) / examples) for a proportion, and to 5% of v for any other metric. For a
    floor or a band, v is the edge and w = margin = 0. For any other metric than a proportion, L
    also allows for skew, as `NoiseModel` says.

    The test is the lower half of the two one-sided tests (TOST) for equivalence. The level of
    0.05/n pays for looking again after each added seed, and its error rate is simulated, not
    proved. That seed noise follows the test set's binomial deviation is from Jordan, "On the
    Variance of Neural Network Training with respect to Test Sets and Distributions",
    arXiv 2304.01910.
    """
    metric = claim.declared
    sign, prior = metric.sign, prior or claim.deviation or measured.deviation
    excess = _claim_noise(claim)[0]
    expected = claim.level - sign * excess * prior
    margin = _margin(claim, examples, prior)
    noise = noise_of(claim)
    worse, better = map(float, noise.reach(measured))
    # Errors are negated here, so that more is always better.
    difference = sign * (measured.mean - expected)
    low, high = difference - worse, difference + better
    ends = measured.mean - sign * worse, measured.mean + sign * better
    threshold = expected - sign * margin
    scale = finest_scale(threshold, better, margin, threshold)
    shown = partial(metric.format, noise=scale)

    assumptions, covers = [], f"seed noise on this {split}"
    if claim.value is not None:
        runs = "one run" if claim.runs == 1 else f"{claim.runs} runs"
        covers += f", ours and that of the claim's {runs}"
        covers += f", rounded to {claim.rounding:g}" if claim.rounding else ""
    if claim.value is not None and claim.margin is None:
        share = "" if metric.is_proportion else f", which is {_RELATIVE_MARGIN:.0%} of the claim"
        assumptions.append(f"a margin of {_amount(margin, metric)}{share}")
    if excess:
        assumptions.append(f"that a best of {claim.runs} implies a mean of {shown(expected)}")

    limit, needed, standing = f"the threshold of {shown(threshold)}", None, None
    suspicious = False
    worst_possible = metric.range[metric.lower_is_better]
    if low >= -margin or (claim.value is None and threshold == worst_possible):
        verdict = Verdict.REPRODUCED
        reason = f"The whole interval is at or {_side(sign)} {limit}."
        if claim.value is not None:
            reason += _closeness(low, high, sign, shown)
        ceiling = _ceiling(claim, expected, margin)
        if suspicious := sign * (measured.mean - ceiling) > 0:
            beyond = "the band" if claim.band else "the claim's margin"
            reason += (
                f" The measured mean is {_side(sign)} {shown(ceiling)} and so beyond {beyond}, "
                "which is suspiciously good."
            )
    elif high < -margin:
        verdict = Verdict.NOT_REPRODUCED
        reason = (
            f"The whole interval is {_side(-sign)} {limit}. "
            f"It falls short of the claim by {shown(-high)} to {shown(-low)}."
        )
    else:
        verdict, reason = Verdict.INCONCLUSIVE, f"The interval includes {limit}."
        if claim.value is not None and low <= 0 <= high:
            reason += " The result is consistent with the claim."
        needed = _seeds_to_decide(measured, noise, difference + margin)
        if noise.weight and measured.own_deviation and len(set(values)) > 1:
            found = Standing.of(values, measured, claim, noise, excess, margin, shown)
            if not needed or found.reaches_figure is not None:
                standing = found
        reason += f" {_next_step(claim, needed, standing)}"
    return Judgement(
        verdict,
        reason,
        threshold,
        suspicious,
        needed,
        interval=(min(ends), max(ends)),
        method=_BOUNDS + (", and for skew" if noise.is_skewed else ""),
        covers=covers,
        assumptions=tuple(assumptions),
        margin=None if claim.value is None else margin,
        scale=scale,
        standing=standing,
        wants_seeds=verdict is Verdict.INCONCLUSIVE,
    )


def noise_of(claim: Claim) -> NoiseModel:
    """What the interval against a claim must allow for."""
    rounding = 0 if claim.value is None else claim.rounding or 0
    is_skewed = not claim.declared.is_proportion
    return NoiseModel(_claim_noise(claim)[1], rounding**2 / 12, is_skewed, claim.deviation)


def _seeds_to_decide(measured: MeanEstimate, noise: NoiseModel, lead: float) -> int | None:
    """The fewest seeds whose interval would clear a threshold that the mean is `lead` better than.

    Further seeds spread as these do, and so outweigh the prior deviation in the end.
    """
    counts, own = np.arange(measured.seeds + 1, MAX_SEEDS_SUGGESTED + 1), measured.own_deviation
    spread, added = measured.deviation if own is None else own, counts - measured.seeds
    degrees = measured.seeds - 1 + measured.prior_degrees
    variances = (degrees * measured.deviation**2 + added * spread**2) / (degrees + added)
    worse, better = noise.reach(replace(measured, deviation=np.sqrt(variances), seeds=counts))
    deciding = counts[(worse if lead > 0 else better) < abs(lead)]
    return int(deciding[0]) if deciding.size else None


def _next_step(claim: Claim, needed: int | None, standing: Standing | None) -> str:
    """Sentences on what would decide an inconclusive result, if `needed` seeds would or none."""
    if needed:
        step = f"If mean and spread stay as they are, about {needed} seeds in all would decide."
        if standing:
            step += f" Seeds can also answer two narrower questions. {standing.text}"
        return step
    if claim.value is None:
        return (
            f"Not even {MAX_SEEDS_SUGGESTED} seeds would decide, so report the result as level "
            "with the threshold."
        )
    step = "The claimed figure is too uncertain for more seeds to help. Next,"
    if standing:
        step = (
            "The claimed figure is too uncertain for more seeds to decide the verdict, but seeds "
            f"can answer two narrower questions. {standing.text} Next, to decide the verdict,"
        )
    if claim.origin == "baseline":
        return f"{step} accept a baseline of more seeds."
    wanted = "its runs and deviation" if claim.deviation is None else "more runs or more digits"
    return (
        f"{step} look for {wanted} in the source, or ask its authors, and state them in the "
        "claim. Failing that, report the result with this interval."
    )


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
    if not claim.declared.is_proportion:
        return _RELATIVE_MARGIN * abs(claim.value)
    return binomial_margin(claim.value, examples) if examples else 3 * prior / DEVIATION_AFTER_DECAY


def _ceiling(claim: Claim, expected: float, margin: float) -> float:
    """The best result that is not suspicious."""
    metric = claim.declared
    if claim.band:
        return claim.band[not metric.lower_is_better]
    return metric.sign * math.inf if claim.value is None else expected + metric.sign * margin


def _amount(spread: float, metric: Metric) -> str:
    """A deviation or a margin as text, with its unit."""
    return metric.format(spread, spread) + (" points" if metric.is_percentage else "")


def _closeness(low: float, high: float, sign: int, shown: Callable[[float], str]) -> str:
    """A sentence on how near the claim a result is, from the bounds of their difference."""
    better, worse = ("higher", "lower") if sign > 0 else ("lower", "higher")
    if low > 0:
        return f" The result is measurably {better} than the claim."
    but = f", but the result is measurably {worse}" if high < 0 else ""
    return f" It reaches at most {shown(-low)} {_side(-sign)} the claim{but}."


def _side(sign: int) -> str:
    return "above" if sign > 0 else "below"
