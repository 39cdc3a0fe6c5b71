"""SqueezeNet v1.0 as Graphcore built it: no norms, no convolution biases, a ReLU on the logits."""

import math

from reprotrain.base.errors import InputError
from reprotrain.models.family import (
    IMAGENET_RATE_EXPONENTS,
    Family,
    batch_tag,
    has_large_images,
    input_shape,
    precision_tag,
)
from reprotrain.models.layers import (
    FLATTEN,
    GLOBAL_AVERAGE,
    IDENTITY,
    RELU,
    Chain,
    Concatenate,
    Conv,
    Dense,
    Dropout,
    Residual,
    glorot_uniform,
    max_pool,
    truncated_normal,
)
from reprotrain.models.piece import Layer, Model, layer_piece
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.settings import Settings

_STEM_WIDTH = 96
# Each fire module's squeeze width. It expands to twice four times that.
_SQUEEZE_WIDTHS = {2: 16, 3: 16, 4: 32, 5: 32, 6: 48, 7: 48, 8: 64, 9: 64}
_POOLED_FIRES = (4, 8)
_SMALLEST_SIDE = 29
_FIXED = {"model_size": "1.0", "batch_norm": False, "group_norm": False, "groups": 1}


def interpret(settings: Settings) -> Settings:
    """The settings without a size or a norm, of which SqueezeNet offers no choice."""
    return {key: value for key, value in settings.items() if key not in _FIXED}


def defaults(settings: Settings) -> Settings:
    """Graphcore's defaults for SqueezeNet, on image files or on small images."""
    if has_large_images(settings):
        exponent = IMAGENET_RATE_EXPONENTS.get(settings.get("optimiser", "SGD"))
        by_data: Settings = {"micro_batch_size": 2, "epochs": 100, "weight_decay": 1e-4}
    else:
        exponent, by_data = -10, {"micro_batch_size": 128, "epochs": 160, "weight_decay": 1e-6}
    return _FIXED | by_data | {"base_learning_rate_exponent": exponent, "dropout_rate": 0.5}


def run_name(options: Options) -> str:
    """The start of a run folder's name, such as `SN_bs128_16.16`."""
    return f"SN_{batch_tag(options)}_{precision_tag(options)}"


def build(options: Options, data: DataSummary) -> Model:
    """SqueezeNet, with residual connections if `use_bypass` is on."""
    sides = input_shape(options, data)[:2]
    if min(sides) < _SMALLEST_SIDE:
        raise InputError(
            f"squeezenet pools {min(sides)}-pixel images away to nothing; it needs {_SMALLEST_SIDE}"
        )
    channels = data.channels + options.padding_channels
    stem = Conv("conv1", channels, _STEM_WIDTH, 7, glorot_uniform, stride=2)
    pieces, channels = [layer_piece("conv1", Chain(stem, max_pool("VALID"), RELU))], _STEM_WIDTH
    for number, squeeze in _SQUEEZE_WIDTHS.items():
        name, width = f"fire{number}", 8 * squeeze
        fire = _fire(name, channels, squeeze)
        if options.use_bypass and channels == width:
            fire = Residual(fire, IDENTITY)
        pool = max_pool("VALID") if number in _POOLED_FIRES else IDENTITY
        pieces.append(layer_piece(name, Chain(fire, pool)))
        channels = width
    if options.large_images:
        scores = Conv("classifier", channels, data.class_count, 1, truncated_normal(0.01))
        head = Chain(scores, RELU, GLOBAL_AVERAGE)
    else:
        width = channels * math.prod(map(_final_side, sides))
        # Twice as many logits as classes. The published accuracies and losses depend on that.
        scores_twice = Dense("classifier", width, 2 * data.class_count)
        head = Chain(FLATTEN, scores_twice, RELU)
    pieces.append(layer_piece("classifier", Chain(Dropout("dropout", options.dropout_rate), head)))
    return Model(tuple(pieces), can_fuse=True)


def _fire(name: str, channels: int, squeeze: int) -> Layer:
    expansions = (
        Conv(f"{name}/expand{size}x{size}", squeeze, 4 * squeeze, size, glorot_uniform)
        for size in (1, 3)
    )
    squeezing = Conv(f"{name}/squeeze", channels, squeeze, 1, glorot_uniform)
    return Chain(squeezing, RELU, Concatenate(*expansions), RELU)


def _final_side(side: int) -> int:
    side = math.ceil(side / 2)
    for _ in range(1 + len(_POOLED_FIRES)):
        side = (side - 1) // 2
    return side


FAMILY = Family(defaults, build, run_name, interpret)
