"""Graphcore's ResNets: post-activation blocks with the stride on the 3x3 convolution."""

from dataclasses import dataclass

import tensorflow as tf

from reprotrain.errors import InputError
from reprotrain.models.layers import (
    GLOBAL_AVERAGE,
    IDENTITY,
    RELU,
    Apply,
    Chain,
    Conv,
    Dense,
    Dropout,
    Residual,
    variance_scaling,
)
from reprotrain.models.norms import BatchNorm, GroupNorm
from reprotrain.models.piece import Layer, Model, Role, layer_piece
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import DataSummary
from reprotrain.recipes.settings import Settings

_BATCH_NORM_EPSILON, _GROUP_NORM_EPSILON = 1e-5, 1.53e-5
_BOTTLENECK_EXPANSION = 4


@dataclass(frozen=True)
class _Sizes:
    """Blocks in each stage, by depth."""

    widths: tuple[int, ...]
    basic: dict[int, tuple[int, ...]]
    bottleneck: dict[int, tuple[int, ...]]


_SMALL = _Sizes(
    widths=(16, 32, 64),
    basic={6 * n + 2: (n, n, n) for n in (1, 2, 3, 5, 7, 18)},
    bottleneck={9 * n + 2: (n, n, n) for n in (1, 3, 4, 5, 6, 7)},
)
_IMAGENET = _Sizes(
    widths=(64, 128, 256, 512),
    basic={10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3)},
    bottleneck={
        14: (1, 1, 1, 1),
        26: (2, 2, 2, 2),
        50: (3, 4, 6, 3),
        101: (3, 4, 23, 3),
        152: (3, 8, 36, 3),
    },
)


def defaults(settings: Settings) -> Settings:
    if settings["dataset"] == "imagenet":
        exponents = {"SGD": -8, "momentum": -11}
        return {
            "model_size": 18,
            "micro_batch_size": 4,
            "epochs": 100,
            "base_learning_rate_exponent": exponents.get(settings.get("optimiser", "SGD")),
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
    batch = f"bs{options.micro_batch_size}"
    if options.replicas > 1:
        batch += f"x{options.replicas}r"
    if options.pipeline or options.gradient_accumulation_count > 1:
        batch += f"x{options.gradient_accumulation_count}{'p' if options.pipeline else 'a'}"
    norm = "BN" if options.batch_norm else f"GN{options.groups}"
    rounding = "" if options.stochastic_rounding else "_noSR"
    return f"RN{options.model_size}_{batch}_{norm}_{options.precision}{rounding}"


def build(options: Options, data: DataSummary) -> Model:
    imagenet = options.dataset == "imagenet"
    sizes = _IMAGENET if imagenet else _SMALL
    depths = sizes.basic | sizes.bottleneck
    if not isinstance(options.model_size, int) or options.model_size not in depths:
        raise InputError(
            f"model_size = {options.model_size!r}: ResNet on {options.dataset} comes in sizes "
            + ", ".join(map(str, sorted(depths)))
        )
    blocks = _Blocks(options, imagenet, bottleneck=options.model_size in sizes.bottleneck)
    channels = sizes.widths[0]
    pieces = [layer_piece("b0", blocks.stem(data.image_shape[2], channels))]
    stages = zip(sizes.widths, depths[options.model_size], strict=True)
    for stage, (width, count) in enumerate(stages, start=1):
        for index in range(count):
            name = f"b{stage}/{index}"
            stride = 2 if index == 0 and stage > 1 else 1
            block = blocks.block(name, channels, width, stride, opens_stage=index == 0)
            pieces += [layer_piece(name, block), layer_piece(f"{name}/relu", RELU)]
            channels = width * blocks.expansion
    head = Chain(Dropout("dropout", options.dropout_rate), Dense("fc1", channels, data.class_count))
    pieces += [layer_piece("reduce_mean", GLOBAL_AVERAGE), layer_piece("fc1", head)]
    return Model(tuple(pieces), undecayed=frozenset({Role.NORM} if imagenet else ()))


@dataclass(frozen=True)
class _Blocks:
    options: Options
    imagenet: bool
    bottleneck: bool

    @property
    def expansion(self) -> int:
        return _BOTTLENECK_EXPANSION if self.bottleneck else 1

    def stem(self, channels_in: int, width: int) -> Layer:
        if not self.imagenet:
            return Chain(self._conv_norm("b0/conv", channels_in, width, 3), RELU)
        pool = Apply(lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"))
        return Chain(self._conv_norm("b0/conv", channels_in, width, 7, stride=2), RELU, pool)

    def block(self, name: str, channels: int, width: int, stride: int, opens_stage: bool) -> Layer:
        channels_out = width * self.expansion
        if self.bottleneck:
            branch = Chain(
                self._conv_norm(f"{name}/conv1", channels, width, 1),
                RELU,
                self._conv_norm(f"{name}/conv2", width, width, 3, stride),
                RELU,
                # Without a projection, a bottleneck starts as the identity.
                self._conv_norm(f"{name}/conv3", width, channels_out, 1, scale=float(opens_stage)),
            )
        else:
            branch = Chain(
                self._conv_norm(f"{name}/conv1", channels, width, 3, stride),
                RELU,
                self._conv_norm(f"{name}/conv2", width, width, 3),
            )
        shortcut: Layer = IDENTITY
        if opens_stage and (self.imagenet or self.bottleneck):
            shortcut = self._conv_norm(f"{name}/shortcut", channels, channels_out, 1, stride)
        elif stride > 1:
            shortcut = Apply(lambda x: _subsample_and_widen(x, stride, channels_out))
        return Residual(branch, shortcut)

    def _conv_norm(
        self, name: str, channels: int, width: int, size: int, stride: int = 1, scale: float = 1
    ) -> Layer:
        conv = Conv(name, channels, width, size, stride, variance_scaling(1, "fan_in"))
        if self.options.batch_norm:
            return Chain(conv, BatchNorm(f"{name}/norm", width, _BATCH_NORM_EPSILON, scale))
        groups = self.options.groups
        return Chain(conv, GroupNorm(f"{name}/norm", width, groups, _GROUP_NORM_EPSILON, scale))


def _subsample_and_widen(x: tf.Tensor, stride: int, channels: int) -> tf.Tensor:
    # A 1x1 pool is x[:, ::stride, ::stride], and several times faster on a CPU.
    kept = tf.nn.avg_pool2d(x, 1, stride, "VALID")
    return tf.pad(kept, [[0, 0], [0, 0], [0, 0], [0, channels - x.shape[-1]]])
