"""The statistics behind verdicts: deviations, order statistics and confidence intervals."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, stdev

import numpy as np
from scipy.special import log_ndtr, ndtri, stdtrit

ERROR_RATE = 0.05

Interval = tuple[float, float]


def binomial_deviation(percent: float, examples: int) -> float:
    """The standard deviation, in points, of a share of `percent` among independent examples.

    A share of 0 or 100 is moved in by half an example, since no test set proves certainty.
    """
    half_example = 50 / examples
    percent = min(max(percent, half_example), 100 - half_example)
    return math.sqrt(percent * (100 - percent) / examples)


@cache
def sequential_quantile(seeds: int, degrees: int) -> float:
    """Student's quantile at 1 - 0.05 / seeds, which pays for a look after each added seed."""
    return float(stdtrit(degrees, 1 - ERROR_RATE / seeds))


@cache
def best_of(runs: int) -> tuple[float, float]:
    """The mean and variance of the largest of `runs` standard normal values."""
    x = np.linspace(-9, 9, 3601)
    density = np.exp((runs - 1) * log_ndtr(x) - x**2 / 2)
    mean = float(np.average(x, weights=density))
    return mean, float(np.average((x - mean) ** 2, weights=density))


def wilson_interval(percent: float, examples: int) -> Interval:
    """Wilson's two-sided 95% score interval for a share of `percent` among `examples`."""
    share, z = percent / 100, float(ndtri(1 - ERROR_RATE / 2))
    centre = share + z**2 / (2 * examples)
    spread = z * math.sqrt(share * (1 - share) / examples + (z / (2 * examples)) ** 2)
    scale = 100 / (1 + z**2 / examples)
    return scale * (centre - spread), scale * (centre + spread)


def student_interval(values: Sequence[float]) -> Interval:
    """Student's two-sided 95% interval for the mean of `values`, from their own deviation."""
    quantile = float(stdtrit(len(values) - 1, 1 - ERROR_RATE / 2))
    spread = quantile * stdev(values) / math.sqrt(len(values))
    return fmean(values) - spread, fmean(values) + spread
