"""The project's history of runs and benchmarks."""

from collections.abc import Iterable

from reprotrain.base.documents import digest
from reprotrain.benchmarks.running import Result
from reprotrain.project import paths
from reprotrain.report.history import Entry
from reprotrain.report.outcome import Outcome


def record_outcomes(outcomes: Iterable[Outcome]) -> None:
    """An entry is named by the end of its training, so reporting it again adds none."""
    for entry in filter(None, map(Entry.of, outcomes)):
        entry.add_to(paths.RUN_HISTORY)


def record_benchmark(result: Result) -> None:
    """One that missed a threshold is kept too: it is the point that the plot is for."""
    if result.metrics:
        name, work = result.variant_name, digest(result.command)
        entry = Entry(name=name, time=result.start_time, work=work, figures=result.metrics)
        entry.add_to(paths.BENCHMARK_HISTORY)
