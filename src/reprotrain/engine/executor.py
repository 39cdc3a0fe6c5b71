"""What the training loop asks of whatever runs the updates."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from reprotrain.arrays import Arrays
from reprotrain.models.piece import Tensors
from reprotrain.runs.record import TimedStep, Traffic


class UpdateResult(NamedTuple):
    # `<metric>/sum` and `<metric>/count`, over the update's micro-batches.
    totals: dict[str, float]
    # False where the gradient was not finite, and the weights stayed as they were.
    applied: bool
    traffic: Traffic = Traffic()


class Executor(Protocol):
    def run(
        self, stream: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        """Run the updates that follow `done` others, one for each rate."""

    def weights(self) -> Arrays:
        """In float32, under names that no layout changes."""

    def load_weights(self, weights: Arrays) -> None: ...

    def state(self) -> Arrays:
        """The weights and all else that the next update depends on."""

    def load_state(self, state: Arrays) -> None: ...

    def timeline(self) -> list[TimedStep]:
        """When each step of the latest update ran."""
