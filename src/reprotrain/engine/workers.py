"""Bringing a job's workers together, and what all but the first of them do: follow its orders."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import Popen

from reprotrain.data.store import Store
from reprotrain.engine.devices import configure_devices, find_machine
from reprotrain.engine.evaluation import Evaluator
from reprotrain.engine.layout import device_counts, fold, open_layout_devices
from reprotrain.engine.program import Program
from reprotrain.engine.shared_executor import SharedExecutor
from reprotrain.errors import InputError, RunError, exit_on_error
from reprotrain.fingerprint import code_fingerprint
from reprotrain.recipes.fields import Effect
from reprotrain.recipes.plan import Plan
from reprotrain.replicas.cluster import reset_runtime
from reprotrain.replicas.group import Group
from reprotrain.replicas.job import Job
from reprotrain.replicas.launching import local_workers, read_brief

_MODULE = "reprotrain.engine.workers"


@contextmanager
def leading(plan: Plan, store: Store, count: int, job: Job | None = None) -> Iterator[Group | None]:
    """Be the first worker of `job`, or of `count` started here. A lone one has no group.

    Nor has one on IPUs, where the workers are instances of the runner.
    """
    if job is None and (count == 1 or plan.options.device == "ipu"):
        yield None
        return
    with ExitStack() as stack:
        started: dict[int, Popen[bytes]] = {}
        if job is None:
            brief = [plan.model_dump(mode="json"), str(store.folder)]
            job, started = stack.enter_context(local_workers(count, _MODULE, brief))
        group = _join(plan, store, job, lambda r: r in started and started[r].poll() is not None)
        try:
            yield group
        except BaseException as error:
            # Workers that share our terminal need not repeat the reason.
            group.dismiss("" if started else str(error) or type(error).__name__)
            raise
        group.dismiss("")


def follow(plan: Plan, store: Store, job: Job) -> None:
    group = _join(plan, store, job, has_ended=lambda _: False)
    # The first worker needs this one's state for its last snapshot.
    stop_request = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop_request.set())
    try:
        reason = _obey(plan, store, group, stop_request)
    except BaseException:
        group.abandon()
        raise
    group.part()
    if reason:
        raise RunError(f"worker 0 stopped: {reason}")


def _obey(plan: Plan, store: Store, group: Group, stop_request: threading.Event) -> str:
    """Returns why the first worker failed, if it did."""
    program = Program.build(plan.options, plan.data, group.rank)
    evaluator = Evaluator(program, plan, store, group)
    while True:
        match group.next_order():
            case ["train", seed, shards]:
                machine = find_machine(plan.options.device, group.job)
                layout = fold(program, tuple(map(tuple, shards)), machine)
                executor = SharedExecutor(layout, open_layout_devices(layout), seed, group)
                executor.stop_request, stream = stop_request, None
            case ["run", done, rates]:
                stream = stream or program.stream(store, seed, done)
                executor.run(stream, done, rates)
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


def _join(plan: Plan, store: Store, job: Job, has_ended: Callable[[int], bool]) -> Group:
    if plan.options.device == "ipu":
        raise InputError("on IPUs, start one process; --workers has it start poprun's instances")
    reset_runtime()
    machine = find_machine(plan.options.device, job)
    configure_devices(machine, *device_counts(plan.options, len(plan.shards), machine))
    own = plan.resume_conditions() | plan.options.values(Effect.LAYOUT)
    own_gpu = machine.kind == "GPU" and len(job.neighbours) <= find_machine("gpu").capacity
    own |= {
        "the device": "a shared GPU" if machine.kind == "GPU" and not own_gpu else machine.kind,
        "the data": store.manifest.summary.content_hash,
        "seed": plan.options.seed,
        "the code": code_fingerprint([_MODULE]),
    }
    gpu = f"GPU:{machine.first_device}" if own_gpu else None
    group = Group(job, plan.options.worker_timeout, has_ended, gpu)
    first, *others = group.exchange(own)
    for rank, theirs in enumerate(others, 1):
        for key in (key for key in first | theirs if first.get(key) != theirs.get(key)):
            group.part()
            raise InputError(
                f"the workers differ: {key} is {first.get(key)} on {job.name(0)} "
                f"and {theirs.get(key)} on {job.name(rank)}"
            )
    return group


if __name__ == "__main__":
    with exit_on_error():
        own_job, (plan_content, store_folder) = read_brief()
        follow(Plan.model_validate(plan_content), Store(Path(store_folder)), own_job)
