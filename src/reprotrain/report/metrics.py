"""What a validation metric's name says of it: its unit, range and direction."""

import math
import re


def is_share(metric: str) -> bool:
    """Whether the metric is a percentage of examples, such as an accuracy or a recall."""
    return is_percentage(metric) and not metric.endswith("phoneme_error")


def is_percentage(metric: str) -> bool:
    """Whether the metric is in percent. Phoneme error is, but insertions can take it past 100."""
    return bool(re.search(r"(acc|error|_R\d+)$", metric))


def is_lower_better(metric: str) -> bool:
    """Whether the metric is an error or a rank."""
    return metric.endswith(("error", "rank"))


def metric_range(metric: str) -> tuple[float, float]:
    """The least and the most that the metric can be."""
    if is_percentage(metric):
        return 0.0, 100.0 if is_share(metric) else math.inf
    return 1.0 if metric.endswith("rank") else -math.inf, math.inf


def scored_examples(metric: str, samples: int) -> int | None:
    """The number of examples behind the metric, given the samples that validation counted.

    It is unknown for word error, since validation counts tokens and not words.
    """
    return None if metric.endswith("word_error") else samples
