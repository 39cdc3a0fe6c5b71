"""CNTK's plain networks, ConvNet, VGG and AlexNet: convolutions, and then three dense layers."""

import math
from typing import NamedTuple

import tensorflow as tf

from reprotrain.models.families.cntk import conventions
from reprotrain.models.family import Family, with_fixed_norms
from reprotrain.models.layers import (
    FLATTEN,
    IDENTITY,
    RELU,
    Apply,
    Bias,
    Chain,
    Conv,
    Dense,
    Dropout,
    glorot_uniform,
    max_pool,
    normal,
)
from reprotrain.models.piece import Initialiser, Layer, Model, Piece, layer_piece
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.settings import Settings

_CONVNET_WIDTH = 64
_VGG_WIDTHS = (64, 128, 256, 512, 512)
_VGG_DEPTHS = {16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def _convnet_defaults(settings: Settings) -> Settings:
    """The settings of CNTK's ConvNet script."""
    return conventions.defaults(
        settings,
        batch_norm=False,
        micro_batch_size=64,
        epochs=80,
        pixel_scale=1 / 256,
        dropout_rate=0.5,
        weight_decay=0.002,
        learning_rates=(0.1, 0.03, 0.01, 0.003, 0.001),
        learning_rate_epochs=(20, 40, 60, 70),
        learning_rate_samples=64,
        momentum_time_constants=() if "momentum" in settings else (0, 600, 1200),
        momentum_epochs=(20, 40),
    )


def _convnet(options: Options, data: DataSummary) -> Model:
    """The ConvNet for CIFAR-10, with four convolutions, for images of any size."""
    conventions.check_size(options, 1)
    pieces: list[Piece] = []
    for number in range(1, 5):
        name, channels = f"conv{number}", _CONVNET_WIDTH if pieces else data.channels
        pool = IDENTITY if number % 2 else _POOL
        pieces.append(layer_piece(name, _conv_relu(name, channels, _CONVNET_WIDTH, pool)))
    positions = math.prod(math.ceil(side / 4) for side in conventions.input_sides(options, data, 1))
    head = _dense_head(options, (positions * _CONVNET_WIDTH, 256, 128, data.class_count))
    return conventions.model([*pieces, *head])


def _vgg_defaults(settings: Settings) -> Settings:
    """The settings of CNTK's VGG scripts."""
    return conventions.defaults(
        settings,
        batch_norm=False,
        model_size=16,
        micro_batch_size=128,
        epochs=80,
        dropout_rate=0.5,
        weight_decay=5e-4,
        unit_gain=False,
        learning_rates=(1e-2, 1e-3, 1e-4, 1e-5, 1e-6),
        learning_rate_epochs=(20, 40, 60, 70),
    ) | conventions.for_files(settings, crop_range=(0.4375, 0.875), validation_crop_share=0.5833333)


def _vgg(options: Options, data: DataSummary) -> Model:
    """VGG16 or VGG19, without batch norm, by `model_size`."""
    depths = _VGG_DEPTHS[conventions.check_size(options, *_VGG_DEPTHS)]
    pieces, channels, shrinkage = [], data.channels, 2 ** len(depths)
    for group, (width, depth) in enumerate(zip(_VGG_WIDTHS, depths, strict=True), 1):
        for number in range(1, depth + 1):
            name = f"conv{group}_{number}"
            pool = max_pool("VALID", size=2) if number == depth else IDENTITY
            pieces.append(layer_piece(name, _conv_relu(name, channels, width, pool)))
            channels = width
    positions = math.prod(n // shrinkage for n in conventions.input_sides(options, data, shrinkage))
    head = _dense_head(options, (positions * channels, 4096, 4096, data.class_count))
    return conventions.model([*pieces, *head])


def _normalise_response(x: tf.Tensor) -> tf.Tensor:
    # CNTK divides its alpha of 1e-4 by the five channels in the window.
    return tf.nn.local_response_normalization(x, depth_radius=2, bias=1, alpha=2e-5, beta=0.75)


class _ConvStep(NamedTuple):
    """A convolution's channels, kernel size and initial bias. `then` follows its ReLU."""

    width: int
    size: int
    bias: float
    then: tuple[Layer, ...] = ()
    stride: int = 1
    padding: str = "SAME"


_POOL = max_pool("SAME")
_NORMALISE_AND_POOL = (Apply(_normalise_response), _POOL)
_ALEXNET_STEPS = (
    _ConvStep(96, 11, 0, _NORMALISE_AND_POOL, stride=4, padding="VALID"),
    _ConvStep(192, 5, 0.1, _NORMALISE_AND_POOL),
    _ConvStep(384, 3, 0),
    _ConvStep(384, 3, 0.1),
    _ConvStep(256, 3, 0.1, (_POOL,)),
)


def _alexnet_defaults(settings: Settings) -> Settings:
    """The settings of CNTK's AlexNet script."""
    return conventions.defaults(
        settings,
        batch_norm=False,
        micro_batch_size=256,
        epochs=112,
        dropout_rate=0.5,
        weight_decay=5e-4,
        unit_gain=False,
        learning_rates=(0.01,),
        lr_decay_rate=0.1,
        lr_decay_epochs=25,
    ) | conventions.for_files(
        settings,
        image_size=227,
        pixel_mean=(114,),
        crop_range=(227 / 256,) * 2,
        validation_crop_share=227 / 256,
    )


def _alexnet(options: Options, data: DataSummary) -> Model:
    """AlexNet: no channel groups, 192 channels in its second layer, and padded pools."""
    conventions.check_size(options, 1)
    pieces, channels, first = [], data.channels, _ALEXNET_STEPS[0]
    for number, (width, size, bias, then, stride, padding) in enumerate(_ALEXNET_STEPS, 1):
        name = f"conv{number}"
        conv = Conv(name, channels, width, size, normal(0.01), stride=stride, padding=padding)
        pieces.append(layer_piece(name, Chain(conv, Bias(name, width, bias), RELU, *then)))
        channels = width
    sides = conventions.input_sides(options, data, least=first.size)
    positions = math.prod(math.ceil(((n - first.size) // first.stride + 1) / 8) for n in sides)
    widths = (positions * channels, 4096, 4096, data.class_count)
    head = _dense_head(options, widths, normal(0.005), normal(0.01), hidden_bias=0.1)
    return conventions.model([*pieces, *head])


def _conv_relu(name: str, channels: int, width: int, pool: Layer) -> Layer:
    """A 3x3 convolution from `channels` to `width` channels, with a bias and a ReLU.

    A max `pool` stands before the ReLU. That gives the same values and gradients, on fewer pixels.
    """
    return Chain(Conv(name, channels, width, 3, glorot_uniform), Bias(name, width), pool, RELU)


def _dense_head(
    options: Options,
    widths: tuple[int, ...],
    hidden: Initialiser = glorot_uniform,
    last: Initialiser = glorot_uniform,
    hidden_bias: float = 0,
) -> list[Piece]:
    """The pieces that flatten an image and take it through dense layers of these `widths`.

    The first width is that of the flattened image, and the last that of the logits.
    """
    pieces = [layer_piece("flatten", FLATTEN)]
    for number in range(1, len(widths) - 1):
        dense = Dense(f"fc{number}", widths[number - 1], widths[number], hidden, hidden_bias)
        dropout = Dropout("dropout", options.dropout_rate)
        pieces.append(layer_piece(f"fc{number}", Chain(dense, RELU, dropout)))
    return [*pieces, layer_piece("logits", Dense("logits", widths[-2], widths[-1], last))]


CONVNET = Family(_convnet_defaults, _convnet, conventions.run_name, with_fixed_norms)
VGG = Family(_vgg_defaults, _vgg, conventions.run_name, with_fixed_norms)
ALEXNET = Family(_alexnet_defaults, _alexnet, conventions.run_name, with_fixed_norms)
