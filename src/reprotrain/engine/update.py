"""The weight update that follows once the pipeline has drained."""

from typing import NamedTuple

import tensorflow as tf

from reprotrain.engine.optimisers import OPTIMISERS, Point
from reprotrain.engine.precision import round_stochastically
from reprotrain.engine.program import Program
from reprotrain.engine.segment import Flat, compile_flat
from reprotrain.engine.variables import Variables
from reprotrain.models.piece import Role, Tensors, Weight
from reprotrain.randomness import derive_seed


class Moment(NamedTuple):
    """The numbers that belong to one update."""

    rate: tf.Tensor
    done: tf.Tensor
    # Of the terms in the loss.
    terms: tf.Tensor


def updated(
    program: Program, weight: Weight, value: tf.Tensor, slots: Tensors, mean: tf.Tensor, at: Moment
) -> tuple[tf.Tensor, Tensors]:
    """A weight's next value and slots, in float32, from its mean gradient or batch statistic."""
    options = program.options
    if weight.role is Role.STATISTIC:
        decay = options.BN_decay if weight.momentum is None else weight.momentum
        if program.model.first_update_sets_statistics:
            decay *= tf.cast(at.done > 0, tf.float32)
        return decay * value + (1 - decay) * mean, {}
    optimiser, gradient, start = OPTIMISERS[options.optimiser], mean, value
    if options.gradient_clip:
        gradient = tf.clip_by_value(gradient, -options.gradient_clip, options.gradient_clip)
    if options.weight_decay and weight.role not in program.model.undecayed:
        if optimiser.decouples_decay:
            start *= 1 - at.rate * options.weight_decay
        else:
            gradient += options.weight_decay * value
    epochs = tf.cast(at.done, tf.int64) * options.global_batch_size // program.epoch_size
    point = Point(weight.name, value, gradient, slots, at.rate, epochs, at.terms)
    step, slots = optimiser.step(options, point)
    # A counter has one dimension, which would spread to a weight that has none.
    return start - (step if weight.shape else tf.reshape(step, ())), slots


class Update:
    def __init__(self, program: Program, variables: Variables, seed: int) -> None:
        self._program, self._variables, self._seed = program, variables, seed
        scalar, integer = tf.TensorSpec((), tf.float32), tf.TensorSpec((), tf.int32)
        self._is_finite = compile_flat(self._trace_is_finite, [])
        self._apply = compile_flat(self._trace_apply, [scalar, scalar, integer, scalar])

    def __call__(self, rate: float, done: int, terms: float, scale: float) -> bool:
        """Apply the sums and clear them. If any is not finite, change nothing and return False.

        The gradients are summed over `terms`, and multiplied by `scale`.
        """
        if self._is_finite([])[0]:
            factor, rate, terms = (
                tf.constant(v, tf.float32) for v in (1 / (scale * terms), rate, terms)
            )
            self._apply([factor, rate, tf.constant(done, tf.int32), terms])
            return True
        for total in self._variables.sums.values():
            total.assign(tf.zeros_like(total))
        return False

    def _trace_is_finite(self) -> Flat:
        totals = []
        for total in self._variables.sums.values():
            with tf.device(total.device):
                totals.append(tf.reduce_sum(total))
        return [tf.math.is_finite(tf.add_n(totals))]

    def _trace_apply(self, gradient_factor: tf.Tensor, *moment: tf.Tensor) -> Flat:
        for weight in self._program.model.weights:
            if (total := self._variables.sums.get(weight.name)) is not None:
                with tf.device(total.device):
                    statistic = weight.role is Role.STATISTIC
                    factor = 1 / self._program.micro_batches if statistic else gradient_factor
                    self._move(weight, total * factor, Moment(*moment))
                    total.assign(tf.zeros(weight.shape), read_value=False)
        return []

    def _move(self, weight: Weight, mean: tf.Tensor, at: Moment) -> None:
        name = weight.name
        variable, slots = self._variables.weights[name], self._variables.slots.get(name, {})
        value = tf.cast(variable.read_value(), tf.float32)
        states = {slot: tf.cast(state.read_value(), tf.float32) for slot, state in slots.items()}
        value, states = updated(self._program, weight, value, states, mean, at)
        self._store(variable, value, name, at.done)
        for slot, state in states.items():
            self._store(slots[slot], state, f"{name}/{slot}", at.done)

    def _store(self, variable: tf.Variable, value: tf.Tensor, name: str, done: tf.Tensor) -> None:
        if variable.dtype == tf.float16 and self._program.options.stochastic_rounding:
            key = tf.stack([derive_seed(self._seed, "rounding", name), done])
            value = round_stochastically(value, key)
        variable.assign(tf.cast(value, variable.dtype), read_value=False)
