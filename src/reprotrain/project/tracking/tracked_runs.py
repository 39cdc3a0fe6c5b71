"""A finished run as a tracker shows it: its options, curves, scores and verdict."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from reprotrain.recipes.departures import as_written
from reprotrain.report.measurement import FinishedRun
from reprotrain.report.outcome import Outcome
from reprotrain.report.tables import summary_row
from reprotrain.runs.redaction import Redactor

# As many as TensorBoard keeps of a curve.
MAX_POINTS = 1000
# The columns of summary.csv that each of an experiment's runs shows. The reason may quote a secret.
_OF_THE_VERDICT = (
    *("verdict", "marks", "metric", "split", "weights"),
    *("claim", "threshold", "measured", "lower", "upper"),
)
_KEY = re.compile(r"\w[\w-]{0,49}")

# A value by step. One that was not finite is NaN.
Curve = dict[int, float]


@dataclass(frozen=True)
class TrackedRun:
    """What is shown of one run. No text in it has a secret."""

    # Such as `quickstart/seed-1`.
    name: str
    # What tells it from any other training of its seed.
    origin: tuple[str, str | None]
    # In seconds since 1970. Both are 0 where the run does not say when it ended.
    began: float
    ended: float
    # As a recipe would write them, by the names that override them.
    options: dict[str, str]
    # `training/NAME` and `validation/NAME`, and under a metric's bare name its judged value alone.
    curves: dict[str, Curve]
    # The verdict of its experiment, with None for what that lacks.
    verdict: dict[str, str | None]


def tracked_runs(outcome: Outcome) -> Iterator[TrackedRun]:
    """Yield each finished run of an experiment."""
    redactor, row = Redactor({}), summary_row(outcome)
    verdict = {key: None if row[key] is None else str(row[key]) for key in _OF_THE_VERDICT}
    for run in outcome.runs:
        record, plan = run.record, run.folder.plan()
        settings = plan.acting_settings() | {"recipe": plan.recipe, "seed": record.seed}
        ended = record.finished_at.timestamp() if record.finished_at else 0
        yield TrackedRun(
            name=f"{outcome.name}/seed-{record.seed}",
            origin=(record.identity, record.result_checksum),
            began=max(ended - record.training_seconds, 0),
            ended=ended,
            options={key: redactor.value(key, text) for key, text in _flat(settings)},
            curves={name: _thinned(c) for name, c in _curves(outcome, run).items() if c},
            verdict=verdict,
        )


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each value that is set, under its path. A mapping whose keys are no words stays whole."""
    for key, value in settings.items():
        if isinstance(value, dict) and all(map(_KEY.fullmatch, value)):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, as_written(value)


def _curves(outcome: Outcome, run: FinishedRun) -> dict[str, Curve]:
    curves: dict[str, Curve] = {}
    if "iteration" in (history := run.history):
        columns = history.set_index("iteration").drop(columns="step", errors="ignore")
        for name, column in columns.select_dtypes("number").items():
            curves[f"training/{name}"] = dict(zip((c := column.dropna()).index, c, strict=True))
    # Without epochs, its history is of the metrics themselves, and it has one score.
    rows = run.scores.rows if run.scores and outcome.has_epochs else ()
    scores = [("validation/", row) for row in rows if not row.is_average]
    if judged := outcome.scores.get(run.record.seed):
        scores.append(("", judged))
    for section, score in scores:
        for name, value in (score.metrics | dict.fromkeys(score.not_finite, math.nan)).items():
            curves.setdefault(section + name, {})[score.iteration] = value
    return curves


def _thinned(curve: Curve) -> Curve:
    """At most `MAX_POINTS` of a curve, evenly spaced, with its first and its last."""
    points = list(curve.items())
    kept = (points[round(i)] for i in np.linspace(0, len(points) - 1, min(len(points), MAX_POINTS)))
    # MLflow would store an infinity as the largest float, which passes for a value.
    return {int(step): float(value) if math.isfinite(value) else math.nan for step, value in kept}
