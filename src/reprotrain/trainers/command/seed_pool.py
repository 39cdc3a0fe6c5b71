"""Running a command's seeds side by side without a project, each on its own cores and GPUs."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue

from reprotrain.base.errors import InputError, RunError, StopRequestError
from reprotrain.base.machine.cores import core_numbers, usable_memory
from reprotrain.base.machine.signals import STOP_SIGNALS, handling_signals
from reprotrain.runs.events import Listener, Notice, emit
from reprotrain.runs.folder import RunFolder
from reprotrain.trainers.allocations import ResourceRequest, Resources, runs_at_once
from reprotrain.trainers.command.attempts import run_seed
from reprotrain.trainers.command.command_plan import CommandPlan
from reprotrain.trainers.command.command_recipe import CommandRecipe
from reprotrain.trainers.command.execution import Devices, visible_gpus
from reprotrain.trainers.command.resolving import inputs_of
from reprotrain.trainers.command.stored_output import CommandResult

# The memory of a seed whose recipe states none.
_ASSUMED_BYTES = 10**9


def run_seeds(
    plan: CommandPlan, seeds: Sequence[int], folder: Path, listeners: Sequence[Listener] = ()
) -> dict[int, CommandResult]:
    """Each seed's result, with its run and scores in `folder/seed-N`. Finished runs are kept.

    If a seed fails, no other is begun, and its error is raised once those under way have ended.
    The listeners are called from several threads.
    """
    slots, inputs = device_slots(plan.stated, len(seeds)), inputs_of(plan)
    free, failures = SimpleQueue[Devices](), dict[int, Exception]()
    results: dict[int, CommandResult] = {}
    for slot in slots:
        free.put(slot)

    def work(seed: int) -> None:
        if failures or stop.is_set():
            return
        run, devices = RunFolder(folder / f"seed-{seed}"), free.get()
        try:
            results[seed] = run_seed(plan, inputs, run, seed, devices, listeners, stop)
            run.keep_edited_validation()
            results[seed].write_scores(run, run.path)
            emit(Notice(text=str(results[seed]), seed=seed), listeners)
        except (InputError, RunError) as error:
            failures[seed] = error
        finally:
            free.put(devices)

    with stop_requests() as stop, ThreadPoolExecutor(len(slots)) as pool:
        try:
            list(pool.map(work, seeds))
        except BaseException:
            stop.set()
            raise
    if failures:
        seed, error = min(failures.items())
        raise type(error)(f"seed {seed}: {error}")
    if len(results) < len(seeds):
        raise StopRequestError("it was stopped; the same command runs the other seeds")
    return {seed: results[seed] for seed in seeds}


def resource_demand(recipe: CommandRecipe, cores: int) -> tuple[Resources, ResourceRequest]:
    """What this machine of `cores` has, and what one seed takes. Lacking its GPUs is an error."""
    gpus = len(visible_gpus()) if recipe.gpus else 0
    if gpus < recipe.gpus:
        raise InputError(f"the recipe states gpus: {recipe.gpus}, and this machine has {gpus}")
    memory = int(recipe.memory or _ASSUMED_BYTES)
    request = ResourceRequest(memory, recipe.cores or 1, recipe.gpus, recipe.gpus, recipe.cores)
    return Resources(cores, usable_memory(), gpus), request


def device_slots(recipe: CommandRecipe, runs: int) -> list[Devices]:
    """This process's cores and GPUs in equal parts, one for each of the runs that fit at once."""
    cores, gpus, each = core_numbers(), visible_gpus() if recipe.gpus else [], recipe.gpus
    count = min(runs, runs_at_once(*resource_demand(recipe, len(cores))))
    width = recipe.cores or len(cores) // count
    return [Devices(cores[n * width :][:width], gpus[n * each :][:each]) for n in range(count)]


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that SIGTERM and Ctrl-C set while the block runs, if this is the main thread."""
    stop = threading.Event()
    with handling_signals(STOP_SIGNALS, lambda *_: stop.set()):
        yield stop
