"""DistilBERT (Sanh et al., 2019): from `tokens` to a hidden state `x` for each.

The tensor `attended` is the attention mask: 1 for a token, and 0 for padding.
"""

from collections.abc import Iterator

import tensorflow as tf

from reprotrain.models.layers import (
    LINEAR,
    Chain,
    Dense,
    Dropout,
    LayerNorm,
    attend,
    feed_forward,
    join_heads,
    normal,
    split_heads,
)
from reprotrain.models.piece import Call, Piece, Role, Tensors, Weight, weights_of

_POSITIONS, _EPSILON = 512, 1e-12
_PADDING_SCORE = -1e9


def pieces(vocabulary: int, width: int, heads: int, layers: int, dropout: float) -> Iterator[Piece]:
    """The text encoder's pieces: the embedding, and one for each transformer layer."""
    yield _embedding(vocabulary, width, dropout)
    for number in range(layers):
        yield _layer(f"text/{number}", width, heads, dropout)


def _embedding(vocabulary: int, width: int, dropout: float) -> Piece:
    words, positions = (
        Weight(f"text/embedding/{name}", (rows, width), Role.KERNEL, normal(0.02))
        for name, rows in (("words", vocabulary), ("positions", _POSITIONS))
    )
    finish = Chain(LayerNorm("text/embedding/norm", width, _EPSILON), Dropout("dropout", dropout))

    def compute(tensors: Tensors, call: Call) -> Tensors:
        tokens, dtype = tensors["tokens"], tensors["attended"].dtype
        x = tf.gather(call.read(words, dtype), tokens)
        return tensors | {"x": finish(x + call.read(positions, dtype)[: tokens.shape[1]], call)}

    return Piece("text/embedding", (words, positions, *finish.weights), compute)


def _layer(name: str, width: int, heads: int, dropout: float) -> Piece:
    project = Dense(f"{name}/qkv", width, 3 * width, LINEAR)
    merge = Dense(f"{name}/merge", width, width, LINEAR)
    mlp = Chain(feed_forward(f"{name}/mlp", width), Dropout("mlp", dropout))
    first_norm, second_norm = (LayerNorm(f"{name}/norm{n}", width, _EPSILON) for n in (1, 2))

    def compute(tensors: Tensors, call: Call) -> Tensors:
        x, attended = tensors["x"], tf.cast(tensors["attended"], tf.float32)
        bias = (1 - attended[:, tf.newaxis, tf.newaxis]) * _PADDING_SCORE
        mixed = attend(split_heads(project(x, call), heads), call, bias, Dropout("shares", dropout))
        x = first_norm(x + merge(join_heads(mixed), call), call)
        return tensors | {"x": second_norm(x + mlp(x, call), call)}

    return Piece(name, weights_of((project, merge, first_norm, mlp, second_norm)), compute)
