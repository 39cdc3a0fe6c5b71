"""Metrics, each declared with its direction and its unit: by its task, or in the recipe.

Nothing is inferred from a metric's name. Proportions are stored, shown and claimed in percent.
"""

import math
import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Literal

from pydantic import AfterValidator

from reprotrain.base.documents import Document
from reprotrain.base.errors import InputError, quoted, unknown_name
from reprotrain.base.field_types import LOWER_CASE
from reprotrain.recipes.datasets import DataKind

Unit = Annotated[Literal["percent", "fraction", "number"], LOWER_CASE]
Better = Annotated[Literal["higher", "lower"], LOWER_CASE]
# Which of a run's values of a metric is its figure.
LAST, BEST = "last", "best"


def _take(written: str) -> str:
    if not re.fullmatch(rf"{LAST}|{BEST}|mean of last [1-9][0-9]*|at best \S+", written):
        raise ValueError("expected last, best, `mean of last N` or `at best METRIC`")
    return written


Take = Annotated[str, AfterValidator(_take)]

# A column begins with the role of the split that it is measured on: to report, or to choose by.
REPORTED, HELD_OUT = "val", "held_out"
_SIGNIFICANT_DIGITS, _DIGITS_OF_NOISE, _MOST_DECIMALS = 4, 2, 12


class Metric(Document):
    """A quantity that runs are judged by: its column's name, its direction and its unit."""

    name: str
    better: Better
    # The unit in which it is produced. A fraction becomes percent as soon as it is read.
    unit: Unit
    # The least and the most that it can be, where that is not what its unit implies.
    bounds: tuple[float | None, float | None] | None = None
    # Whether its examples are the samples that validation counts. Word error's are not tokens.
    counts_samples: bool = True

    @property
    def lower_is_better(self) -> bool:
        """Whether less of it is better."""
        return self.better == "lower"

    @property
    def sign(self) -> int:
        """1 where more is better, and -1 where less is."""
        return -1 if self.lower_is_better else 1

    @property
    def is_percentage(self) -> bool:
        """Whether it is stored and shown in percent."""
        return self.unit != "number"

    @property
    def is_proportion(self) -> bool:
        """Whether it is a share, from 0 to 100. Insertions can take phoneme error past that."""
        return self.is_percentage and self.range == (0, 100)

    @property
    def range(self) -> tuple[float, float]:
        """The least and the most that a stored value can be."""
        least, most = self.bounds or ((0, 100) if self.is_percentage else (None, None))
        return -math.inf if least is None else least, math.inf if most is None else most

    def stored(self, produced: float) -> float:
        """A value as it is stored, from the unit in which a task or a function produces it."""
        return 100 * produced if self.unit == "fraction" else produced

    def decimals(self, value: float, noise: float | None = None) -> int:
        """The decimals that show `value`, given the `noise` or tolerance that it is read against.

        A percentage has two, or more if it would show as none. A number has two digits of its
        noise, or else four of its own.
        """
        if self.is_percentage:
            return max(2, _decimals_for(noise or value, 1))
        if noise:
            return _decimals_for(noise, _DIGITS_OF_NOISE)
        return _decimals_for(value, _SIGNIFICANT_DIGITS)

    def format(self, value: float, noise: float | None = None, sign: str = "") -> str:
        """A value as text, with its `decimals`. `sign="+"` marks a gain."""
        return f"{value:{sign}.{self.decimals(value, noise)}f}"


class ScoredSplit(Document):
    """The examples that a metric was measured on. Scores of format version 2 know less of them."""

    # The split's name in its source, or that of a part which reprotrain held out.
    name: str | None = None
    examples: int | None = None
    # How many of them are among the training examples too.
    leaked: int = 0
    # Whether it is a known dataset's own split, which published figures share with any leakage.
    is_published: bool = False


def _decimals_for(number: float, digits: int) -> int:
    """The decimals that show so many significant digits. What is only rounding gets no more."""
    if not (math.isfinite(number) and abs(number) >= 10**-_MOST_DECIMALS):
        return digits - 1
    return max(digits - 1 - math.floor(math.log10(abs(number))), 0)


def role_of(column: str) -> str:
    """The role of the split that a column is measured on: `HELD_OUT` or `REPORTED`."""
    return HELD_OUT if column.startswith(f"{HELD_OUT}_") else REPORTED


def stem_of(name: str) -> str:
    """A metric's name without the role of its split: `acc` for `val_acc`."""
    return name.removeprefix(f"{role_of(name)}_")


_accuracy = partial(Metric, better="higher", unit="percent")
_error = partial(Metric, better="lower", unit="percent")
_cost = partial(Metric, better="lower", unit="number")

# What each built-in task declares, apart from the tasks themselves, which load TensorFlow.
_OF_TASKS = {
    DataKind.IMAGES: (
        *(_accuracy(name=name) for name in ("val_acc", "raw_acc", "held_out_acc")),
        *(_cost(name=name) for name in ("val_loss", "held_out_loss")),
        *(_error(name=name) for name in ("val_error", "held_out_error")),
    ),
    DataKind.SPEECH: (_error(name="val_frame_error"), _cost(name="val_loss")),
    DataKind.SPELLING: (
        _error(name="val_word_error", counts_samples=False),
        _error(name="val_phoneme_error", bounds=(0, None)),
        _error(name="val_token_error"),
        _cost(name="val_loss"),
    ),
    DataKind.VIDEO: (
        *(_accuracy(name=f"val_{way}_R{k}") for way in ("t2v", "v2t") for k in (1, 5, 10)),
        *(_cost(name=f"val_{way}_median_rank", bounds=(1, None)) for way in ("t2v", "v2t")),
    ),
}


def task_metrics(kind: DataKind | None = None) -> dict[str, Metric]:
    """The metrics of the built-in task for this kind of data, or of all of them, by column."""
    return {m.name: m for each in ([kind] if kind else DataKind) for m in _OF_TASKS[each]}


def metric_named(name: str, metrics: Mapping[str, Metric]) -> Metric:
    """The declared metric of this name. Any other is refused, with the lines that declare it."""
    if name not in metrics:
        unknown = unknown_name("metric", name, metrics)
        raise InputError(f"{unknown}. If {quoted(name)} is your own, {how_to_declare(name)}")
    return metrics[name]


def how_to_declare(name: str) -> str:
    """A clause with the lines that declare the metric `name`."""
    return (
        f"declare it in the recipe:\n  metrics:\n    {name[:100]}:\n"
        "      unit: number     # or percent, or fraction\n"
        "      better: lower    # or higher"
    )
