"""What a flow shows in Prefect's UI."""

import json
import re
import threading
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import cast
from uuid import UUID

import httpx
from prefect import artifacts, get_run_logger

from reprotrain.benchmarks.results import BenchmarkResult
from reprotrain.project.paths import HERE
from reprotrain.report import plots, tables
from reprotrain.report.outcome import Outcome
from reprotrain.runs.events import (
    RowLogged,
    RunStarted,
    TrainingEnded,
    UpdatesDone,
    Validated,
    read_events,
)
from reprotrain.scheduling.flow_log import FLOW_LOG, say

_SECONDS_BETWEEN_READS, _SECONDS_BETWEEN_UPDATES = 0.5, 5
_LONGEST_SILENCE_SECONDS = 600
_VERDICT_COLUMNS = (
    *("experiment", "verdict", "marks", "claim", "claim_origin", "metric", "split", "measured"),
    *("deviation", "lower", "upper", "interval_method"),
)


def publish_outcomes(outcomes: Sequence[Outcome], plotted: Container[str]) -> None:
    """Publish the report's summary, the verdicts, and the curves of the `plotted` experiments."""
    with _if_the_server_answers():
        summary = (HERE.reports / "report.md").read_text(encoding="utf-8")
        artifacts.create_markdown_artifact(summary, key="summary", description="The report")
        rows = [
            {key: row[key] for key in _VERDICT_COLUMNS} for row in map(tables.summary_row, outcomes)
        ]
        artifacts.create_table_artifact(rows, key="verdicts", description="Verdicts")
        for outcome in (o for o in outcomes if o.name in plotted):
            for name, figure in plots.experiment_figures(outcome).items():
                kind = "accuracy" if name == "metric" else name  # The key that the UI has had.
                key, title = _key(kind, outcome.name), f"`{outcome.name}`: {name}"
                artifacts.create_image_artifact(figure, key=key, description=title)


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


def event_file(experiment: str) -> Path:
    """Return the file to which an experiment's train stage appends its events under a flow."""
    return FLOW_LOG.with_name(f"{experiment}.events.jsonl").absolute()


@dataclass
class _RunProgress:
    fraction: float = 0
    seconds_per_update: float | None = None
    # Its latest validation result, as a clause.
    validation: str = ""


class TrainingProgress:
    """Shows a training's progress over all its seeds: as a bar in the UI, and on the console."""

    def __init__(self, experiment: str) -> None:
        self._experiment, self._file, self._offset = experiment, event_file(experiment), 0
        seeds = json.loads(HERE.seeds_file(experiment).read_bytes())
        self._runs: dict[int | None, _RunProgress] = {seed: _RunProgress() for seed in seeds}
        self._percent: float | None = None
        self._artifact: UUID | None = None
        self._shown_at = float("-inf")
        self._printed_at, self._printed_tenths = float("-inf"), -1

    @contextmanager
    def following(self) -> Iterator[None]:
        """Show the events that arrive in `event_file` while the block runs the train stage."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._file.unlink(missing_ok=True)
        ended = threading.Event()

        def follow() -> None:
            while not ended.wait(_SECONDS_BETWEEN_READS):
                self.read()

        # The context tells Prefect to which task the bar belongs.
        thread = threading.Thread(target=copy_context().run, args=[follow], daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self.read()
            self._file.unlink(missing_ok=True)
        if self._percent not in (None, 100):
            self._advance(100, "the other seeds were trained before")

    def read(self) -> None:
        """Show the events that have arrived since the last call."""
        events, self._offset = read_events(self._file, self._offset)
        for event in events:
            if not (run := self._runs.get(event.seed)):
                continue
            match event:
                case RunStarted(done=done, total=total) | TrainingEnded(done=done, total=total):
                    run.fraction = done / total if total else 1
                case UpdatesDone():
                    self._show_update(event, event.done, event.epoch, event.loss)
                case RowLogged(row=row):
                    if row["iteration"] > 1:  # The first update's time is mostly compilation.
                        run.seconds_per_update = row["it_time"]
                    self._show_update(event, row["iteration"], row["epoch"], row["loss_batch"])
                case Validated(is_average=False):
                    metric, value = next(iter(event.metrics.items()))
                    digits = f"{value:#.4g}".rstrip(".")  # Four, at any scale.
                    run.validation = f", {metric} {digits} at epoch {event.epoch:.3g}"

    def _show_update(
        self, event: UpdatesDone | RowLogged, done: float, epoch: float, loss: float
    ) -> None:
        run = self._runs[event.seed]
        run.fraction = done / event.total
        text = f"seed {event.seed}: epoch {epoch:.2f}, loss {loss:.4g}{run.validation}"
        if run.seconds_per_update:
            left = (event.total - done) * run.seconds_per_update
            text += f", left {timedelta(seconds=round(left))}"
        self._advance(100 * fmean(run.fraction for run in self._runs.values()), text)

    def _advance(self, percent: float, description: str) -> None:
        """Move the bar, and print a line for each tenth of the work or after a long silence."""
        self._percent, now, tenths = percent, time.monotonic(), int(percent // 10)
        if tenths > self._printed_tenths or now - self._printed_at >= _LONGEST_SILENCE_SECONDS:
            say(f"  {int(percent):3}% of {self._experiment}, {description}")
            self._printed_at, self._printed_tenths = now, tenths
        if percent == 100 or now - self._shown_at >= _SECONDS_BETWEEN_UPDATES:
            self._show(percent)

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
    return re.sub("[^a-z0-9]", "-", f"{kind}-{experiment}".lower())


@contextmanager
def _if_the_server_answers() -> Iterator[None]:
    """Turn a failure to reach the server into a warning, so that it stops no training."""
    try:
        yield
    except httpx.HTTPError as error:
        get_run_logger().warning("An artifact was not published: %r", error)
