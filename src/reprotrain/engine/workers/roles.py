"""The two roles in a job of workers: worker 0 leads, and the others follow its commands.

Only the leader runs the training loop. So the clock, signals and the run folder have one owner,
and the workers cannot disagree on when to save.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from reprotrain.base.errors import InputError, RunError
from reprotrain.base.hub import keep_to_commits
from reprotrain.base.machine.children import Child
from reprotrain.base.machine.signals import STOP_SIGNALS
from reprotrain.base.machine.worker_job import WorkerJob
from reprotrain.data.store.reader import Store
from reprotrain.engine.evaluation import Evaluator
from reprotrain.engine.placement.device_use import using_devices
from reprotrain.engine.placement.devices import (
    find_machine,
    first_card_identity,
    first_gpu_number,
    restart_on_own_gpus,
)
from reprotrain.engine.placement.layout import open_layout_devices
from reprotrain.engine.placement.planner import configure_expected_devices, repeat_layout
from reprotrain.engine.program import Program
from reprotrain.engine.registry import BACKENDS
from reprotrain.engine.workers.group import CollectiveGroup
from reprotrain.engine.workers.launcher import local_workers
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.schema.fields import Effect
from reprotrain.runs.run_json import LayoutSummary
from reprotrain.user_code.fingerprint import code_fingerprint

_FOLLOWER_PROGRAM = "reprotrain.engine.workers"


@contextmanager
def leading(
    plan: Plan, store: Store, count: int, job: WorkerJob | None = None
) -> Iterator[CollectiveGroup | None]:
    """A block in which this process is worker 0. It yields the group, which ends with the block.

    The other workers are those of `job`, which a launcher has started. Without one, they are
    started here, to make `count` in all. The group is None where there are no others, or where
    the plan's backend starts them itself. With or without a group, the block is `using_devices`.
    """
    with ExitStack() as stack:
        stack.enter_context(using_devices(plan.options))
        if job is None and (count == 1 or BACKENDS[plan.options.device].starts_own_workers):
            yield None
            return
        children: dict[int, Child] = {}
        if job is None:
            message = [plan.model_dump(mode="json"), str(store.folder)]
            job, children = stack.enter_context(local_workers(count, _FOLLOWER_PROGRAM, message))

        def has_ended(rank: int) -> bool:
            return rank in children and children[rank].poll() is not None

        group = _join(plan, store, job, has_ended)
        try:
            yield group
        except BaseException as error:
            # Workers that share our terminal need not repeat the reason.
            group.shut_down("" if children else str(error) or type(error).__name__)
            raise
        group.shut_down("")


def follow(plan: Plan, store: Store, job: WorkerJob) -> None:
    """Join `job` as a worker other than 0, and carry out worker 0's commands until it ends."""
    group = _join(plan, store, job, has_ended=lambda _: False)
    # A signal must not end this worker at once: worker 0 needs its state for the last snapshot.
    stop_request = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop_request.set())
    try:
        with using_devices(plan.options):
            failure = _run_commands(plan, store, group, stop_request)
    except BaseException:
        group.stop_health_check()
        raise
    group.leave()
    if failure:
        raise RunError(f"worker 0 stopped: {failure}")


def _run_commands(
    plan: Plan, store: Store, group: CollectiveGroup, stop_request: threading.Event
) -> str:
    """Repeat each call that worker 0 announces. Return why it failed, or "" if it did not.

    Arrays are passed as empty here, since each call receives worker 0's by broadcast.
    """
    keep_to_commits(plan.hub_commits)
    program = Program.build(plan.options, plan.data, group.rank)
    evaluator = Evaluator(program, plan, store, group)
    while True:
        match group.next_command():
            case ["start", seed, summary]:
                machine = find_machine(plan.options.device, group.job)
                layout = repeat_layout(LayoutSummary.model_validate(summary), program, machine)
                executor = group.executor(layout, open_layout_devices(layout), seed)
                executor.stop_request = stop_request
                stream_position = None
            case ["run", done, rates]:
                if done != stream_position:
                    stream = program.stream(store, seed, done)
                executor.run(stream, done, rates)
                stream_position = done + len(rates)
            case ["weights"]:
                executor.weights()
            case ["load_weights"]:
                executor.load_weights({})
            case ["state"]:
                executor.state()
            case ["load_state"]:
                executor.load_state({})
            case ["evaluate"]:
                evaluator.evaluate({})
            case ["end", reason]:
                return str(reason)


def _join(
    plan: Plan, store: Store, job: WorkerJob, has_ended: Callable[[int], bool]
) -> CollectiveGroup:
    """Configure this worker's devices, connect to the others, and check that all agree."""
    options = plan.options
    if BACKENDS[options.device].starts_own_workers:
        raise InputError(
            f"device = {options.device!r} starts its own workers, so it cannot run under mpiexec, "
            "srun or TF_CONFIG. Start one process, and give it --workers"
        )
    machine = find_machine(options.device, job)
    # A job must be joined before the first operation, and planning a Keras model runs some.
    restart_on_own_gpus(machine)
    configure_expected_devices(options, machine)
    conditions = plan.resume_conditions() | options.values(Effect.LAYOUT)
    conditions |= {
        "the device": machine.kind,
        "the data": store.manifest.summary.content_hash,
        "seed": options.seed,
        "the code": code_fingerprint([__name__]),
    }
    own_gpu = f"GPU:{first_gpu_number(machine)}" if machine.kind == "GPU" else None
    group = CollectiveGroup(job, options.worker_timeout, has_ended, own_gpu)
    _require_agreement(group, conditions)
    group.compare_cards(first_card_identity(machine))
    return group


def _require_agreement(group: CollectiveGroup, conditions: dict[str, Any]) -> None:
    """Leave the group with an `InputError` if any worker's conditions differ from worker 0's."""
    of_leader, *others = group.exchange(conditions)
    for rank, of_other in enumerate(others, 1):
        for key in of_leader | of_other:
            if of_leader.get(key) != of_other.get(key):
                group.leave()
                raise InputError(
                    f"the workers differ: {key} is {of_leader.get(key)} on {group.job.name(0)} "
                    f"and {of_other.get(key)} on {group.job.name(rank)}"
                )
