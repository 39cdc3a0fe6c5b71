"""The order of a flow run: data and plans, then trainings, then the report."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from prefect import get_run_logger
from prefect.logging import get_logger

from reprotrain.base.errors import InputError, RunError
from reprotrain.project.cluster.cluster_file import ClusterSettings
from reprotrain.project.dvc_commands import Dvc
from reprotrain.project.graph import REPORT, SURVEY, Graph, default_remote, last_stage, trained_by
from reprotrain.project.outcomes import note_ending, project_outcome
from reprotrain.project.parallel.queue_positions import QueuePosition, as_first_begun
from reprotrain.project.params import read_params
from reprotrain.project.paths import HERE
from reprotrain.project.scratch import request_retraining
from reprotrain.project.stored_runs import STORE, planned_runs
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.report.outcome import Outcome
from reprotrain.scheduling.artifacts import publish_outcomes
from reprotrain.scheduling.flow_log import logging_to_file, say
from reprotrain.scheduling.stage_tasks import Stages

# Runs are of like size if the largest is at most this many times the smallest.
_LIKE_SIZE = 2


def run_experiments(stages: Stages, experiments: Sequence[str], everything: bool) -> list[Outcome]:
    """Bring the experiments and the report up to date, and return the experiments' outcomes.

    With `everything`, stages that none of them needs run too. Bad input is raised before anything
    trains; a later failure is raised once there is a report.
    """
    with logging_to_file():
        preparing, training, reporting = stages.graph.phases([] if everything else experiments)
        if remote := default_remote():
            stages.pull(remote)
        stages.run(preparing)
        bad_input = [error for error in stages.errors.values() if isinstance(error, InputError)]
        if bad_input:
            _note_endings(stages, [n for n in experiments if stages.obstacle(last_stage(n))])
            raise _announce_all_but(bad_input[0], stages)
        _run_training_phase(stages, training)
        _note_endings(stages, experiments)
        stages.run(reporting)
        if remote:
            stages.push()
        get_run_logger().info("%d stages were up to date", len(stages.fresh))
        outcomes = []
        if not stages.obstacle(REPORT):
            params = read_params()
            outcomes = [project_outcome(params, n) for n in params.experiments if n in experiments]
            publish_outcomes(
                outcomes, [name for name in experiments if last_stage(name) in stages.completed]
            )
        if stages.errors:
            raise _announce_all_but(next(iter(stages.errors.values())), stages)
        return outcomes


def is_up_to_date(graph: Graph, experiments: Sequence[str], everything: bool) -> bool:
    """Run the first stage, `survey`, and return whether every later one is then up to date.

    This needs no Prefect server. Where the answer is no, it has printed and recorded nothing.
    """
    noted = any((HERE.failures / name).exists() for name in experiments)
    survey = graph.stages[SURVEY]
    if noted or default_remote() or not survey.matches_lock():
        return False
    output, warnings = list[str](), list[str]()
    try:
        with Dvc() as dvc:
            dvc.run_in_place(survey, output.append, warnings.append)
    except (InputError, RunError):
        return False
    phases = graph.phases([] if everything else experiments)
    others = [stage for phase in phases for stage in phase if stage != SURVEY]
    if not (survey.matches_lock() and all(map(graph.is_fresh, others))):
        return False
    for line in (*output, *warnings, f"{len(others)} stages were up to date"):
        get_logger("reprotrain").info("%s", line)
    for line in warnings:
        say(line, stderr=True)
    return True


def _run_training_phase(stages: Stages, phase: Sequence[str]) -> None:
    """Run the train stages and those that need them, in rounds of what has its plan by then."""
    needs, left = stages.graph.needs, list(phase)
    while left:
        trainings = set(filter(trained_by, left))
        stages.run([stage for stage in left if not needs[stage] & trainings])
        left = [stage for stage in left if needs[stage] & trainings]
        of_experiment = {}
        for stage in left:
            if (name := trained_by(stage)) and needs[stage] & trainings == {stage}:
                pair = [stage, last_stage(name)]
                # Its validation may be unwanted, or wait for a stage that the user added.
                of_experiment[name] = pair if needs[pair[1]] & {*left} == {*pair} else [stage]
        _train_together(stages, of_experiment)
        left = [stage for stage in left if not any(stage in own for own in of_experiment.values())]


def _train_together(stages: Stages, experiments: Mapping[str, Sequence[str]]) -> None:
    """Run these stages of experiments that need nothing of each other, sharing the machine."""
    stale = [
        name
        for name, (training, *_) in experiments.items()
        if not stages.obstacle(training) and stages.is_stale(training)
    ]
    if stages.cluster and stale:
        _train_elsewhere(stages, stages.cluster, {name: experiments[name][0] for name in stale})
        stale = []
    entries = read_params().experiments
    command = [stages.parallel, {name: entries[name].model_dump_json() for name in experiments}]
    waiting = runs_to_train(stale, stages.forced)
    with as_first_begun(command, waiting, has_failed=lambda: bool(stages.errors)) as order:
        runs = Counter(run.partition(" ")[0] for run in order)
        groups = [list(runs)]
        if not stages.parallel:
            sizes = {name: RunPlan.load(HERE.plan_file(name)).cost for name in runs}
            groups = list(groups_of_like_size(sizes))
        for group in (*groups, [name for name in experiments if name not in runs]):
            stages.positions = queue_positions(group, runs, stages.at_once)
            stages.run([stage for name in group for stage in experiments[name]])


def _train_elsewhere(
    stages: Stages, cluster: ClusterSettings, trainings: Mapping[str, str]
) -> None:
    """Fill the store for these train stages, given by experiment, or else mark them as failed."""
    from reprotrain.scheduling.cluster_runs import train_on_cluster  # Dask is an extra.

    names = [name for name, stage in trainings.items() if not stages.graph.stages[stage].frozen]
    for name in (name for name in names if stages.is_forced(trainings[name])):
        request_retraining(name)
    try:
        failures = train_on_cluster(names, cluster, stages.retries)
    except (InputError, RunError) as error:
        stages.errors |= dict.fromkeys((trainings[name] for name in names), error)
        return
    for name, failure in failures.items():
        kind = InputError if isinstance(failure, InputError) else RunError
        stages.errors[trainings[name]] = kind(f"{trainings[name]}: {failure}")


def _note_endings(stages: Stages, experiments: Sequence[str]) -> None:
    """Record which experiments failed, except where a forced run left the last result whole."""
    harmless = [error for stage, error in stages.errors.items() if stages.is_forced(stage)]
    for name in experiments:
        obstacle = stages.obstacle(last_stage(name))
        if obstacle in harmless and project_outcome(read_params(), name).finished:
            say(f"warning: {name} keeps its last result, since the forced run failed", stderr=True)
        else:
            note_ending(name, obstacle)


def _announce_all_but(raised: Exception, stages: Stages) -> Exception:
    """Print the stages' other errors, and return the one that the caller is about to raise."""
    for error in dict.fromkeys(stages.errors.values()):
        if error is not raised:
            say(f"error: {error}", stderr=True)
    return raised


def runs_to_train(experiments: Iterable[str], forced: Collection[str]) -> list[str]:
    """Each run that these experiments have to train, or replay, as `EXPERIMENT SEED`.

    A run that two of them share is listed for the first.
    """
    code, runs = HERE.surveyed_code("train"), dict[str, str]()
    for name in experiments:
        for seed, plan in planned_runs(name).items():
            if name in forced or not STORE.has_known_run(plan, seed, code):
                runs.setdefault(plan.identity(seed), f"{name} {seed}")
    return list(runs.values())


def groups_of_like_size(sizes: Mapping[str, float]) -> Iterator[list[str]]:
    """Yield the experiments in groups whose runs are of like size, in their order otherwise.

    A run keeps its cores to its end, so a long one beside a short one would leave cores idle.
    """
    left = list(sizes)
    while left:
        group: list[str] = []
        for name in left:
            together = [sizes[member] for member in (*group, name)]
            if max(together) <= _LIKE_SIZE * min(together):
                group.append(name)
        left = [name for name in left if name not in group]
        yield group


def queue_positions(
    group: Sequence[str], runs: Mapping[str, int], at_once: int
) -> dict[str, QueuePosition]:
    """Each experiment's position, where `at_once` of them at a time share the machine.

    `runs` has the number of runs of each.
    """
    positions = {}
    for first in range(0, len(group), at_once):
        names = group[first : first + at_once]
        ends = list(accumulate(runs[name] for name in names))
        for name, end in zip(names, ends, strict=True):
            positions[name] = QueuePosition(before=end - runs[name], after=ends[-1] - end)
    return positions
