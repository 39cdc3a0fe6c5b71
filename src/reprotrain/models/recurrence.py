"""LSTMs over packed sequences: step after step, each with only the sequences that reach it."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from reprotrain.models.layers import constant, glorot_uniform
from reprotrain.models.piece import Call, Role, Weight

State = list[tf.Tensor]


def scan(
    step: Callable[[list[tf.Tensor], State], State],
    inputs: Sequence[tf.Tensor],
    sizes: tf.Tensor,
    state: State,
) -> tuple[tf.Tensor, State]:
    """The first part of every step's state, packed and padded like the inputs; and the last state.

    `sizes` gives the rows of each step, and never grows.
    """
    steps, used = tf.math.count_nonzero(sizes, dtype=tf.int32), tf.reduce_sum(sizes)
    by_step = [_array_like(x, steps).split(x[:used], sizes[:steps]) for x in inputs]

    def body(t: tf.Tensor, outputs: tf.TensorArray, state: State) -> tuple[object, ...]:
        # A slice would do, but its gradient is several times slower.
        going_on = [tf.split(part, tf.stack([sizes[t], -1]))[0] for part in state]
        state = step([array.read(t) for array in by_step], going_on)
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
    """CNTK's: multiplication by one learnt number, ln(1 + exp(4 a)) / 4, which starts at 1."""

    def __init__(self, name: str) -> None:
        start = constant(math.log(math.exp(4) - 1) / 4)
        self.weights = (Weight(f"{name}/alpha", (1,), Role.NORM, start),)

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        return x * tf.cast(tf.nn.softplus(4 * call.read(self.weights[0])) / 4, x.dtype)


class Lstm:
    """Without peepholes, and with every bias starting at 0. The gates are in CNTK's order."""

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

    def cell(self, call: Call, dtype: tf.DType) -> Callable[[tf.Tensor, State], State]:
        """From one step's projected inputs, and the output and memory before it, to the next."""
        recurrent = call.read(self._recurrent, dtype)
        if self._stabiliser:
            recurrent = self._stabiliser(recurrent, call)

        def advance(projected: tf.Tensor, state: State) -> State:
            output, memory = state
            admit, candidate, keep, emit = tf.split(projected + output @ recurrent, 4, axis=1)
            memory = tf.sigmoid(keep) * memory + tf.sigmoid(admit) * tf.tanh(candidate)
            return [tf.sigmoid(emit) * tf.tanh(memory), memory]

        return advance

    def zero_state(self, rows: tf.Tensor, dtype: tf.DType) -> State:
        return [tf.zeros((rows, self.width), dtype)] * 2

    def __call__(self, x: tf.Tensor, sizes: tf.Tensor, call: Call) -> tf.Tensor:
        """Over whole sequences."""
        cell, state = self.cell(call, x.dtype), self.zero_state(sizes[0], x.dtype)
        return scan(
            lambda now, state: cell(now[0], state), [self.projected(x, call)], sizes, state
        )[0]
