"""The pictures of a study: each seed as a point, and the variants' curves on one plot."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from reprotrain.report.intervals import student_interval
from reprotrain.report.plots import (
    FEW_POINTS,
    LOSS,
    RATE,
    WIDTH,
    data_url,
    metric_label,
    new_figure,
    progress_label,
    styled,
)
from reprotrain.report.studies.study import Study, StudyVariant
from reprotrain.report.tables import training_curves, validation_curves

# Okabe and Ito's, which most kinds of colour blindness tell apart. Lines differ for print too.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_LINES = ("-", "--", "-.", ":")
_LONGEST_LABEL = 18
# With more variants, the table's colours are the only legend.
_MOST_IN_A_LEGEND = 12


def colour(variant: StudyVariant) -> str:
    """The colour that stands for a variant in the table and in every plot."""
    return _COLOURS[(variant.number - 1) % len(_COLOURS)]


def study_figures(study: Study) -> dict[str, str]:
    """A study's pictures by name, as `data:` URLs. There are none before it has a result."""
    if not study.ranking:
        return {}
    kinds = {
        "metric": (validation_curves, study.criterion.metric.name, _axis_label(study)),
        "loss": (training_curves, LOSS, "training loss"),
        "rate": (training_curves, RATE, "learning rate"),
    }
    figures = {"seeds": seeds_plot(study)}
    measured = [variant for variant in study.variants if variant.values]
    for kind, (curves_of, column, label) in kinds.items():
        curves = {variant.number: curves_of(variant.outcome, column) for variant in measured}
        if any(each["epoch"].any() for each in curves.values()):
            figures[kind] = _curves_plot(study, curves, label)
    return figures


def _axis_label(study: Study) -> str:
    metric = study.criterion.metric
    return f"{metric_label(metric.name, metric)}, {study.criterion.split}"


def _labels(study: Study) -> tuple[str, list[str]]:
    """A title for the variants' labels, and each label: short values, or else a number."""
    title = ", ".join(study.keys)
    values = [" ".join(", ".join(v.written_options.values()).split()) for v in study.variants]
    are_short = all(0 < len(text) <= _LONGEST_LABEL and text.isascii() for text in values)
    if are_short and len(set(values)) == len(values) and len(title) <= 3 * _LONGEST_LABEL:
        return title, values
    return "variant", [f"#{variant.number}" for variant in study.variants]


@styled
def seeds_plot(study: Study) -> str:
    """Each variant's seeds as points, above its mean with Student's interval."""
    criterion, count = study.criterion, len(study.variants)
    x_label = _axis_label(study) + (f" ({study.marks})" if study.marks else "")
    figure, axes = new_figure((WIDTH, max(3, 0.9 + 0.3 * count)), x_label, "")
    for variant in study.ranking:
        row, ink, values = variant.number, colour(variant), list(variant.values.values())
        above = row - np.linspace(0.32, 0.16, len(values))  # Equal values stay apart.
        axes.plot(values, above, "o", color=ink, alpha=0.6, ms=4.5, markeredgewidth=0)
        if (sample := variant.scored.sample)[1:]:
            bounds = np.clip(student_interval(sample), *criterion.metric.range)
            axes.plot(bounds, [row, row], color=ink, linewidth=1.7, marker="|", ms=6)
            axes.plot([variant.mean or 0], [row], "D", color=ink, ms=5)
    if (first := study.variants[0]).mean is not None:
        axes.axvline(first.mean, color=colour(first), linewidth=0.8, linestyle=":")
    title, labels = _labels(study)
    axes.set_yticks(range(1, count + 1), labels)
    axes.set_ylim(count + 0.5, 0.4)
    axes.ticklabel_format(axis="x", useOffset=False)
    figure.suptitle(title, x=0.02, horizontalalignment="left", fontsize="medium")
    return data_url(figure)


@styled
def _curves_plot(study: Study, curves: Mapping[int, pd.DataFrame], label: str) -> str:
    """Each variant's mean by epoch, in a band from its lowest seed to its highest."""
    figure, axes = new_figure((WIDTH, 3), progress_label(study.ranking[0].outcome), label)
    (title, labels), legend = _labels(study), {}
    for variant in (variant for variant in study.variants if variant.values):
        by_epoch, ink = curves[variant.number].groupby("epoch")["value"], colour(variant)
        mean = by_epoch.mean()
        axes.fill_between(mean.index, by_epoch.min(), by_epoch.max(), color=ink, alpha=0.13, lw=0)
        (legend[labels[variant.number - 1]],) = axes.plot(
            mean.index,
            mean,
            color=ink,
            linestyle=_LINES[(variant.number - 1) % len(_LINES)],
            linewidth=1.6,
            marker="o" if len(mean) <= FEW_POINTS else "",
            ms=3.5,
        )
    if len(legend) <= _MOST_IN_A_LEGEND:
        columns = min(len(legend), 50 // (max(map(len, legend)) + 8))
        figure.legend(
            legend.values(), legend, title=title, loc="outside upper right", ncols=columns
        )
    axes.set_xlim(left=0)
    return data_url(figure)
