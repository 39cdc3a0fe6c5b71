"""Number formats, loss scaling and stochastic rounding."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from reprotrain.arrays import Arrays
from reprotrain.recipes.options import Options

GROWTH_INTERVAL = 2000
_STATE_NAME = "loss_scale"
_SCALE_RANGE = (1.0, 2.0**24)
_SMALLEST_FLOAT16_STEP = 2.0**-24
_FLOAT16_FRACTION_BITS = 10
_FLOAT32_EXPONENT_MASK = 0x7F800000


@dataclass(frozen=True)
class Precision:
    compute: tf.DType
    storage: tf.DType

    def __str__(self) -> str:
        return f"{8 * self.compute.size}.{8 * self.storage.size}"


FULL = Precision(tf.float32, tf.float32)


def choose_precision(options: Options, float16_is_fast: bool) -> Precision:
    if options.precision == "32.32" or not (float16_is_fast or options.strict_precision):
        return FULL
    # Updating a float32 copy and rounding it for each pass is what 16.32 does.
    half_weights = options.precision == "16.16" and not options.offload_fp32_weight_copy
    return Precision(tf.float16, tf.float16 if half_weights else tf.float32)


@dataclass
class LossScale:
    value: float
    dynamic: bool
    good_updates: int = 0

    @classmethod
    def initial(cls, options: Options, precision: Precision) -> "LossScale":
        if precision.compute == tf.float32:
            return cls(1.0, dynamic=False)
        return cls(options.loss_scaling, options.dynamic_loss_scaling)

    def state(self) -> Arrays:
        return {_STATE_NAME: np.array([self.value, self.good_updates], np.float64)}

    def load_state(self, state: Arrays) -> None:
        if self.dynamic:
            self.value, self.good_updates = float(state[_STATE_NAME][0]), int(state[_STATE_NAME][1])

    def record(self, finite: bool) -> None:
        if not self.dynamic:
            return
        self.good_updates += 1
        if not finite:
            self.value, self.good_updates = max(self.value / 2, _SCALE_RANGE[0]), 0
        elif self.good_updates == GROWTH_INTERVAL:
            self.value, self.good_updates = min(self.value * 2, _SCALE_RANGE[1]), 0


def round_stochastically(x: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """One of the two float16 neighbours of float32 `x`, such that the expectation is `x`."""
    exponent_only = tf.bitwise.bitwise_and(tf.bitcast(x, tf.int32), _FLOAT32_EXPONENT_MASK)
    power_of_two = tf.bitcast(exponent_only, tf.float32)
    spacing = tf.maximum(power_of_two * 2.0**-_FLOAT16_FRACTION_BITS, _SMALLEST_FLOAT16_STEP)
    steps = x / spacing
    below = tf.floor(steps)
    round_up = tf.raw_ops.StatelessRandomUniform(shape=x.shape, seed=key) < steps - below
    return tf.cast((below + tf.cast(round_up, tf.float32)) * spacing, tf.float16)
