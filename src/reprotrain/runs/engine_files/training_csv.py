"""training.csv: a run's loss, accuracy, learning rate and speed, in Graphcore's columns."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from reprotrain.base.atomic import write_file
from reprotrain.recipes.plan import Plan
from reprotrain.runs.run_json import Traffic
from reprotrain.runs.scores import format_number

# The values of one line, by column.
TrainingRow = dict[str, float]


class Window(BaseModel):
    """The updates between two rows: their number, their time, and each metric's sum and count."""

    updates: int = 0
    seconds: float = 0
    totals: dict[str, float] = {}


class TrainingLogState(BaseModel):
    """All that a snapshot must hold for a resumed run to write the same training.csv."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    lines: list[str] = []
    # The windows of about the last epoch, then the one that is still open.
    windows: list[Window] = [Window()]
    total_time: float = 0
    # The part of it in which the devices waited for input. None if not all of it was measured.
    input_seconds: float | None = None
    traffic: Traffic = Traffic()


class TrainingLog:
    """Gathers the metrics of updates into the rows of training.csv.

    `columns` gives each metric the stem of its two columns: `STEM_batch` is its mean since the
    last row, and `STEM_avg` its mean over about the last epoch.
    """

    def __init__(self, plan: Plan, columns: Mapping[str, str]) -> None:
        self._plan, self._columns = plan, columns
        self.state = TrainingLogState(input_seconds=0)

    def add(self, totals: Mapping[str, float], seconds: float) -> None:
        """Count one update, with its `METRIC/sum` and `METRIC/count` values and its time."""
        window = self.state.windows[-1]
        window.updates += 1
        window.seconds += seconds
        self.state.total_time += seconds
        for name, value in totals.items():
            window.totals[name] = window.totals.get(name, 0) + value

    def close_row(self, done: int, rate: float) -> TrainingRow:
        """Make and return the row for the updates since the last one, up to update `done`."""
        options, counts, windows = self._plan.options, self._plan.counts, self.state.windows
        while len(windows) > 1 and sum(w.updates for w in windows) > counts.iterations_per_epoch:
            del windows[0]
        calls = math.ceil(done / counts.call_length)
        row: TrainingRow = {
            "step": calls if options.pipeline else calls * options.gradient_accumulation_count,
            "iteration": done,
            "epoch": self._plan.epoch(done),
            "lr": rate,
        }
        for metric, stem in self._columns.items():
            row[f"{stem}_batch"] = _mean(windows[-1:], metric)
            row[f"{stem}_avg"] = _mean(windows, metric)
        row["it_time"] = windows[-1].seconds / windows[-1].updates
        row["img_per_sec"] = options.global_batch_size / row["it_time"]
        row["total_time"] = self.state.total_time
        self.state.lines.append(",".join(map(format_number, row.values())) + "\n")
        windows.append(Window())
        return row

    def write(self, path: Path) -> None:
        """Write the header and all rows so far to `path`."""
        metrics = (f"{stem}_{span}" for stem in self._columns.values() for span in ("batch", "avg"))
        header = (
            "step",
            "iteration",
            "epoch",
            "lr",
            *metrics,
            "it_time",
            "img_per_sec",
            "total_time",
        )
        write_file(path, "".join([",".join(header) + "\n", *self.state.lines]))

    def append_last(self, path: Path) -> None:
        """Append the newest row to the file at `path`."""
        with path.open("a") as file:
            file.write(self.state.lines[-1])


def _mean(windows: Iterable[Window], metric: str) -> float:
    totals: Counter[str] = Counter()
    for window in windows:
        totals.update(window.totals)
    count = totals[f"{metric}/count"]
    return totals[f"{metric}/sum"] / count if count else math.nan
