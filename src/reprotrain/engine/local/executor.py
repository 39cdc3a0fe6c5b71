"""What the executors on this process's devices share: variables, state and the weight update."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.engine.executor import UpdateResult
from reprotrain.engine.group import Combiner, WorkerGroup
from reprotrain.engine.local.device_batch import batch_terms
from reprotrain.engine.local.flat_functions import TensorList, compile_flat
from reprotrain.engine.local.input_wait import InputWait
from reprotrain.engine.local.update import WeightUpdate
from reprotrain.engine.local.variables import TrainingVariables, assign_variables, read_variables
from reprotrain.engine.placement.layout import Layout
from reprotrain.engine.traced_pieces import RANDOM_KEYS, TracedPieces
from reprotrain.models.piece import Tensors
from reprotrain.optim.precision import LossScale
from reprotrain.runs.run_json import TimedStep, Traffic


class LocalExecutor(ABC):
    """An executor that holds its variables on this process's CPU or GPU devices.

    `devices` has TensorFlow's name for each of the layout's devices. In a `group` of workers, it
    combines each update with the other workers' executors, which must run the same updates.
    """

    def __init__(
        self, layout: Layout, devices: Sequence[str], seed: int, group: WorkerGroup | None = None
    ) -> None:
        program, options = layout.program, layout.program.options
        self._program, self._devices, self._group = program, devices, group
        device_of = {name: devices[s.device] for s in layout.shards for name in s.pieces}
        self._variables = TrainingVariables(program, device_of, layout.precision.storage, seed)
        self._update = WeightUpdate(program, self._variables, seed)
        self.combiner = (
            group.combiner(options, self._variables.for_combiner()) if group else Combiner()
        )
        self._short_batch = (
            ShortBatch(layout, self._variables, devices[0]) if program.short_batch else None
        )
        self.loss_scale = LossScale.initial(options, layout.precision, program.model.own_float16)
        self._input_wait = InputWait(max(layout.streams, layout.devices_used))

    @property
    def input_seconds(self) -> float:
        """How long its devices or streams have stood idle for want of input, as a mean."""
        return self._input_wait.seconds

    def run(
        self, stream: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        """Run the updates that follow `done` others, one for each learning rate in `rates`."""
        results: list[UpdateResult] = []
        sizes_after = self._program.micro_batch_sizes
        for sizes, span in groupby(enumerate(rates, done), lambda each: sizes_after(each[0])):
            if sizes and self._short_batch:
                short = partial(self._short_batch.accumulate, sizes)
                results += (self._run_update(stream, n, rate, short) for n, rate in span)
            else:
                numbers, whole_rates = zip(*span, strict=True)
                results += self._run_whole_batches(stream, numbers[0], whole_rates)
        return results

    def weights(self) -> Arrays:
        """This worker's weights in float32, under names that no layout changes."""
        return read_variables(self._variables.weights)

    def load_weights(self, weights: Arrays) -> None:
        """Replace the weights, and leave the optimiser's state as it is."""
        assign_variables(self._variables.weights, weights)

    def state(self) -> Arrays:
        """This worker's weights, optimiser, recurrent and combiner state, and the loss scale."""
        variables = self._variables.persistent | self.combiner.state
        return read_variables(variables) | self.loss_scale.state()

    def load_state(self, state: Arrays) -> None:
        """Restore what `state` returned."""
        assign_variables(self._variables.persistent | self.combiner.state, state)
        self.loss_scale.load_state(state)

    def timeline(self) -> list[TimedStep]:
        """The steps of a pipeline's latest update. Other executors have none to show."""
        return []

    @abstractmethod
    def _accumulate_gradients(self, stream: Iterator[Tensors], scale: float) -> dict[str, float]:
        """Add one update's gradients, times `scale`, to the sums. Return its summed metrics."""

    def _run_whole_batches(
        self, stream: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        accumulate = self._accumulate_gradients
        return [self._run_update(stream, n, rate, accumulate) for n, rate in enumerate(rates, done)]

    def _run_update(
        self,
        stream: Iterator[Tensors],
        done: int,
        rate: float,
        accumulate: Callable[[Iterator[Tensors], float], dict[str, float]],
    ) -> UpdateResult:
        scale = self._gradient_scale
        totals = accumulate(self._input_wait.timed(stream), scale)
        traffic_before = self._traffic()
        terms = self.combiner.before_update(done, totals["loss/count"], scale)
        applied = self._apply_update(rate, done, terms, scale)
        self.combiner.after_update(done + 1)
        traffic = self._traffic() - traffic_before
        return UpdateResult(totals, applied, traffic, self.loss_scale.adjust(applied))

    def _apply_update(self, rate: float, done: int, terms: float, scale: float) -> bool:
        return self._update(rate, done, terms, scale)

    @property
    def _gradient_scale(self) -> float:
        """The factor on the summed loss from which the backward pass starts."""
        # The scaled mean of a micro-batch keeps float16 in range. Fused micro-batches add their
        # weights' gradients in float16 too, and those grow about as the root of their number.
        return self.loss_scale.value / (self._program.samples * math.sqrt(self._program.fused))

    def _traffic(self) -> Traffic:
        return self._group.traffic if self._group else Traffic()


class ShortBatch:
    """Adds the gradients and statistics of an epoch's short last batch to the sums in `variables`.

    Every executor's graphs have fixed shapes. Padding would change what batch norm sees, so the
    short batch gets graphs of its own sizes, with the whole model on the first device.
    """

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
