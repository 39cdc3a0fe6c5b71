"""What a flow shows in Prefect's UI."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast
from uuid import UUID

import httpx
from prefect import artifacts, get_run_logger

from reprotrain.benchmarks.running import Result
from reprotrain.project import paths
from reprotrain.report import plots, tables
from reprotrain.report.outcome import Outcome

_SECONDS_BETWEEN_UPDATES = 5
_VERDICT_COLUMNS = ("experiment", "verdict", "claim", "claim_origin", "measured", "lower", "upper")


def publish_outcomes(outcomes: Sequence[Outcome]) -> None:
    with _if_the_server_answers():
        summary = (paths.REPORTS / "report.md").read_text(encoding="utf-8")
        artifacts.create_markdown_artifact(summary, key="summary", description="The report")
        rows = [
            {key: row[key] for key in _VERDICT_COLUMNS} for row in map(tables.summary_row, outcomes)
        ]
        artifacts.create_table_artifact(rows, key="verdicts", description="Verdicts")
        for outcome in (o for o in outcomes if o.runs and o.plan and o.plan.counts.iterations):
            for kind, plot in (("accuracy", plots.accuracy_plot), ("loss", plots.loss_plot)):
                key, title = _key(kind, outcome.name), f"`{outcome.name}`: {kind}"
                artifacts.create_image_artifact(plot(outcome), key=key, description=title)


def publish_benchmarks(results: Sequence[Result]) -> None:
    metrics = dict.fromkeys(name for result in results for name in result.metrics)
    rows = [
        {"variant": result.variant_name, "result": "; ".join(result.failures) or "passed"}
        | metrics
        | result.metrics
        for result in results
    ]
    with _if_the_server_answers():
        artifacts.create_table_artifact(rows, key="benchmarks", description="Benchmarks")


class TrainingProgress:
    """A progress bar over all seeds of an experiment, moved by the train stage's output."""

    def __init__(self, experiment: str) -> None:
        self._experiment = experiment
        self._seeds = len(json.loads(paths.seeds_file(experiment).read_bytes()))
        self._begun, self._updates = 0, 1
        self._artifact: UUID | None = None
        self._shown_at = float("-inf")

    def read(self, line: str) -> None:
        if line.startswith(" Saving to "):
            self._begun += 1
        elif found := re.match(r" Seed \d+, (\d+) updates", line):
            self._updates = int(found[1])
        elif found := re.match(r"iteration=(\d+),", line):
            done = int(found[1]) / self._updates
            if done == 1 or time.monotonic() - self._shown_at >= _SECONDS_BETWEEN_UPDATES:
                self._show(100 * (self._begun - 1 + done) / self._seeds)
        elif line == "Training had already finished there" and self._artifact:
            self._show(100 * self._begun / self._seeds)

    def _show(self, percent: float) -> None:
        percent = round(percent, 1)
        with _if_the_server_answers():
            if self._artifact:
                artifacts.update_progress_artifact(self._artifact, percent)
            else:
                key, title = _key("progress", self._experiment), f"`{self._experiment}`: training"
                self._artifact = cast(UUID, artifacts.create_progress_artifact(percent, key, title))
        self._shown_at = time.monotonic()


def _key(kind: str, experiment: str) -> str:
    """Prefect allows only lower-case letters, digits and dashes."""
    return f"{kind}-{experiment.lower().replace('_', '-')}"


@contextmanager
def _if_the_server_answers() -> Iterator[None]:
    """A training must not die for want of a picture."""
    try:
        yield
    except httpx.HTTPError as error:
        get_run_logger().warning("An artifact was not published: %r", error)
