"""Options that only an IPU uses, and those that only keep Graphcore's command lines running."""

from typing import Annotated, Literal

from pydantic import NonNegativeInt

from reprotrain.base.documents import Record
from reprotrain.recipes.schema.fields import (
    HINT,
    LISTED,
    LOWER_CASE,
    NOTHING,
    Names,
    OptionInfo,
    Proportion,
)


class GraphcoreOptions(Record):
    available_memory_proportion: Annotated[
        tuple[Proportion, ...], LISTED, OptionInfo(HINT, "Tile memory for temporary values")
    ] = ()
    internal_exchange_optimisation_target: Annotated[
        Literal["balanced", "cycles", "memory"] | None,
        LOWER_CASE,
        OptionInfo(HINT, "Compiler target"),
    ] = None
    enable_half_partials: Annotated[bool, OptionInfo(HINT, "float16 partial sums")] = False
    enable_conv_dithering: Annotated[bool, OptionInfo(HINT, "Spread convolutions over tiles")] = (
        False
    )
    stable_norm: Annotated[bool, OptionInfo(HINT, "Two-pass variance in batch norm")] = False
    disable_variable_offloading: Annotated[bool, OptionInfo(HINT, "Keep state on the chip")] = False
    saturate_on_overflow: Annotated[bool, OptionInfo(HINT, "Clamp float16 overflows")] = False
    force_unstable_norm: Annotated[bool, OptionInfo(HINT, "One-pass variance in batch norm")] = (
        False
    )
    force_weight_to_fp32: Annotated[
        Names, OptionInfo(HINT, "Weights with one of these in their name stay float32")
    ] = ()
    gradient_mean_reduce_re: Annotated[
        str | None, OptionInfo(NOTHING, "Every gradient is averaged")
    ] = None
    proxy_recompute: Annotated[bool, OptionInfo(NOTHING, "Only whole stages are recomputed")] = True
    gather_conv_output: Annotated[bool, OptionInfo(HINT, "Rearrange convolution outputs")] = False
    only_use_slic_vmac_16: Annotated[
        bool, OptionInfo(NOTHING, "Poplar chooses convolution methods")
    ] = False
    on_demand: Annotated[bool, OptionInfo(HINT, "Attach to IPUs only after compiling")] = False
    executable_cache_path: Annotated[str | None, OptionInfo(HINT, "Cache of compiled programs")] = (
        None
    )
    epochs_per_sync: Annotated[
        NonNegativeInt, OptionInfo(NOTHING, "Replicas round their weights alike")
    ] = 0
    syncs_per_epoch: Annotated[
        NonNegativeInt, OptionInfo(NOTHING, "Replicas round their weights alike")
    ] = 0
    identical_replica_seeding: Annotated[bool, OptionInfo(HINT, "Replicas round alike")] = False
    max_cross_replica_buffer_size: Annotated[
        NonNegativeInt, OptionInfo(HINT, "Bytes merged into one all-reduce")
    ] = 10 * 2**20
    max_reduce_many_buffer_size: Annotated[
        NonNegativeInt, OptionInfo(HINT, "Bytes merged into one reduction")
    ] = 0
    min_remote_tensor_size: Annotated[
        NonNegativeInt, OptionInfo(HINT, "Bytes below which nothing is offloaded")
    ] = 128
    gcl_max_broadcast_size: Annotated[
        NonNegativeInt | None, OptionInfo(NOTHING, "Poplar chooses how to broadcast")
    ] = None

    # Accepted so that Graphcore's command lines run
    standard_imagenet: Annotated[bool, OptionInfo(NOTHING, "Every pass is fully shuffled")] = False
    dataset_cache: Annotated[bool, OptionInfo(NOTHING, "Prepared data is memory-mapped")] = True
    hostside_norm: Annotated[bool, OptionInfo(NOTHING, "The first shard normalises")] = False
    hostside_image_mixing: Annotated[bool, OptionInfo(NOTHING, "The first shard mixes")] = False
    mlperf_logging: Annotated[bool, OptionInfo(NOTHING, "There is no MLPerf log")] = False
    wandb: Annotated[bool, OptionInfo(NOTHING, "Nothing is sent to Weights & Biases")] = False
