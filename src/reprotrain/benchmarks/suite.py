"""Running variants one after another, and keeping their results."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from reprotrain.benchmarks.results import write_results
from reprotrain.benchmarks.running import Job, Result
from reprotrain.errors import RunError


def new_log_folder() -> Path:
    return Path("logs", f"benchmarks_{datetime.now():%Y-%m-%d_%H-%M-%S}")


def run_jobs(
    jobs: Sequence[Job], folder: Path, timeout: float | None, show: Callable[[str], None]
) -> Iterator[Result]:
    folder.mkdir(parents=True, exist_ok=True)
    results = []
    for number, job in enumerate(jobs, 1):
        name = job.variant.name
        show(f"Running {name}")
        safe_name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:150]
        results.append(result := job.run(folder / f"{number}-{safe_name}.log", timeout))
        write_results(results, folder)  # Each time, so that an interruption loses none.
        figures = [f"{metric} {value:g}" for metric, value in result.metrics.items()]
        verdict = "FAILED" if result.failures else "PASSED"
        show(f"{verdict} {name}: {'; '.join([*result.failures, *figures])}")
        yield result


def require_passed(results: Sequence[Result]) -> None:
    if failed := sum(bool(result.failures) for result in results):
        raise RunError(f"{failed} of {len(results)} benchmarks failed")
