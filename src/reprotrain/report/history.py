"""Figures of past runs and benchmarks. One file for each, so that Git merges them unaided."""

import logging
from collections import defaultdict
from datetime import UTC
from pathlib import Path
from typing import Self

from pydantic import AwareDatetime

from reprotrain.base.documents import StoredRecord, digest
from reprotrain.errors import InputError
from reprotrain.report.outcome import Outcome

SPEED = "samples/s"


class Entry(StoredRecord):
    name: str
    time: AwareDatetime
    # A hash of what was run. Only entries that share it are plotted together.
    work: str
    figures: dict[str, float]

    @classmethod
    def of(cls, outcome: Outcome) -> Self | None:
        ends = [run.record.finished_at for run in outcome.runs if run.record.finished_at]
        if not (outcome.finished and outcome.plan and ends):
            return None
        plan, figures = outcome.plan, {}
        if outcome.measured:
            figures[outcome.metric] = round(outcome.measured.mean, 3)
        if seconds := sum(run.record.training_seconds for run in outcome.runs):
            samples = len(outcome.runs) * plan.counts.iterations * plan.global_batch_size
            figures[SPEED] = round(samples / seconds, 1)
        return cls(name=outcome.name, time=max(ends), work=plan.maths_hash(), figures=figures)

    def add_to(self, folder: Path) -> None:
        self.save(
            folder / f"{self.time.astimezone(UTC):%Y%m%d-%H%M%S}-{digest(self.name)[:8]}.json"
        )


History = dict[str, list[Entry]]


def read_history(folder: Path) -> History:
    """By name, oldest first."""
    entries = []
    for file in folder.glob("[!.]*.json"):
        try:
            entries.append(Entry.load(file))
        except InputError as error:  # An old figure is no reason to withhold tonight's report.
            logging.getLogger(__name__).warning("left out of the history: %s", error)
    history = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.time):
        history[entry.name].append(entry)
    return dict(history)


def series(entries: list[Entry], work: str | None = None) -> dict[str, list[Entry]]:
    """For each figure, the entries of `work` that have it; by default, of the newest work."""
    alike = [entry for entry in entries if entry.work == (work or entries[-1].work)]
    names = dict.fromkeys(name for entry in alike for name in entry.figures)
    return {name: [entry for entry in alike if name in entry.figures] for name in names}
