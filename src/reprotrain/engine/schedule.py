"""Pipeline schedules: the order of forward and backward steps within one update.

A micro-batch advances one slot a tick through F0..F(S-1) and B(S-1)..B0, so the schedules differ
only in how often a new one enters. Ticks give an order, not a clock: a device takes its next step
as soon as that step's input has arrived.
"""

from collections.abc import Callable
from typing import NamedTuple


class Step(NamedTuple):
    shard: int
    micro_batch: int
    forward: bool


def _steps(shards: int, micro_batches: int, ticks_between_entries: int) -> list[Step]:
    def tick(step: Step) -> tuple[int, bool]:
        slot = step.shard if step.forward else 2 * shards - 1 - step.shard
        # Within a tick, backward goes first and so frees its activations.
        return step.micro_batch * ticks_between_entries + slot, step.forward

    steps = (
        Step(shard, micro_batch, forward)
        for micro_batch in range(micro_batches)
        for shard in range(shards)
        for forward in (True, False)
    )
    return sorted(steps, key=tick)


def grouped(shards: int, micro_batches: int) -> list[Step]:
    """Every shard does a forward and a backward step in each tick."""
    return _steps(shards, micro_batches, 1)


def interleaved(shards: int, micro_batches: int) -> list[Step]:
    """Every shard alternates between forward and backward, and holds about half as much."""
    return _steps(shards, micro_batches, 2)


def sequential(shards: int, micro_batches: int) -> list[Step]:
    """One micro-batch at a time."""
    return _steps(shards, micro_batches, 2 * shards)


SCHEDULES: dict[str, Callable[[int, int], list[Step]]] = {
    "Grouped": grouped,
    "Interleaved": interleaved,
    "Sequential": sequential,
}


def most_in_flight(steps: list[Step], shard: int) -> int:
    """The most micro-batches whose activations `shard` holds at once."""
    held = most = 0
    for step in steps:
        if step.shard == shard:
            held += 1 if step.forward else -1
            most = max(most, held)
    return most
