"""The order of a flow run: data and plans, then trainings, then the report."""

from collections.abc import Sequence

from reprotrain.errors import InputError
from reprotrain.project.graph import REPORT, has_remote, last_stage
from reprotrain.project.outcomes import note_ending, project_outcome
from reprotrain.project.params import read_params
from reprotrain.report.outcome import Outcome
from reprotrain.scheduling.artifacts import publish_outcomes
from reprotrain.scheduling.tasks import Stages


def run_experiments(stages: Stages, experiments: Sequence[str], everything: bool) -> list[Outcome]:
    """Bad input stops all before any trains. A later failure is raised once there is a report."""
    preparing, training, reporting = stages.graph.phases([] if everything else experiments)
    if remote := has_remote():
        stages.pull()
    stages.run(preparing)
    bad_input = [error for error in stages.errors.values() if isinstance(error, InputError)]
    stages.run([] if bad_input else training)
    for name in experiments:
        if (obstacle := stages.obstacle(last_stage(name))) or not bad_input:
            note_ending(name, obstacle)
    if bad_input:
        raise bad_input[0]
    stages.run(reporting)
    if remote:
        stages.push()
    outcomes = []
    if REPORT in stages.completed:
        params = read_params()
        outcomes = [project_outcome(params, n) for n in params.experiments if n in experiments]
        publish_outcomes(outcomes)
    if stages.errors:
        raise next(iter(stages.errors.values()))
    return outcomes
