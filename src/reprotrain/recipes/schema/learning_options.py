"""Options of the batch, the run's length, how replicas are combined, and the precision."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from reprotrain.base.documents import Record
from reprotrain.recipes.schema.fields import (
    MATHS,
    NUMBER_OR_NAME,
    ROUNDING,
    Count,
    OptionInfo,
    any_case,
)
from reprotrain.recipes.schema.learning_rate_options import LearningRateOptions
from reprotrain.recipes.schema.optimiser_options import OptimiserOptions

UNQUANTISED = 32


class BatchOptions(Record):
    micro_batch_size: Annotated[
        Count, OptionInfo(MATHS, "Samples in one forward pass of a replica")
    ]
    gradient_accumulation_count: Annotated[
        Count, OptionInfo(MATHS, "Micro-batches per replica in one update")
    ] = 1
    replicas: Annotated[Count, OptionInfo(MATHS, "Data-parallel copies in the recipe")] = 1
    global_batch_size: Annotated[
        Count, OptionInfo(MATHS, "Samples in one update; sets the accumulation count")
    ]
    epochs: Annotated[
        NonNegativeFloat | None, OptionInfo(MATHS, "Length in epochs; 0 only validates")
    ]
    iterations: Annotated[Count | None, OptionInfo(MATHS, "Length in updates; beats epochs")] = None
    epoch_size: Annotated[
        Count | None, OptionInfo(MATHS, "Samples in an epoch; else a pass over the data")
    ] = None

    # Combining replicas
    quantization_bits: Annotated[
        Literal[1, 2, 4, 8, 16, 32],
        NUMBER_OR_NAME,
        OptionInfo(MATHS, "Bits of a gradient between workers"),
    ] = 32
    block_size: Annotated[
        Count | None,
        OptionInfo(MATHS, "Block momentum: samples of all workers between synchronisations"),
    ] = None
    block_nesterov: Annotated[
        bool, OptionInfo(MATHS, "Start each block a step ahead", combining=("block momentum",))
    ] = True
    block_reset: Annotated[
        bool, OptionInfo(MATHS, "Clear the optimiser after a block", combining=("block momentum",))
    ] = True
    warm_start_samples: Annotated[
        NonNegativeInt, OptionInfo(MATHS, "Samples under plain all-reduce before either of these")
    ] = 0


class PrecisionOptions(Record):
    precision: Annotated[
        Literal["16.16", "16.32", "32.32"],
        any_case(),
        OptionInfo(ROUNDING, "Bits of activations, then of stored weights"),
    ] = "16.16"
    strict_precision: Annotated[
        bool, OptionInfo(ROUNDING, "Compute in float16 even where that is slow")
    ] = False
    loss_scaling: Annotated[
        PositiveFloat, OptionInfo(ROUNDING, "Factor on the loss while computing in float16")
    ] = 128.0
    dynamic_loss_scaling: Annotated[
        bool, OptionInfo(ROUNDING, "Halve the factor on overflow; double it when there is room")
    ] = False
    stochastic_rounding: Annotated[
        bool, OptionInfo(ROUNDING, "Round float16 weights up or down at random")
    ] = True
    offload_fp32_weight_copy: Annotated[
        bool, OptionInfo(ROUNDING, "Update a float32 copy of float16 weights", precision=("16.16",))
    ] = False


# Pydantic lists the fields of the last base first.
class LearningOptions(PrecisionOptions, LearningRateOptions, OptimiserOptions, BatchOptions):
    """All options of the optimisation."""
