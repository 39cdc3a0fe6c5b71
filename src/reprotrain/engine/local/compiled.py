"""The compiled executor: windows of device batches, and the update, as XLA programs on one device.

The host only launches programs. It stages the next window on another thread, and reads the metrics
of a call's updates in one copy, after the last of them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import tensorflow as tf

from reprotrain.base.errors import InputError
from reprotrain.base.machine.cores import parallel_map
from reprotrain.engine.executor import UpdateResult
from reprotrain.engine.group import WorkerGroup
from reprotrain.engine.local.device_batch import (
    batch_terms,
    fused_inputs,
    micro_batch_specs,
    next_micro_batches,
)
from reprotrain.engine.local.executor import LocalExecutor
from reprotrain.engine.local.flat_functions import TensorList, compile_flat
from reprotrain.engine.local.update import UpdateScalars
from reprotrain.engine.placement.layout import Layout
from reprotrain.engine.program import Program
from reprotrain.engine.traced_pieces import TracedPieces
from reprotrain.models.piece import Tensors

_WINDOWS_AHEAD = 2
# A recipe may accumulate hundreds of micro-batches, whose input should not all be on the device.
_MOST_DEVICE_BATCHES = 8
_HOST = "CPU:0"


class Windows:
    """Packs micro-batches into windows on the host, and unpacks those inside the XLA program.

    A window has the device batches that the program loops over, with their random numbers. XLA
    would draw other numbers from a key than TensorFlow's own kernels do. So they are drawn outside
    it and handed in, and dropout has the same masks under every executor.

    Attributes:
        length: The number of device batches in a window.
        per_update: The number of windows in an update.
        specs: The shapes and types of a window's tensors. Their first axis is the device batch.
    """

    def __init__(self, traced: TracedPieces, program: Program, device: str) -> None:
        self._traced, self._fused, self._device = traced, program.fused, device
        batches = program.device_batches
        self.length = max(n for n in range(1, _MOST_DEVICE_BATCHES + 1) if batches % n == 0)
        self.per_update = batches // self.length
        # All draws of one type travel as one vector, since each tensor is a copy to the device.
        self._draws: dict[tf.DType, TensorList] = defaultdict(list)
        for draw in traced.draws:
            self._draws[draw.dtype].append(draw)
        self.specs = {
            name: tf.TensorSpec((self.length, *tensor.shape), tensor.dtype)
            for name, tensor in traced.inputs.items()
        } | {
            f"draws/{dtype.name}": tf.TensorSpec((self.length, sum(_sizes(draws))), dtype)
            for dtype, draws in self._draws.items()
        }
        self._pack = compile_flat(self._trace_pack, micro_batch_specs(traced, self._fused))

    def stage(self, stream: Iterator[Tensors]) -> Tensors:
        """The next window of `stream`, on the device."""
        with tf.device(_HOST):
            packed = [
                self._pack(next_micro_batches(self._traced, stream, self._fused))
                for _ in range(self.length)
            ]
            window = [tf.stack(column) for column in zip(*packed, strict=True)]
        with tf.device(self._device):
            return dict(zip(self.specs, map(tf.identity, window), strict=True))

    def device_batch(self, window: Sequence[tf.Tensor], index: tf.Tensor) -> Tensors:
        """One device batch's inputs and draws, by the names that they have in the traced graph."""
        rows = (tf.gather(tensor, index) for tensor in window)
        given = {placeholder.name: next(rows) for placeholder in self._traced.inputs.values()}
        for draws, row in zip(self._draws.values(), rows, strict=True):
            for draw, numbers in zip(draws, tf.split(row, _sizes(draws)), strict=True):
                given[draw.name] = tf.reshape(numbers, draw.shape)
        return given

    def _trace_pack(self, *micro_batches: tf.Tensor) -> TensorList:
        with tf.device(_HOST):
            inputs = fused_inputs(self._traced, micro_batches)
            # A draw depends on the weights by their shapes at most.
            zeros = {each.name: tf.zeros(each.shape) for each in self._traced.weights.values()}
            drawn = (self._traced.call(inputs | zeros, draws) for draws in self._draws.values())
            vectors = [tf.concat([tf.reshape(d, [-1]) for d in draws], 0) for draws in drawn]
        return [*inputs.values(), *vectors]


def _sizes(tensors: TensorList) -> list[int]:
    return [tensor.shape.num_elements() for tensor in tensors]


class Compiled(LocalExecutor):
    """The executor that runs the whole model and its update under XLA, on one device."""

    def __init__(
        self, layout: Layout, devices: Sequence[str], seed: int, group: WorkerGroup | None = None
    ) -> None:
        super().__init__(layout, devices, seed, group)
        self._traced, self._device = layout.first_graph, devices[0]
        self._windows = Windows(self._traced, self._program, self._device)
        scalar, totals = tf.TensorSpec(()), tf.TensorSpec((len(self._traced.metrics),))
        with tf.device(self._device):
            self._no_totals = tf.zeros(totals.shape)
        window = [scalar, totals, *self._windows.specs.values()]
        self._run_window = compile_flat(self._trace_window, window, xla=True)
        update = [scalar, scalar, tf.TensorSpec((), tf.int64), totals]
        self._run_rule = compile_flat(self._trace_update, update, xla=True)

    def _run_whole_batches(
        self, stream: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        count = len(rates) * self._windows.per_update
        windows = parallel_map(self._windows.stage, [stream] * count, 1, _WINDOWS_AHEAD)
        try:
            if self._group:  # The workers' sums are combined between the two programs.
                return super()._run_whole_batches(windows, done, rates)
            if self.loss_scale.dynamic:  # Each update's scale follows from the one before.
                return [
                    self._run_alone(windows, n, [rate])[0] for n, rate in enumerate(rates, done)
                ]
            return self._run_alone(windows, done, rates)
        except tf.errors.InvalidArgumentError as error:
            if "unsupported op" not in error.message:
                raise
            reason = error.message.partition("{{")[0].strip()
            raise InputError(
                f"XLA cannot compile this model; --executor pipeline runs it without. {reason}"
            ) from error

    def _run_alone(
        self, windows: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        """Launch updates at one loss scale, and only then wait for their results."""
        windows = self._input_wait.timed(windows)
        with tf.device(self._device):
            scale, rows = tf.constant(self._gradient_scale, tf.float32), []
            # One copy each: on a GPU, a copy from the host waits for the work before it.
            all_rates = tf.unstack(tf.constant(rates, tf.float32))
            numbers = tf.unstack(tf.constant(range(done, done + len(rates)), tf.int64))
            for rate, number in zip(all_rates, numbers, strict=True):
                totals = self._launch_windows(windows, scale)
                with self._input_wait.working(self._device):
                    rows += self._run_rule([scale, rate, number, totals])
            table = tf.stack(rows).numpy()
        results = [UpdateResult(self._named(row[1:]), bool(row[0])) for row in table]
        return [r._replace(lowered_scale=self.loss_scale.adjust(r.applied)) for r in results]

    def _launch_windows(self, windows: Iterator[Tensors], scale: tf.Tensor) -> tf.Tensor:
        """Add one update's gradients to the sums, and return its metrics, still on the device."""
        totals = self._no_totals
        for window in islice(windows, self._windows.per_update):
            with self._input_wait.working(self._device):
                (totals,) = self._run_window([scale, totals, *window.values()])
        return totals

    def _accumulate_gradients(self, stream: Iterator[Tensors], scale: float) -> dict[str, float]:
        with tf.device(self._device):
            return self._named(self._launch_windows(stream, tf.constant(scale, tf.float32)).numpy())

    def _apply_update(self, rate: float, done: int, terms: float, scale: float) -> bool:
        totals = [terms if name == "loss/count" else 0 for name in self._traced.metrics]
        with tf.device(self._device):
            scale, rate, totals = (tf.constant(each, tf.float32) for each in (scale, rate, totals))
            (row,) = self._run_rule([scale, rate, tf.constant(done, tf.int64), totals])
        return bool(row.numpy()[0])

    def _named(self, totals: np.ndarray) -> dict[str, float]:
        return dict(zip(self._traced.metrics, totals.tolist(), strict=True))

    def _trace_window(self, scale: tf.Tensor, totals: tf.Tensor, *window: tf.Tensor) -> TensorList:
        def add_batch(index: tf.Tensor, totals: tf.Tensor) -> TensorList:
            given = self._windows.device_batch(window, index)
            terms, metrics = batch_terms(self._traced, self._variables, given, tf.identity(scale))
            for name, term in terms.items():
                self._variables.sums[name].assign_add(term, read_value=False)
            return [index + 1, totals + tf.stack(list(metrics.values()))]

        start, length = [tf.constant(0), totals], self._windows.length
        if length == 1:
            return add_batch(*start)[1:]
        return list(tf.while_loop(lambda index, _: index < length, add_batch, start)[1:])

    def _trace_update(
        self, scale: tf.Tensor, rate: tf.Tensor, done: tf.Tensor, totals: tf.Tensor
    ) -> TensorList:
        """The update. Its result is one row: 1 if it was applied, and then the metrics."""
        terms = totals[list(self._traced.metrics).index("loss/count")]
        scalars = UpdateScalars(rate, tf.cast(done, tf.int32), terms)
        applied = self._update.trace_if_finite(scalars, scale)
        return [tf.concat([[tf.cast(applied, tf.float32)], totals], 0)]
