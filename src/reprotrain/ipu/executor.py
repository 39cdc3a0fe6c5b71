"""The executor whose updates happen in the runner. Data, rates and saving stay in this process."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from reprotrain.base.arrays import Arrays
from reprotrain.engine.executor import UpdateResult
from reprotrain.errors import RunError
from reprotrain.ipu.infeed import MicroBatchFeeder
from reprotrain.ipu.runner.wire import Wire
from reprotrain.models.piece import Tensors
from reprotrain.optim.loss_scaling import LossScale
from reprotrain.runs.record import TimedStep


class IpuExecutor:
    """The infeed runs ahead, so it takes one stream, in order, at the rates of the plan."""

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

    def run(
        self, stream: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        fed = [self._feeder.rate_of(number) for number in range(done, done + len(rates))]
        if self._next_update not in (None, done) or list(rates) != fed:
            raise ValueError("the infeed holds other updates, or other rates, than these")
        if self._next_update is None:
            self._feeder.start(stream, done)
        self._next_update = done + len(rates)
        return [self._run_update() for _ in rates]

    def _run_update(self) -> UpdateResult:
        with self._answering():
            for wire in self._wires:
                wire.send({"order": "update", "loss_scale": self._loss_scale.value})
            reports = [wire.receive()[0] for wire in self._wires]
        totals: Counter[str] = Counter()
        for report in reports:
            totals.update(report["totals"])
        self._loss_scale.adjust(applied := reports[0]["applied"])
        return UpdateResult(dict(totals), applied)

    def _read(self, names: list[str] | None) -> Arrays:
        with self._answering():
            self._wires[0].send({"order": "read", "names": names})
            arrays: dict[str, Any] = self._wires[0].receive()[1]
        return {name: array.astype(np.float32) for name, array in arrays.items()}

    def weights(self) -> Arrays:
        return self._read(self._weights)

    def load_weights(self, weights: Arrays) -> None:
        with self._answering():
            for wire in self._wires:
                wire.send({"order": "assign"}, weights)

    def state(self) -> Arrays:
        return self._read(None) | self._loss_scale.state()

    def load_state(self, state: Arrays) -> None:
        self._loss_scale.load_state(state)
        self.load_weights({n: v for n, v in state.items() if n not in self._loss_scale.state()})

    def timeline(self) -> list[TimedStep]:
        """The host cannot see an IPU's steps."""
        return []

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except ConnectionError:
            stopped = RunError("the IPU runner stopped; see above. The same command resumes")
            raise self._feeder.failure or stopped from None
