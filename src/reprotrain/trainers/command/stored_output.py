"""What a run keeps of a command's output, and the result and scores that are read from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import StoredDocument, digest
from reprotrain.base.errors import InputError, quoted
from reprotrain.benchmarks.printed_output import FoundValue, was_printed
from reprotrain.recipes.metrics import HELD_OUT, REPORTED, ScoredSplit, role_of
from reprotrain.runs.folder import RunFolder, file_checksum
from reprotrain.runs.integrity import is_same_figure
from reprotrain.runs.run_json import Replay
from reprotrain.runs.scores import VALIDATION_JSON, Score, Scores
from reprotrain.trainers.command.command_plan import CommandPlan
from reprotrain.trainers.command.execution import ending_of
from reprotrain.trainers.command.histories import (
    MetricReading,
    UnreadableMetricError,
    take_reading,
    values_of,
)

LOG, SUMMARY = "output.log", "output.json"
MAX_LISTED_FILES = 200


class OutputSummary(StoredDocument):
    """The content of output.json: the files that a command wrote, and those that its run keeps."""

    seconds: float
    # For each metric's `file`, the path of each file that it matched by the name of its copy.
    kept: dict[str, dict[str, str]]
    # The sizes of the first files that it made or changed, by their paths.
    made: dict[str, int]
    made_count: int

    def files(self) -> list[str]:
        """The names of the run's files that hold its output."""
        return [LOG, *(name for copies in self.kept.values() for name in copies), SUMMARY]


@dataclass(frozen=True)
class CommandResult:
    """What one seed of a command gave."""

    plan: CommandPlan
    output: OutputSummary
    readings: dict[str, MetricReading]

    def __str__(self) -> str:
        name, reading = next(iter(self.readings.items()))
        figure, matches = self.plan.metrics[name].format(reading.value), reading.matches
        return f"{name} {figure}, from {reading.line!r} (match {reading.position:,} of {matches:,})"

    @property
    def history_hash(self) -> str:
        """A hash of every value of every metric but times. Runs that share it are one run."""
        metrics = self.plan.stated.metrics
        names = [name for name in metrics if not metrics[name].timing] or list(metrics)
        return digest({name: self.readings[name].history_hash for name in names})

    def score(self) -> Score:
        """Its one row of validation.csv. Its `details` have the readings and the history's hash."""
        test_set, count = self.plan.stated.test_set, next(iter(self.readings.values())).matches
        examples = (test_set and test_set.examples) or 0
        readings = {
            name: each.model_dump(exclude={"curve"}) for name, each in self.readings.items()
        }
        splits = {REPORTED: ScoredSplit(name=test_set.name, examples=examples)} if test_set else {}
        if splits and HELD_OUT in map(role_of, readings):
            splits[HELD_OUT] = ScoredSplit(name="held-out")
        return Score(
            name=f"ckpt-{count}",
            iteration=count,
            epoch=0,
            metrics={name: reading.value for name, reading in self.readings.items()},
            samples=examples,
            seconds=self.output.seconds,
            details={"history_hash": self.history_hash, "readings": readings},
            splits=splits,
        )

    def write_scores(self, run: RunFolder, folder: Path) -> None:
        """Write the validation.csv and validation.json of `run` into `folder`."""
        record = run.record()
        Scores.collect(record.identity, [self.score()], record.result_checksum).write(folder)

    def curves(self) -> str:
        """The text of training.csv. A row's `iteration` is its values' place in their histories."""
        curves = [reading.curve for reading in self.readings.values()]
        positions = sorted({position for curve in curves for position in curve})
        rows = ([str(at), *(str(curve.get(at, "")) for curve in curves)] for at in positions)
        return "".join(",".join(row) + "\n" for row in (["iteration", *self.readings], *rows))


def read_result(run: RunFolder, plan: CommandPlan) -> CommandResult:
    """Read a plan's metrics from a run's stored output, or raise an `UnreadableMetricError`."""
    output, log, stated = OutputSummary.load(run.path / SUMMARY), run.path / LOG, plan.stated
    if stated.final_step and not was_printed(log, stated.final_step):
        raise UnreadableMetricError(
            f"it ended before its final_step, {quoted(stated.final_step)}{ending_of(log)}"
        )

    def file_of(name: str) -> tuple[Path, str | None]:
        if not (metric := stated.metrics[name]).file:
            return log, None
        if not (copies := output.kept.get(metric.kept_as)):
            made = ", ".join(list(output.made)[:8]) or "none"
            raise UnreadableMetricError(f"it wrote no {metric.file}; the files it wrote: {made}")
        having = [copy for copy in copies if next(values_of(metric, run.path / copy), None)]
        if having[1:]:
            both = " and ".join(copies[copy] for copy in having[:2])
            raise UnreadableMetricError(f"both {both} have values of it; name one as its file")
        copy = next(iter(having or copies))
        return run.path / copy, copies[copy]

    def values(name: str) -> Iterator[FoundValue]:
        return values_of(stated.metrics[name], file_of(name)[0])

    readings = {}
    for name in stated.metrics:
        try:
            readings[name] = take_reading(name, stated.metrics, values, file_of(name)[1])
        except (UnreadableMetricError, InputError) as error:
            raise UnreadableMetricError(f"{name}: {error}{ending_of(log)}") from None
    return CommandResult(plan, output, readings)


def missing_output(run: RunFolder, plan: CommandPlan) -> str | None:
    """What a finished run lacks of the output that a plan's metrics are read from, as a clause."""
    if not (run.path / SUMMARY).is_file():
        return f"{run.path / SUMMARY} is missing"
    output = OutputSummary.load(run.path / SUMMARY)
    absent = [name for name in output.files() if not (run.path / name).is_file()]
    metrics = plan.stated.metrics.values()
    absent += [
        metric.file for metric in metrics if metric.file and metric.kept_as not in output.kept
    ]
    return f"{run.path} has no {absent[0]}" if absent else None


def rewrite_curves(run: RunFolder, result: CommandResult) -> None:
    """Give a finished run the training.csv of its present metrics, if it has another or none."""
    curves = result.curves()
    if not run.training_csv.exists() or run.training_csv.read_text() != curves:
        write_file(run.training_csv, curves)
        checksums = run.record().checksums | {
            run.training_csv.name: file_checksum(run.training_csv)
        }
        run.record().changed(checksums=checksums).save(run.record_file)


def reread(run: RunFolder, scores: Path) -> Replay:
    """Test a run's scores in the folder `scores` against its stored output."""
    plan = run.plan_as(CommandPlan)
    if missing := missing_output(run, plan):
        if run.plan_file.exists():
            return Replay(difference=missing)
        return Replay(skipped=["the metrics: the record keeps no output to read them from"])
    try:
        result = read_result(run, plan)
    except UnreadableMetricError as error:
        return Replay(difference=str(error))
    if not (scores / VALIDATION_JSON).is_file():
        return Replay(skipped=["the scores: it has none"])
    stored = Scores.load(scores / VALIDATION_JSON).rows[-1].metrics
    for name, reading in result.readings.items():
        if name not in stored or not is_same_figure(stored[name], reading.value):
            return Replay(
                difference=f"its output gives {name} {reading.value}, not {stored.get(name)}"
            )
    return Replay(agreed=["the metrics in its stored output"])
