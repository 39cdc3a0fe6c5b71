"""Options of the loss, the update rule, and which weights it starts from and trains.

Each field's `OptionInfo` has what the option changes, and then its help. `MATHS` is the trained
weights. A keyword such as `optimiser=_LARS` limits the option to runs that have one of those
values.
"""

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
    """The options of the loss and the update rule."""

    label_smoothing: Annotated[
        Probability,
        OptionInfo(
            MATHS,
            "Sets the share of each target that is spread evenly over the wrong classes.",
            kind=IMAGES,
        ),
    ] = 0.0
    weight_decay: Annotated[
        NonNegativeFloat,
        OptionInfo(
            MATHS,
            "Sets the factor of L2 weight decay. AdamW applies it to the weights directly, and "
            "other optimisers add it to the gradient.",
        ),
    ]
    gradient_clip: Annotated[
        PositiveFloat | None,
        OptionInfo(MATHS, "Clips each value of an update's mean gradient to this magnitude."),
    ] = None
    optimiser: Annotated[
        Literal["SGD", "momentum", "RMSprop", "LARS", "cntk_momentum", "FSAdaGrad", "AdamW"],
        any_case("SGD", "momentum", "RMSprop", "LARS", "cntk_momentum", "FSAdaGrad", "AdamW"),
        OptionInfo(MATHS, "Chooses the update rule."),
    ] = "SGD"
    momentum: Annotated[
        Probability,
        OptionInfo(
            MATHS,
            "Sets the share of the velocity that each update keeps.",
            optimiser=("momentum", "RMSprop", "LARS", *_CNTK),
        ),
    ] = 0.9
    momentum_time_constants: Annotated[
        tuple[NonNegativeFloat, ...],
        LISTED,
        OptionInfo(
            MATHS,
            "Gives the momentum as time constants in samples, where momentum is exp(-batch / "
            "constant). It overrides momentum.",
            optimiser=_CNTK,
        ),
    ] = ()
    momentum_epochs: Annotated[
        tuple[Count, ...],
        LISTED,
        OptionInfo(
            MATHS,
            "Gives the epochs after which the next value of momentum_time_constants takes over.",
            optimiser=_CNTK,
        ),
    ] = ()
    unit_gain: Annotated[
        bool,
        OptionInfo(
            MATHS,
            "Multiplies the gradient by 1 - momentum, so that the momentum does not change the "
            "size of a steady step.",
            optimiser=_CNTK,
        ),
    ] = True
    nesterov: Annotated[
        bool,
        OptionInfo(MATHS, "Uses Nesterov's form of momentum.", optimiser=_CNTK_MOMENTUM),
    ] = False
    variance_time_constant: Annotated[
        PositiveFloat,
        OptionInfo(
            MATHS,
            "Sets the time constant, in samples, of the moving mean of squared gradients.",
            optimiser=_FSADAGRAD,
        ),
    ] = 720_000.0
    adam_betas: Annotated[
        tuple[Probability, ...],
        LISTED,
        Field(min_length=2, max_length=2),
        OptionInfo(
            MATHS,
            "Gives the two decay rates of the moving means of the gradient and of its square.",
            optimiser=_ADAMW,
        ),
    ] = (0.9, 0.999)
    adam_epsilon: Annotated[
        PositiveFloat,
        OptionInfo(
            MATHS,
            "Sets the constant that is added to the root of the mean squared gradient.",
            optimiser=_ADAMW,
        ),
    ] = 1e-8
    rmsprop_decay: Annotated[
        Probability | None,
        OptionInfo(
            MATHS,
            "Sets the decay rate of the moving mean of squared gradients. It overrides "
            "rmsprop_base_decay_exp.",
            optimiser=_RMSPROP,
        ),
    ] = None
    rmsprop_base_decay_exp: Annotated[
        Exponent | None,
        OptionInfo(
            MATHS,
            "Sets RMSprop's decay rate by an exponent x, as 1 - global batch size * 2^x.",
            optimiser=_RMSPROP,
        ),
    ] = None
    rmsprop_epsilon: Annotated[
        PositiveFloat,
        OptionInfo(
            MATHS,
            "Sets the constant that is added to the mean squared gradient, before its root is "
            "taken.",
            optimiser=_RMSPROP,
        ),
    ] = 1e-3
    lars_eeta: Annotated[
        PositiveFloat,
        OptionInfo(
            MATHS,
            "Sets the trust coefficient, which scales each layer's ratio of weight norm to "
            "gradient norm.",
            optimiser=_LARS,
        ),
    ] = 1e-3
    lars_epsilon: Annotated[
        NonNegativeFloat,
        OptionInfo(
            MATHS,
            "Sets the constant that is added to the divisor of the trust ratio.",
            optimiser=_LARS,
        ),
    ] = 0.0
    lars_weight_decay: Annotated[
        NonNegativeFloat,
        OptionInfo(
            MATHS,
            "Sets the weight decay within the LARS update. If it is 0, weight_decay is used there.",
            optimiser=_LARS,
        ),
    ] = 0.0
    lars_skip_list: Annotated[
        Names,
        OptionInfo(
            MATHS,
            "Lists parts of names. A weight whose name contains one gets plain momentum, with no "
            "trust ratio.",
            optimiser=_LARS,
        ),
    ] = ("beta", "gamma", "bias")
    variable_filter: Annotated[
        Names,
        OptionInfo(
            MATHS,
            "Lists parts of names. Only weights whose name contains one are trained, and the rest "
            "are frozen.",
        ),
    ] = ()
    init_path: Annotated[
        str | None,
        OptionInfo(
            MATHS,
            "Starts from the weights in this file, run folder or timm ResNet on Hugging Face.",
        ),
    ] = None
