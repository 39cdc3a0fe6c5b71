"""The pictures of an experiment, as `data:` URLs of SVG, which need no other file."""

import base64
import io
from collections.abc import Sequence

import matplotlib
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reprotrain.recipes.metrics import Metric, role_of, stem_of
from reprotrain.report.outcome import Outcome
from reprotrain.report.tables import training_curves, validation_curves
from reprotrain.report.trends import TrendPoint

INK, GRID = "#465062", "#e4e7ec"
BLUE, ORANGE, GREEN = "#2563b8", "#dd8a2c", "#1d7f4e"
_STYLE = {
    "svg.hashsalt": "reprotrain",  # Equal figures give equal files.
    "font.size": 9.5,
    "text.color": INK,
    "text.parse_math": False,
    "axes.labelcolor": INK,
    "axes.edgecolor": GRID,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.color": INK,
    "ytick.color": INK,
    "grid.color": GRID,
    "legend.frameon": False,
    "legend.fontsize": 9,
}
styled = matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]
# In inches. A figure fills half of the page, or the width of a phone, with legible text.
WIDTH = 4.4
_HALF_PAGE = (WIDTH, 3)
_URL_PREFIX = "data:image/svg+xml;base64,"
# A curve with no more points than this shows each, or it would suggest rows that were not logged.
FEW_POINTS = 12
# The columns of training.csv that are plotted, where a run has them.
LOSS, RATE = "loss_batch", "lr"
_LABELS = {
    "val_acc": "top-1 accuracy",
    "val_frame_error": "frame error",
    "val_word_error": "word error",
    "val_t2v_R1": "text-to-video recall at 1",
}


def metric_label(name: str, metric: Metric | None) -> str:
    """What an axis calls a metric, with the unit of its declaration."""
    return _LABELS.get(name, name) + (" (%)" if metric and metric.is_percentage else "")


def progress_label(outcome: Outcome) -> str:
    """What the horizontal axis of its curves counts."""
    return "epoch" if outcome.has_epochs else "place in the history"


def experiment_figures(outcome: Outcome) -> dict[str, str]:
    """Those of an experiment's curves that its runs logged, by name."""
    if not (outcome.runs and outcome.has_curves):
        return {}
    if not outcome.has_epochs:
        names = (name for name in outcome.metrics if not validation_curves(outcome, name).empty)
        return {
            "metric" if name == outcome.metric else f"metric.{name}": accuracy_plot(
                outcome if name == outcome.metric else outcome.for_metric(name)
            )
            for name in names
        }
    logged, figures = outcome.runs[0].history.columns, {}
    if len(logged) or validation_curves(outcome)["epoch"].any():
        figures["metric"] = accuracy_plot(outcome)
    if LOSS in logged:
        figures["loss"] = _loss_plot(outcome)
    if RATE in logged:
        figures["rate"] = _rate_plot(outcome)
    return figures


@styled
def accuracy_plot(outcome: Outcome) -> str:
    """A plot of the judged metric by epoch, in training and validation, with the claim."""
    label = metric_label(outcome.metric, outcome.metrics.get(outcome.metric))
    figure, axes = new_figure(_HALF_PAGE, progress_label(outcome), label)
    if outcome.marks:
        axes.set_title(outcome.marks, loc="left", fontsize=9, wrap=True)
    column = f"train_{stem_of(outcome.metric)}_batch"
    training = training_curves(outcome, column).query("iteration != 1")
    _across_seeds(axes, training, "training", ORANGE)
    shown = outcome.split if outcome.has_epochs else outcome.metric
    _across_seeds(axes, validation_curves(outcome), shown, BLUE)
    if (claim := outcome.claim) and claim.metric == outcome.metric:
        label = "claim" if claim.origin in ("published", "plot") else "claim (not published)"
        if claim.band:
            axes.axhspan(*claim.band, color=GREEN, alpha=0.15, linewidth=0, label=label)
        else:
            axes.axhline(claim.level, color=GREEN, linestyle="--", linewidth=1.2, label=label)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="best")
    return _finish(figure, axes)


@styled
def _loss_plot(outcome: Outcome) -> str:
    """A plot of the loss by epoch, for each seed and as their mean."""
    validation = validation_curves(outcome, f"{role_of(outcome.metric)}_loss")
    figure, axes = new_figure(_HALF_PAGE, "epoch", "training loss" if validation.empty else "loss")
    _across_seeds(axes, training_curves(outcome, LOSS), "training", ORANGE)
    if not validation.empty:
        _across_seeds(axes, validation, outcome.split, BLUE)
        axes.legend(loc="best")
    if axes.dataLim.y0 >= 0:  # A user's own loss may be negative.
        axes.set_ylim(bottom=0)
    return _finish(figure, axes)


@styled
def _rate_plot(outcome: Outcome) -> str:
    """A plot of the learning rate at each logged update."""
    figure, axes = new_figure(_HALF_PAGE, "epoch", "learning rate")
    _across_seeds(axes, training_curves(outcome, RATE), "rate", INK)
    axes.set_ylim(bottom=0)
    return _finish(figure, axes)


@styled
def history_plot(name: str, entries: Sequence[TrendPoint]) -> str:
    """A plot of the figure called `name` over time."""
    figure, axes = new_figure((WIDTH, 2.3), "", name)
    times = dates.date2num([entry.time for entry in entries])
    values = [entry.figures[name] for entry in entries]
    axes.plot(times, values, color=BLUE, linewidth=1.4, marker="o", ms=3.5)
    if times[0] == times[-1]:
        axes.set_xlim(times[0] - 1, times[0] + 1)
    axes.xaxis.set_major_locator(ticks := dates.AutoDateLocator(minticks=3, maxticks=7))
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
    axes.ticklabel_format(axis="y", useOffset=False)
    return data_url(figure)


def new_figure(size: tuple[float, float], x_label: str, y_label: str) -> tuple[Figure, Axes]:
    """An empty figure of this size in inches, and its one pair of axes."""
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.grid(axis="y")
    return figure, axes


def _across_seeds(axes: Axes, curves: pd.DataFrame, label: str, colour: str) -> None:
    if curves.empty:
        return
    for _, curve in curves.groupby("seed"):
        axes.plot(curve["epoch"], curve["value"], color=colour, alpha=0.3, linewidth=0.8)
    mean = curves.groupby("epoch")["value"].mean()
    marker = "o" if len(mean) <= FEW_POINTS else ""
    axes.plot(mean.index, mean, color=colour, linewidth=1.7, marker=marker, ms=3.5, label=label)


def _finish(figure: Figure, axes: Axes) -> str:
    axes.set_xlim(left=0)
    return data_url(figure)


def data_url(figure: Figure) -> str:
    """A figure as a `data:` URL."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return _URL_PREFIX + base64.b64encode(svg.getvalue()).decode()


def svg_file(url: str) -> bytes:
    """The content of the SVG file that one of these `data:` URLs holds."""
    return base64.b64decode(url.removeprefix(_URL_PREFIX))
