"""Options of the loss, the update rule, and which weights it starts from and trains."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from reprotrain.base.documents import Record
from reprotrain.recipes.schema.fields import (
    IMAGES,
    LISTED,
    MATHS,
    Count,
    Exponent,
    Names,
    OptionInfo,
    Probability,
    any_case,
)

_CNTK_MOMENTUM = ("cntk_momentum",)
_FSADAGRAD = ("FSAdaGrad",)
_CNTK = _CNTK_MOMENTUM + _FSADAGRAD
_ADAMW = ("AdamW",)
_LARS = ("LARS",)
_RMSPROP = ("RMSprop",)


class OptimiserOptions(Record):
    label_smoothing: Annotated[
        Probability, OptionInfo(MATHS, "Target mass on the wrong classes", kind=IMAGES)
    ] = 0.0
    weight_decay: Annotated[NonNegativeFloat, OptionInfo(MATHS, "L2 decay; decoupled under AdamW")]
    gradient_clip: Annotated[
        PositiveFloat | None, OptionInfo(MATHS, "Limit on each value of the mean gradient")
    ] = None
    optimiser: Annotated[
        Literal["SGD", "momentum", "RMSprop", "LARS", "cntk_momentum", "FSAdaGrad", "AdamW"],
        any_case("SGD", "momentum", "RMSprop", "LARS", "cntk_momentum", "FSAdaGrad", "AdamW"),
        OptionInfo(MATHS, "Update rule"),
    ] = "SGD"
    momentum: Annotated[
        Probability,
        OptionInfo(MATHS, "Momentum", optimiser=("momentum", "RMSprop", "LARS", *_CNTK)),
    ] = 0.9
    momentum_time_constants: Annotated[
        tuple[NonNegativeFloat, ...],
        LISTED,
        OptionInfo(MATHS, "Momentum is exp(-batch / this); beats momentum", optimiser=_CNTK),
    ] = ()
    momentum_epochs: Annotated[
        tuple[Count, ...],
        LISTED,
        OptionInfo(MATHS, "Epochs after which the next of those holds", optimiser=_CNTK),
    ] = ()
    unit_gain: Annotated[
        bool, OptionInfo(MATHS, "Multiply the gradient by 1 - momentum", optimiser=_CNTK)
    ] = True
    nesterov: Annotated[
        bool, OptionInfo(MATHS, "Nesterov's momentum", optimiser=_CNTK_MOMENTUM)
    ] = False
    variance_time_constant: Annotated[
        PositiveFloat,
        OptionInfo(MATHS, "Samples that the mean square recalls", optimiser=_FSADAGRAD),
    ] = 720_000.0
    adam_betas: Annotated[
        tuple[Probability, ...],
        LISTED,
        Field(min_length=2, max_length=2),
        OptionInfo(MATHS, "Decays of the mean and the mean square", optimiser=_ADAMW),
    ] = (0.9, 0.999)
    adam_epsilon: Annotated[
        PositiveFloat, OptionInfo(MATHS, "Added to the root", optimiser=_ADAMW)
    ] = 1e-8
    rmsprop_decay: Annotated[
        Probability | None, OptionInfo(MATHS, "Decay of the mean square", optimiser=_RMSPROP)
    ] = None
    rmsprop_base_decay_exp: Annotated[
        Exponent | None, OptionInfo(MATHS, "Decay is 1 - global batch x 2^this", optimiser=_RMSPROP)
    ] = None
    rmsprop_epsilon: Annotated[
        PositiveFloat, OptionInfo(MATHS, "Added under the root", optimiser=_RMSPROP)
    ] = 1e-3
    lars_eeta: Annotated[PositiveFloat, OptionInfo(MATHS, "Trust coefficient", optimiser=_LARS)] = (
        1e-3
    )
    lars_epsilon: Annotated[
        NonNegativeFloat, OptionInfo(MATHS, "Added to the trust ratio's divisor", optimiser=_LARS)
    ] = 0.0
    lars_weight_decay: Annotated[
        NonNegativeFloat,
        OptionInfo(MATHS, "Decay inside LARS; 0 takes weight_decay", optimiser=_LARS),
    ] = 0.0
    lars_skip_list: Annotated[
        Names,
        OptionInfo(MATHS, "Weights with these in their name get plain momentum", optimiser=_LARS),
    ] = ("beta", "gamma", "bias")
    variable_filter: Annotated[
        Names, OptionInfo(MATHS, "Train only weights with one of these in their name")
    ] = ()
    init_path: Annotated[
        str | None, OptionInfo(MATHS, "Start from this file, run folder or ResNet of timm's")
    ] = None
