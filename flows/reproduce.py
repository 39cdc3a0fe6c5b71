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
    completed: dict[str, State] = {}
    failure: Exception | None = None
    for stage, upstream in read_graph(project).items():
        if stage != REPORT and not upstream <= completed.keys():
            continue
        earlier = [completed[name] for name in upstream & completed.keys()]
        state = run_stage(project, stage, return_state=True, wait_for=earlier)
        if state.is_completed():
            completed[stage] = state
        elif isinstance(error := _error(state), InputError):
            return Failed(message=str(error), data=error)
        else:
            failure = failure or error
    if REPORT in completed:
        summary = (project / paths.REPORTS / "report.md").read_text(encoding="utf-8")
        create_markdown_artifact(summary, key="summary", description="Verdicts")
    return Failed(message=str(failure), data=failure) if failure else Completed()


def _error(state: State) -> Exception:
    result = state.result(raise_on_failure=False)
    return result if isinstance(result, Exception) else RunError(state.message)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    last_words: list[object] = []
    # Registered first, so that it prints after Prefect has logged its server's shutdown.
    atexit.register(lambda: print(*last_words, sep="\n"))
    with exit_on_error():
        # Bad input is refused before the server starts, which takes a while.
        params = read_params()
        read_graph(Path())
        state = reproduce(return_state=True)
        failure = None if state.is_completed() else _error(state)
        if not isinstance(failure, InputError):
            last_words += ["", *(project_outcome(params, name) for name in params.experiments)]
            last_words.append(f"Report: {paths.REPORTS / 'report.html'}")
        if failure:
            raise failure


if __name__ == "__main__":
    main()
