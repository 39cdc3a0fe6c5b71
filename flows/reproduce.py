"""The DAG of dvc.yaml as a Prefect flow: one task for each stage. DVC decides what is stale."""

import argparse
import atexit

from pydantic import NonNegativeInt, PositiveInt

from reprotrain.errors import InputError, RunError, exit_on_error, exit_on_signals
from reprotrain.project import paths
from reprotrain.project.commands import Dvc
from reprotrain.project.environment import configure_prefect
from reprotrain.project.graph import read_graph
from reprotrain.project.lock import holding_project
from reprotrain.project.outcomes import project_outcome, require_reproduced
from reprotrain.project.params import read_params

configure_prefect()

from prefect import State, flow
from prefect.states import Completed

from reprotrain.scheduling.reproducing import run_experiments
from reprotrain.scheduling.states import error_in, state_for
from reprotrain.scheduling.tasks import Stages


@flow(name="reproduce")
def reproduce(
    experiments: list[str] | None = None,
    parallel: PositiveInt = 1,
    force: bool = False,
    check: bool = False,
    retries: NonNegativeInt = 2,
) -> State:
    """Run the project's experiments and judge them.

    Args:
        experiments: Names from params.yaml; all, if none is given.
        parallel: How many stages run at a time.
        force: Train from the start, whatever is cached.
        check: Fail unless every claim is reproduced.
        retries: How often a crashed training resumes.
    """
    try:
        with holding_project(), Dvc() as dvc:
            chosen = read_params().chosen(experiments)
            stages = Stages(dvc, read_graph(), parallel, retries, forced=chosen if force else ())
            outcomes = run_experiments(stages, chosen, everything=not experiments)
            if check:
                require_reproduced(outcomes)
    except (InputError, RunError) as error:
        return state_for(error)
    return Completed()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help="[all]")
    parser.add_argument("--parallel", type=int, default=1, help="Stages at a time [1]")
    parser.add_argument("--force", action="store_true", help="Train anew, whatever is cached")
    parser.add_argument("--check", action="store_true", help="Fail unless claims are reproduced")
    parser.add_argument("--retries", type=int, default=2, help="For a crashed training [2]")
    arguments = parser.parse_args()
    if arguments.parallel < 1 or arguments.retries < 0:
        parser.error("--parallel must be 1 or more, and --retries 0 or more")
    last_words: list[object] = []
    # Registered first, so that it prints after Prefect has logged its server's shutdown.
    atexit.register(lambda: print(*last_words, sep="\n"))
    with exit_on_error(), exit_on_signals():
        # Bad input and a busy project are refused before the server starts, which takes a while.
        params = read_params()
        chosen = params.chosen(arguments.experiments)
        read_graph()
        with holding_project():
            failure = error_in(reproduce(**vars(arguments), return_state=True))
        if not isinstance(failure, InputError):
            last_words += ["", *(project_outcome(params, name) for name in chosen)]
            last_words.append(f"Report: {paths.REPORTS / 'report.html'}")
        if failure:
            raise failure


if __name__ == "__main__":
    main()
