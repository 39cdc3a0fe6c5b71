"""The weight update, which follows once the gradients of all micro-batches are summed."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import tensorflow as tf

from reprotrain.base.randomness import derive_seed
from reprotrain.engine.local.flat_functions import TensorList, compile_flat
from reprotrain.engine.local.variables import TrainingVariables
from reprotrain.engine.program import Program
from reprotrain.models.piece import Role, Tensors, Weight
from reprotrain.optim.averaging import BEGUN, averaged
from reprotrain.optim.parameter_groups import ParameterGroup
from reprotrain.optim.precision import round_stochastically
from reprotrain.optim.update_rules import RuleInputs


class UpdateScalars(NamedTuple):
    """The numbers of one update that are the same for every weight of a group."""

    # The learning rate.
    rate: tf.Tensor
    # The number of updates before this one.
    done: tf.Tensor
    # The number of terms in the loss: images, frames or label tokens.
    terms: tf.Tensor
    # The momentum, where a schedule sets it.
    momentum: tf.Tensor | None = None


def group_scalars(program: Program, at: UpdateScalars) -> dict[str, UpdateScalars]:
    """The numbers of an update as each trained weight's group has them, by the weight's name."""
    scalars: dict[str, UpdateScalars] = {}
    for group in (group for group in program.groups if not group.stated.frozen):
        own = at._replace(rate=group.rate(at.rate, at.done), momentum=group.momentum(at.done))
        for weight in group.weights:
            factor = program.layer_factors[weight.name]
            scalars[weight.name] = own if factor == 1 else own._replace(rate=own.rate * factor)
    return scalars


def clipping_factor(
    program: Program, gradients: Mapping[str, tf.Tensor], factor: tf.Tensor, done: tf.Tensor
) -> tf.Tensor:
    """`factor`, reduced so that the `gradients` times it have at most `gradient_clip_norm`."""
    if not (limit := program.options.gradient_clip_norm):
        return factor
    squares = []
    for group in program.groups:
        learning = group.is_learning(done)
        for gradient in (gradients[w.name] for w in group.learnt if w.name in program.trained):
            with tf.device(gradient.device):
                square = tf.reduce_sum(tf.square(gradient * factor))
            squares.append(square if learning is None else tf.where(learning, square, 0.0))
    return factor * limit / tf.maximum(tf.sqrt(tf.add_n(squares)), limit)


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
    learning rate of the weight's group, and the counts of this update.
    """
    group = program.group_of(weight)
    if weight.role is Role.STATISTIC:
        decay = program.options.BN_decay if weight.momentum is None else weight.momentum
        if program.model.first_update_sets_statistics:
            decay *= tf.cast(at.done > 0, tf.float32)
        new, new_slots = decay * value + (1 - decay) * mean, Tensors()
    else:
        new, new_slots = _stepped(group, weight, value, slots, mean, at)
    if (learning := group.is_learning(at.done)) is not None:
        new = tf.where(learning, new, value)
        new_slots = {name: tf.where(learning, s, slots[name]) for name, s in new_slots.items()}
    if BEGUN not in slots:
        return new, new_slots
    new, averages = averaged(program.options, group.counts.iterations, at.done, value, new, slots)
    return new, new_slots | averages


def _stepped(
    group: ParameterGroup,
    weight: Weight,
    value: tf.Tensor,
    slots: Tensors,
    gradient: tf.Tensor,
    at: UpdateScalars,
) -> tuple[tf.Tensor, Tensors]:
    options, optimiser, decayed = group.options, group.optimiser, value
    if options.gradient_clip:
        gradient = tf.clip_by_value(gradient, -options.gradient_clip, options.gradient_clip)
    if options.weight_decay and weight.role not in group.undecayed:
        if group.decouples_decay:
            decayed *= 1 - at.rate * options.weight_decay
        else:
            gradient += options.weight_decay * value
    epochs_done = tf.cast(at.done, tf.int64) * options.global_batch_size // group.epoch_size
    own = {name: slots[name] for name in (*optimiser.initial_slots, *optimiser.counters)}
    inputs = RuleInputs(
        weight.name, value, gradient, own, at.rate, epochs_done, at.terms, at.done, at.momentum
    )
    step, own = optimiser.step(options, inputs)
    if not weight.shape:  # A counter's shape is (1,), which a scalar's step gets by broadcasting.
        step = tf.reshape(step, ())
    return weight.constraint(decayed - step) if weight.constraint else decayed - step, own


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
        program, sums = self._program, self._variables.sums
        gradient_factor = clipping_factor(program, sums, gradient_factor, scalars.done)
        at = group_scalars(program, scalars)
        for weight in program.model.weights:
            if (total := sums.get(weight.name)) is None:
                continue
            with tf.device(total.device):
                statistic = weight.role is Role.STATISTIC
                factor = 1 / program.device_batches if statistic else gradient_factor
                for variable, value in self._new_values(weight, total * factor, at[weight.name]):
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
