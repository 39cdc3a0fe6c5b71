"""DVC's stages and its remote as Prefect tasks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from prefect import State, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture, as_completed
from prefect.runtime import task_run
from prefect.states import Completed

from reprotrain.errors import InputError, RunError
from reprotrain.project.commands import Dvc
from reprotrain.project.graph import REPORT, SURVEY, Graph, trained_by
from reprotrain.project.scratch import clear_scratch
from reprotrain.scheduling.artifacts import TrainingProgress
from reprotrain.scheduling.states import error_in, state_for

_RETRY_SECONDS = 5


@task(cache_policy=NO_CACHE, retry_delay_seconds=_RETRY_SECONDS)
def _run_dvc(dvc: Dvc, name: str, arguments: list[str], retries: int) -> State:
    logger, experiment = get_run_logger(), trained_by(name)
    progress = TrainingProgress(experiment) if experiment else None

    def show(line: str) -> None:
        logger.info("%s", line)
        if progress:
            progress.read(line)

    try:
        dvc.run(arguments, show)
    except (InputError, RunError) as error:
        if isinstance(error, RunError) and not dvc.stopped and task_run.run_count <= retries:
            raise
        return state_for(type(error)(f"{name}: {error}"))
    return Completed()


@dataclass
class Stages:
    """Runs stages in the graph's order, and remembers how each one ended."""

    dvc: Dvc
    graph: Graph
    parallel: int = 1
    retries: int = 0
    # Experiments to train from the start, whatever is cached.
    forced: Collection[str] = ()
    errors: dict[str, Exception] = field(default_factory=dict)
    completed: dict[str, State] = field(default_factory=dict)
    _pulled: bool = False

    def run(self, stages: Sequence[str]) -> None:
        """A failure holds back only the stages that need its outputs."""
        waiting, running = list(stages), dict[PrefectFuture[State], str]()
        while True:
            waiting = [stage for stage in waiting if not self.obstacle(stage)]
            unfinished = {*waiting, *running.values()}
            ready = [stage for stage in waiting if not self.graph.parents[stage] & unfinished]
            for stage in ready[: self.parallel - len(running)]:
                waiting.remove(stage)
                running[self._submit_stage(stage)] = stage
            if not running:
                return
            future = next(as_completed(list(running)))
            self._finish(running.pop(future), future)

    def obstacle(self, stage: str) -> Exception | None:
        """The first error in `stage` or in one that it needs."""
        needs = self.graph.needs[stage]
        if REPORT in needs:  # The report shows failed experiments, rather than wait for them.
            needs = needs - self.graph.needs[REPORT] | {SURVEY, REPORT}
        return next((error for failed, error in self.errors.items() if failed in needs), None)

    def pull(self) -> None:
        """What cannot be pulled can be rebuilt, so a failure here fails only this task."""
        future = self._submit("pull", ["pull", "--allow-missing", "--run-cache"], retries=0)
        future.wait()
        self._pulled = future.state.is_completed()

    def push(self) -> None:
        self._finish("push", self._submit("push", ["push", "--run-cache"], self.retries))

    def _submit_stage(self, stage: str) -> PrefectFuture[State]:
        arguments, experiment = ["repro", "--single-item", stage], trained_by(stage)
        if experiment and experiment in self.forced:
            clear_scratch(experiment)  # Here, so that a retry resumes.
            arguments.append("--force")
        elif self._pulled and stage != REPORT:
            arguments.append("--pull")  # Another machine may have run it.
        return self._submit(stage, arguments, self.retries if experiment else 0)

    def _submit(self, name: str, arguments: list[str], retries: int) -> PrefectFuture[State]:
        parents = self.graph.parents.get(name, set()) & self.completed.keys()
        named = _run_dvc.with_options(
            name=name.partition("@")[0], task_run_name=name, retries=retries
        )
        earlier = [self.completed[parent] for parent in parents]
        return named.submit(
            self.dvc, name, arguments, retries, return_state=False, wait_for=earlier
        )

    def _finish(self, name: str, future: PrefectFuture[State]) -> None:
        future.wait()
        if error := error_in(future.state):
            self.errors[name] = error
        else:
            self.completed[name] = future.state
