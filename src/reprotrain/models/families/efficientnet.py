"""EfficientNet, with the grouped convolutions and proxy norm of Masters et al. (2021)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from reprotrain.base.errors import InputError
from reprotrain.models.family import (
    Family,
    accumulation_tag,
    has_large_images,
    norm_tag,
    replica_tag,
)
from reprotrain.models.layers import (
    GLOBAL_AVERAGE,
    IDENTITY,
    RELU,
    SWISH,
    Affine,
    Apply,
    BatchNorm,
    Chain,
    Conv,
    Dense,
    Dropout,
    GaussianProxy,
    GroupNorm,
    Residual,
    swish,
    variance_scaling,
)
from reprotrain.models.piece import Call, Layer, Model, Piece, Role, layer_piece
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.settings import Settings


class _Scaling(NamedTuple):
    width_coefficient: float
    depth_coefficient: float
    dropout_rate: float
    image_size: int


class _Stage(NamedTuple):
    kernel: int
    stride: int
    width: int
    repeats: int


_SIZES = {
    "cifar": _Scaling(0.5, 1.0, 0.0, 32),
    "B0": _Scaling(1.0, 1.0, 0.2, 224),
    "B1": _Scaling(1.0, 1.1, 0.2, 240),
    "B2": _Scaling(1.1, 1.2, 0.3, 260),
    "B3": _Scaling(1.2, 1.4, 0.3, 300),
    "B4": _Scaling(1.4, 1.8, 0.4, 380),
    "B5": _Scaling(1.6, 2.2, 0.4, 456),
    "B6": _Scaling(1.8, 2.6, 0.5, 528),
    "B7": _Scaling(2.0, 3.1, 0.5, 600),
}
_STAGES = (
    _Stage(3, 1, 16, 1),
    _Stage(3, 2, 24, 2),
    _Stage(5, 2, 40, 2),
    _Stage(3, 2, 80, 3),
    _Stage(5, 1, 112, 3),
    _Stage(5, 2, 192, 4),
    _Stage(3, 1, 320, 1),
)
_STEM_WIDTH = 32
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_RATE_EXPONENTS = {"SGD": -7, "momentum": -10, "RMSprop": -14}
_HE_FAN_OUT, _HE_FAN_IN = variance_scaling(2, "fan_out"), variance_scaling(2, "fan_in")


def interpret(settings: Settings) -> Settings:
    """The settings with `model_size` in its usual spelling, such as B0 for 0 or b0."""
    settings = dict(settings)
    if settings.get("batch_norm"):
        settings.pop("group_norm", None)  # Batch norm wins a tie here, unlike in ResNet.
    if (size := settings.get("model_size")) is not None:
        spelt = {name.lower(): name for name in _SIZES}
        settings["model_size"] = spelt.get(f"b{size}") or spelt.get(str(size).lower())
        if not settings["model_size"]:
            raise InputError(f"model_size = {size!r}: efficientnet comes in {', '.join(_SIZES)}")
    return settings


def defaults(settings: Settings) -> Settings:
    """Graphcore's defaults for an EfficientNet of this size, on image files or small images."""
    size = _SIZES[settings.get("model_size", "B0")]._asdict()
    norm = {"batch_norm": False, "group_norm": True, "groups": 4}
    if has_large_images(settings):
        by_data = {
            "micro_batch_size": 4,
            "epochs": 350,
            "base_learning_rate_exponent": _RATE_EXPONENTS.get(settings.get("optimiser", "SGD")),
            "weight_decay": 1e-5,
            "label_smoothing": 0.1,
            "rmsprop_base_decay_exp": -14,
            "stable_norm": True,
        }
    else:
        del size["image_size"]
        by_data = {
            "micro_batch_size": 8,
            "epochs": 300,
            "base_learning_rate_exponent": -6,
            "weight_decay": 1e-6,
        }
    return {"model_size": "B0"} | size | norm | by_data


def run_name(options: Options) -> str:
    """The start of a run folder's name, such as `EfficientNet-B0_bs4_GN4`."""
    batch = f"bs{options.micro_batch_size}{accumulation_tag(options)}{replica_tag(options)}"
    return f"EfficientNet-{str(options.model_size).upper()}_{batch}_{norm_tag(options)}"


def build(options: Options, data: DataSummary) -> Model:
    """The EfficientNet that the options describe."""
    undecayed = {Role.NORM} if options.large_images else set()
    pieces = tuple(_EfficientNetBuilder(options).pieces(data))
    return Model(pieces, frozenset(undecayed), can_fuse=True)


@dataclass(frozen=True)
class _EfficientNetBuilder:
    options: Options

    def pieces(self, data: DataSummary) -> Iterator[Piece]:
        options, channels = self.options, self._scaled(_STEM_WIDTH)
        # The size for small images keeps their resolution in the stem and in stage 2.
        early_stride = 1 if options.model_size == "cifar" else 2
        inputs = data.channels + options.padding_channels
        stem = Conv("block0/conv", inputs, channels, 3, _HE_FAN_OUT, stride=early_stride)
        yield layer_piece("block0", Chain(stem, self._activated("block0", channels)))

        blocks = [(n, i) for n, stage in enumerate(_STAGES, 1) for i in range(self._repeats(stage))]
        for position, (number, index) in enumerate(blocks):
            name, stage = f"block{number}{_LETTERS[index]}", _STAGES[number - 1]
            stride = 1 if index else early_stride if number == 2 else stage.stride
            inner = channels * (options.expand_ratio if number > 1 else 1)
            width = self._scaled(stage.width)
            steps = self._steps(name, channels, inner, width, stage.kernel, stride)
            if stride == 1 and channels == width:
                drop_rate = (1 - options.block_survival_prob) * position / len(blocks)
                branch = Chain(*steps.values(), Dropout("depth", drop_rate, whole_samples=True))
                steps = {name: Residual(branch, IDENTITY)}
            yield from map(layer_piece, steps, steps.values())
            channels = width

        width = self._scaled(options.top_width)
        top = Chain(
            Conv("Top/conv", channels, width, 1, _HE_FAN_OUT),
            self._activated("Top", width, rescale=False),
            GLOBAL_AVERAGE,
            Dropout("dropout", options.dropout_rate),
            Dense("Top/logits", width, data.class_count),
        )
        yield layer_piece("Top", top)

    def _steps(
        self, name: str, channels: int, inner: int, width: int, kernel: int, stride: int
    ) -> dict[str, Layer]:
        """Expansion, grouped convolution and projection, by their names as pieces."""
        options, steps = self.options, dict[str, Layer]()
        if inner != channels:
            expansion = Conv(f"{name}/a/conv", channels, inner, 1, _HE_FAN_OUT)
            steps[name] = Chain(expansion, self._activated(f"{name}/a", inner))
        groups = max(inner // options.group_dim, 1)
        gate = self._gate(f"{name}/SE", inner, max(1, channels // 4)) if options.se else None
        steps[f"{name}/b"] = Chain(
            Conv(f"{name}/b/conv", inner, inner, kernel, _HE_FAN_IN, stride=stride, groups=groups),
            # Graphcore's model applies the proxy's scale with the gate, and so loses it without.
            self._activated(f"{name}/b", inner, gate, rescale=options.se),
        )
        steps[f"{name}/c"] = Chain(
            Conv(f"{name}/c/conv", inner, width, 1, _HE_FAN_OUT),
            self._norm(Affine(f"{name}/c/norm", width, offset=not options.proxy_norm)),
        )
        return steps

    def _gate(self, name: str, channels: int, squeezed: int) -> Layer:
        """The squeeze-and-excitation gate: a factor from 0 to 1 for each channel."""
        return Chain(
            GLOBAL_AVERAGE,
            Dense(f"{name}/reduce", channels, squeezed, _HE_FAN_OUT),
            Apply(self._activation),
            Dense(f"{name}/expand", squeezed, channels, _HE_FAN_OUT),
            Apply(lambda x: tf.sigmoid(x)[:, tf.newaxis, tf.newaxis]),
        )

    def _activated(
        self, name: str, channels: int, gate: Layer | None = None, rescale: bool = True
    ) -> Layer:
        """A norm and an activation, followed by proxy norm if it is on, and by any `gate`."""
        affine, options = Affine(f"{name}/norm", channels), self.options
        proxy = (
            GaussianProxy(affine, self._activation, options.proxy_epsilon)
            if options.proxy_norm
            else None
        )
        activation = RELU if options.use_relu else SWISH
        return Chain(self._norm(affine), activation, _Excite(proxy, gate, rescale))

    def _norm(self, affine: Affine) -> Layer:
        options = self.options
        if options.batch_norm:
            return BatchNorm(affine, options.norm_epsilon)
        return GroupNorm(affine, min(affine.channels, options.groups), options.norm_epsilon)

    @property
    def _activation(self) -> Callable[[tf.Tensor], tf.Tensor]:
        return tf.nn.relu if self.options.use_relu else swish

    def _scaled(self, width: int) -> int:
        """The nearest multiple of the divisor, but never more than a tenth too narrow."""
        exact, step = width * (self.options.width_coefficient or 1), self.options.depth_divisor
        rounded = max(int(exact + step / 2) // step * step, step)
        return rounded + step if rounded < 0.9 * exact else rounded

    def _repeats(self, stage: _Stage) -> int:
        repeats = math.ceil(stage.repeats * (self.options.depth_coefficient or 1))
        if repeats > len(_LETTERS):
            raise InputError(
                f"depth_coefficient = {self.options.depth_coefficient} gives {repeats} blocks "
                f"in a stage; the limit is {len(_LETTERS)}"
            )
        return repeats


class _Excite:
    """What follows an activation: proxy norm's centring and scale, and squeeze-and-excitation."""

    def __init__(self, proxy: GaussianProxy | None, gate: Layer | None, rescale: bool) -> None:
        self._proxy, self._gate, self._rescale = proxy, gate, rescale
        self.weights = (*(proxy.weights if proxy else ()), *(gate.weights if gate else ()))

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        factors = []
        if self._proxy:
            mean, scale = (tf.cast(moment, x.dtype) for moment in self._proxy.moments(call))
            x = tf.nn.bias_add(x, -mean)
            factors += [scale] if self._rescale else []
        if self._gate:
            factors.append(self._gate(x, call))
        # The factors are small, so they are multiplied first and `x` only once.
        return x * math.prod(factors[1:], start=factors[0]) if factors else x


FAMILY = Family(defaults, build, run_name, interpret)
