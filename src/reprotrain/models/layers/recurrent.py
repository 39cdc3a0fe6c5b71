"""LSTMs over packed sequences: step after step, each with only the sequences that reach it."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from reprotrain.models.layers.initialisers import constant, glorot_uniform
from reprotrain.models.piece import Call, Role, Weight

# The tensors that pass from one step to the next. The first is the step's output.
RecurrentState = list[tf.Tensor]


def scan(
    step: Callable[[list[tf.Tensor], RecurrentState], RecurrentState],
    inputs: Sequence[tf.Tensor],
    sizes: tf.Tensor,
    state: RecurrentState,
) -> tuple[tf.Tensor, RecurrentState]:
    """Run `step` over packed inputs, and return its outputs, packed alike, and its last state.

    `step` takes one time step's rows of each input and the state, and returns the next state.
    `sizes` gives the rows of each time step, and never grows.
    """
    steps, used = tf.math.count_nonzero(sizes, dtype=tf.int32), tf.reduce_sum(sizes)
    by_step = [_array_like(x, steps).split(x[:used], sizes[:steps]) for x in inputs]

    def body(t: tf.Tensor, outputs: tf.TensorArray, state: RecurrentState) -> tuple[object, ...]:
        # A slice would do, but its gradient is several times slower.
        unfinished = [tf.split(part, tf.stack([sizes[t], -1]))[0] for part in state]
        state = step([array.read(t) for array in by_step], unfinished)
        return t + 1, outputs.write(t, state[0]), state

    _, outputs, last = tf.while_loop(
        lambda t, *_: t < steps,
        body,
        (tf.constant(0), _array_like(state[0], steps), state),
        (tf.TensorShape(()), tf.TensorShape(None), [_any_rows(part) for part in state]),
        parallel_iterations=1,
    )
    rows = inputs[0].shape[0]
    packed = tf.pad(outputs.concat(), [(0, rows - used), (0, 0)])
    return tf.ensure_shape(packed, (rows, state[0].shape[1])), last


def _any_rows(x: tf.Tensor) -> tf.TensorShape:
    return tf.TensorShape([None, *x.shape[1:]])


def _array_like(x: tf.Tensor, size: tf.Tensor) -> tf.TensorArray:
    return tf.TensorArray(x.dtype, size, infer_shape=False, element_shape=_any_rows(x))


class Stabiliser:
    """CNTK's self-stabiliser: it multiplies by a learnt ln(1 + exp(4 a)) / 4, at first 1."""

    def __init__(self, name: str) -> None:
        start = constant(math.log(math.exp(4) - 1) / 4)
        self.weights = (Weight(f"{name}/alpha", (1,), Role.NORM, start),)

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        return x * tf.cast(tf.nn.softplus(4 * call.read(self.weights[0])) / 4, x.dtype)


class Lstm:
    """An LSTM layer without peepholes, whose biases all start at 0.

    Its gates are in CNTK's order: input, candidate, forget, output. With `stabilised`, a
    `Stabiliser` scales the recurrent kernel.
    """

    def __init__(self, name: str, width_in: int, width: int, *, stabilised: bool = False) -> None:
        self.width = width
        self.kernel = Weight(f"{name}/kernel", (width_in, 4 * width), Role.KERNEL, glorot_uniform)
        self.bias = Weight(f"{name}/bias", (4 * width,), Role.BIAS, constant(0))
        shape = (width, 4 * width)
        self._recurrent = Weight(f"{name}/recurrent_kernel", shape, Role.KERNEL, glorot_uniform)
        self._stabiliser = Stabiliser(f"{name}/stabiliser") if stabilised else None
        extra = self._stabiliser.weights if self._stabiliser else ()
        self.weights = (self.kernel, self._recurrent, self.bias, *extra)

    def projected(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        """The inputs' part of the gates, for all steps in one product."""
        return tf.nn.bias_add(x @ call.read(self.kernel, x.dtype), call.read(self.bias, x.dtype))

    def cell(
        self, call: Call, dtype: tf.DType
    ) -> Callable[[tf.Tensor, RecurrentState], RecurrentState]:
        """One time step: from projected inputs and [hidden, cell] state to the next state."""
        recurrent = call.read(self._recurrent, dtype)
        if self._stabiliser:
            recurrent = self._stabiliser(recurrent, call)

        def advance(projected: tf.Tensor, state: RecurrentState) -> RecurrentState:
            hidden, cell = state
            gates = projected + hidden @ recurrent
            input_gate, candidate, forget_gate, output_gate = tf.split(gates, 4, axis=1)
            cell = tf.sigmoid(forget_gate) * cell + tf.sigmoid(input_gate) * tf.tanh(candidate)
            return [tf.sigmoid(output_gate) * tf.tanh(cell), cell]

        return advance

    def zero_state(self, rows: tf.Tensor, dtype: tf.DType) -> RecurrentState:
        """The hidden state and cell state with which `rows` sequences start."""
        return [tf.zeros((rows, self.width), dtype)] * 2

    def __call__(self, x: tf.Tensor, sizes: tf.Tensor, call: Call) -> tf.Tensor:
        """The hidden states of whole packed sequences, where `sizes` has each time step's rows."""
        cell, state = self.cell(call, x.dtype), self.zero_state(sizes[0], x.dtype)
        return scan(
            lambda inputs, state: cell(inputs[0], state), [self.projected(x, call)], sizes, state
        )[0]
