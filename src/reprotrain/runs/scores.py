"""Validation results: validation.csv, and the same with per-class details as JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import StoredRecord
from reprotrain.runs.events import Validated
from reprotrain.runs.run_json import RunRecord
from reprotrain.runs.training_csv import format_number

VALIDATION_CSV, VALIDATION_JSON = "validation.csv", "validation.json"
FINAL = "final"
# The names of the checkpoints that do best on the held-out part, each with its metric and sign.
CHOSEN = {"best_held_out_acc": ("held_out_acc", 1), "best_held_out_loss": ("held_out_loss", -1)}
HELD_OUT_SPLIT = "held-out split"
_LAST_COLUMNS = ("val_loss", "held_out_acc", "held_out_loss")


def split_scored(metric: str) -> str:
    """The name of the data that a metric is measured on."""
    return HELD_OUT_SPLIT if metric.startswith("held_out") else "test set"


class Score(StoredRecord):
    """The validation result of one checkpoint, or of one average of checkpoints."""

    name: str
    iteration: int
    epoch: float
    metrics: dict[str, float]
    samples: int
    seconds: float
    # What the task adds for the report, such as a confusion matrix.
    details: dict[str, Any]

    @property
    def is_average(self) -> bool:
        """Whether the weights are an average of checkpoints."""
        return not self.name.startswith("ckpt-")

    def counts(self, metric: str) -> bool:
        """Whether `samples` is that of the metric's split. Of two, it is the test set's."""
        return not (split_scored(metric) == HELD_OUT_SPLIT and "val_acc" in self.metrics)

    def columns(self) -> dict[str, float]:
        """The numbers of this result's row in validation.csv, by column."""
        # These come last, so that Graphcore's columns keep their places.
        added = {name: self.metrics[name] for name in _LAST_COLUMNS if name in self.metrics}
        return {
            "iteration": self.iteration,
            "epoch": self.epoch,
            **{name: value for name, value in self.metrics.items() if name not in added},
            "val_time": self.seconds,
            "val_size": self.samples,
            "img_per_sec": self.samples / self.seconds,
            "latency": -1,  # Graphcore's mark for "not measured".
            **added,
        }

    def event(self) -> Validated:
        """The event that tells of this result."""
        fields = self.model_dump(include={"name", "iteration", "epoch", "metrics", "samples"})
        return Validated(is_average=self.is_average, **fields)

    def line(self) -> str:
        """The result in one line of text, with the first of its metrics."""
        return str(self.event())


class Scores(StoredRecord):
    """The content of validation.json: a score for each checkpoint and average of a run."""

    format_version: int = 2
    # These two tell apart a result that is left over from another run.
    identity: str
    weights_checksum: str | None = None
    rows: tuple[Score, ...]

    @classmethod
    def collect(
        cls, identity: str, rows: Sequence[Score], weights_checksum: str | None = None
    ) -> "Scores":
        """The scores to store. Only the final weights and averages keep their large details."""
        final = max(row.iteration for row in rows)
        slim = (r if r.iteration == final else r.model_copy(update={"details": {}}) for r in rows)
        return cls(identity=identity, weights_checksum=weights_checksum, rows=tuple(slim))

    def are_of(self, record: RunRecord) -> bool:
        """Whether these are the scores of that very run."""
        same_weights = self.weights_checksum in (None, record.weights_checksum)
        return self.identity == record.identity and same_weights

    def of(self, weights: str) -> Score | None:
        """The score of the final weights, of a checkpoint or average, or of one of `CHOSEN`."""
        checkpoints = [row for row in self.rows if not row.is_average]
        if weights == FINAL:
            return checkpoints[-1]
        if weights in CHOSEN:
            metric, sign = CHOSEN[weights]
            scored = [row for row in checkpoints if metric in row.metrics]
            return max(scored, key=lambda row: sign * row.metrics[metric], default=None)
        return next((row for row in self.rows if row.name == weights), None)

    def write(self, folder: Path) -> None:
        """Write validation.csv and validation.json into `folder`."""
        lines = [["name", *self.rows[0].columns()]]
        lines += [[row.name, *map(format_number, row.columns().values())] for row in self.rows]
        write_file(folder / VALIDATION_CSV, "".join(",".join(line) + "\n" for line in lines))
        write_file(folder / VALIDATION_JSON, self.model_dump_json() + "\n")
