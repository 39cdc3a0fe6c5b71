"""Convolutions, dense layers, dropout, pooling, and the layers that combine other layers."""

import math
from collections.abc import Callable

import tensorflow as tf

from reprotrain.base.errors import InputError
from reprotrain.base.machine.startup import uses_onednn
from reprotrain.models.layers.initialisers import constant, glorot_uniform
from reprotrain.models.piece import Call, Initialiser, Layer, Role, Weight, fold_name, weights_of

_VECTOR_WIDTH = 8


class Conv:
    """A 2D convolution with no bias, on (sample, row, column, channel).

    With `groups`, each group is a run of consecutive channels.
    """

    def __init__(
        self,
        name: str,
        channels_in: int,
        channels_out: int,
        size: int | tuple[int, int],
        initialiser: Initialiser,
        *,
        stride: int = 1,
        groups: int = 1,
        padding: str = "SAME",
    ) -> None:
        if channels_in % groups or channels_out % groups:
            raise InputError(
                f"{name} has {channels_in} channels, which {groups} convolution groups do not "
                "divide; choose another group_dim"
            )
        sides = (size, size) if isinstance(size, int) else size
        shape = (*sides, channels_in // groups, channels_out)
        self.weights = (Weight(f"{name}/kernel", shape, Role.KERNEL, initialiser),)
        self._stride, self._groups, self._padding = stride, groups, padding

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        kernel = call.read(self.weights[0], x.dtype)
        return with_padded_batch(
            lambda x: self._convolve(x, kernel, call.plain), x, plain=call.plain
        )

    def _convolve(self, x: tf.Tensor, kernel: tf.Tensor, plain: bool) -> tf.Tensor:
        stride, groups, padding = self._stride, self._groups, self._padding
        if 1 < groups == x.shape[-1] == kernel.shape[-1]:
            depthwise = tf.reshape(kernel, (*kernel.shape[:2], groups, 1))
            return tf.nn.depthwise_conv2d(x, depthwise, (1, stride, stride, 1), padding)
        if plain:
            return tf.nn.conv2d(x, kernel, stride, padding)
        if padding == "SAME" and x.shape[1:3] == (1, 1):
            # Only the middle of the kernel meets a pixel.
            row, column = ((size - 1) // 2 for size in kernel.shape[:2])
            kernel = kernel[row : row + 1, column : column + 1]
        pixels = x.shape[:-1].num_elements() or 0
        if kernel.shape[:2] == (1, 1) and groups == stride == 1 and pixels <= tf.int32.max:
            # A matrix product needs no reordered copy of the kernel.
            rows = tf.matmul(tf.reshape(x, (-1, x.shape[-1])), tf.squeeze(kernel, (0, 1)))
            return tf.reshape(rows, (-1, *x.shape[1:-1], rows.shape[-1]))
        if padding == "SAME" and (x.shape[1] < kernel.shape[0] or x.shape[2] < kernel.shape[1]):
            # oneDNN has only a very slow gradient for a kernel that is larger than its input.
            x, padding = _padded_as_same(x, kernel.shape[:2], stride), "VALID"
        if groups == 1 or (x.dtype == tf.float32 and uses_onednn()):
            return tf.nn.conv2d(x, _with_wide_groups(kernel, groups), stride, padding)
        # TensorFlow's own CPU kernels have no gradient for groups.
        parts = zip(tf.split(x, groups, -1), tf.split(kernel, groups, -1), strict=True)
        return tf.concat([tf.nn.conv2d(*part, stride, padding) for part in parts], -1)


def _with_wide_groups(kernel: tf.Tensor, groups: int) -> tf.Tensor:
    """The same convolution's kernel, with narrow groups joined by zeros to fill a CPU's vector."""
    *sides, channels, width = kernel.shape
    joined = math.gcd(groups, max(_VECTOR_WIDTH // channels, 1))
    if joined == 1:
        return kernel
    own = tf.one_hot(
        tf.range(width) // (width // groups) % joined, joined, axis=0, dtype=kernel.dtype
    )
    return tf.reshape(kernel[:, :, tf.newaxis] * own[:, tf.newaxis], (*sides, -1, width))


def with_padded_batch(
    convolve: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor, plain: bool
) -> tf.Tensor:
    """The result of `convolve(x)`, where a batch of one sample is padded to two meanwhile.

    A lone sample would get oneDNN's reference code, which is hundreds of times slower. `plain` says
    that the graph is not for this CPU's kernels, so nothing is padded.
    """
    if x.shape[0] == 1 and not plain and x.dtype != tf.float16 and uses_onednn():
        return convolve(tf.pad(x, [(0, 1), (0, 0), (0, 0), (0, 0)]))[:1]
    return convolve(x)


def _padded_as_same(x: tf.Tensor, sizes: tf.TensorShape, stride: int) -> tf.Tensor:
    pairs = zip(sizes, x.shape[1:3], strict=True)
    totals = (max(size - 1 - (side - 1) % stride, 0) for size, side in pairs)
    return tf.pad(x, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)])


class Bias:
    """A learnt offset for each channel."""

    def __init__(self, name: str, width: int, initial: float = 0) -> None:
        self.weights = (Weight(f"{name}/bias", (width,), Role.BIAS, constant(initial)),)

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        return tf.nn.bias_add(x, call.read(self.weights[0], x.dtype))


class Dense:
    """A fully connected layer on the last axis. `bias` is the bias's first value, or None."""

    def __init__(
        self,
        name: str,
        width_in: int,
        width_out: int,
        initialiser: Initialiser = glorot_uniform,
        bias: float | None = 0,
    ) -> None:
        kernel = Weight(f"{name}/kernel", (width_in, width_out), Role.KERNEL, initialiser)
        self.weights = (kernel, *(() if bias is None else Bias(name, width_out, bias).weights))

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        kernel, *bias = (call.read(weight, x.dtype) for weight in self.weights)
        if x.shape.rank == 2:
            return tf.nn.bias_add(tf.matmul(x, kernel), *bias) if bias else tf.matmul(x, kernel)
        # A batch of products would make a kernel gradient for each sample.
        rows = self(tf.reshape(x, (-1, x.shape[-1])), call)
        return tf.reshape(rows, (-1, *x.shape[1:-1], rows.shape[-1]))


class Dropout:
    """Dropout of single values or, for stochastic depth, of whole samples.

    Dropout layers within one piece need different names, from which their masks derive.
    """

    weights = ()

    def __init__(self, name: str, rate: float, *, whole_samples: bool = False) -> None:
        self._name, self._rate, self._whole_samples = name, rate, whole_samples

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        if call.keys is None or not self._rate:
            return x
        # One draw for each of the recipe's micro-batches, so that joining them changes no mask.
        keys = tf.unstack(fold_name(call.keys, self._name))
        shape = (x.shape[0] // len(keys), *(1 if self._whole_samples else n for n in x.shape[1:]))
        noise = tf.concat(
            [tf.raw_ops.StatelessRandomUniform(shape=shape, seed=key) for key in keys], axis=0
        )
        return x * tf.cast(tf.where(noise < self._rate, 0.0, 1 / (1 - self._rate)), x.dtype)


class Apply:
    """A layer without weights, which applies a function to the tensor."""

    weights = ()

    def __init__(self, function: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self._function = function

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        return self._function(x)


class Chain:
    """Layers applied one after another."""

    def __init__(self, *layers: Layer) -> None:
        self._layers = layers
        self.weights = weights_of(layers)

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        for layer in self._layers:
            x = layer(x, call)
        return x


class Residual:
    """The sum of a branch and a shortcut, which both get the same input."""

    def __init__(self, branch: Layer, shortcut: Layer) -> None:
        self._branch, self._shortcut = branch, shortcut
        self.weights = weights_of((branch, shortcut))

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        return self._branch(x, call) + self._shortcut(x, call)


class Concatenate:
    """Branches that get the same input, with their outputs joined along the channels."""

    def __init__(self, *branches: Layer) -> None:
        self._branches = branches
        self.weights = weights_of(branches)

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        return tf.concat([branch(x, call) for branch in self._branches], -1)


def max_pool(padding: str, size: int = 3, stride: int = 2) -> Layer:
    """A 2D max pooling layer, whose `padding` is "SAME" or "VALID"."""
    return Apply(lambda x: tf.nn.max_pool2d(x, size, stride, padding))


def average_pool(padding: str, size: int = 3, stride: int = 2) -> Layer:
    """A 2D average pooling layer, whose `padding` is "SAME" or "VALID"."""
    return Apply(lambda x: tf.nn.avg_pool2d(x, size, stride, padding))


IDENTITY = Chain()
RELU = Apply(tf.nn.relu)
FLATTEN = Apply(lambda x: tf.reshape(x, (-1, x.shape[1:].num_elements())))
GLOBAL_AVERAGE = Apply(lambda x: tf.cast(tf.reduce_mean(tf.cast(x, tf.float32), [1, 2]), x.dtype))
