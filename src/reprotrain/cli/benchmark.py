"""`reprotrain benchmark`"""

import re
import shlex
import signal
import sys
from argparse import Namespace
from datetime import datetime
from pathlib import Path

from reprotrain.benchmarks.command import words
from reprotrain.benchmarks.results import write_results
from reprotrain.benchmarks.running import Job, Result
from reprotrain.benchmarks.spec import select
from reprotrain.errors import InputError, RunError, concerning
from reprotrain.recipes.catalogue import configs_folder


def run(arguments: Namespace) -> None:
    if arguments.timeout is not None and not 0 < arguments.timeout < float("inf"):
        raise InputError(f"--timeout is {arguments.timeout}; it must be a number above 0")
    specs = arguments.spec or [configs_folder() / "benchmarks.yml"]
    variants = select(specs, arguments.benchmark, arguments.include_convergence)
    if arguments.list:
        for variant in variants:
            with concerning(f"{variant.spec}: {variant.benchmark}"):
                print(f"{variant.name}: {shlex.join(words(variant, arguments.local))}")
        return
    jobs = [Job(variant, arguments.local) for variant in variants]
    folder = arguments.log_dir or Path("logs", f"benchmarks_{datetime.now():%Y-%m-%d_%H-%M-%S}")
    # As an exception, so that the running benchmark is ended too.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        results = _run_all(jobs, folder, arguments)
    finally:
        signal.signal(signal.SIGTERM, previous)
    print(f"Results: {folder}")
    if failed := sum(bool(result.failures) for result in results):
        raise RunError(f"{failed} of {len(results)} benchmarks failed")


def _run_all(jobs: list[Job], folder: Path, arguments: Namespace) -> list[Result]:
    folder.mkdir(parents=True, exist_ok=True)
    results = []
    for number, job in enumerate(jobs, 1):
        name = job.variant.name
        print(f"Running {name}", flush=True)
        safe_name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:150]
        results.append(result := job.run(folder / f"{number}-{safe_name}.log", arguments.timeout))
        write_results(results, folder)  # Each time, so that an interruption loses none.
        figures = [f"{metric} {value:g}" for metric, value in result.metrics.items()]
        verdict = "FAILED" if result.failures else "PASSED"
        print(f"{verdict} {name}: {'; '.join([*result.failures, *figures])}", flush=True)
        if result.failures and arguments.stop_on_error:
            break
    return results
