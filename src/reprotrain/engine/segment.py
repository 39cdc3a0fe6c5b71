"""A traced group of pieces, bound to its variables and compiled into two steps."""

from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf

from reprotrain.engine.graphs import Traced
from reprotrain.engine.variables import Variables

Flat = list[tf.Tensor]


def compile_flat(
    function: Callable[..., Flat], like: Iterable[tf.Tensor | tf.TensorSpec]
) -> Callable[[Sequence[tf.Tensor]], Flat]:
    """`function` as a graph over a flat list of tensors."""
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in like]
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    captured = concrete.captured_inputs
    # An ordinary call checks every argument in Python, and holds up the other shards meanwhile.
    return lambda tensors: list(concrete.inference_fn.call_flat(*tensors, *captured) or ())


class Segment:
    """With `recompute`, it keeps only its inputs and runs forward again in its backward step.

    The random keys are among those inputs, so dropout repeats. Statistics are summed and state is
    carried by the forward step alone, so neither moves twice.
    """

    def __init__(self, traced: Traced, variables: Variables, device: str, recompute: bool) -> None:
        self._traced, self._variables, self._device = traced, variables, device
        self._kept = traced.sources if recompute else traced.activations
        self._forward = compile_flat(self._trace_forward, traced.sources)
        self._backward = compile_flat(
            self._trace_backward, [*self._kept, *traced.output_gradients.values()]
        )

    def forward(self, inputs: Flat, lane: int) -> tuple[Flat, Flat]:
        """The outputs, and what `backward` will need."""
        carried = [self._variables.carried[lane][name] for name in self._traced.state]
        results = self._forward([*inputs, *(state.read_value() for state in carried)])
        outputs_end = len(self._traced.outputs)
        state_end = outputs_end + len(carried)
        for state, value in zip(carried, results[outputs_end:state_end], strict=True):
            state.assign(value)
        return results[:outputs_end], results[state_end:]

    def backward(self, kept: Flat, output_gradients: Flat) -> Flat:
        """Add to the weights' gradient sums, and return the inputs' gradients."""
        return self._backward([*kept, *output_gradients])

    def _trace_forward(self, *values: tf.Tensor) -> Flat:
        traced = self._traced
        results = [*traced.outputs.values(), *traced.new_state.values(), *self._kept]
        return self._evaluate(traced.sources, values, traced.statistics, results)

    def _trace_backward(self, *values: tf.Tensor) -> Flat:
        traced = self._traced
        given = [*self._kept, *traced.output_gradients.values()]
        results = list(traced.input_gradients.values())
        return self._evaluate(given, values, traced.weight_gradients, results)

    def _evaluate(
        self, given: Flat, values: Sequence[tf.Tensor], summed: dict[str, tf.Tensor], results: Flat
    ) -> Flat:
        with tf.device(self._device):
            feeds = {tensor.name: value for tensor, value in zip(given, values, strict=True)}
            for name, placeholder in self._traced.weights.items():
                feeds[placeholder.name] = tf.cast(self._variables.weights[name], tf.float32)
            computed = self._traced.call(feeds, [*summed.values(), *results])
            for name, term in zip(summed, computed, strict=False):
                self._variables.sums[name].assign_add(term, read_value=False)
            return computed[len(summed) :]
