"""The network of Caffe's example `cifar10_quick`."""

import math

from reprotrain.models import layers
from reprotrain.models.layers import FLATTEN, RELU, Chain, Dense, layer_piece, normal
from reprotrain.models.piece import Layer, Model


def cifar10_quick(input_shape: tuple[int, ...], classes: int) -> Model:
    """Three convolutions with pools, and two dense layers with no activation between them."""
    *sides, channels = input_shape

    def conv(name: str, width_in: int, width: int, deviation: float) -> Layer:
        kernel = layers.Conv(name, width_in, width, 5, normal(deviation))
        return Chain(kernel, layers.Bias(name, width))

    # On even sides, "SAME" pools start at pixel 0 and leave out what lies beyond, as Caffe's do.
    largest, mean = layers.max_pool("SAME"), layers.average_pool("SAME")
    features = 64 * math.prod(math.ceil(side / 8) for side in sides)
    parts: dict[str, Layer] = {
        "conv1": Chain(conv("conv1", channels, 32, 1e-4), largest, RELU),
        "conv2": Chain(conv("conv2", 32, 32, 0.01), RELU, mean),
        "conv3": Chain(conv("conv3", 32, 64, 0.01), RELU, mean),
        "ip1": Chain(FLATTEN, Dense("ip1", features, 64, normal(0.1))),
        "ip2": Dense("ip2", 64, classes, normal(0.1)),
    }
    return Model(tuple(layer_piece(*part) for part in parts.items()), can_fuse=True)
