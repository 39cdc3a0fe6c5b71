"""Options of the optimisation: batch, length, update rule, rate and precision."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from reprotrain.documents import Record
from reprotrain.recipes.fields import (
    IMAGES,
    LISTED,
    LOWER_CASE,
    MATHS,
    NUMBER_OR_NAME,
    ROUNDING,
    About,
    Count,
    Exponent,
    Names,
    Probability,
    Share,
    any_case,
)

UNQUANTISED = 32

_CNTK_MOMENTUM = ("cntk_momentum",)
_FSADAGRAD = ("FSAdaGrad",)
_CNTK = _CNTK_MOMENTUM + _FSADAGRAD
_ADAMW = ("AdamW",)
_BY_EPOCH = ("by_epoch",)
_LARS = ("LARS",)
_RMSPROP = ("RMSprop",)
_STEPPED = ("stepped",)
_EXPONENTIAL = ("exponential",)
_POLYNOMIAL = ("polynomial_decay_lr",)


class LearningOptions(Record):
    # Batch and length
    micro_batch_size: Annotated[Count, About(MATHS, "Samples in one forward pass of a replica")]
    gradient_accumulation_count: Annotated[
        Count, About(MATHS, "Micro-batches per replica in one update")
    ] = 1
    replicas: Annotated[Count, About(MATHS, "Data-parallel copies in the recipe")] = 1
    global_batch_size: Annotated[
        Count, About(MATHS, "Samples in one update; sets the accumulation count")
    ]
    epochs: Annotated[NonNegativeFloat | None, About(MATHS, "Length in epochs; 0 only validates")]
    iterations: Annotated[Count | None, About(MATHS, "Length in updates; beats epochs")] = None
    epoch_size: Annotated[
        Count | None, About(MATHS, "Samples in an epoch; else a pass over the data")
    ] = None

    # Combining replicas
    quantization_bits: Annotated[
        Literal[1, 2, 4, 8, 16, 32],
        NUMBER_OR_NAME,
        About(MATHS, "Bits of a gradient between workers"),
    ] = 32
    block_size: Annotated[
        Count | None,
        About(MATHS, "Block momentum: samples of all workers between synchronisations"),
    ] = None
    block_nesterov: Annotated[
        bool, About(MATHS, "Start each block a step ahead", combining=("block momentum",))
    ] = True
    block_reset: Annotated[
        bool, About(MATHS, "Clear the optimiser after a block", combining=("block momentum",))
    ] = True
    warm_start_samples: Annotated[
        NonNegativeInt, About(MATHS, "Samples under plain all-reduce before either of these")
    ] = 0

    # Loss and optimiser
    label_smoothing: Annotated[
        Probability, About(MATHS, "Target mass on the wrong classes", kind=IMAGES)
    ] = 0.0
    weight_decay: Annotated[NonNegativeFloat, About(MATHS, "L2 decay; decoupled under AdamW")]
    gradient_clip: Annotated[
        PositiveFloat | None, About(MATHS, "Limit on each value of the mean gradient")
    ] = None
    optimiser: Annotated[
        Literal["SGD", "momentum", "RMSprop", "LARS", "cntk_momentum", "FSAdaGrad", "AdamW"],
        any_case("SGD", "momentum", "RMSprop", "LARS", "cntk_momentum", "FSAdaGrad", "AdamW"),
        About(MATHS, "Update rule"),
    ] = "SGD"
    momentum: Annotated[
        Probability,
        About(MATHS, "Momentum", optimiser=("momentum", "RMSprop", "LARS", *_CNTK)),
    ] = 0.9
    momentum_time_constants: Annotated[
        tuple[NonNegativeFloat, ...],
        LISTED,
        About(MATHS, "Momentum is exp(-batch / this); beats momentum", optimiser=_CNTK),
    ] = ()
    momentum_epochs: Annotated[
        tuple[Count, ...],
        LISTED,
        About(MATHS, "Epochs after which the next of those holds", optimiser=_CNTK),
    ] = ()
    unit_gain: Annotated[
        bool, About(MATHS, "Multiply the gradient by 1 - momentum", optimiser=_CNTK)
    ] = True
    nesterov: Annotated[bool, About(MATHS, "Nesterov's momentum", optimiser=_CNTK_MOMENTUM)] = False
    variance_time_constant: Annotated[
        PositiveFloat, About(MATHS, "Samples that the mean square recalls", optimiser=_FSADAGRAD)
    ] = 720_000.0
    adam_betas: Annotated[
        tuple[Probability, ...],
        LISTED,
        Field(min_length=2, max_length=2),
        About(MATHS, "Decays of the mean and the mean square", optimiser=_ADAMW),
    ] = (0.9, 0.999)
    adam_epsilon: Annotated[PositiveFloat, About(MATHS, "Added to the root", optimiser=_ADAMW)] = (
        1e-8
    )
    rmsprop_decay: Annotated[
        Probability | None, About(MATHS, "Decay of the mean square", optimiser=_RMSPROP)
    ] = None
    rmsprop_base_decay_exp: Annotated[
        Exponent | None, About(MATHS, "Decay is 1 - global batch x 2^this", optimiser=_RMSPROP)
    ] = None
    rmsprop_epsilon: Annotated[
        PositiveFloat, About(MATHS, "Added under the root", optimiser=_RMSPROP)
    ] = 1e-3
    lars_eeta: Annotated[PositiveFloat, About(MATHS, "Trust coefficient", optimiser=_LARS)] = 1e-3
    lars_epsilon: Annotated[
        NonNegativeFloat, About(MATHS, "Added to the trust ratio's divisor", optimiser=_LARS)
    ] = 0.0
    lars_weight_decay: Annotated[
        NonNegativeFloat, About(MATHS, "Decay inside LARS; 0 takes weight_decay", optimiser=_LARS)
    ] = 0.0
    lars_skip_list: Annotated[
        Names, About(MATHS, "Weights with these in their name get plain momentum", optimiser=_LARS)
    ] = ("beta", "gamma", "bias")
    variable_filter: Annotated[
        Names, About(MATHS, "Train only weights with one of these in their name")
    ] = ()
    init_path: Annotated[
        str | None, About(MATHS, "Start from this file, run folder or ResNet of timm's")
    ] = None

    # Learning rate
    base_learning_rate_exponent: Annotated[
        Exponent | None, About(MATHS, "The rate is global batch x 2^this")
    ]
    abs_learning_rate: Annotated[
        PositiveFloat | None, About(MATHS, "The rate itself; beats the exponent")
    ] = None
    lr_schedule: Annotated[
        Literal["stepped", "cosine", "exponential", "polynomial_decay_lr", "by_epoch"],
        LOWER_CASE,
        About(MATHS, "Shape of the rate over time"),
    ] = "stepped"
    warmup_epochs: Annotated[NonNegativeFloat, About(MATHS, "Epochs of linear warm-up")] = 5.0
    learning_rate_decay: Annotated[
        Share, About(MATHS, "Factor at each drop", lr_schedule=_STEPPED)
    ] = 0.1
    learning_rate_schedule: Annotated[
        tuple[Share, ...], LISTED, About(MATHS, "Drops, as shares of the run", lr_schedule=_STEPPED)
    ]
    lr_decay_rate: Annotated[
        Share, About(MATHS, "Factor at each drop", lr_schedule=_EXPONENTIAL + _BY_EPOCH)
    ] = 0.97
    lr_drops: Annotated[Count, About(MATHS, "Drops in the run", lr_schedule=_EXPONENTIAL)] = 146
    poly_lr_decay_power: Annotated[
        PositiveFloat, About(MATHS, "Power of the polynomial", lr_schedule=_POLYNOMIAL)
    ] = 2.0
    poly_lr_end_ratio: Annotated[
        Share, About(MATHS, "Last rate as a share of the first", lr_schedule=_POLYNOMIAL)
    ] = 1e-5
    abs_end_learning_rate: Annotated[
        NonNegativeFloat | None, About(MATHS, "Last rate; beats the ratio", lr_schedule=_POLYNOMIAL)
    ] = None
    learning_rates: Annotated[
        tuple[PositiveFloat, ...], LISTED, About(MATHS, "The rates in turn", lr_schedule=_BY_EPOCH)
    ] = ()
    learning_rate_epochs: Annotated[
        tuple[Count, ...],
        LISTED,
        About(MATHS, "Epochs after which the next of those holds", lr_schedule=_BY_EPOCH),
    ] = ()
    learning_rate_samples: Annotated[
        Count | None,
        About(MATHS, "The batch that they are for; they grow with it", lr_schedule=_BY_EPOCH),
    ] = None
    lr_decay_epochs: Annotated[
        Count | None, About(MATHS, "Epochs between drops by lr_decay_rate", lr_schedule=_BY_EPOCH)
    ] = None

    # Precision
    precision: Annotated[
        Literal["16.16", "16.32", "32.32"],
        any_case(),
        About(ROUNDING, "Bits of activations, then of stored weights"),
    ] = "16.16"
    strict_precision: Annotated[
        bool, About(ROUNDING, "Compute in float16 even where that is slow")
    ] = False
    loss_scaling: Annotated[
        PositiveFloat, About(ROUNDING, "Factor on the loss while computing in float16")
    ] = 128.0
    dynamic_loss_scaling: Annotated[
        bool, About(ROUNDING, "Halve the factor on overflow; double it when there is room")
    ] = False
    stochastic_rounding: Annotated[
        bool, About(ROUNDING, "Round float16 weights up or down at random")
    ] = True
    offload_fp32_weight_copy: Annotated[
        bool, About(ROUNDING, "Update a float32 copy of float16 weights", precision=("16.16",))
    ] = False
