"""Layers without variables: each declares its `weights`, and a `Call` hands it their values.

A layer is called as `layer(x, call)`, and `layer_piece` makes a piece of one:

    block = Chain(Conv("conv", 3, 16, 3, he_normal), BatchNorm(Affine("norm", 16), 1e-5), RELU)
    piece = layer_piece("block", block)

They call TensorFlow's ops directly. Keras's layers own their state, and its batch norm misses
the fused op, which is faster on a CPU and is the only one that an IPU recognises.
"""

from reprotrain.models.layers.activations import GELU, SWISH, swish
from reprotrain.models.layers.attention import (
    LINEAR,
    ScaledDense,
    attend,
    feed_forward,
    join_heads,
    split_heads,
)
from reprotrain.models.layers.core import (
    FLATTEN,
    GLOBAL_AVERAGE,
    IDENTITY,
    RELU,
    Apply,
    Bias,
    Chain,
    Concatenate,
    Conv,
    Dense,
    Dropout,
    Residual,
    average_pool,
    max_pool,
)
from reprotrain.models.layers.initialisers import (
    constant,
    glorot_uniform,
    he_normal,
    normal,
    torch_uniform,
    truncated_normal,
    uniform,
    variance_scaling,
)
from reprotrain.models.layers.norms import Affine, BatchNorm, GaussianProxy, GroupNorm, LayerNorm
from reprotrain.models.layers.recurrent import Lstm, RecurrentState, Stabiliser, scan
from reprotrain.models.piece import Layer, layer_piece, weights_of

__all__ = [
    "FLATTEN",
    "GELU",
    "GLOBAL_AVERAGE",
    "IDENTITY",
    "LINEAR",
    "RELU",
    "SWISH",
    "Affine",
    "Apply",
    "BatchNorm",
    "Bias",
    "Chain",
    "Concatenate",
    "Conv",
    "Dense",
    "Dropout",
    "GaussianProxy",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "Lstm",
    "RecurrentState",
    "Residual",
    "ScaledDense",
    "Stabiliser",
    "attend",
    "average_pool",
    "constant",
    "feed_forward",
    "glorot_uniform",
    "he_normal",
    "join_heads",
    "layer_piece",
    "max_pool",
    "normal",
    "scan",
    "split_heads",
    "swish",
    "torch_uniform",
    "truncated_normal",
    "uniform",
    "variance_scaling",
    "weights_of",
]
