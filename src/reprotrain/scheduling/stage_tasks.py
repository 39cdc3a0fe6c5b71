"""DVC's stages and its remote as Prefect tasks, and the states in which tasks end."""

import logging
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import httpx
from prefect import State, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture, as_completed
from prefect.runtime import task_run
from prefect.states import Cancelled, Completed, Failed

from reprotrain.base.errors import InputError, RunError
from reprotrain.base.machine.cores import usable_cores, usable_memory
from reprotrain.project.cluster.cluster_file import ClusterSettings
from reprotrain.project.dvc_commands import Dvc, LineHandler
from reprotrain.project.graph import REPORT, SURVEY, Graph, Remote, last_stage, trained_by
from reprotrain.project.lock import ProjectBusyError
from reprotrain.project.parallel.queue_positions import QueuePosition
from reprotrain.project.paths import HERE
from reprotrain.project.scratch import request_retraining
from reprotrain.runs.events import EVENT_FILE_VARIABLE
from reprotrain.scheduling.artifacts import TrainingProgress, event_file
from reprotrain.scheduling.flow_log import say

_RETRY_SECONDS, _HTTP_SECONDS = 5, 60
# A stage that only waits for cores holds about a sixth of this.
_BYTES_PER_STAGE = 4 * 2**30

# What a task does, given where to send its ordinary output and its warnings.
_Work = Callable[[LineHandler, LineHandler], None]


@task(cache_policy=NO_CACHE, retry_delay_seconds=_RETRY_SECONDS)
def _run_task(dvc: Dvc, name: str, work: _Work, retries: int) -> State:
    show, experiment = partial(get_run_logger().info, "%s"), trained_by(name)
    warned = set[str]()

    def warn(line: str) -> None:
        show(line)
        if line not in warned:
            say(line, stderr=True)
        if line.lower().startswith("warning"):  # Each seed would repeat it.
            warned.add(line)

    say(f"Running {name}")
    try:
        with TrainingProgress(experiment).following() if experiment else nullcontext():
            work(show, warn)
    except (InputError, RunError) as error:
        if isinstance(error, RunError) and not dvc.stopped and task_run.run_count <= retries:
            say(f"warning: {name} will be tried again: {error}", stderr=True)
            raise
        say(f"{name}: {error}" if dvc.stopped else f"{name} failed", stderr=True)
        return state_for(type(error)(f"{name}: {error}"))
    return Completed()


@dataclass
class Stages:
    """Runs the stale stages in the graph's order, and remembers how each one ended."""

    dvc: Dvc
    graph: Graph
    # How many stages run at a time. With None, as many as suit the machine and the runs.
    parallel: int | None = 1
    retries: int = 0
    # Experiments to train from the start, whatever is cached.
    forced: Collection[str] = ()
    errors: dict[str, Exception] = field(default_factory=dict)
    completed: dict[str, State] = field(default_factory=dict)
    # Whether stages may take their results from the remote's run cache.
    _pulled: bool = False
    # The stages that needed no task, because their results were up to date.
    fresh: set[str] = field(default_factory=set)
    # By experiment, where its runs stand among those that share the machine with them.
    positions: dict[str, QueuePosition] = field(default_factory=dict)
    # Where runs are trained before their train stages, which then find them in the store.
    cluster: ClusterSettings | None = None

    @property
    def at_once(self) -> int:
        """The most stages that run at a time."""
        return self.parallel or max(min(usable_cores(), usable_memory() // _BYTES_PER_STAGE), 1)

    def run(self, stages: Sequence[str]) -> None:
        """Run those of `stages` that are stale. A failure holds back only those that need it."""
        waiting, running = list(stages), dict[PrefectFuture[State], str]()
        while True:
            waiting = [stage for stage in waiting if not self.obstacle(stage)]
            unfinished = {*waiting, *running.values()}
            ready = [stage for stage in waiting if not self.graph.parents[stage] & unfinished]
            if ready and len(running) < self.at_once:
                waiting.remove(stage := ready[0])
                if self.is_stale(stage):
                    running[self._submit_stage(stage)] = stage
            elif running:
                future = next(as_completed(list(running)))
                self._finish(running.pop(future), future)
            else:
                return

    def is_stale(self, stage: str) -> bool:
        """Return whether `stage`, whose parents have ended, has to run. If not, it is `fresh`."""
        if stage not in self.fresh and not self.is_forced(stage) and self.graph.is_fresh(stage):
            self.fresh.add(stage)
        return stage not in self.fresh

    def obstacle(self, stage: str) -> Exception | None:
        """Return the first error in `stage` or in one that it needs."""
        needs = self.graph.needs[stage]
        if REPORT in needs:  # The report shows failed experiments, rather than wait for them.
            needs = needs - self.graph.needs[REPORT] | {SURVEY, REPORT}
        return next((error for failed, error in self.errors.items() if failed in needs), None)

    def is_forced(self, stage: str) -> bool:
        """Return whether `stage` runs even if it is fresh, keeping its outputs until it is done."""
        experiment = stage.partition("@")[2]
        makes_result = trained_by(stage) is not None or stage == last_stage(experiment)
        return makes_result and experiment in self.forced and not self.graph.stages[stage].frozen

    def pull(self, remote: Remote) -> None:
        """Get what the default remote has, and raise an error if it cannot be read."""
        if not remote.has_run_cache:
            say(
                f"warning: the DVC remote {remote.name!r} uses HTTP, which has no run cache; "
                "results are shared only through a committed dvc.lock",
                stderr=True,
            )
        work = partial(self._fetch_and_check_out, remote)
        self._finish("pull", self._submit("pull", work, self.retries))
        if error := self.errors.get("pull"):
            raise RunError(
                f"{error}. Nothing was trained, since its results could not be pushed either. "
                f"Mend the DVC remote {remote.name!r} until `dvc push` works, or leave it out "
                "with `dvc remote default --unset`"
            )
        self._pulled = remote.has_run_cache

    def push(self) -> None:
        """Send the results to the default remote. A failure is kept in `errors`."""
        work = partial(self.dvc.run, ["push", "--run-cache"])
        self._finish("push", self._submit("push", work, self.retries))

    def _fetch_and_check_out(self, remote: Remote, show: LineHandler, warn: LineHandler) -> None:
        if not remote.has_run_cache:
            _require_http_answer(remote.url)
        self.dvc.run(["fetch", "--run-cache"], show, warn)
        try:
            self.dvc.run(["checkout", "--allow-missing"], show)
        except RunError:
            # As after a run that was stopped. The stages concerned are stale, and settle it.
            show("Some outputs were left as they are")

    def _submit_stage(self, stage: str) -> PrefectFuture[State]:
        experiment = trained_by(stage)
        work: _Work
        if self.is_forced(stage):
            if experiment:
                request_retraining(experiment)  # Here, so that a retry asks for no further one.
            else:
                _drop_scores_of_removed_seeds(stage.partition("@")[2])
            work = partial(self._run_and_commit, stage)
        elif stage == SURVEY:  # It runs every time, and is quicker without a DVC process.
            work = partial(self._run_and_commit, stage)
        else:
            # With --pull, a stage that another machine has run is fetched.
            pull = ["--pull"] if self._pulled and stage != REPORT else []
            arguments = ["repro", "--single-item", stage, *pull]
            work = partial(self.dvc.run, arguments, variables=self._variables_for(stage))
        return self._submit(stage, work, self.retries if experiment else 0)

    def _run_and_commit(self, name: str, show: LineHandler, warn: LineHandler) -> None:
        stage = self.graph.stages[name]
        self.dvc.run_in_place(stage, show, warn, self._variables_for(name))
        if not stage.matches_lock():
            self.dvc.run(["commit", "--force", name], show, warn)

    def _variables_for(self, stage: str) -> dict[str, str]:
        """Return the environment that gives a stage its position, and has a training report."""
        variables = self.positions.get(stage.partition("@")[2], QueuePosition()).variables()
        if experiment := trained_by(stage):
            variables[EVENT_FILE_VARIABLE] = str(event_file(experiment))
        return variables

    def _submit(self, name: str, work: _Work, retries: int) -> PrefectFuture[State]:
        parents = self.graph.parents.get(name, set()) & self.completed.keys()
        named = _run_task.with_options(
            name=name.partition("@")[0], task_run_name=name, retries=retries
        )
        earlier = [self.completed[parent] for parent in parents]
        return named.submit(self.dvc, name, work, retries, return_state=False, wait_for=earlier)

    def _finish(self, name: str, future: PrefectFuture[State]) -> None:
        future.wait()
        if error := error_in(future.state):
            self.errors[name] = error
        else:
            self.completed[name] = future.state


def _require_http_answer(url: str) -> None:
    """Raise a RunError if the server is down, which DVC would take for an empty remote."""
    address = httpx.URL(url).copy_with(userinfo=b"", query=None)
    try:
        # Any answer will do. Logins and certificates are left to DVC, which has their settings.
        httpx.head(address, verify=False, timeout=_HTTP_SECONDS)
    except httpx.TransportError as error:
        raise RunError(f"{address} does not answer: {error}") from None


def _drop_scores_of_removed_seeds(experiment: str) -> None:
    """Delete what `dvc repro` would have deleted, and the validate stage will not write again."""
    for scores in (HERE.validation / experiment).glob("seed-*"):
        if not (HERE.runs / experiment / scores.name).exists():
            shutil.rmtree(scores)


def state_for(error: Exception) -> State:
    """Return the state in which a flow or task ends because of an expected error.

    If the error were raised, Prefect would print a traceback.
    """
    # A worker's process raises that state's error again, and logs it as a surprise.
    for name in ("prefect.engine", "prefect.flow_runs"):
        logging.getLogger(name).addFilter(_is_no_expected_traceback)
    # A run that finds the project busy is dropped, so that no backlog builds up.
    kind = Cancelled if isinstance(error, ProjectBusyError) else Failed
    return kind(message=str(error), data=error)


def error_in(state: State) -> Exception | None:
    """Return the error with which a flow or task ended, or None if it completed."""
    if state.is_completed():
        return None
    result = state.result(raise_on_failure=False)
    return result if isinstance(result, Exception) else RunError(state.message)


def _is_no_expected_traceback(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    expected = isinstance(error, InputError | RunError)
    return not (expected and "exited with unexpected exception" in record.getMessage())
