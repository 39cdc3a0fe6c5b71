"""Inception's blocks, written as nested descriptions from which the channel counts follow."""

from typing import NamedTuple

from reprotrain.models.families.cntk.conventions import conv_norm
from reprotrain.models.layers import RELU, Chain, Concatenate
from reprotrain.models.piece import Layer


class ConvUnit(NamedTuple):
    """A convolution with batch norm and ReLU: `width` output channels, and a kernel of `size`."""

    width: int
    size: int | tuple[int, int] = 1
    stride: int = 1
    padding: str = "SAME"


class Fork:
    """Branches side by side, whose outputs are concatenated."""

    def __init__(self, *paths: "Branch") -> None:
        self.paths = paths


# Steps that follow one another. A bare layer among them, such as a pool, keeps the channels.
Branch = list[ConvUnit | Fork | Layer]


def build_branch(name: str, channels: int, path: Branch) -> tuple[Layer, int]:
    """The layer that a branch describes for an input of `channels`, and its output's channels."""
    layers: list[Layer] = []
    for number, step in enumerate(path):
        if isinstance(step, ConvUnit):
            layers += [conv_norm(f"{name}/conv{number}", channels, *step), RELU]
            channels = step.width
        elif isinstance(step, Fork):
            built = [build_branch(f"{name}/path{n}", channels, p) for n, p in enumerate(step.paths)]
            layers.append(Concatenate(*(layer for layer, _ in built)))
            channels = sum(width for _, width in built)
        else:
            layers.append(step)
    return Chain(*layers), channels
