"""Inception's blocks, written as nested descriptions from which the channel counts follow."""

from typing import NamedTuple

from reprotrain.models.cntk import conv_norm
from reprotrain.models.layers import RELU, Chain, Concatenate
from reprotrain.models.piece import Layer


class Unit(NamedTuple):
    """A convolution with batch norm and ReLU."""

    width: int
    size: int | tuple[int, int] = 1
    stride: int = 1
    padding: str = "SAME"


class Fork:
    """Paths side by side, whose outputs are concatenated."""

    def __init__(self, *paths: "Path") -> None:
        self.paths = paths


# A bare layer, such as a pool, keeps the channels.
Path = list[Unit | Fork | Layer]


def assemble(name: str, channels: int, path: Path) -> tuple[Layer, int]:
    """The layer, and the channels of its output."""
    layers: list[Layer] = []
    for number, step in enumerate(path):
        if isinstance(step, Unit):
            layers += [conv_norm(f"{name}/conv{number}", channels, *step), RELU]
            channels = step.width
        elif isinstance(step, Fork):
            built = [assemble(f"{name}/path{n}", channels, p) for n, p in enumerate(step.paths)]
            layers.append(Concatenate(*(layer for layer, _ in built)))
            channels = sum(width for _, width in built)
        else:
            layers.append(step)
    return Chain(*layers), channels
