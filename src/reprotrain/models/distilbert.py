"""DistilBERT (Sanh et al., 2019): from `tokens` to a hidden state `x` for each."""

from collections.abc import Iterator

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.hub import PretrainedTensors
from reprotrain.models.attention import (
    LINEAR,
    LayerNorm,
    attend,
    feed_forward,
    join_heads,
    joined_projections,
    split_heads,
)
from reprotrain.models.layers import Chain, Dense, Dropout, normal
from reprotrain.models.piece import Call, Piece, Role, Tensors, Weight, weights_of

_POSITIONS, _EPSILON = 512, 1e-12
_PADDING_SCORE = -1e9


def pieces(vocabulary: int, width: int, heads: int, layers: int, dropout: float) -> Iterator[Piece]:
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


def pretrained(source: str, layers: int) -> Arrays:
    theirs = PretrainedTensors(source, prefix="distilbert.")
    arrays = theirs.norm("embeddings.LayerNorm", "text/embedding/norm") | {
        "text/embedding/words": theirs["embeddings.word_embeddings.weight"],
        "text/embedding/positions": theirs["embeddings.position_embeddings.weight"],
    }
    for number in range(layers):
        layer, ours = f"transformer.layer.{number}", f"text/{number}"
        projections = [f"{layer}.attention.{part}_lin" for part in "qkv"]
        arrays |= joined_projections(theirs, projections, f"{ours}/qkv")
        arrays |= theirs.dense(f"{layer}.attention.out_lin", f"{ours}/merge")
        arrays |= theirs.norm(f"{layer}.sa_layer_norm", f"{ours}/norm1")
        arrays |= theirs.dense(f"{layer}.ffn.lin1", f"{ours}/mlp/expand")
        arrays |= theirs.dense(f"{layer}.ffn.lin2", f"{ours}/mlp/reduce")
        arrays |= theirs.norm(f"{layer}.output_layer_norm", f"{ours}/norm2")
    return arrays
