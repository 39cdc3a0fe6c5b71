"""What a flow shows in Prefect's UI."""

import json
import re
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast
from uuid import UUID

import httpx
from prefect import artifacts, get_run_logger

from reprotrain.benchmarks.results import BenchmarkResult
from reprotrain.project import paths
from reprotrain.report import plots, tables
from reprotrain.report.outcome import Outcome
from reprotrain.scheduling.flow_log import say

_SECONDS_BETWEEN_UPDATES = 5
_LONGEST_SILENCE_SECONDS = 600
_VERDICT_COLUMNS = ("experiment", "verdict", "claim", "claim_origin", "measured", "lower", "upper")


def publish_outcomes(outcomes: Sequence[Outcome], plotted: Container[str] | None = None) -> None:
    """Publish the report's summary, the verdicts, and the curves of the `plotted` experiments.

    By default every experiment is plotted.
    """
    with _if_the_server_answers():
        summary = (paths.REPORTS / "report.md").read_text(encoding="utf-8")
        artifacts.create_markdown_artifact(summary, key="summary", description="The report")
        rows = [
            {key: row[key] for key in _VERDICT_COLUMNS} for row in map(tables.summary_row, outcomes)
        ]
        artifacts.create_table_artifact(rows, key="verdicts", description="Verdicts")
        trained = (o for o in outcomes if o.runs and o.plan and o.plan.counts.iterations)
        for outcome in (o for o in trained if plotted is None or o.name in plotted):
            for kind, plot in (("accuracy", plots.accuracy_plot), ("loss", plots.loss_plot)):
                key, title = _key(kind, outcome.name), f"`{outcome.name}`: {kind}"
                artifacts.create_image_artifact(plot(outcome), key=key, description=title)


def publish_benchmarks(results: Sequence[BenchmarkResult]) -> None:
    """Publish a table of each benchmark variant's metrics, and whether it passed."""
    metrics = dict.fromkeys(name for result in results for name in result.metrics)
    rows = [
        {"variant": result.variant_name, "result": "; ".join(result.failures) or "passed"}
        | metrics
        | result.metrics
        for result in results
    ]
    with _if_the_server_answers():
        artifacts.create_table_artifact(rows, key="benchmarks", description="Benchmarks")


@dataclass(frozen=True)
class TrainingPosition:
    """How far an experiment's training is."""

    # Over all of its seeds.
    percent: float
    description: str


class ProgressParser:
    """Reads how far an experiment's training is from the lines that its train stage prints."""

    def __init__(self, seeds: int) -> None:
        self._seeds = seeds
        self._begun, self._updates, self._trained = 0, 1, False

    def read(self, line: str) -> TrainingPosition | None:
        """Return the position that this line reports, if it reports one."""
        if line.startswith(" Saving to "):
            self._begun += 1
        elif found := re.match(r" Seed \d+, (\d+) updates", line):
            self._updates = int(found[1])
        elif found := re.match(r"iteration=(\d+),", line):
            self._trained = True
            figures = re.findall(r"\b(epoch|loss|left)=([^,]+)", line)
            return self._position(int(found[1]) / self._updates, *map(" ".join, figures))
        elif line == "Training had already finished there" and self._trained:
            return self._position(1, "finished earlier")
        return None

    def _position(self, done: float, *details: str) -> TrainingPosition:
        description = f"run {self._begun} of {self._seeds}: {', '.join(details)}"
        return TrainingPosition(100 * (self._begun - 1 + done) / self._seeds, description)


class TrainingProgress:
    """Shows a training's progress over all its seeds: as a bar in the UI, and on the console."""

    def __init__(self, experiment: str) -> None:
        self._experiment = experiment
        self._parser = ProgressParser(len(json.loads(paths.seeds_file(experiment).read_bytes())))
        self._artifact: UUID | None = None
        self._shown_at = float("-inf")
        self._printed_at, self._printed_tenths = float("-inf"), -1

    def read(self, line: str) -> None:
        """Take the next line that the train stage has printed."""
        if position := self._parser.read(line):
            self.advance(position)

    def advance(self, position: TrainingPosition) -> None:
        """Move the bar, and print a line for each tenth of the work or after a long silence."""
        now, tenths = time.monotonic(), int(position.percent // 10)
        if tenths > self._printed_tenths or now - self._printed_at >= _LONGEST_SILENCE_SECONDS:
            say(f"  {int(position.percent):3}% of {self._experiment}, {position.description}")
            self._printed_at, self._printed_tenths = now, tenths
        if position.percent == 100 or now - self._shown_at >= _SECONDS_BETWEEN_UPDATES:
            self._show(position.percent)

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
    """Return an artifact's key, in which Prefect allows only lower case, digits and dashes."""
    return f"{kind}-{experiment.lower().replace('_', '-')}"


@contextmanager
def _if_the_server_answers() -> Iterator[None]:
    """Turn a failure to reach the server into a warning, so that it stops no training."""
    try:
        yield
    except httpx.HTTPError as error:
        get_run_logger().warning("An artifact was not published: %r", error)
