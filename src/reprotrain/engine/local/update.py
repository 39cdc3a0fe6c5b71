"""The weight update, which follows once the gradients of all micro-batches are summed."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import tensorflow as tf

from reprotrain.base.randomness import derive_seed
from reprotrain.engine.local.flat_functions import TensorList, compile_flat
from reprotrain.engine.local.variables import TrainingVariables
from reprotrain.engine.program import Program
from reprotrain.models.piece import Role, Tensors, Weight
from reprotrain.optim.precision import round_stochastically
from reprotrain.optim.update_rules import RuleInputs, optimiser_for


class UpdateScalars(NamedTuple):
    """The numbers that are the same for every weight in one update."""

    # The learning rate.
    rate: tf.Tensor
    # The number of updates before this one.
    done: tf.Tensor
    # The number of terms in the loss: images, frames or label tokens.
    terms: tf.Tensor


def updated_weight(
    program: Program,
    weight: Weight,
    value: tf.Tensor,
    slots: Tensors,
    mean: tf.Tensor,
    at: UpdateScalars,
) -> tuple[tf.Tensor, Tensors]:
    """A weight's next value and optimiser state (its `slots`), in float32.

    `mean` is its mean gradient, which is clipped, decayed and handed to the update rule. For a
    norm's moving statistic it is the batch's statistic, which enters a moving average. `at` has the
    learning rate and the counts of this update.
    """
    options = program.options
    if weight.role is Role.STATISTIC:
        decay = options.BN_decay if weight.momentum is None else weight.momentum
        if program.model.first_update_sets_statistics:
            decay *= tf.cast(at.done > 0, tf.float32)
        return decay * value + (1 - decay) * mean, {}
    optimiser, gradient, decayed = optimiser_for(options), mean, value
    if options.gradient_clip:
        gradient = tf.clip_by_value(gradient, -options.gradient_clip, options.gradient_clip)
    if options.weight_decay and weight.role not in program.model.undecayed:
        if optimiser.decouples_decay:
            decayed *= 1 - at.rate * options.weight_decay
        else:
            gradient += options.weight_decay * value
    epochs_done = tf.cast(at.done, tf.int64) * options.global_batch_size // program.epoch_size
    inputs = RuleInputs(weight.name, value, gradient, slots, at.rate, epochs_done, at.terms)
    step, slots = optimiser.step(options, inputs)
    if not weight.shape:  # A counter's shape is (1,), which a scalar's step gets by broadcasting.
        step = tf.reshape(step, ())
    return decayed - step, slots


class WeightUpdate:
    """The compiled update of all trained weights from their gradient sums.

    `seed` decides the stochastic rounding of float16 weights.
    """

    def __init__(self, program: Program, variables: TrainingVariables, seed: int) -> None:
        self._program, self._variables, self._seed = program, variables, seed

    def __call__(self, rate: float, done: int, terms: float, scale: float) -> bool:
        """Update the weights and clear the sums. If a sum is not finite, only clear them.

        The sums cover `terms` terms of the loss and are multiplied by `scale`. `done` updates came
        before this one. Returns whether the weights were updated.
        """
        if self._is_finite([])[0]:
            factor, rate, terms = (
                tf.constant(number, tf.float32) for number in (1 / (scale * terms), rate, terms)
            )
            self._apply([factor, rate, tf.constant(done, tf.int32), terms])
            return True
        for total in self._variables.sums.values():
            with tf.device(total.device):
                total.assign(tf.zeros_like(total))
        return False

    def trace_if_finite(self, scalars: UpdateScalars, scale: tf.Tensor) -> tf.Tensor:
        """Trace the same update with no decision left to the host, and return whether it applies.

        Each variable selects between its new value and its old one, since a GPU would wait for the
        host to take a branch.
        """
        (finite,) = self._trace_is_finite()
        self._trace_apply(1 / (scale * scalars.terms), scalars, only_if=finite)
        return finite

    @cached_property
    def _is_finite(self) -> Callable[[Sequence[tf.Tensor]], TensorList]:
        return compile_flat(self._trace_is_finite, [])

    @cached_property
    def _apply(self) -> Callable[[Sequence[tf.Tensor]], TensorList]:
        scalar, integer = tf.TensorSpec((), tf.float32), tf.TensorSpec((), tf.int32)
        return compile_flat(
            lambda factor, *scalars: self._trace_apply(factor, UpdateScalars(*scalars)),
            [scalar, scalar, integer, scalar],
        )

    def _trace_is_finite(self) -> TensorList:
        totals = []
        for total in self._variables.sums.values():
            with tf.device(total.device):
                totals.append(tf.reduce_sum(total))
        with tf.device(totals[0].device):
            return [tf.math.is_finite(tf.add_n(totals))]

    def _trace_apply(
        self, gradient_factor: tf.Tensor, scalars: UpdateScalars, only_if: tf.Tensor | None = None
    ) -> TensorList:
        for weight in self._program.model.weights:
            if (total := self._variables.sums.get(weight.name)) is None:
                continue
            with tf.device(total.device):
                statistic = weight.role is Role.STATISTIC
                factor = 1 / self._program.device_batches if statistic else gradient_factor
                for variable, value in self._new_values(weight, total * factor, scalars):
                    stored = value if only_if is None else tf.where(only_if, value, variable)
                    variable.assign(stored, read_value=False)
                total.assign(tf.zeros(weight.shape), read_value=False)
        return []

    def _new_values(
        self, weight: Weight, mean: tf.Tensor, scalars: UpdateScalars
    ) -> list[tuple[tf.Variable, tf.Tensor]]:
        """The variables of a weight and of its slots, each with its next value in its own type."""
        name = weight.name
        variable, slots = self._variables.weights[name], self._variables.slots.get(name, {})
        value = tf.cast(variable.read_value(), tf.float32)
        states = {slot: tf.cast(state.read_value(), tf.float32) for slot, state in slots.items()}
        value, states = updated_weight(self._program, weight, value, states, mean, scalars)
        named = {name: (variable, value)}
        named |= {f"{name}/{slot}": (slots[slot], state) for slot, state in states.items()}
        return [
            (target, self._rounded(new, target.dtype, key, scalars.done))
            for key, (target, new) in named.items()
        ]

    def _rounded(self, value: tf.Tensor, dtype: tf.DType, name: str, done: tf.Tensor) -> tf.Tensor:
        if dtype == tf.float16 and self._program.options.stochastic_rounding:
            key = tf.stack([derive_seed(self._seed, "rounding", name), done])
            return round_stochastically(value, key)
        return tf.cast(value, dtype)
