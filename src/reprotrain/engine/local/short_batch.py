"""The gradients of an epoch's short last batch.

Every executor's graphs have fixed shapes. Padding would change what batch norm sees, so the short
batch gets graphs of its own sizes, with the whole model on the first device.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import tensorflow as tf

from reprotrain.engine.local.device_batch import batch_terms
from reprotrain.engine.local.flat_functions import TensorList, compile_flat
from reprotrain.engine.local.variables import TrainingVariables
from reprotrain.engine.placement.layout import Layout
from reprotrain.engine.traced_pieces import RANDOM_KEYS, TracedPieces
from reprotrain.models.piece import Tensors


class ShortBatch:
    """Adds the gradients and statistics of a short update to the sums in `variables`."""

    def __init__(self, layout: Layout, variables: TrainingVariables, device: str) -> None:
        self._program, self._dtype = replace(layout.program, fused=1), layout.precision.compute
        self._variables, self._device = variables, device
        self._compiled = cache(self._compile)
        # The update takes the mean over a whole update's batches, and fewer add a statistic here.
        whole = layout.program.device_batches * self._program.options.workers
        self._statistic_factor = whole / -(-self._program.short_batch // self._program.samples)

    def accumulate(
        self, sizes: Sequence[int], stream: Iterator[Tensors], scale: float
    ) -> dict[str, float]:
        """Read a micro-batch for each of `sizes`, and run so many of its samples.

        The gradients are of `scale` times the summed loss. Returns the summed metrics.
        """
        totals = {"loss/sum": 0.0, "loss/count": 0.0}
        for size, batch in [(size, next(stream)) for size in sizes]:
            if not size:
                continue
            traced, run = self._compiled(size)
            inputs = [batch[n] if n == RANDOM_KEYS else batch[n][:size] for n in traced.inputs]
            results = run([tf.constant(scale, tf.float32), *inputs])
            for name, value in zip(traced.metrics, results, strict=True):
                totals[name] = totals.get(name, 0) + float(value)
        return totals

    def _compile(self, size: int) -> tuple[TracedPieces, Callable[[TensorList], TensorList]]:
        (traced,) = self._program.trace([self._program.piece_names], self._dtype, size)

        def add(scale: tf.Tensor, *inputs: tf.Tensor) -> TensorList:
            given = {p.name: x for p, x in zip(traced.inputs.values(), inputs, strict=True)}
            with tf.device(self._device):
                terms, metrics = batch_terms(traced, self._variables, given, scale)
            for name, term in terms.items():
                factor = self._statistic_factor if name in traced.statistics else 1
                with tf.device((total := self._variables.sums[name]).device):
                    total.assign_add(term * factor, read_value=False)
            return list(metrics.values())

        return traced, compile_flat(add, [tf.TensorSpec(()), *traced.inputs.values()])
