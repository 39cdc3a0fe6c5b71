"""The jobs that run benchmark variants, one after another, and judge what they printed."""

import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from reprotrain.base.documents import digest
from reprotrain.base.errors import RunError, concerning
from reprotrain.base.machine.children import Child
from reprotrain.benchmarks import command
from reprotrain.benchmarks.printed_output import printed_values
from reprotrain.benchmarks.reductions import MetricError, numbers, parse_expression, reduced
from reprotrain.benchmarks.results import (
    RESULT_FILES,
    BenchmarkResult,
    log_file,
    write_results,
    written_results,
)
from reprotrain.benchmarks.spec import Variant
from reprotrain.report import BENCHMARK_HISTORY
from reprotrain.report.trends import TrendPoint


class BenchmarkJob:
    """One variant, ready to run. Making it refuses any bad input that shows before a run."""

    def __init__(self, variant: Variant, local: bool) -> None:
        self.variant, entry = variant, variant.entry
        names = [*variant.parameters, *entry.data, *entry.derived]
        with concerning(f"{variant.spec}: {variant.benchmark}"):
            self._written = shlex.join(command.words(variant, local))
            self._arguments = command.arguments(variant, local)
            self._derived = {n: parse_expression(d.expr, names) for n, d in entry.derived.items()}

    def run(self, log: Path, timeout: float | None) -> BenchmarkResult:
        """Run the command with its output in `log`, for at most `timeout` seconds, and judge it."""
        limit = min(filter(None, [timeout, self.variant.entry.timeout]), default=None)
        started, start = datetime.now(UTC), time.monotonic()
        status, metrics, failures = None, dict[str, float](), []
        try:
            status = self._execute(log, limit)
        except subprocess.TimeoutExpired:
            failures.append(f"it was stopped after {limit:g} seconds")
        except OSError as error:
            failures.append(f"it could not start: {error.filename}: {error.strerror}")
        seconds = round(time.monotonic() - start, 3)
        if status:
            failures.append(f"it exited with {status}")
        elif not failures:
            metrics, failures = self._measure(log)
        return BenchmarkResult(
            benchmark_name=self.variant.benchmark,
            variant_name=self.variant.name,
            params=self.variant.parameters,
            command=self._written,
            start_time=started,
            test_duration=seconds,
            exitcode=status,
            metrics=metrics,
            failures=tuple(failures),
        )

    def _execute(self, log: Path, limit: float | None) -> int:
        # Whatever it left running would slow the next benchmark down.
        with (
            log.open("wb") as output,
            Child(
                self._arguments,
                grace=0,
                cwd=self.variant.folder,
                env=command.environment(self.variant),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            ) as child,
        ):
            return child.wait(limit)

    def _measure(self, log: Path) -> tuple[dict[str, float], list[str]]:
        entry, metrics, failures = self.variant.entry, dict[str, float](), []

        def derive(name: str) -> float:
            return self._derived[name]({**self.variant.parameters, **metrics})

        # A derived metric may take the name of a printed one, and then its place.
        for names, measure in ((entry.data, partial(self._read, log)), (entry.derived, derive)):
            for name in names:
                try:
                    metrics[name] = measure(name)
                except MetricError as error:
                    metrics.pop(name, None)
                    failures.append(f"{name}: {error}")
        for name, bounds in entry.thresholds.items():
            if name in metrics and bounds.min is not None and metrics[name] < bounds.min:
                failures.append(f"{name}: {metrics[name]:g} is below {bounds.min:g}")
            if name in metrics and bounds.max is not None and metrics[name] > bounds.max:
                failures.append(f"{name}: {metrics[name]:g} is above {bounds.max:g}")
        return metrics, failures

    def _read(self, log: Path, name: str) -> float:
        metric = self.variant.entry.data[name]
        values = list(numbers(printed_values(log, metric.regexp)))
        processes = command.process_count(self._arguments) if name == "throughput" else 1
        return processes * reduced(name, metric, values)


def new_log_folder() -> Path:
    """The default folder for a suite's logs and results, named by the present time."""
    return Path("logs", f"benchmarks_{datetime.now():%Y-%m-%d_%H-%M-%S}")


def run_jobs(
    jobs: Sequence[BenchmarkJob], folder: Path, timeout: float | None, show: Callable[[str], None]
) -> Iterator[BenchmarkResult]:
    """Run the jobs in turn, and yield each result once it is saved in `folder`.

    `show` gets a line as each job starts and ends. If the user has files of the results' names in
    `folder`, this raises an `InputError` before any job runs.
    """
    logs = [log_file(folder, number, job.variant.name) for number, job in enumerate(jobs, 1)]
    written_results(folder).require_free(*logs, *(folder / name for name in RESULT_FILES))
    folder.mkdir(parents=True, exist_ok=True)
    results = []
    for job, log in zip(jobs, logs, strict=True):
        name, written = job.variant.name, written_results(folder)
        show(f"Running {name}")
        try:
            results.append(result := job.run(log, timeout))
        finally:
            written.adopt([log])
            written.save()
        write_results(results, folder)  # Each time, so that an interruption loses none.
        figures = [f"{metric} {value:g}" for metric, value in result.metrics.items()]
        verdict = "FAILED" if result.failures else "PASSED"
        show(f"{verdict} {name}: {'; '.join([*result.failures, *figures])}")
        yield result


def record_benchmark(result: BenchmarkResult) -> None:
    """Add a result's metrics to the history of the current folder's project.

    A result that missed a threshold is kept too, since that is the point which the plot is for.
    """
    if result.metrics:
        name, work = result.variant_name, digest(result.command)
        point = TrendPoint(name=name, time=result.start_time, work=work, figures=result.metrics)
        point.add_to(BENCHMARK_HISTORY)


def require_passed(results: Sequence[BenchmarkResult]) -> None:
    """Raise a RunError if any variant failed."""
    if failed := sum(bool(result.failures) for result in results):
        raise RunError(f"{failed} of {len(results)} benchmarks failed")
