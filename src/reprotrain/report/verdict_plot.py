"""One picture of many verdicts: each interval against its threshold, on a common scale.

Claims differ in unit and direction, so a place is given in margins from the threshold, with the
better side on the right.
"""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from reprotrain.report.claims import Claim
from reprotrain.report.outcome import Outcome
from reprotrain.report.plots import GREEN, GRID, INK, data_url, new_figure, styled
from reprotrain.report.tables import summary_row
from reprotrain.report.verdict import Verdict

CAPTION = (
    "A claim is reproduced if its whole interval is right of its threshold, and not reproduced if "
    "all of it is left. The unit is each claim's own margin, or half of a claimed range. A row "
    "with a † has neither, as for a floor, and is scaled to fit. An arrow is a value off the scale."
)
_COLOURS = {Verdict.REPRODUCED: GREEN, Verdict.NOT_REPRODUCED: "#b3261e"}
_OPEN, _CLAIMED = "#b56a00", "#c3cad6"
_LEFT, _RIGHT = -3, 4
# In inches.
_WIDTH, _ROW, _FRAME = 8.4, 0.27, 1.0
_LONGEST_NAME, _LINE_OF_MARKS = 34, 30


@dataclass(frozen=True)
class VerdictRow:
    """A verdict with its figures in margins from its threshold."""

    name: str
    verdict: Verdict
    marks: str
    mean: float
    # Both ends are the mean where there is no seed noise.
    interval: tuple[float, float]
    # The claimed value, or both ends of a range. A floor is the threshold itself.
    claimed: tuple[float, ...]
    # Whether it has no margin, so that its unit is the distance of its farthest figure.
    is_fitted: bool = False

    @classmethod
    def of(cls, name: str, claim: Claim, row: Mapping[str, Any], marks: str) -> "VerdictRow | None":
        """The row for the columns of summary.csv or verdict.json, if they have a threshold."""
        if (threshold := row.get("threshold")) is None:
            return None
        mean, sign = row["measured"], -1 if claim.lower_is_better else 1
        ends = [mean if row.get(end) is None else row[end] for end in ("lower", "upper")]
        margin = (claim.band[1] - claim.band[0]) / 2 if claim.band else row.get("margin")
        claimed = claim.band or (() if claim.value is None else (claim.value,))
        unit = margin or max(abs(value - threshold) for value in (*ends, *claimed)) or 1

        def placed(*values: float) -> list[float]:
            return sorted(sign * (value - threshold) / unit for value in values)

        (low, high), (middle,) = placed(*ends), placed(mean)
        verdict = Verdict(row["verdict"])
        return cls(name, verdict, marks, middle, (low, high), (*placed(*claimed),), not margin)


def outcome_rows(outcomes: Sequence[Outcome]) -> list[VerdictRow]:
    """The rows of those outcomes that were held against a threshold."""
    rows = (VerdictRow.of(o.name, o.claim, summary_row(o), o.marks) for o in outcomes if o.claim)
    return [row for row in rows if row]


@styled
def verdicts_plot(groups: Mapping[str, Sequence[VerdictRow]]) -> str:
    """The rows from top to bottom. Where several groups have any, each is under its title."""
    groups = {title: rows for title, rows in groups.items() if rows}
    x_label = "margins from the threshold; better is to the right"
    figure, axes = new_figure((_WIDTH, _FRAME), x_label, "")
    depth = 0.0
    for title, rows in groups.items():
        if len(groups) > 1:
            _write(axes, -0.02, depth + 0.7, title, ha="right", weight="bold")
            depth += 1.2
        for row in rows:
            marks = f"{row.verdict} ({row.marks})" if row.marks else row.verdict
            lines = textwrap.wrap(marks, _LINE_OF_MARKS)
            height = 0.4 + 0.6 * len(lines)
            _draw(axes, row, depth + height / 2, "\n".join(lines))
            depth += height
    figure.set_figheight(_FRAME + _ROW * depth)
    axes.axvline(0, color=INK, linewidth=1.1)
    axes.set(xlim=(_LEFT - 0.15, _RIGHT + 0.15), ylim=(depth, 0), yticks=[])
    ticks = range(_LEFT, _RIGHT + 1)
    axes.set_xticks(ticks, [f"{tick:+}" if tick else "0" for tick in ticks])
    axes.spines["left"].set_visible(False)
    keys = {
        "threshold": Line2D([], [], color=INK, marker="|", ms=12, linestyle=""),
        "mean and interval": Line2D([], [], color=INK, marker="o", ms=4.5),
        "claimed value": Line2D([], [], color=INK, marker="d", mfc="none", ms=7, linestyle=""),
        "claimed range": Patch(color=_CLAIMED, alpha=0.5, linewidth=0),
    }
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=len(keys))
    return data_url(figure)


def _draw(axes: Axes, row: VerdictRow, y: float, verdict: str) -> None:
    ink = _COLOURS.get(row.verdict, _OPEN)
    axes.axhline(y, color=GRID, linewidth=0.6, zorder=0)
    if row.claimed[1:]:
        axes.fill_between(row.claimed, y - 0.3, y + 0.3, color=_CLAIMED, alpha=0.5, linewidth=0)
    elif row.claimed:
        axes.plot(row.claimed, [y], "d", color=INK, mfc="none", ms=9, mew=0.8, zorder=4)
    axes.plot(np.clip(row.interval, _LEFT, _RIGHT), [y, y], color=ink, lw=2, solid_capstyle="butt")
    if _LEFT <= row.mean <= _RIGHT:
        axes.plot([row.mean], [y], "o", color=ink, ms=4.5)
    if min(*row.interval, row.mean) < _LEFT:
        axes.plot([_LEFT], [y], "<", color=ink, ms=6)
    if max(*row.interval, row.mean) > _RIGHT:
        axes.plot([_RIGHT], [y], ">", color=ink, ms=6)
    half = _LONGEST_NAME // 2
    name = row.name if len(row.name) <= _LONGEST_NAME else f"{row.name[:half]}…{row.name[-half:]}"
    _write(axes, -0.02, y, name + " †" * row.is_fitted, ha="right")
    _write(axes, 1.02, y, verdict, color=ink)


def _write(axes: Axes, x: float, y: float, text: str, **style: Any) -> None:
    """Write beside the axes, where `x` is a share of their width."""
    axes.text(x, y, text, transform=axes.get_yaxis_transform(), va="center", size=9, **style)
