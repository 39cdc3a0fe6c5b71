"""Expected failures as Prefect states. For an exception, Prefect would print a traceback."""

from prefect import State
from prefect.states import Cancelled, Failed

from reprotrain.errors import RunError
from reprotrain.project.lock import ProjectBusyError


def state_for(error: Exception) -> State:
    # A run that finds the project busy is dropped, so that no backlog builds up.
    kind = Cancelled if isinstance(error, ProjectBusyError) else Failed
    return kind(message=str(error), data=error)


def error_in(state: State) -> Exception | None:
    if state.is_completed():
        return None
    result = state.result(raise_on_failure=False)
    return result if isinstance(result, Exception) else RunError(state.message)
