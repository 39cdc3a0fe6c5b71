"""The parts that transformers share. Tensors are (sample, token, channel)."""

import math
from collections.abc import Sequence

import tensorflow as tf

from reprotrain.models.layers.core import IDENTITY, Apply, Chain, Dense
from reprotrain.models.layers.initialisers import variance_scaling
from reprotrain.models.piece import Call, Layer

# An initialiser with the variance of PyTorch's linear layers.
LINEAR = variance_scaling(1 / 3, "fan_in")
_EXPANSION = 4


def feed_forward(name: str, width: int) -> Layer:
    """A transformer's MLP: a dense layer of four times the width, GELU, and one back to `width`."""
    return Chain(
        Dense(f"{name}/expand", width, _EXPANSION * width, LINEAR),
        Apply(lambda x: x * (0.5 + 0.5 * tf.math.erf(x * math.sqrt(0.5)))),
        Dense(f"{name}/reduce", _EXPANSION * width, width, LINEAR),
    )


def split_heads(joined: tf.Tensor, heads: int) -> list[tf.Tensor]:
    """Queries, keys and values, each (sample, head, token, channel). The queries are scaled."""
    samples, tokens, width = joined.shape
    channels = width // (3 * heads)
    parts = tf.transpose(tf.reshape(joined, (samples, tokens, 3 * heads, channels)), (0, 2, 1, 3))
    queries, keys, values = tf.split(parts, 3, axis=1)
    return [queries * channels**-0.5, keys, values]


def join_heads(x: tf.Tensor) -> tf.Tensor:
    """The heads of (sample, head, token, channel) side by side, as (sample, token, channel)."""
    return tf.reshape(tf.transpose(x, (0, 2, 1, 3)), (x.shape[0], x.shape[2], -1))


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
