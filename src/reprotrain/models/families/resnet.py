"""Graphcore's ResNets: post-activation blocks with the stride on the 3x3 convolution.

A ResNeXt is a ResNet of bottlenecks in which that convolution is wider, and grouped.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.models.family import (
    IMAGENET_RATE_EXPONENTS,
    Family,
    batch_tag,
    has_large_images,
    norm_tag,
    precision_tag,
)
from reprotrain.models.layers import (
    GLOBAL_AVERAGE,
    IDENTITY,
    RELU,
    Affine,
    Apply,
    BatchNorm,
    Chain,
    Conv,
    Dense,
    Dropout,
    GroupNorm,
    Residual,
    max_pool,
    variance_scaling,
)
from reprotrain.models.piece import Layer, Model, Role, layer_piece
from reprotrain.models.pretrained import timm_resnet
from reprotrain.recipes.datasets import LARGE_IMAGES, DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.settings import Settings

_BATCH_NORM_EPSILON, _GROUP_NORM_EPSILON = 1e-5, 1.53e-5
_BOTTLENECK_EXPANSION = 4
_WIDENET_WIDTH = 64


@dataclass(frozen=True)
class ResNetSizes:
    """The sizes that ResNets come in: the first stage's width, and each depth's blocks by stage."""

    width: int
    basic: dict[int, tuple[int, ...]]
    bottleneck: dict[int, tuple[int, ...]]


_SMALL = ResNetSizes(
    width=16,
    basic={6 * n + 2: (n, n, n) for n in (1, 2, 3, 5, 7, 18)},
    bottleneck={9 * n + 2: (n, n, n) for n in (1, 3, 4, 5, 6, 7)},
)
_LARGE = ResNetSizes(
    width=64,
    basic={10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3)},
    bottleneck={
        14: (1, 1, 1, 1),
        26: (2, 2, 2, 2),
        50: (3, 4, 6, 3),
        101: (3, 4, 23, 3),
        152: (3, 8, 36, 3),
    },
)


def sizes_for(options: Options) -> ResNetSizes:
    """The sizes for this data: ImageNet's for image files, and CIFAR's otherwise."""
    return _LARGE if options.large_images else _SMALL


def defaults(settings: Settings) -> Settings:
    """Graphcore's defaults for a ResNet, on image files or on small images."""
    if has_large_images(settings):
        optimiser = settings.get("optimiser", "SGD")
        return {
            "model_size": 18,
            "micro_batch_size": 4,
            "epochs": 100,
            "base_learning_rate_exponent": IMAGENET_RATE_EXPONENTS.get(optimiser),
            "weight_decay": 1e-4,
            "batch_norm": False,
            "group_norm": True,
            "groups": 32,
        }
    return {
        "model_size": 20,
        "micro_batch_size": 32,
        "epochs": 160,
        "base_learning_rate_exponent": -6,
        "weight_decay": 1e-6,
        "batch_norm": True,
        "group_norm": False,
        "groups": 16,
    }


def run_name(options: Options) -> str:
    """The start of a run folder's name, such as `RN20_bs32_BN_16.16`."""
    prefix = "RNX" if options.model == "resnext" else "RN"
    tags = (batch_tag(options), norm_tag(options), precision_tag(options))
    return "_".join([f"{prefix}{options.model_size}", *tags])


def build(options: Options, data: DataSummary) -> Model:
    """The ResNet whose depth is `model_size`."""
    sizes = sizes_for(options)
    bottleneck_width = sizes.width if options.model_size in sizes.bottleneck else None
    network = ResNetBuilder(options, sizes.width, bottleneck_width)
    return network.build(sizes.basic | sizes.bottleneck, data)


@dataclass(frozen=True)
class ResNetBuilder:
    """Builds a ResNet or ResNeXt from its first stage's widths, which each later stage doubles.

    Without a `bottleneck_width`, its blocks are basic ones.
    """

    options: Options
    width: int
    bottleneck_width: int | None
    convolution_groups: int = 1

    def build(self, depths: Mapping[int, tuple[int, ...]], data: DataSummary) -> Model:
        """The model of depth `model_size`. `depths` gives each depth's blocks by stage."""
        options = self.options
        if not isinstance(options.model_size, int) or options.model_size not in depths:
            raise InputError(
                f"model_size = {options.model_size!r}: {options.model} on {options.dataset} "
                f"comes in sizes {', '.join(map(str, sorted(depths)))}"
            )
        pieces = [layer_piece("b0", self._stem(data.channels + options.padding_channels))]
        channels = self.width
        for stage, count in enumerate(depths[options.model_size]):
            for index in range(count):
                name = f"b{stage + 1}/{index}"
                block = self._block(name, channels, stage, opens_stage=index == 0)
                pieces += [layer_piece(name, block), layer_piece(f"{name}/relu", RELU)]
                channels = self._output_width(stage)
        dense = Dense("fc1", channels, data.class_count)
        head = Chain(Dropout("dropout", options.dropout_rate), dense)
        pieces += [layer_piece("reduce_mean", GLOBAL_AVERAGE), layer_piece("fc1", head)]
        undecayed = {Role.NORM} if options.large_images else set()
        return Model(tuple(pieces), frozenset(undecayed), can_fuse=True)

    def _output_width(self, stage: int) -> int:
        return (self.width << stage) * (_BOTTLENECK_EXPANSION if self.bottleneck_width else 1)

    def _stem(self, channels: int) -> Layer:
        if not self.options.large_images:
            return Chain(self._conv_norm("b0/conv", channels, self.width, 3), RELU)
        pool = max_pool("SAME")
        if _is_torchvision(self.options):  # After a ReLU, padding with zeros changes no maximum.
            pool = Chain(_padding(1), max_pool("VALID"))
        return Chain(self._conv_norm("b0/conv", channels, self.width, 7, 2), RELU, pool)

    def _block(self, name: str, channels: int, stage: int, opens_stage: bool) -> Layer:
        width, stride = self._output_width(stage), 2 if opens_stage and stage else 1
        if self.bottleneck_width:
            inner = self.bottleneck_width << stage
            branch = Chain(
                self._conv_norm(f"{name}/conv1", channels, inner, 1),
                RELU,
                self._conv_norm(f"{name}/conv2", inner, inner, 3, stride, self.convolution_groups),
                RELU,
                # Without a projection, a bottleneck starts as the identity.
                self._conv_norm(f"{name}/conv3", inner, width, 1, scale=float(opens_stage)),
            )
        else:
            branch = Chain(
                self._conv_norm(f"{name}/conv1", channels, width, 3, stride),
                RELU,
                self._conv_norm(f"{name}/conv2", width, width, 3),
            )
        shortcut: Layer = IDENTITY
        projects = channels != width if _is_torchvision(self.options) else opens_stage
        if projects and (self.options.large_images or self.bottleneck_width):
            shortcut = self._conv_norm(f"{name}/shortcut", channels, width, 1, stride)
        elif stride > 1:
            shortcut = Apply(lambda x: _subsample_and_widen(x, stride, width))
        return Residual(branch, shortcut)

    def _conv_norm(
        self,
        name: str,
        channels: int,
        width: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        scale: float = 1,
    ) -> Layer:
        lecun = variance_scaling(1, "fan_in")
        conv: Layer = Conv(name, channels, width, size, lecun, stride=stride, groups=groups)
        if _is_torchvision(self.options) and min(stride, size) > 1:
            unpadded = Conv(name, channels, width, size, lecun, stride=stride, padding="VALID")
            conv = Chain(_padding(size // 2), unpadded)
        affine = Affine(f"{name}/norm", width, initial_scale=scale)
        if self.options.batch_norm:
            return Chain(conv, BatchNorm(affine, _BATCH_NORM_EPSILON))
        return Chain(conv, GroupNorm(affine, self.options.groups, _GROUP_NORM_EPSILON))


def _is_torchvision(options: Options) -> bool:
    """Whether the model is torchvision's, which pads evenly. TensorFlow pads more at the end."""
    return options.resnet_variant == "torchvision" and not options.unmet_need("resnet_variant")


def _padding(pixels: int) -> Layer:
    return Apply(lambda x: tf.pad(x, [(0, 0), (pixels, pixels), (pixels, pixels), (0, 0)]))


def _subsample_and_widen(x: tf.Tensor, stride: int, channels: int) -> tf.Tensor:
    # A 1x1 pool is x[:, ::stride, ::stride], and several times faster on a CPU.
    kept = tf.nn.avg_pool2d(x, 1, stride, "VALID")
    return tf.pad(kept, [[0, 0], [0, 0], [0, 0], [0, channels - x.shape[-1]]])


def pretrained(options: Options) -> Arrays:
    """The weights of the timm ResNet that `init_path` names, or none without one."""
    return timm_resnet.weights(options.init_path) if options.init_path else {}


def passed_on(options: Options) -> Settings:
    """The options to save with the weights of a torchvision-style ResNet, for later runs.

    They give its architecture and preprocessing, which the weights' shapes do not show.
    """
    if not _is_torchvision(options):
        return {}
    return options.model_dump(mode="json", include=set(timm_resnet.IMPLIED_OPTIONS))


def _resnext_settings(settings: Settings) -> Settings:
    """The settings, less `widenet` on image files, where the models are that wide already."""
    dropped = "widenet" if settings.get("dataset") in LARGE_IMAGES else None
    return {key: value for key, value in settings.items() if key != dropped}


def _resnext_defaults(settings: Settings) -> Settings:
    """Graphcore's defaults for a ResNeXt: ResNet's, with another size and micro-batch."""
    size, micro_batch = (14, 1) if has_large_images(settings) else (11, 8)
    own = {"model_size": size, "micro_batch_size": micro_batch, "group_dim": 4}
    return defaults(settings) | own


def _resnext(options: Options, data: DataSummary) -> Model:
    """The ResNeXt whose depth is `model_size`."""
    sizes, groups = sizes_for(options), options.convolution_groups
    width = _WIDENET_WIDTH if options.widenet else sizes.width
    network = ResNetBuilder(options, width, groups * options.group_dim, groups)
    return network.build(sizes.bottleneck, data)


RESNEXT = Family(_resnext_defaults, _resnext, run_name, _resnext_settings)
RESNET = Family(defaults, build, run_name, pretrained=pretrained, passed_on=passed_on)
