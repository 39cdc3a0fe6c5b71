"""Mixed precision: which float types a run uses, and stochastic rounding to float16."""

from dataclasses import dataclass

import tensorflow as tf

from reprotrain.recipes.options import Options

_SMALLEST_FLOAT16_STEP = 2.0**-24
_FLOAT16_FRACTION_BITS = 10
_FLOAT32_EXPONENT_MASK = 0x7F800000
_NAMES = {tf.float32: "32", tf.float16: "16", tf.bfloat16: "bf16"}


@dataclass(frozen=True)
class Precision:
    """The type that activations are computed in, and the type that weights are stored in."""

    compute: tf.DType
    storage: tf.DType

    def __str__(self) -> str:
        """Both types as the `precision` option writes them, such as `16.32` or `bf16.32`."""
        return f"{_NAMES[self.compute]}.{_NAMES[self.storage]}"


FULL_PRECISION = Precision(tf.float32, tf.float32)


def choose_precision(
    options: Options, float16_is_fast: bool, bfloat16_is_fast: bool = False
) -> Precision:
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
