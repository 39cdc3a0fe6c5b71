"""Layers without variables: each declares its weights and is handed their values.

They call TensorFlow's ops directly. Keras's layers own their state, and its batch norm misses
the fused op, which is faster on a CPU and is the only one that an IPU recognises.
"""

from collections.abc import Callable

import keras
import tensorflow as tf

from reprotrain.models.piece import Call, Initialiser, Layer, Role, Weight, fold_name, weights_of


def constant(value: float) -> Initialiser:
    return lambda _: keras.initializers.Constant(value)


def variance_scaling(scale: float, mode: str) -> Initialiser:
    return lambda seed: keras.initializers.VarianceScaling(scale, mode, seed=seed)


def glorot_uniform(seed: int) -> keras.Initializer:
    return keras.initializers.GlorotUniform(seed=seed)


class Conv:
    """A convolution with `SAME` padding and no bias."""

    def __init__(
        self,
        name: str,
        channels_in: int,
        channels_out: int,
        size: int,
        stride: int,
        initialiser: Initialiser,
    ) -> None:
        shape = (size, size, channels_in, channels_out)
        self.weights = (Weight(f"{name}/kernel", shape, Role.KERNEL, initialiser),)
        self._stride = stride

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        return tf.nn.conv2d(x, call.read(self.weights[0], x.dtype), self._stride, "SAME")


class Dense:
    def __init__(self, name: str, width_in: int, width_out: int) -> None:
        self.weights = (
            Weight(f"{name}/kernel", (width_in, width_out), Role.KERNEL, glorot_uniform),
            Weight(f"{name}/bias", (width_out,), Role.BIAS, constant(0)),
        )

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        kernel, bias = (call.read(weight, x.dtype) for weight in self.weights)
        return tf.nn.bias_add(tf.matmul(x, kernel), bias)


class Dropout:
    weights = ()

    def __init__(self, name: str, rate: float) -> None:
        self._name, self._rate = name, rate

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        if call.keys is None or not self._rate:
            return x
        # One draw for each of the recipe's micro-batches, so that joining them changes no mask.
        keys = tf.unstack(fold_name(call.keys, self._name))
        shape = (x.shape[0] // len(keys), *x.shape[1:])
        noise = tf.concat(
            [tf.raw_ops.StatelessRandomUniform(shape=shape, seed=key) for key in keys], axis=0
        )
        return x * tf.cast(tf.where(noise < self._rate, 0.0, 1 / (1 - self._rate)), x.dtype)


class Apply:
    """A function of the tensor alone."""

    weights = ()

    def __init__(self, function: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self._function = function

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        return self._function(x)


class Chain:
    def __init__(self, *layers: Layer) -> None:
        self._layers = layers
        self.weights = weights_of(layers)

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        for layer in self._layers:
            x = layer(x, call)
        return x


class Residual:
    def __init__(self, branch: Layer, shortcut: Layer) -> None:
        self._branch, self._shortcut = branch, shortcut
        self.weights = weights_of((branch, shortcut))

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        return self._branch(x, call) + self._shortcut(x, call)


IDENTITY = Chain()
RELU = Apply(tf.nn.relu)
GLOBAL_AVERAGE = Apply(lambda x: tf.cast(tf.reduce_mean(tf.cast(x, tf.float32), [1, 2]), x.dtype))
