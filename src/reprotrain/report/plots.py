"""The report's pictures, as `data:` URLs of SVG, which need no other file."""

import base64
import io
from collections.abc import Sequence

import matplotlib
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from reprotrain.report.outcome import Outcome
from reprotrain.report.tables import training_curves, validation_curves
from reprotrain.report.trends import TrendPoint
from reprotrain.runs.run_json import TimedStep

_INK, _GRID = "#465062", "#e4e7ec"
_BLUE, _ORANGE, _GREEN = "#2563b8", "#dd8a2c", "#1d7f4e"
_STYLE = {
    "svg.hashsalt": "reprotrain",  # Equal figures give equal files.
    "font.size": 9.5,
    "text.color": _INK,
    "text.parse_math": False,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _GRID,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "grid.color": _GRID,
    "legend.frameon": False,
    "legend.fontsize": 9,
}
_styled = matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]
_HALF_PAGE = (4.8, 3.2)
_LABELS = {
    "val_acc": "top-1 accuracy (%)",
    "val_frame_error": "frame error (%)",
    "val_word_error": "word error (%)",
    "val_t2v_R1": "text-to-video recall at 1 (%)",
}


@_styled
def accuracy_plot(outcome: Outcome) -> str:
    """A plot of the judged metric by epoch, in training and validation, with the claim."""
    figure, axes = _figure(_HALF_PAGE, "epoch", _LABELS.get(outcome.metric, outcome.metric))
    training = training_curves(outcome).query("iteration > 1")
    if (training_column := f"train_{outcome.metric.removeprefix('val_')}_batch") in training:
        _across_seeds(axes, training, training_column, "training", _ORANGE, marker="")
    _across_seeds(axes, validation_curves(outcome), outcome.metric, "validation", _BLUE, marker="o")
    if claim := outcome.claim:
        label = "claim" if claim.origin == "published" else f"claim ({claim.origin_text})"
        if claim.band:
            axes.axhspan(*claim.band, color=_GREEN, alpha=0.15, linewidth=0, label=label)
        else:
            level = claim.floor if claim.value is None else claim.value
            axes.axhline(level or 0, color=_GREEN, linestyle="--", linewidth=1.2, label=label)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="best")
    return _finish(figure, axes)


@_styled
def loss_plot(outcome: Outcome) -> str:
    """A plot of the training loss by epoch, for each seed and as their mean."""
    figure, axes = _figure(_HALF_PAGE, "epoch", "training loss")
    _across_seeds(axes, training_curves(outcome), "loss_batch", "training", _ORANGE, marker="")
    axes.set_ylim(bottom=0)
    return _finish(figure, axes)


@_styled
def timeline_plot(steps: Sequence[TimedStep]) -> str:
    """A chart of when each shard ran forward, ran backward and was idle during one update."""
    shards = range(max(step.shard for step in steps) + 1)
    figure, axes = _figure((7.2, 1.05 + 0.38 * len(shards)), "milliseconds", "")
    colours = {True: _BLUE, False: _ORANGE}
    length = 1000 * max(step.end for step in steps)
    for shard in shards:
        shard_steps = [step for step in steps if step.shard == shard]
        row = (shard - 0.36, 0.72)
        axes.broken_barh([(0, length)], row, facecolors=_GRID)
        axes.broken_barh(
            [(1000 * step.start, 1000 * (step.end - step.start)) for step in shard_steps],
            row,
            facecolors=[colours[step.forward] for step in shard_steps],
            edgecolor="white",
            linewidth=0.4 if len(shard_steps) <= 128 else 0,
        )
    axes.grid(visible=False)
    axes.set(xlim=(0, length), ylim=(len(shards) - 0.5, -0.5))
    axes.set_yticks(shards, [f"shard {shard}" for shard in shards])
    keys = {"forward": _BLUE, "backward": _ORANGE, "idle": _GRID}
    patches = [Patch(color=colour, label=label) for label, colour in keys.items()]
    figure.legend(handles=patches, loc="outside upper right", ncols=len(keys))
    return _finish(figure, axes)


@_styled
def history_plot(name: str, entries: Sequence[TrendPoint]) -> str:
    """A plot of the figure called `name` over time."""
    figure, axes = _figure((4.8, 2.3), "", name)
    times = dates.date2num([entry.time for entry in entries])
    values = [entry.figures[name] for entry in entries]
    axes.plot(times, values, color=_BLUE, linewidth=1.4, marker="o", ms=3.5)
    if times[0] == times[-1]:
        axes.set_xlim(times[0] - 1, times[0] + 1)
    axes.xaxis.set_major_locator(ticks := dates.AutoDateLocator(minticks=3, maxticks=7))
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
    axes.ticklabel_format(axis="y", useOffset=False)
    return _data_url(figure)


def _figure(size: tuple[float, float], x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.grid(axis="y")
    return figure, axes


def _across_seeds(
    axes: Axes, curves: pd.DataFrame, column: str, label: str, colour: str, marker: str
) -> None:
    if curves.empty:
        return
    for _, curve in curves.groupby("seed"):
        axes.plot(curve["epoch"], curve[column], color=colour, alpha=0.3, linewidth=0.8)
    mean = curves.groupby("epoch")[column].mean()
    axes.plot(mean.index, mean, color=colour, linewidth=1.7, marker=marker, ms=3.5, label=label)


def _finish(figure: Figure, axes: Axes) -> str:
    axes.set_xlim(left=0)
    return _data_url(figure)


def _data_url(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
