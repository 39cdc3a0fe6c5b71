"""Options of the learning rate and its schedule."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat, PositiveFloat

from reprotrain.base.documents import Record
from reprotrain.recipes.schema.fields import (
    LISTED,
    LOWER_CASE,
    MATHS,
    Count,
    Exponent,
    OptionInfo,
    Proportion,
)

_BY_EPOCH = ("by_epoch",)
_STEPPED = ("stepped",)
_EXPONENTIAL = ("exponential",)
_POLYNOMIAL = ("polynomial_decay_lr",)


class LearningRateOptions(Record):
    base_learning_rate_exponent: Annotated[
        Exponent | None, OptionInfo(MATHS, "The rate is global batch x 2^this")
    ]
    abs_learning_rate: Annotated[
        PositiveFloat | None, OptionInfo(MATHS, "The rate itself; beats the exponent")
    ] = None
    lr_schedule: Annotated[
        Literal["stepped", "cosine", "exponential", "polynomial_decay_lr", "by_epoch"],
        LOWER_CASE,
        OptionInfo(MATHS, "Shape of the rate over time"),
    ] = "stepped"
    warmup_epochs: Annotated[NonNegativeFloat, OptionInfo(MATHS, "Epochs of linear warm-up")] = 5.0
    learning_rate_decay: Annotated[
        Proportion, OptionInfo(MATHS, "Factor at each drop", lr_schedule=_STEPPED)
    ] = 0.1
    learning_rate_schedule: Annotated[
        tuple[Proportion, ...],
        LISTED,
        OptionInfo(MATHS, "Drops, as shares of the run", lr_schedule=_STEPPED),
    ]
    lr_decay_rate: Annotated[
        Proportion, OptionInfo(MATHS, "Factor at each drop", lr_schedule=_EXPONENTIAL + _BY_EPOCH)
    ] = 0.97
    lr_drops: Annotated[Count, OptionInfo(MATHS, "Drops in the run", lr_schedule=_EXPONENTIAL)] = (
        146
    )
    poly_lr_decay_power: Annotated[
        PositiveFloat, OptionInfo(MATHS, "Power of the polynomial", lr_schedule=_POLYNOMIAL)
    ] = 2.0
    poly_lr_end_ratio: Annotated[
        Proportion, OptionInfo(MATHS, "Last rate as a share of the first", lr_schedule=_POLYNOMIAL)
    ] = 1e-5
    abs_end_learning_rate: Annotated[
        NonNegativeFloat | None,
        OptionInfo(MATHS, "Last rate; beats the ratio", lr_schedule=_POLYNOMIAL),
    ] = None
    learning_rates: Annotated[
        tuple[PositiveFloat, ...],
        LISTED,
        OptionInfo(MATHS, "The rates in turn", lr_schedule=_BY_EPOCH),
    ] = ()
    learning_rate_epochs: Annotated[
        tuple[Count, ...],
        LISTED,
        OptionInfo(MATHS, "Epochs after which the next of those holds", lr_schedule=_BY_EPOCH),
    ] = ()
    learning_rate_samples: Annotated[
        Count | None,
        OptionInfo(MATHS, "The batch that they are for; they grow with it", lr_schedule=_BY_EPOCH),
    ] = None
    lr_decay_epochs: Annotated[
        Count | None,
        OptionInfo(MATHS, "Epochs between drops by lr_decay_rate", lr_schedule=_BY_EPOCH),
    ] = None
