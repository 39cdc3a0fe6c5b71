"""The space-time transformer of Frozen in Time: from clips `x` to their summary token `x`.

The summary token is ViT's class token. In weights' names, "places" and "times" are the spatial and
the temporal position embeddings, and "merge" is the output projection of attention.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from reprotrain.models.families.vit import SMALL, class_token_norm, patch_count, patch_projection
from reprotrain.models.layers import (
    LINEAR,
    Chain,
    Dense,
    LayerNorm,
    attend,
    constant,
    feed_forward,
    join_heads,
    split_heads,
)
from reprotrain.models.piece import Call, Piece, Role, Weight, layer_piece, weights_of
from reprotrain.recipes.options import Options

TEMPORAL_TABLE = "video/embedding/times"
_EPSILON = 1e-6


def pieces(options: Options, width: int, heads: int, blocks: int) -> Iterator[Piece]:
    """The video encoder's pieces: the patch embedding, its blocks, and the summary token's norm."""
    patches = patch_count(options.patch_size, options.image_size, options.image_size)
    yield layer_piece("video/embedding", _Embedding(options, width, patches))
    for name in (f"video/{number}" for number in range(blocks)):
        yield layer_piece(name, _Block(name, width, heads, patches, options.time_init == "zeros"))
    yield layer_piece("video/norm", class_token_norm("video/norm", width, _EPSILON))


class _Embedding:
    """A clip as tokens: a summary (class) token, and then the patches frame by frame."""

    def __init__(self, options: Options, width: int, patches: int) -> None:
        name = "video/embedding"
        self._patches = patch_projection(name, 3, width, options.patch_size)
        self._tables = (
            Weight(f"{name}/summary", (1, width), Role.KERNEL, SMALL),
            Weight(f"{name}/places", (1 + patches, width), Role.KERNEL, SMALL),
            Weight(TEMPORAL_TABLE, (options.max_frames, width), Role.KERNEL, constant(0)),
        )
        self.weights = (*self._patches.weights, *self._tables)

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        summary, places, times = (call.read(table, x.dtype) for table in self._tables)
        (samples, frames, *image), width = x.shape, summary.shape[1]
        patches = self._patches(tf.reshape(x, (-1, *image)), call)
        patches = tf.reshape(patches, (samples, frames, -1, width))
        patches += places[1:] + times[:frames, tf.newaxis]
        first = tf.tile((summary + places[:1])[tf.newaxis], (samples, 1, 1))
        return tf.concat([first, tf.reshape(patches, (samples, -1, width))], 1)


class _DividedAttention:
    """Attention over space or, with `over_time`, over time.

    The summary token attends to every token. A patch attends to the summary, and to the patches of
    its own frame or, over time, to those at its position in every frame.
    """

    def __init__(
        self, name: str, width: int, heads: int, patches: int, over_time: bool, zeros: bool = False
    ) -> None:
        self._heads, self._patches, self._over_time = heads, patches, over_time
        self._norm = LayerNorm(f"{name}/norm", width, _EPSILON)
        self._project = Dense(f"{name}/qkv", width, 3 * width, constant(0) if zeros else LINEAR)
        self._merge = Dense(f"{name}/merge", width, width, constant(1) if zeros else LINEAR)
        self.weights = weights_of((self._norm, self._project, self._merge))

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        parts = split_heads(self._project(self._norm(x, call), call), self._heads)
        samples, heads, tokens, channels = parts[0].shape
        firsts, rests = zip(*(tf.split(part, [1, tokens - 1], 2) for part in parts), strict=True)
        summary = attend([firsts[0], *parts[1:]], call)
        by_frame = (samples * heads, -1, self._patches, channels)
        queries, *keys_and_values = (self._swapped(tf.reshape(rest, by_frame)) for rest in rests)
        for number, first in enumerate(firsts[1:]):
            copies = tf.tile(tf.reshape(first, (-1, 1, 1, channels)), (1, queries.shape[1], 1, 1))
            keys_and_values[number] = tf.concat([copies, keys_and_values[number]], 2)
        patches = tf.reshape(
            self._swapped(attend([queries, *keys_and_values], call)), rests[0].shape
        )
        return self._merge(join_heads(tf.concat([summary, patches], 2)), call)

    def _swapped(self, x: tf.Tensor) -> tf.Tensor:
        """For attention over time, `x` with its axes of frames and of patches exchanged."""
        return tf.transpose(x, (0, 2, 1, 3)) if self._over_time else x


class _Block:
    """Attention over time, attention over space and an MLP. `zeros` starts time's at zero."""

    def __init__(self, name: str, width: int, heads: int, patches: int, zeros: bool) -> None:
        self._time = _DividedAttention(f"{name}/time", width, heads, patches, True, zeros)
        self._space = _DividedAttention(f"{name}/space", width, heads, patches, False)
        norm = LayerNorm(f"{name}/mlp/norm", width, _EPSILON)
        self._mlp = Chain(norm, feed_forward(f"{name}/mlp", width))
        self.weights = weights_of((self._time, self._space, self._mlp))

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        # The second residual is the block's input too, unlike in TimeSformer.
        x += self._space(x + self._time(x, call), call)
        return x + self._mlp(x, call)


def inflated(table: NDArray[Any], rows: int, method: str) -> NDArray[Any]:
    """A table of temporal position embeddings, cut or extended to `rows` frames.

    Its `method` is a value of the option `load_temporal_fix`.
    """
    held = len(table)
    if held >= rows:
        return table[:rows]
    if method == "zeros":
        return np.pad(table, [(0, rows - held), (0, 0)])
    if method == "interp":
        return table[np.arange(rows) * held // rows]
    times = (np.arange(rows) + 0.5) * held / rows - 0.5
    return np.stack([np.interp(times, np.arange(held), column) for column in table.T], 1)
