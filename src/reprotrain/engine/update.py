"""The weight update that follows once the pipeline has drained."""

import tensorflow as tf

from reprotrain.engine.optimisers import OPTIMISERS, Point
from reprotrain.engine.precision import round_stochastically
from reprotrain.engine.program import Program
from reprotrain.engine.segment import Flat, compile_flat
from reprotrain.engine.variables import Variables
from reprotrain.models.piece import Role, Weight
from reprotrain.randomness import derive_seed


class Update:
    def __init__(self, program: Program, variables: Variables, seed: int) -> None:
        self._program, self._variables, self._seed = program, variables, seed
        scalar, integer = tf.TensorSpec((), tf.float32), tf.TensorSpec((), tf.int32)
        self._is_finite = compile_flat(self._trace_is_finite, [])
        self._apply = compile_flat(self._trace_apply, [scalar, scalar, integer])

    def __call__(self, rate: float, gradient_factor: float, done: int) -> bool:
        """Apply the sums and clear them. If any is not finite, change nothing and return False."""
        if self._is_finite([])[0]:
            scalars = (tf.constant(value, tf.float32) for value in (rate, gradient_factor))
            self._apply([*scalars, tf.constant(done, tf.int32)])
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

    def _trace_apply(self, rate: tf.Tensor, gradient_factor: tf.Tensor, done: tf.Tensor) -> Flat:
        for weight in self._program.model.weights:
            if (total := self._variables.sums.get(weight.name)) is not None:
                with tf.device(total.device):
                    if weight.role is Role.STATISTIC:
                        self._follow(weight, total / self._program.micro_batches, done)
                    else:
                        self._descend(weight, total * gradient_factor, rate, done)
                    total.assign(tf.zeros(weight.shape), read_value=False)
        return []

    def _follow(self, statistic: Weight, mean: tf.Tensor, done: tf.Tensor) -> None:
        decay, moving = self._program.options.BN_decay, self._variables.weights[statistic.name]
        if self._program.model.first_update_sets_statistics:
            decay *= tf.cast(done > 0, tf.float32)
        moving.assign(decay * moving + (1 - decay) * mean, read_value=False)

    def _descend(
        self, weight: Weight, gradient: tf.Tensor, rate: tf.Tensor, done: tf.Tensor
    ) -> None:
        options, name = self._program.options, weight.name
        variable, slots = self._variables.weights[name], self._variables.slots[name]
        value = tf.cast(variable.read_value(), tf.float32)
        if options.weight_decay and weight.role not in self._program.model.undecayed:
            gradient += options.weight_decay * value
        slot_values = {slot: tf.cast(state, tf.float32) for slot, state in slots.items()}
        epochs = tf.cast(done, tf.int64) * options.global_batch_size // self._program.epoch_size
        point = Point(name, value, gradient, slot_values, rate, epochs)
        step, slot_values = OPTIMISERS[options.optimiser].step(options, point)
        self._store(variable, value - step, name, done)
        for slot, slot_value in slot_values.items():
            self._store(slots[slot], slot_value, f"{name}/{slot}", done)

    def _store(self, variable: tf.Variable, value: tf.Tensor, name: str, done: tf.Tensor) -> None:
        if variable.dtype == tf.float16 and self._program.options.stochastic_rounding:
            key = tf.stack([derive_seed(self._seed, "rounding", name), done])
            value = round_stochastically(value, key)
        variable.assign(tf.cast(value, variable.dtype), read_value=False)
