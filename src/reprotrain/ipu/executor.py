"""The executor whose updates happen in the runner. Data, rates and saving stay in this process."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from reprotrain.engine.executor import UpdateResult
from reprotrain.engine.precision import LossScale
from reprotrain.errors import RunError
from reprotrain.ipu.runner.wire import SCALARS, Wire
from reprotrain.ipu.settings import IpuSettings
from reprotrain.models.piece import Tensors
from reprotrain.runs.record import TimedStep
from reprotrain.runs.tensor_files import Arrays


class IpuExecutor:
    def __init__(
        self, wires: Sequence[Wire], settings: IpuSettings, weights: Sequence[str], scale: LossScale
    ) -> None:
        self._wires, self._settings = wires, settings
        self._weights, self._loss_scale = list(weights), scale

    def run(
        self, stream: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        return [self._run_update(stream, number, rate) for number, rate in enumerate(rates, done)]

    def _run_update(self, stream: Iterator[Tensors], done: int, rate: float) -> UpdateResult:
        values = {"rate": rate, "done": done, "loss_scale": self._loss_scale.value}
        scalars = {name: np.array(values[name], dtype) for name, dtype in SCALARS.items()}
        replicas = self._settings.replicas
        with _answering():
            for wire in self._wires:
                wire.send({"order": "update"})
            # Replicas take micro-batches in turn, and each instance holds a run of replicas.
            for number in range(self._settings.gradient_accumulation_count * replicas):
                batch = {name: tensor.numpy() for name, tensor in next(stream).items()}
                wire = self._wires[number % replicas * len(self._wires) // replicas]
                wire.send({"order": "feed"}, batch | scalars)
            reports = [wire.receive()[0] for wire in self._wires]
        totals: Counter[str] = Counter()
        for report in reports:
            totals.update(report["totals"])
        self._loss_scale.record(applied := reports[0]["applied"])
        return UpdateResult(dict(totals), applied)

    def _read(self, names: list[str] | None) -> Arrays:
        with _answering():
            self._wires[0].send({"order": "read", "names": names})
            arrays: dict[str, Any] = self._wires[0].receive()[1]
        return {name: array.astype(np.float32) for name, array in arrays.items()}

    def weights(self) -> Arrays:
        return self._read(self._weights)

    def load_weights(self, weights: Arrays) -> None:
        with _answering():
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
def _answering() -> Iterator[None]:
    try:
        yield
    except ConnectionError:
        raise RunError("the IPU runner stopped; see above. The same command resumes") from None
