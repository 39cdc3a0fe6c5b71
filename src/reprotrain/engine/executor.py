"""The interface between the training loop and whatever runs its weight updates."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from reprotrain.base.arrays import Arrays
from reprotrain.models.piece import Tensors
from reprotrain.runs.run_json import TimedStep, Traffic


class UpdateResult(NamedTuple):
    """What one weight update reports back to the training loop."""

    # `<metric>/sum` and `<metric>/count`, over the update's micro-batches.
    totals: dict[str, float]
    # False where the gradient was not finite, and the weights stayed as they were.
    applied: bool
    # What this worker sent to the others during the update, and how long it waited for them.
    traffic: Traffic = Traffic()
    # It was not applied, and dynamic loss scaling has lowered its factor in answer.
    lowered_scale: bool = False


class Executor(Protocol):
    """Holds a model's weights and optimiser state, and runs updates on them."""

    @property
    def input_seconds(self) -> float:
        """How long its devices have stood idle for want of input, as a mean over them."""

    def run(
        self, stream: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        """Run the updates that follow `done` others, one for each learning rate in `rates`.

        Their micro-batches are read from `stream`.
        """

    def weights(self) -> Arrays:
        """The model's weights in float32, under names that no layout changes."""

    def load_weights(self, weights: Arrays) -> None:
        """Replace the model's weights, and leave the optimiser's state as it is."""

    def state(self) -> Arrays:
        """The weights and everything else that the next update depends on, for a snapshot."""

    def load_state(self, state: Arrays) -> None:
        """Restore what `state` returned."""

    def timeline(self) -> list[TimedStep]:
        """When each forward and backward step of the latest update began and ended."""
