"""The parts that transformers share. Tensors are (sample, token, channel)."""

import math
from collections.abc import Sequence

import tensorflow as tf

from reprotrain.models.layers.core import IDENTITY, Apply, Chain, Dense
from reprotrain.models.layers.initialisers import constant, variance_scaling
from reprotrain.models.piece import Call, Layer, Role, Weight

# An initialiser with the variance of PyTorch's linear layers.
LINEAR = variance_scaling(1 / 3, "fan_in")
_EXPANSION = 4


class ScaledDense:
    """A dense layer on rows, with a learnt factor on each output: LayerScale (Touvron et al.).

    The factor goes into the kernel, so that a residual sum can still be fused with the product.
    """

    def __init__(self, dense: Dense, name: str) -> None:
        scale = Weight(f"{name}/scale", dense.weights[0].shape[1:], Role.NORM, constant(1))
        self.weights = (*dense.weights, scale)

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        kernel, bias, scale = map(call.read, self.weights)
        return tf.nn.bias_add(x @ tf.cast(kernel * scale, x.dtype), tf.cast(bias * scale, x.dtype))


def feed_forward(name: str, width: int, hidden: int | None = None, scaled: bool = False) -> Layer:
    """A transformer's MLP: two dense layers with GELU between, on `hidden` or 4 x `width`."""
    hidden = hidden or _EXPANSION * width
    reduce = Dense(f"{name}/reduce", hidden, width, LINEAR)
    return Chain(
        Dense(f"{name}/expand", width, hidden, LINEAR),
        # In this form, oneDNN fuses it with the product before it.
        Apply(lambda x: 0.5 * x * (1 + tf.math.erf(x * math.sqrt(0.5)))),
        ScaledDense(reduce, name) if scaled else reduce,
    )


def split_heads(joined: tf.Tensor, heads: int) -> list[tf.Tensor]:
    """Queries, keys and values, each (sample, head, token, channel). The queries are scaled."""
    _, tokens, width = joined.shape
    channels = width // (3 * heads)
    parts = tf.transpose(tf.reshape(joined, (-1, tokens, 3 * heads, channels)), (0, 2, 1, 3))
    queries, keys, values = tf.split(parts, 3, axis=1)
    return [queries * channels**-0.5, keys, values]


def join_heads(x: tf.Tensor) -> tf.Tensor:
    """The heads of (sample, head, token, channel) side by side, as (sample, token, channel)."""
    return tf.reshape(tf.transpose(x, (0, 2, 1, 3)), (-1, x.shape[2], x.shape[1] * x.shape[3]))


def attend(
    parts: Sequence[tf.Tensor],
    call: Call,
    bias: tf.Tensor | None = None,
    dropout: Layer = IDENTITY,
) -> tf.Tensor:
    """Dot-product attention of the queries, keys and values that `split_heads` returns.

    `bias` is added to the scores before the softmax, and `dropout` acts on its result.
    """
    queries, keys, values = parts
    scores = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32)
    probabilities = tf.nn.softmax(scores if bias is None else scores + bias)
    return dropout(tf.cast(probabilities, values.dtype), call) @ values
