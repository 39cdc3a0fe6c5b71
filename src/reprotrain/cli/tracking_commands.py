"""`track` and `tensorboard`, which show a project's finished runs in other tools."""

import threading
from argparse import Namespace

from reprotrain.base.errors import InputError
from reprotrain.base.machine.signals import exit_on_signals
from reprotrain.project.outcomes import project_outcome
from reprotrain.project.params import read_params
from reprotrain.project.paths import PARAMS
from reprotrain.project.tracking.to_mlflow import send_to_mlflow
from reprotrain.project.tracking.tracked_runs import tracked_runs

_HIGHEST_PORT = 65_535


def track(arguments: Namespace) -> None:
    """Bring the project's MLflow server up to date."""
    if not (params := read_params()).tracking:
        raise InputError(
            f"{PARAMS} names no server; add `tracking: {{mlflow: http://localhost:5000}}`"
        )
    outcomes = [project_outcome(params, name) for name in params.chosen(arguments.experiments)]
    print(send_to_mlflow(params.tracking, params.paths, outcomes))


def tensorboard(arguments: Namespace) -> None:
    """Show the finished runs in TensorBoard, until this process is stopped."""
    from reprotrain.project.tracking.to_tensorboard import serving_tensorboard

    if not 0 <= arguments.port <= _HIGHEST_PORT:
        raise InputError(f"--port {arguments.port}: expected 0 to {_HIGHEST_PORT}")
    params = read_params()
    outcomes = (project_outcome(params, name) for name in params.chosen(arguments.experiments))
    if not (runs := [run for outcome in outcomes for run in tracked_runs(outcome)]):
        raise InputError("there is no finished run to show; run `dvc repro`")
    with exit_on_signals(), serving_tensorboard(runs, arguments.port) as address:
        print(f"TensorBoard is at {address} until you press Ctrl-C.", flush=True)
        threading.Event().wait()
