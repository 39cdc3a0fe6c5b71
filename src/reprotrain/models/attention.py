"""The parts that transformers share. Tensors are (sample, token, channel)."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.hub import PretrainedTensors
from reprotrain.models.layers import IDENTITY, Apply, Chain, Dense, variance_scaling
from reprotrain.models.norms import Affine
from reprotrain.models.piece import Call, Layer

# With the variance of PyTorch's linear layers.
LINEAR = variance_scaling(1 / 3, "fan_in")
_EXPANSION = 4


class LayerNorm:
    def __init__(self, name: str, width: int, epsilon: float) -> None:
        self._affine, self._epsilon = Affine(name, width), epsilon
        self.weights = self._affine.weights

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        wide, (gamma, beta) = tf.cast(x, tf.float32), self._affine.read(call)
        centred = wide - tf.reduce_mean(wide, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        return tf.cast(centred * tf.math.rsqrt(variance + self._epsilon) * gamma + beta, x.dtype)


def feed_forward(name: str, width: int) -> Layer:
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
    return tf.reshape(tf.transpose(x, (0, 2, 1, 3)), (x.shape[0], x.shape[2], -1))


def attend(
    parts: Sequence[tf.Tensor],
    call: Call,
    bias: tf.Tensor | None = None,
    dropout: Layer = IDENTITY,
) -> tf.Tensor:
    queries, keys, values = parts
    scores = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32)
    shares = tf.nn.softmax(scores if bias is None else scores + bias)
    return dropout(tf.cast(shares, values.dtype), call) @ values


def joined_projections(theirs: PretrainedTensors, layers: Sequence[str], ours: str) -> Arrays:
    """Separate query, key and value layers, as our one."""
    parts = [theirs.dense(layer, ours) for layer in layers]
    return {name: np.concatenate([part[name] for part in parts], -1) for name in parts[0]}
