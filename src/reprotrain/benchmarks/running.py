"""Running one variant and judging what it printed."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from reprotrain.base.documents import Record
from reprotrain.benchmarks import command
from reprotrain.benchmarks.metrics import MetricError, parse_expression, reduced, values_in
from reprotrain.benchmarks.spec import Variant
from reprotrain.errors import concerning


class Result(Record):
    benchmark_name: str
    variant_name: str
    params: dict[str, str]
    # With variables as written, since their values may be secret.
    command: str
    start_time: datetime
    test_duration: float
    exitcode: int | None
    metrics: dict[str, float]
    failures: tuple[str, ...]


class Job:
    """Making one checks all that can be checked before anything runs."""

    def __init__(self, variant: Variant, local: bool) -> None:
        self.variant, entry = variant, variant.entry
        names = [*variant.parameters, *entry.data, *entry.derived]
        with concerning(f"{variant.spec}: {variant.benchmark}"):
            self._written = shlex.join(command.words(variant, local))
            self._arguments = command.arguments(variant, local)
            self._derived = {n: parse_expression(d.expr, names) for n, d in entry.derived.items()}

    def run(self, log: Path, timeout: float | None) -> Result:
        limit = min(filter(None, [timeout, self.variant.entry.timeout]), default=None)
        started, start = datetime.now(UTC), time.monotonic()
        status, metrics, failures = None, dict[str, float](), []
        try:
            status = self._execute(log, limit)
        except subprocess.TimeoutExpired:
            failures.append(f"it was stopped after {limit:g} seconds")
        except (FileNotFoundError, PermissionError) as error:
            failures.append(f"it could not start: {error.filename}: {error.strerror}")
        seconds = round(time.monotonic() - start, 3)
        if status:
            failures.append(f"it exited with {status}")
        elif not failures:
            metrics, failures = self._measure(log)
        return Result(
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
        with log.open("wb") as output:
            process = subprocess.Popen(
                self._arguments,
                cwd=self.variant.folder,
                env=command.environment(self.variant),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            return process.wait(limit)
        finally:
            # Whatever it left running would slow the next benchmark down.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _measure(self, log: Path) -> tuple[dict[str, float], list[str]]:
        entry, metrics, failures = self.variant.entry, dict[str, float](), []
        for name in (*entry.data, *entry.derived):
            try:
                if name in entry.data:
                    metrics[name] = self._read(log, name)
                else:
                    metrics[name] = self._derived[name]({**self.variant.parameters, **metrics})
            except MetricError as error:
                failures.append(f"{name}: {error}")
        for name, bounds in entry.thresholds.items():
            if name in metrics and bounds.min is not None and metrics[name] < bounds.min:
                failures.append(f"{name}: {metrics[name]:g} is below {bounds.min:g}")
            if name in metrics and bounds.max is not None and metrics[name] > bounds.max:
                failures.append(f"{name}: {metrics[name]:g} is above {bounds.max:g}")
        return metrics, failures

    def _read(self, log: Path, name: str) -> float:
        metric = self.variant.entry.data[name]
        # A carriage return ends a line too, so each state of a progress bar counts.
        with log.open(encoding="utf-8", errors="replace") as lines:
            values = [value for line in lines for value in values_in(line, metric.regexp)]
        processes = command.process_count(self._arguments) if name == "throughput" else 1
        return processes * reduced(name, metric, values)
