"""Everything that training changes, each part on the device of the shard that uses it."""

from collections.abc import Mapping

import tensorflow as tf

from reprotrain.arrays import Arrays
from reprotrain.engine.optimisers import OPTIMISERS
from reprotrain.engine.program import Program
from reprotrain.models.piece import Role, Weight
from reprotrain.replicas.combining import Learner

CARRIED = "carried/"


class Variables:
    def __init__(
        self, program: Program, device_of: Mapping[str, str], storage: tf.DType, seed: int
    ) -> None:
        self._program = program
        self.weights: dict[str, tf.Variable] = {}
        # Sums over an update's micro-batches: of gradients, or of a norm's batch statistics.
        self.sums: dict[str, tf.Variable] = {}
        self.slots: dict[str, dict[str, tf.Variable]] = {}
        self.carried: list[dict[str, tf.Variable]] = [{} for _ in range(program.lanes)]
        for piece in program.model.pieces:
            with tf.device(device_of[piece.name]):
                for weight in piece.weights:
                    self._add(program, weight, storage, seed)
                for lane in self.carried:
                    for name, shape in piece.state_shapes.items():
                        lane[name] = tf.Variable(tf.zeros(shape))

    def _add(self, program: Program, weight: Weight, storage: tf.DType, seed: int) -> None:
        statistic = weight.role is Role.STATISTIC
        with tf.device("CPU:0"):  # A GPU's truncated normal draws other numbers.
            value = tf.cast(weight.initial_value(seed), tf.float32 if statistic else storage)
        self.weights[weight.name] = tf.Variable(value)
        if weight.name not in program.trained:
            return
        self.sums[weight.name] = tf.Variable(tf.zeros(weight.shape))
        if not statistic:
            slots = OPTIMISERS[program.options.optimiser].first_slots(weight.shape, storage)
            self.slots[weight.name] = {slot: tf.Variable(start) for slot, start in slots.items()}

    @property
    def lasting(self) -> dict[str, tf.Variable]:
        """What outlives an update, under names that no layout changes."""
        named = dict(self.weights)
        for name, slots in self.slots.items():
            named |= {slot_name(name, slot): value for slot, value in slots.items()}
        for number, lane in enumerate(self.carried, self._program.first_lane):
            named |= {f"{CARRIED}{number}/{name}": value for name, value in lane.items()}
        return named

    def learner(self) -> Learner:
        gradients = {name: self.sums[name] for name in self.slots}
        statistics = {name: total for name, total in self.sums.items() if name not in gradients}
        return Learner(self.weights, gradients, statistics, self._reset_slots)

    def _reset_slots(self) -> None:
        initial = OPTIMISERS[self._program.options.optimiser].initial_slots
        for slots in self.slots.values():
            for name, slot in slots.items():
                slot.assign(
                    tf.constant(initial.get(name, 0), slot.dtype, slot.shape), read_value=False
                )


def slot_name(weight: str, slot: str) -> str:
    return f"optimiser/{weight}/{slot}"


def read_variables(variables: Mapping[str, tf.Variable]) -> Arrays:
    return {name: variable.numpy().astype("float32") for name, variable in variables.items()}


def assign_variables(variables: Mapping[str, tf.Variable], values: Arrays) -> None:
    for name, variable in variables.items():
        variable.assign(values[name].astype(variable.dtype.as_numpy_dtype))
