"""The defaults and building blocks that CNTK's model families share."""

import math
from collections.abc import Iterable
from typing import Any

from reprotrain.base.errors import InputError
from reprotrain.models.family import batch_tag, has_large_images, input_shape
from reprotrain.models.layers import Affine, BatchNorm, Chain, Conv, he_normal
from reprotrain.models.piece import Layer, Model, Piece, Role
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.settings import Settings

MAX_LSTM_WIDTH = 8192
_NORM_EPSILON, _NORM_TIME_CONSTANT = 1e-5, 4096


def defaults(settings: Settings, *, batch_norm: bool, **own: Any) -> Settings:
    """CNTK's general defaults, overridden by a family's `own`, which must have micro_batch_size."""
    samples = settings.get("micro_batch_size", own["micro_batch_size"])
    return {
        "model_size": 1,
        "batch_norm": batch_norm,
        "group_norm": False,
        "groups": 1,
        "BN_decay": math.exp(-samples / _NORM_TIME_CONSTANT),
        "crop": "side",
        "precision": "32.32",
        "optimiser": "cntk_momentum",
        "lr_schedule": "by_epoch",
        "base_learning_rate_exponent": None,
        "warmup_epochs": 0,
    } | own


def sequence_defaults(settings: Settings, **own: Any) -> Settings:
    """CNTK's defaults for its LSTM models, overridden by a family's `own`."""
    if "learning_rates" in settings:
        own.pop("learning_rate_epochs", None)
    shared = {
        "optimiser": "FSAdaGrad",
        "momentum_time_constants": () if "momentum" in settings else (1100,),
        "weight_decay": 0,
    }
    return defaults(settings, batch_norm=False, **shared | own) | {"crop": "graphcore"}


def lstm_width(options: Options) -> int:
    """The width of the LSTMs, which is `model_size` once that has been checked."""
    if not isinstance(options.model_size, int) or not 0 < options.model_size <= MAX_LSTM_WIDTH:
        raise InputError(
            f"model_size = {options.model_size!r}: for {options.model} it is the LSTMs' width, "
            f"from 1 to {MAX_LSTM_WIDTH}"
        )
    return options.model_size


def for_files(settings: Settings, **values: Any) -> Settings:
    """The `values` for image files, and none for stored pixels, which are not resized."""
    return values if has_large_images(settings) else {}


def run_name(options: Options) -> str:
    """The start of a run folder's name: the family, any size, and the batch."""
    size = "" if options.model_size == 1 else options.model_size
    return f"{options.model}{size}_{batch_tag(options)}"


def model(pieces: Iterable[Piece], undecayed: Iterable[Role] = ()) -> Model:
    """A model of these pieces whose moving statistics start from the first update's, as in CNTK."""
    return Model(
        tuple(pieces), frozenset(undecayed), first_update_sets_statistics=True, can_fuse=True
    )


def input_sides(options: Options, data: DataSummary, least: int) -> tuple[int, int]:
    """The height and width of the model's input, which must be `least` pixels or more."""
    sides = input_shape(options, data)[:2]
    if min(sides) < least:
        raise InputError(
            f"{options.model} needs images of {least} pixels or more, not {min(sides)}"
        )
    return sides


def check_size(options: Options, *sizes: int) -> int:
    """The `model_size`, which must be one of `sizes`."""
    if options.model_size not in sizes:
        raise InputError(
            f"model_size = {options.model_size!r}: {options.model} comes in size "
            f"{' or '.join(map(str, sizes))}"
        )
    return int(options.model_size)


def conv_norm(
    name: str,
    channels: int,
    width: int,
    size: int | tuple[int, int],
    stride: int = 1,
    padding: str = "SAME",
) -> Layer:
    """A convolution from `channels` to `width` channels, followed by batch norm."""
    conv = Conv(name, channels, width, size, he_normal, stride=stride, padding=padding)
    return Chain(conv, BatchNorm(Affine(f"{name}/norm", width), _NORM_EPSILON))
