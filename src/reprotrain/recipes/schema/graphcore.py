"""Options that only an IPU uses, and those that only keep Graphcore's command lines running."""

from typing import Annotated, Literal

from pydantic import NonNegativeInt

from reprotrain.documents import Record
from reprotrain.recipes.fields import (
    HINT,
    LISTED,
    LOWER_CASE,
    NOTHING,
    About,
    Names,
    Share,
)


class GraphcoreOptions(Record):
    available_memory_proportion: Annotated[
        tuple[Share, ...], LISTED, About(HINT, "Tile memory for temporary values")
    ] = ()
    internal_exchange_optimisation_target: Annotated[
        Literal["balanced", "cycles", "memory"] | None, LOWER_CASE, About(HINT, "Compiler target")
    ] = None
    enable_half_partials: Annotated[bool, About(HINT, "float16 partial sums")] = False
    enable_conv_dithering: Annotated[bool, About(HINT, "Spread convolutions over tiles")] = False
    stable_norm: Annotated[bool, About(HINT, "Two-pass variance in batch norm")] = False
    disable_variable_offloading: Annotated[bool, About(HINT, "Keep state on the chip")] = False
    saturate_on_overflow: Annotated[bool, About(HINT, "Clamp float16 overflows")] = False
    force_unstable_norm: Annotated[bool, About(HINT, "One-pass variance in batch norm")] = False
    force_weight_to_fp32: Annotated[
        Names, About(HINT, "Weights with one of these in their name stay float32")
    ] = ()
    gradient_mean_reduce_re: Annotated[str | None, About(NOTHING, "Every gradient is averaged")] = (
        None
    )
    proxy_recompute: Annotated[bool, About(NOTHING, "Only whole stages are recomputed")] = True
    gather_conv_output: Annotated[bool, About(HINT, "Rearrange convolution outputs")] = False
    only_use_slic_vmac_16: Annotated[bool, About(NOTHING, "Poplar chooses convolution methods")] = (
        False
    )
    on_demand: Annotated[bool, About(HINT, "Attach to IPUs only after compiling")] = False
    executable_cache_path: Annotated[str | None, About(HINT, "Cache of compiled programs")] = None
    epochs_per_sync: Annotated[
        NonNegativeInt, About(NOTHING, "Replicas round their weights alike")
    ] = 0
    syncs_per_epoch: Annotated[
        NonNegativeInt, About(NOTHING, "Replicas round their weights alike")
    ] = 0
    identical_replica_seeding: Annotated[bool, About(HINT, "Replicas round alike")] = False
    max_cross_replica_buffer_size: Annotated[
        NonNegativeInt, About(HINT, "Bytes merged into one all-reduce")
    ] = 10 * 2**20
    max_reduce_many_buffer_size: Annotated[
        NonNegativeInt, About(HINT, "Bytes merged into one reduction")
    ] = 0
    min_remote_tensor_size: Annotated[
        NonNegativeInt, About(HINT, "Bytes below which nothing is offloaded")
    ] = 128
    gcl_max_broadcast_size: Annotated[
        NonNegativeInt | None, About(NOTHING, "Poplar chooses how to broadcast")
    ] = None

    # Accepted so that Graphcore's command lines run
    standard_imagenet: Annotated[bool, About(NOTHING, "Every pass is fully shuffled")] = False
    dataset_cache: Annotated[bool, About(NOTHING, "Prepared data is memory-mapped")] = True
    hostside_norm: Annotated[bool, About(NOTHING, "The first shard normalises")] = False
    hostside_image_mixing: Annotated[bool, About(NOTHING, "The first shard mixes")] = False
    mlperf_logging: Annotated[bool, About(NOTHING, "There is no MLPerf log")] = False
    wandb: Annotated[bool, About(NOTHING, "Nothing is sent to Weights & Biases")] = False
