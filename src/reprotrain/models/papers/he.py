"""The CIFAR-10 networks of He et al., "Deep Residual Learning" (arXiv:1512.03385), section 4.2."""

from typing import Annotated

import tensorflow as tf
from pydantic import Field

from reprotrain.models import layers
from reprotrain.models.layers import RELU, Apply, Chain, he_normal, layer_piece
from reprotrain.models.piece import Layer, Model


def resnet(
    input_shape: tuple[int, ...], classes: int, blocks: Annotated[int, Field(gt=0, le=200)] = 3
) -> Model:
    """The ResNet of 6 `blocks` + 2 layers, whose shortcuts have no parameters."""
    parts: dict[str, Layer] = {"stem": Chain(_conv_norm("stem", input_shape[-1], 16), RELU)}
    for stage, width in enumerate((16, 32, 64), 1):
        for number in range(blocks):
            name, stride = f"stage{stage}/block{number}", 2 if stage > 1 and number == 0 else 1
            first = _conv_norm(f"{name}/first", width // stride, width, stride)
            branch = Chain(first, RELU, _conv_norm(f"{name}/second", width, width))
            shortcut = Apply(_subsampled) if stride == 2 else layers.IDENTITY
            parts[name] = Chain(layers.Residual(branch, shortcut), RELU)
    parts["head"] = Chain(layers.GLOBAL_AVERAGE, layers.Dense("head", 64, classes, he_normal))
    return Model(tuple(layer_piece(*part) for part in parts.items()), can_fuse=True)


def _conv_norm(name: str, width_in: int, width: int, stride: int = 1) -> Layer:
    # With a stride, "SAME" would pad one side only, and so miss the shortcut's pixels by one.
    padded = Apply(lambda x: tf.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]) if stride > 1 else x)
    padding = "VALID" if stride > 1 else "SAME"
    conv = layers.Conv(name, width_in, width, 3, he_normal, stride=stride, padding=padding)
    return Chain(padded, conv, layers.BatchNorm(layers.Affine(name, width), epsilon=1e-5))


def _subsampled(x: tf.Tensor) -> tf.Tensor:
    """Every second pixel, with as many channels of zeros again."""
    return tf.pad(x[:, ::2, ::2], [(0, 0), (0, 0), (0, 0), (0, x.shape[-1])])
