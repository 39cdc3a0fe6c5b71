"""Mixed precision: which float types a run uses, loss scaling, and stochastic rounding."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.recipes.options import Options
from reprotrain.recipes.precisions import GROWTH_INTERVAL

_SMALLEST_FLOAT16_STEP = 2.0**-24
_FLOAT16_FRACTION_BITS = 10
_FLOAT32_EXPONENT_MASK = 0x7F800000
_NAMES = {tf.float32: "32", tf.float16: "16", tf.bfloat16: "bf16"}
_SMALLEST_SCALE, _LARGEST_SCALE = 1.0, 2.0**24
_STATE_NAME = "loss_scale"


@dataclass(frozen=True)
class Precision:
    """The type that activations are computed in, and the type that weights are stored in."""

    compute: tf.DType
    storage: tf.DType

    def __str__(self) -> str:
        """Both types as the `precision` option writes them, such as `16.32` or `bf16.32`."""
        return f"{_NAMES[self.compute]}.{_NAMES[self.storage]}"


FULL_PRECISION = Precision(tf.float32, tf.float32)


def choose_precision(options: Options, float16_is_fast: bool, bfloat16_is_fast: bool) -> Precision:
    """The precision to run in: the stated one, or float32 on a device where that is slow.

    Under `strict_precision` it is the stated one on every device.
    """
    if options.bfloat16:
        wanted = bfloat16_is_fast or options.strict_precision
        return Precision(tf.bfloat16, tf.float32) if wanted else FULL_PRECISION
    if options.precision == "32.32" or not (float16_is_fast or options.strict_precision):
        return FULL_PRECISION
    # Updating a float32 copy and rounding it for each pass is what 16.32 does.
    half_weights = options.precision == "16.16" and not options.offload_fp32_weight_copy
    return Precision(tf.float16, tf.float16 if half_weights else tf.float32)


@dataclass
class LossScale:
    """The factor on the loss in the backward pass. The update divides the gradients by it.

    It keeps small gradients from vanishing in float16.
    """

    value: float
    dynamic: bool
    # Finite updates since the value last changed.
    good_updates: int = 0

    @classmethod
    def initial(
        cls, options: Options, precision: Precision, own_float16: bool = False
    ) -> "LossScale":
        """The scale that a run starts with. It stays 1 in float32 and bfloat16, for their range.

        With `own_float16`, the model computes in float16 whatever the run's precision is. It then
        gets a dynamic scale, as it would from Keras.
        """
        if precision.compute == tf.float16:
            return cls(options.loss_scaling, options.dynamic_loss_scaling)
        return cls(options.loss_scaling if own_float16 else 1.0, dynamic=own_float16)

    def state(self) -> Arrays:
        """The scale and its counter, as a snapshot stores them."""
        return {_STATE_NAME: np.array([self.value, self.good_updates], np.float64)}

    def load_state(self, state: Arrays) -> None:
        """Restore a dynamic scale from a snapshot. A static one keeps the options' value."""
        if self.dynamic:
            value, good_updates = state[_STATE_NAME]
            self.value, self.good_updates = float(value), int(good_updates)

    def adjust(self, finite: bool) -> bool:
        """After an update, halve a dynamic scale if the gradient overflowed, or let it grow.

        Returns whether the scale was lowered.
        """
        if not self.dynamic:
            return False
        before = self.value
        self.good_updates += 1
        if not finite:
            self.value, self.good_updates = max(self.value / 2, _SMALLEST_SCALE), 0
        elif self.good_updates == GROWTH_INTERVAL:
            self.value, self.good_updates = min(self.value * 2, _LARGEST_SCALE), 0
        return self.value < before


def round_stochastically(x: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """One of the two float16 neighbours of float32 `x`, drawn so that the expectation is `x`.

    `key` is the seed of TensorFlow's stateless random ops: two integers.
    """
    exponent_only = tf.bitwise.bitwise_and(tf.bitcast(x, tf.int32), _FLOAT32_EXPONENT_MASK)
    power_of_two = tf.bitcast(exponent_only, tf.float32)
    spacing = tf.maximum(power_of_two * 2.0**-_FLOAT16_FRACTION_BITS, _SMALLEST_FLOAT16_STEP)
    steps = x / spacing
    below = tf.floor(steps)
    round_up = tf.raw_ops.StatelessRandomUniform(shape=x.shape, seed=key) < steps - below
    return tf.cast((below + tf.cast(round_up, tf.float32)) * spacing, tf.float16)
