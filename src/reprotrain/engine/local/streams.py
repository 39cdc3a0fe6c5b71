"""The streams executor: whole device batches on separate CPU cores, summed in a fixed order."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from reprotrain.engine.group import WorkerGroup
from reprotrain.engine.local.device_batch import (
    batch_terms,
    fused_inputs,
    micro_batch_specs,
    next_micro_batches,
)
from reprotrain.engine.local.executor import LocalExecutor
from reprotrain.engine.local.flat_functions import TensorList, compile_flat
from reprotrain.engine.placement.layout import Layout
from reprotrain.models.piece import Tensors


class Streams(LocalExecutor):
    """The executor that gives each device batch of an update to the next free thread.

    The threads only read the weights. Their gradients are added up in the order of the batches,
    whichever ends first, so the number of streams changes no bit of the result.
    """

    def __init__(
        self, layout: Layout, devices: Sequence[str], seed: int, group: WorkerGroup | None = None
    ) -> None:
        super().__init__(layout, devices, seed, group)
        self._traced, self._count = layout.first_graph, layout.streams
        micro_batches = micro_batch_specs(self._traced, self._program.fused)
        self._compute = compile_flat(self._trace_compute, [tf.TensorSpec(()), *micro_batches])
        self._add = compile_flat(self._trace_add, self._terms.values()) if self._count > 1 else None
        # One pool for the whole run. `parallel_map` would start new threads at every update.
        self._threads = ThreadPoolExecutor(layout.streams, thread_name_prefix="stream")

    @property
    def _terms(self) -> Tensors:
        return self._traced.statistics | self._traced.weight_gradients

    def _accumulate_gradients(self, stream: Iterator[Tensors], scale: float) -> dict[str, float]:
        factor, metrics = tf.constant(scale, tf.float32), []
        running: deque[Future[TensorList]] = deque()

        def add_oldest() -> None:
            batch_metrics, *terms = running.popleft().result()
            metrics.append(batch_metrics.numpy())
            if self._add:
                self._add(terms)

        for _ in range(self._program.device_batches):
            inputs = next_micro_batches(self._traced, stream, self._program.fused)
            running.append(self._threads.submit(self._run_batch, [factor, *inputs]))
            # One batch waits in line, so that no thread idles while gradients are added.
            if len(running) > self._count:
                add_oldest()
        while running:
            add_oldest()
        totals = np.array(metrics, np.float64).sum(0)
        return dict(zip(self._traced.metrics, totals.tolist(), strict=True))

    def _run_batch(self, inputs: TensorList) -> TensorList:
        with self._input_wait.working(self._devices[0]):
            return self._compute(inputs)

    def _trace_compute(self, scale: tf.Tensor, *inputs: tf.Tensor) -> TensorList:
        with tf.device(self._devices[0]):
            given = fused_inputs(self._traced, inputs)
            terms, metrics = batch_terms(self._traced, self._variables, given, scale)
            row = tf.stack(list(metrics.values()))
        # A lone stream keeps the order anyway, so it adds each gradient while that is in the cache.
        return [row, *(self._trace_add(*terms.values()) if self._count == 1 else terms.values())]

    def _trace_add(self, *terms: tf.Tensor) -> TensorList:
        for name, term in zip(self._terms, terms, strict=True):
            self._variables.sums[name].assign_add(term, read_value=False)
        return []
