"""Doing one piece of work, a training or a validation, for each of an experiment's seeds."""

import os
import random
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from multiprocessing.connection import wait

from reprotrain.base.errors import InputError, RunError, StopRequestError
from reprotrain.base.machine.cores import core_numbers, usable_cores
from reprotrain.base.machine.signals import STOP_SIGNALS, handling_signals
from reprotrain.project.parallel.display import SeedsDisplay
from reprotrain.project.parallel.forks import ForkedCall, can_fork
from reprotrain.project.parallel.queue_positions import QueuePosition
from reprotrain.project.parallel.reservations import (
    SECONDS_BETWEEN_TRIES,
    Reservation,
    reserve,
    try_to_reserve,
)
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.runs.events import Listener, Notice
from reprotrain.runs.listeners import progress_display
from reprotrain.trainers.allocations import Allocation, ResourceRequest, Resources, allocate
from reprotrain.trainers.registry import trainer_for

# What is done for one seed. It tells its events to the listener.
SeedWork = Callable[[int, Listener], None]


def for_each_seed(
    plan: RunPlan, seeds: Sequence[int], work: SeedWork, order: Sequence[int] | None = None
) -> None:
    """Do `work` for each seed, side by side where that can be, and then raise any failures.

    A failure ends no other seed's work. `order` has the seeds that the machine is divided among,
    if some of those are done already.
    """
    order, position = order or seeds, QueuePosition.of_this_stage()
    runs = position.before + len(order) + position.after
    trainer_for(plan).preload()
    if runs == 1 or trainer_for(plan).needs(plan).alone or not can_fork():
        failures = _one_by_one(seeds, work)
    else:
        resources, allocations = _allocations_for(plan, runs)
        by_seed = {seed: allocations[position.before + order.index(seed)] for seed in seeds}
        failures = side_by_side(by_seed, resources.gpus, work)
    if failures:
        raise _as_one_error(failures, len(seeds))


def _one_by_one(seeds: Sequence[int], work: SeedWork) -> dict[int, Exception]:
    failures: dict[int, Exception] = {}
    with closing(reserve(Allocation(len(core_numbers())))):
        for seed in seeds:
            try:
                work(seed, progress_display())
            except StopRequestError:
                raise
            except (InputError, RunError) as error:
                failures[seed] = error
    return failures


def side_by_side(
    allocations: Mapping[int, Allocation], gpus: int, work: SeedWork
) -> dict[int, Exception]:
    """Do each seed's work in a fork, once its allocation is free. Return the failures by seed.

    The machine has `gpus` GPUs. SIGTERM or Ctrl-C has the running seeds save, and starts no other.
    """
    waiting, display, stop = list(allocations), SeedsDisplay(), threading.Event()
    running: dict[ForkedCall[None], tuple[int, Reservation]] = {}
    failures: dict[int, Exception] = {}

    def start(seed: int, reservation: Reservation) -> None:
        def confined(listener: Listener) -> None:
            reservation.confine()
            work(seed, listener)

        display.show(seed, Notice(text=f"Starting on {reservation}"))
        running[ForkedCall(confined, partial(display.show, seed))] = seed, reservation

    def end(fork: ForkedCall[None]) -> None:
        seed, reservation = running.pop(fork)
        reservation.close()
        display.drop_bar(seed)
        try:
            fork.result()
        except (InputError, RunError, OSError) as error:
            failures[seed] = error
            if (waiting or running) and not stop.is_set():
                text = f"seed {seed} failed, and the others go on: {error}"
                display.show(seed, Notice(text=text, is_warning=True))

    with handling_signals(STOP_SIGNALS, lambda *_: stop.set()):
        stopping = False
        try:
            while running or (waiting and not stop.is_set()):
                if stop.is_set() and not stopping:
                    stopping = True
                    for fork in running:
                        fork.stop()
                while waiting and not stop.is_set():
                    if not (reservation := try_to_reserve(allocations[waiting[0]], gpus)):
                        break
                    start(waiting.pop(0), reservation)
                ready = wait([fork.connection for fork in running], SECONDS_BETWEEN_TRIES)
                for fork in [fork for fork in running if fork.connection in ready]:
                    if not fork.hear():
                        end(fork)
        finally:
            for fork in running:  # Only after an error here, such as a closed standard output.
                fork.stop()
            for seed, _ in running.values():
                display.drop_bar(seed)
    if waiting and not failures:
        failures[waiting[0]] = StopRequestError("stopped before it began; the same command resumes")
    return failures


def _allocations_for(plan: RunPlan, runs: int) -> tuple[Resources, list[Allocation]]:
    """This machine's resources, and the allocation of each of `runs` runs like those of `plan`."""
    cores = usable_cores()

    def measure_on(count: int, _: Listener) -> tuple[Resources, ResourceRequest]:
        # Any cores will do, and other stages may be measuring too.
        os.sched_setaffinity(0, random.sample(core_numbers(), count))
        return trainer_for(plan).demand(plan, cores)

    # A run with more cores has more micro-batches in flight, and so needs more memory.
    count = max(cores // runs, 1)
    while True:
        resources, request = ForkedCall(partial(measure_on, count), print).result()
        allocations = allocate(resources, request, runs)
        fewest = min(allocation.cores for allocation in allocations)
        if resources.gpus or not count < fewest < cores:
            return resources, allocations
        count = fewest


def _as_one_error(failures: Mapping[int, Exception], seeds: int) -> Exception:
    """The error to raise for the `failures` among a number of `seeds`, naming each reason once."""
    for error in failures.values():
        if seeds == 1 or isinstance(error, OSError):  # A full disk has a message of its own.
            return error
    by_reason: dict[str, list[int]] = {}
    for seed, error in sorted(failures.items()):
        by_reason.setdefault(str(error), []).append(seed)
    message = ". ".join(
        f"seed{'s' if len(failed) > 1 else ''} {', '.join(map(str, failed))}: {reason}"
        for reason, failed in by_reason.items()
    )
    for kind in (InputError, StopRequestError):
        if all(isinstance(error, kind) for error in failures.values()):
            return kind(message)
    return RunError(message)
