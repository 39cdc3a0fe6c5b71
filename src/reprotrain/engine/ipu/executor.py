"""The IPU executor, which has its updates run by the runner process in the Poplar SDK."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import RunError
from reprotrain.engine.executor import UpdateResult
from reprotrain.engine.ipu.infeed import MicroBatchFeeder
from reprotrain.engine.ipu.runner.wire import Wire
from reprotrain.engine.local.input_wait import InputWait
from reprotrain.models.piece import Tensors
from reprotrain.optim.precision import LossScale
from reprotrain.runs.run_json import TimedStep


class IpuExecutor:
    """An executor that sends each call to the runner. Data and saving stay in this process.

    `wires` has the connection for commands to each of the runner's instances, `weights` the names
    of the model's weights, and `scale` the loss scale, which is adjusted here.
    """

    def __init__(
        self,
        wires: Sequence[Wire],
        feeder: MicroBatchFeeder,
        weights: Sequence[str],
        scale: LossScale,
    ) -> None:
        self._wires, self._feeder = wires, feeder
        self._weights, self._loss_scale = list(weights), scale
        self._next_update: int | None = None
        self._input_wait = InputWait()

    @property
    def input_seconds(self) -> float:
        """How long the infeeds have waited for input. The IPUs may have worked for some of that."""
        return self._input_wait.seconds

    def run(
        self, stream: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        """Run the updates that follow `done` others, one for each learning rate in `rates`.

        The IPUs read micro-batches far ahead, each with its rate. So each call must go on where
        the last one ended, with the first call's `stream` and at the rates of the plan's schedule.
        """
        fed = [self._feeder.rate_of(number) for number in range(done, done + len(rates))]
        if self._next_update not in (None, done) or list(rates) != fed:
            raise ValueError(
                f"the IPUs have read ahead, so they cannot run update {done + 1} out of turn, or "
                "at another learning rate than the plan's"
            )
        if self._next_update is None:
            self._feeder.start(self._input_wait.timed(stream), done)
        self._next_update = done + len(rates)
        return [self._run_update() for _ in rates]

    def _run_update(self) -> UpdateResult:
        with self._reporting_failure():
            for wire in self._wires:
                wire.send({"command": "update", "loss_scale": self._loss_scale.value})
            reports = [wire.receive()[0] for wire in self._wires]
        totals: Counter[str] = Counter()
        for report in reports:
            totals.update(report["totals"])
        applied = reports[0]["applied"]
        return UpdateResult(dict(totals), applied, lowered_scale=self._loss_scale.adjust(applied))

    def _read(self, names: list[str] | None) -> Arrays:
        """The first instance's variables of these names, or all of them."""
        with self._reporting_failure():
            self._wires[0].send({"command": "read", "names": names})
            arrays: dict[str, Any] = self._wires[0].receive()[1]
        return {name: array.astype(np.float32) for name, array in arrays.items()}

    def weights(self) -> Arrays:
        """The model's weights in float32, read back from the IPUs."""
        return self._read(self._weights)

    def load_weights(self, weights: Arrays) -> None:
        """Replace the named variables on every instance, and leave the others as they are."""
        with self._reporting_failure():
            for wire in self._wires:
                wire.send({"command": "assign"}, weights)

    def state(self) -> Arrays:
        """The weights, the optimiser's state and the loss scale, named as on any other device."""
        return self._read(None) | self._loss_scale.state()

    def load_state(self, state: Arrays) -> None:
        """Restore what `state` returned, here or on another device."""
        self._loss_scale.load_state(state)
        self.load_weights({n: v for n, v in state.items() if n not in self._loss_scale.state()})

    def timeline(self) -> list[TimedStep]:
        """An empty list, since the host cannot time an IPU's steps."""
        return []

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        """A block in which a lost connection raises the error that caused it, or a `RunError`."""
        try:
            yield
        except ConnectionError:
            stopped = RunError(
                "the IPU runner stopped, and its own output says why. "
                "Repeat the command to resume the run"
            )
            raise self._feeder.failure or stopped from None
