"""Two test problems of DeepOBS (Schneider, Balles and Hennig, arXiv:1903.05499).

A pool stands before its ReLU here. That gives the same values and gradients, on fewer pixels.
"""

import math

from reprotrain.models import layers
from reprotrain.models.layers import FLATTEN, RELU, Bias, Chain, Conv, Dense, layer_piece
from reprotrain.models.piece import Layer, Model, Role


def two_conv_two_dense(input_shape: tuple[int, ...], classes: int) -> Model:
    """The network `2c2d`."""
    *sides, channels = input_shape
    start, pool = layers.truncated_normal(0.05), layers.max_pool("SAME", size=2)

    def conv(name: str, width_in: int, width: int) -> Layer:
        return Chain(Conv(name, width_in, width, 5, start), pool, Bias(name, width, 0.05), RELU)

    features = 64 * math.prod(math.ceil(side / 4) for side in sides)
    parts = {
        "conv1": conv("conv1", channels, 32),
        "conv2": conv("conv2", 32, 64),
        "dense1": Chain(FLATTEN, Dense("dense1", features, 1024, start, bias=0.05), RELU),
        "dense2": Dense("dense2", 1024, classes, start, bias=0.05),
    }
    return Model(tuple(layer_piece(*part) for part in parts.items()), can_fuse=True)


def three_conv_three_dense(input_shape: tuple[int, ...], classes: int) -> Model:
    """The network `3c3d`, whose biases are not decayed."""
    *sides, channels = input_shape
    glorot_normal, pool = layers.variance_scaling(1, "fan_avg"), layers.max_pool("SAME")

    def conv(name: str, width_in: int, width: int, size: int, padding: str) -> Layer:
        kernel = Conv(name, width_in, width, size, glorot_normal, padding=padding)
        return Chain(kernel, pool, Bias(name, width), RELU)

    features = 128 * math.prod(math.ceil((math.ceil(side / 2) - 4) / 4) for side in sides)
    parts = {
        "conv1": conv("conv1", channels, 64, 5, "VALID"),
        "conv2": conv("conv2", 64, 96, 3, "VALID"),
        "conv3": conv("conv3", 96, 128, 3, "SAME"),
        "dense1": Chain(FLATTEN, Dense("dense1", features, 512), RELU),
        "dense2": Chain(Dense("dense2", 512, 256), RELU),
        "dense3": Dense("dense3", 256, classes),
    }
    pieces = tuple(layer_piece(*part) for part in parts.items())
    return Model(pieces, undecayed=frozenset({Role.BIAS}), can_fuse=True)
