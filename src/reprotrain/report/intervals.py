"""The statistics behind verdicts: standard deviations, order statistics and intervals.

A "deviation" here is a standard deviation, and a "point" a percentage point.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri, stdtrit

ERROR_RATE = 0.05
MAX_SEEDS_SUGGESTED = 1000
# Fewer seeds than this say next to nothing of their own deviation.
SEEDS_FOR_A_DEVIATION = 3
# The run-to-run deviation to assume, in points, where the number of test examples is unknown.
ASSUMED_DEVIATION = 0.25
# Where it is known: in binomial deviations, with and without a low learning rate at the end.
DEVIATION_AFTER_DECAY, _DEVIATION_WITHOUT_DECAY = 0.75, 2
_PRIOR_DEGREES = 4
# By the number of seeds, the quantile at 1 - 0.05 / seeds of Student's statistic where they are
# standard log-normal, with the long tail on the worse side. Each is from a million samples.
_SKEWED_QUANTILES = {
    3: 19.51,
    4: 14.32,
    5: 12.20,
    6: 11.02,
    8: 9.69,
    10: 8.94,
    15: 7.89,
    20: 7.37,
    30: 6.79,
    50: 6.18,
    100: 5.62,
}

Interval = tuple[float, float]
# One number, or an array of them for many estimates at once.
Numbers = Any


@dataclass(frozen=True)
class MeanEstimate:
    """The mean of several seeds, and their run-to-run standard deviation."""

    mean: float
    # The seeds' own, pooled with a prior one that counts as `prior_degrees` degrees of freedom.
    deviation: Numbers
    seeds: Numbers
    prior_degrees: int = _PRIOR_DEGREES
    # The seeds' own alone, if they are enough to show it.
    own_deviation: float | None = None


@dataclass(frozen=True)
class NoiseModel:
    """What an interval allows for beside the seeds' spread: the claim's noise, and any skew."""

    # The variance of the claimed figure, in variances of one run.
    weight: float = 0
    rounding_variance: float = 0
    # Whether a run may be far worse than most, as a loss or a return may.
    is_skewed: bool = False
    # The run-to-run deviation that the claim states.
    stated: float | None = None

    def reach(self, estimate: MeanEstimate) -> tuple[Numbers, Numbers]:
        """How far the interval reaches from the mean, to the worse side and to the better.

        Skewed seeds that miss their long tail have both a good mean and a small spread. So on the
        worse side they cannot narrow a stated deviation, and without one their spread takes the
        quantile of a log-normal sample in place of Student's.
        """
        seeds, deviation = estimate.seeds, estimate.deviation
        usual = sequential_quantile(seeds, estimate.prior_degrees)

        def bound(spread: Numbers, quantile: Numbers) -> Numbers:
            of_runs = (quantile * spread) ** 2 * (1 / seeds + self.weight)
            return np.sqrt(of_runs + usual**2 * self.rounding_variance)

        better = bound(deviation, usual)
        if not self.is_skewed:
            return better, better
        if self.stated:
            return bound(np.maximum(deviation, self.stated), usual), better
        return bound(deviation, skewed_quantile(seeds)), better


def finest_scale(value: float, *spreads: float | None) -> float | None:
    """The least spread that the digits of `value` must show. Float32's rounding is none."""
    least = min((abs(spread) for spread in spreads if spread), default=None)
    return least and max(least, abs(value) * 1e-5)


def estimate_mean(values: Sequence[float], prior: float | None) -> MeanEstimate:
    """The seeds' mean, with their deviation pooled with a `prior` one, so that one seed has any."""
    mean, seeds, degrees = fmean(values), len(values), _PRIOR_DEGREES if prior else 0
    squares = sum((value - mean) ** 2 for value in values)
    own = math.sqrt(squares / (seeds - 1)) if seeds >= SEEDS_FOR_A_DEVIATION else None
    pooled = math.sqrt((squares + degrees * (prior or 0) ** 2) / (seeds - 1 + degrees))
    return MeanEstimate(mean, pooled, seeds, degrees, own)


def assumed_deviation(percent: float, examples: int | None, rate_ends_low: bool) -> float:
    """The run-to-run standard deviation to expect of a result near `percent`, in points."""
    if not examples:
        return ASSUMED_DEVIATION
    factor = DEVIATION_AFTER_DECAY if rate_ends_low else _DEVIATION_WITHOUT_DECAY
    return factor * binomial_deviation(percent, examples)


def binomial_deviation(percent: float, examples: int) -> float:
    """The standard deviation, in points, of a proportion of `percent` among independent examples.

    A proportion of 0 or 100 is moved in by half an example, since no test set proves certainty.
    """
    half_example = 50 / examples
    percent = min(max(percent, half_example), 100 - half_example)
    return math.sqrt(percent * (100 - percent) / examples)


def binomial_margin(percent: float, examples: int) -> float:
    """The default margin of a proportion: three binomial deviations of the test set."""
    return 3 * binomial_deviation(percent, examples)


def sequential_quantile(seeds: Numbers, prior_degrees: int) -> Numbers:
    """Student's quantile at 1 - 0.05 / seeds, which pays for a look after each added seed."""
    return _sequential_quantiles(prior_degrees)[seeds - 1]


@cache
def _sequential_quantiles(prior_degrees: int) -> Numbers:
    seeds = np.arange(1, MAX_SEEDS_SUGGESTED + 1)
    return stdtrit(seeds - 1 + prior_degrees, 1 - ERROR_RATE / seeds)


def skewed_quantile(seeds: Numbers) -> Numbers:
    """`sequential_quantile` for log-normal seeds. Between those that are known it errs high."""
    return np.interp(seeds, list(_SKEWED_QUANTILES), list(_SKEWED_QUANTILES.values()))


@cache
def best_of(runs: int) -> tuple[float, float]:
    """The mean and variance of the largest of `runs` standard normal values."""
    x = np.linspace(-9, 9, 3601)
    density = np.exp((runs - 1) * log_ndtr(x) - x**2 / 2)
    mean = float(np.average(x, weights=density))
    return mean, float(np.average((x - mean) ** 2, weights=density))


def wilson_interval(percent: float, examples: int) -> Interval:
    """Wilson's two-sided 95% score interval for a proportion of `percent` among `examples`."""
    proportion, z = percent / 100, float(ndtri(1 - ERROR_RATE / 2))
    centre = proportion + z**2 / (2 * examples)
    spread = z * math.sqrt(proportion * (1 - proportion) / examples + (z / (2 * examples)) ** 2)
    scale = 100 / (1 + z**2 / examples)
    return scale * (centre - spread), scale * (centre + spread)


def student_interval(values: Sequence[float]) -> Interval:
    """Student's two-sided 95% interval for the mean of `values`, from their own deviation."""
    quantile = float(stdtrit(len(values) - 1, 1 - ERROR_RATE / 2))
    spread = quantile * stdev(values) / math.sqrt(len(values))
    return fmean(values) - spread, fmean(values) + spread
