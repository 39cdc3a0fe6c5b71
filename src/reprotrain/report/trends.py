"""The figures of past runs and benchmarks, which the report plots over time.

Each result is a small file of its own, so that Git merges those of several machines unaided.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC
from pathlib import Path
from typing import Self

from pydantic import AwareDatetime

from reprotrain.base.documents import StoredDocument, digest
from reprotrain.base.errors import InputError
from reprotrain.report import RUN_HISTORY
from reprotrain.report.outcome import Outcome
from reprotrain.report.verdict import stored_figure

SPEED = "samples/s"


class TrendPoint(StoredDocument):
    """The figures that one experiment or benchmark variant gave at one time."""

    name: str
    time: AwareDatetime
    # A hash of what was run. Only points that share it are plotted together.
    work: str
    figures: dict[str, float]

    @classmethod
    def of(cls, outcome: Outcome) -> Self | None:
        """An experiment's mean result and its training speed, or None if it has not finished."""
        time, seconds = outcome.records.finished_at, outcome.records.training_seconds
        if not (outcome.finished and outcome.plan and time):
            return None
        plan, figures = outcome.plan, {}
        if (mean := outcome.mean) is not None:
            figures[outcome.metric] = stored_figure(mean, outcome.metrics.get(outcome.metric))
        if plan.samples is not None and seconds:
            figures[SPEED] = round(len(outcome.runs) * plan.samples / seconds, 1)
        return cls(name=outcome.name, time=time, work=plan.maths_hash(), figures=figures)

    def add_to(self, folder: Path) -> None:
        """Save the point in `folder`, under a file name made from its time and name."""
        self.save(
            folder / f"{self.time.astimezone(UTC):%Y%m%d-%H%M%S}-{digest(self.name)[:8]}.json"
        )


# The points of each experiment or benchmark variant, oldest first.
Trends = dict[str, list[TrendPoint]]


def record_outcomes(outcomes: Iterable[Outcome]) -> None:
    """Add a point for each finished experiment to the history of the current folder's project.

    A point is named by the end of its training, so reporting the same result again adds none.
    """
    for point in filter(None, map(TrendPoint.of, outcomes)):
        point.add_to(RUN_HISTORY)


def read_trends(folder: Path) -> Trends:
    """The points that are saved in `folder`, by name and oldest first."""
    points = []
    for file in folder.glob("[!.]*.json"):
        try:
            points.append(TrendPoint.load(file))
        except InputError as error:  # An old figure is no reason to withhold tonight's report.
            logging.getLogger(__name__).warning("left out of the history: %s", error)
    trends = defaultdict(list)
    for point in sorted(points, key=lambda point: point.time):
        trends[point.name].append(point)
    return dict(trends)


def series(entries: list[TrendPoint], work: str | None = None) -> dict[str, list[TrendPoint]]:
    """The points to plot for each figure: those that have it, and whose hash is `work`.

    By default `work` is that of the newest point.
    """
    alike = [point for point in entries if point.work == (work or entries[-1].work)]
    names = dict.fromkeys(name for point in alike for name in point.figures)
    return {name: [point for point in alike if name in point.figures] for name in names}
