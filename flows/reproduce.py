"""The DAG of dvc.yaml as a Prefect flow: one task for each stage. DVC decides what is stale."""

import atexit
import os
import signal
import sys
from pathlib import Path

from reprotrain.errors import InputError, RunError, exit_on_error
from reprotrain.project import paths
from reprotrain.project.graph import NO_USAGE_REPORTING, read_graph, reproduce_stage
from reprotrain.project.outcomes import project_outcome
from reprotrain.project.params import read_params

# Prefect reads its settings when it is imported.
os.environ.update(NO_USAGE_REPORTING)
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")

from prefect import State, flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed

REPORT = "report"


@task(task_run_name="{stage}", cache_policy=NO_CACHE)
def run_stage(project: Path, stage: str) -> State:
    # A state rather than an exception, for which Prefect would print a traceback.
    try:
        reproduce_stage(project, stage, show=get_run_logger().info)
    except (InputError, RunError) as error:
        return Failed(message=str(error), data=error)
    return Completed()


@flow(name="reproduce")
def reproduce(project: Path = Path()) -> State:
    """Bad input stops everything. A failed run stops only what needs it, and is reported."""
    states: dict[str, State] = {}
    failures: dict[str, object] = {}
    for stage, upstream in read_graph(project).items():
        if stage != REPORT and not all(s in states and s not in failures for s in upstream):
            continue
        state = run_stage(
            project,
            stage,
            return_state=True,
            wait_for=[states[s] for s in upstream if s in states and s not in failures],
        )
        states[stage] = state
        if not state.is_completed():
            failures[stage] = state.result(raise_on_failure=False)
            if isinstance(failures[stage], InputError):
                return state
    if REPORT not in failures:
        summary = (project / paths.REPORTS / "report.md").read_text(encoding="utf-8")
        create_markdown_artifact(summary, key="summary", description="Verdicts")
    return next((states[stage] for stage in failures), Completed())


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    last_words: list[object] = []
    # Registered first, so that it prints after Prefect has logged its server's shutdown.
    atexit.register(lambda: print(*last_words, sep="\n"))
    with exit_on_error():
        # Bad input is refused before the server starts, which takes a while.
        params = read_params()
        read_graph(Path())
        failure = reproduce(return_state=True).result(raise_on_failure=False)
        if not isinstance(failure, InputError):
            last_words += ["", *(project_outcome(params, name) for name in params.experiments)]
            last_words.append(f"Report: {paths.REPORTS / 'report.html'}")
        if isinstance(failure, BaseException):
            raise failure


if __name__ == "__main__":
    main()
