"""A segment: traced pieces, bound to their variables and compiled into two steps."""

from collections.abc import Sequence

import tensorflow as tf

from reprotrain.engine.local.flat_functions import TensorList, compile_flat
from reprotrain.engine.local.variables import TrainingVariables
from reprotrain.engine.traced_pieces import TracedPieces


class Segment:
    """The compiled forward and backward step of some consecutive pieces, on one device.

    With `recompute`, it keeps only its inputs and runs forward again in its backward step. The
    random keys are among those inputs, so dropout repeats. Only the forward step sums batch
    statistics and carries recurrent state, so neither moves twice.
    """

    def __init__(
        self, traced: TracedPieces, variables: TrainingVariables, device: str, recompute: bool
    ) -> None:
        self._traced, self._variables, self._device = traced, variables, device
        self._kept = traced.sources if recompute else traced.activations
        self._forward = compile_flat(self._trace_forward, traced.sources)
        self._backward = compile_flat(
            self._trace_backward, [*self._kept, *traced.output_gradients.values()]
        )

    def forward(self, inputs: TensorList, lane: int) -> tuple[TensorList, TensorList]:
        """Run a micro-batch forward. Return its outputs, and the tensors that `backward` needs.

        `lane` is the index, on this worker, of the replica group that the micro-batch belongs to.
        That group's recurrent state is read and replaced.
        """
        carried = [self._variables.carried[lane][name] for name in self._traced.state]
        results = self._forward([*inputs, *(state.read_value() for state in carried)])
        outputs_end = len(self._traced.outputs)
        state_end = outputs_end + len(carried)
        for state, value in zip(carried, results[outputs_end:state_end], strict=True):
            state.assign(value)
        return results[:outputs_end], results[state_end:]

    def backward(self, kept: TensorList, output_gradients: TensorList) -> TensorList:
        """Add a micro-batch's gradients to the weights' sums, and return those of the inputs."""
        return self._backward([*kept, *output_gradients])

    def _trace_forward(self, *values: tf.Tensor) -> TensorList:
        traced = self._traced
        results = [*traced.outputs.values(), *traced.new_state.values(), *self._kept]
        return self._evaluate(traced.sources, values, traced.statistics, results)

    def _trace_backward(self, *values: tf.Tensor) -> TensorList:
        traced = self._traced
        given = [*self._kept, *traced.output_gradients.values()]
        results = list(traced.input_gradients.values())
        return self._evaluate(given, values, traced.weight_gradients, results)

    def _evaluate(
        self,
        given: TensorList,
        values: Sequence[tf.Tensor],
        summed: dict[str, tf.Tensor],
        results: TensorList,
    ) -> TensorList:
        """Compute `results` with `values` for the `given` tensors, and add `summed` to the sums."""
        with tf.device(self._device):
            feeds = {tensor.name: value for tensor, value in zip(given, values, strict=True)}
            for name, placeholder in self._traced.weights.items():
                feeds[placeholder.name] = tf.cast(self._variables.weights[name], tf.float32)
            computed = self._traced.call(feeds, [*summed.values(), *results])
            for name, term in zip(summed, computed[: len(summed)], strict=True):
                self._variables.sums[name].assign_add(term, read_value=False)
            return computed[len(summed) :]
