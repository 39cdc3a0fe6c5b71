"""A plan's options as arguments of Graphcore's API, checked against that API's rules."""

import math
from pathlib import Path
from typing import Any

from reprotrain.base.documents import Document
from reprotrain.base.errors import InputError
from reprotrain.recipes.options import Options


class IpuSettings(Document):
    """Everything that the runner passes to the Poplar SDK, as plain data."""

    ipus: int
    ipus_per_replica: int
    # The replicas that run side by side. The recipe's others are folded into accumulation.
    replicas: int
    # The runner's processes under `poprun`: one for each worker.
    instances: int
    # Options by their dotted names in `IPUConfig`. An enum's member is given by name.
    config: dict[str, Any]
    # Arguments of `pipelining_ops.pipeline`.
    gradient_accumulation_count: int
    pipeline_schedule: str
    device_mapping: tuple[int, ...]
    offload_weight_update_variables: bool | None
    # Poplar's options for each stage's forward step, and then for each one's backward step.
    forward_options: tuple[dict[str, str], ...] | None
    backward_options: tuple[dict[str, str], ...] | None
    poplar_flags: tuple[str, ...]
    identical_replica_seeding: bool


def ipu_settings(options: Options, stages: int) -> IpuSettings:
    """The SDK's settings for a pipeline of `stages` steps, or an `InputError` if it has none.

    A single shard has several stages too, since a pipeline needs two. They share its IPU.
    """
    if options.workers_are_maths:
        raise InputError(f"{options.combining} does not run on IPUs, whose replicas use all-reduce")
    per_replica = 2 ** math.ceil(math.log2(options.shards))
    replicas = _replicas_that_fit(options, per_replica)
    count = options.gradient_accumulation_count * options.replicas // replicas
    several = options.shards > 1
    schedule = options.pipeline_schedule if several else "Sequential"
    _check_count(options, schedule, count, replicas)
    memory = [{"availableMemoryProportion": str(p)} for p in options.available_memory_proportion]
    if len(memory) > 1 and not several:
        memory *= stages
    # The runner has another working folder.
    cache = (
        options.executable_cache_path
        and Path(options.executable_cache_path).expanduser().absolute()
    )
    return IpuSettings(
        ipus=per_replica * replicas,
        ipus_per_replica=per_replica,
        replicas=replicas,
        instances=options.workers,
        config=_config(options, replicas, memory[0] if len(memory) == 1 else {}),
        gradient_accumulation_count=count,
        pipeline_schedule=schedule,
        device_mapping=tuple(range(stages)) if several else (0,) * stages,
        offload_weight_update_variables=False if options.disable_variable_offloading else None,
        forward_options=tuple(memory[0::2]) if len(memory) > 1 else None,
        backward_options=tuple(memory[1::2]) if len(memory) > 1 else None,
        poplar_flags=(f"--executable_cache_path={cache}",) if cache else (),
        identical_replica_seeding=options.identical_replica_seeding,
    )


def _replicas_that_fit(options: Options, per_replica: int) -> int:
    """The most replicas that can run side by side. The SDK takes IPUs in powers of two."""
    least = options.pooled_replicas * options.workers
    if least.bit_count() > 1:
        raise InputError(f"workers = {options.workers}: on IPUs it must be a power of two")
    doublings = (least << n for n in range(options.replicas.bit_length()))
    counts = [count for count in doublings if options.replicas % count == 0]
    if fitting := [n for n in counts if not options.ipus or n * per_replica <= options.ipus]:
        return fitting[-1]
    reason = f"a replica takes {per_replica} IPUs"
    if per_replica > options.shards:
        reason += f", rounded up to a power of two from {options.shards}"
    if least > 1:
        reason += f", and BN_span and workers keep {least} replicas side by side"
    raise InputError(
        f"ipus = {options.ipus} is too few: {reason}. "
        f"Give {least * per_replica} or more, or fewer --shards"
    )


def _check_count(options: Options, schedule: str, count: int, replicas: int) -> None:
    """Refuse an accumulation count that the SDK's pipeline schedule cannot run."""
    rules = {"Grouped": (2, "twice the"), "Interleaved": (1, "the")}
    if schedule not in rules:
        return
    factor, words = rules[schedule]
    if count % (multiple := factor * options.shards):
        folded = f" once folded onto {replicas} replicas" if replicas < options.replicas else ""
        raise InputError(
            f"gradient_accumulation_count is {count}{folded}, but on IPUs the {schedule} schedule "
            f"needs a multiple of {words} {options.shards} shards, such as "
            f"{math.ceil(count / multiple) * multiple}. --pipeline-schedule Sequential takes any "
            "count, with the same maths"
        )


def _config(options: Options, replicas: int, memory: dict[str, str]) -> dict[str, Any]:
    """The options of `IPUConfig`. `memory` has Poplar's memory option, if all stages share one."""
    product_options = memory | {"partialsType": "half" if options.enable_half_partials else "float"}
    switches = {
        "enableConvDithering": options.enable_conv_dithering,
        "gatherConvOutput": options.gather_conv_output,
    }
    # A seed decides the IPU's rounding only if its threads keep their order.
    compilation = {"target.deterministicWorkers": "portable"}
    if target := options.internal_exchange_optimisation_target:
        compilation["opt.internalExchangeOptimisationTarget"] = target
    rounds_stochastically = options.stochastic_rounding and options.precision != "32.32"
    return {
        "allow_recompute": options.enable_recomputation,
        "floating_point_behaviour.esr": "ON" if rounds_stochastically else "OFF",
        "floating_point_behaviour.nanoo": not options.saturate_on_overflow,
        # Or each replica would round its copy of the weights in its own way.
        "experimental.enable_prng_stability": rounds_stochastically and replicas > 1,
        "convolutions.poplar_options": product_options
        | {key: "true" for key, on in switches.items() if on},
        "matmuls.poplar_options": product_options,
        "compilation_poplar_options": compilation,
        "norms.use_stable_statistics": options.stable_norm and not options.force_unstable_norm,
        "norms.experimental.distributed_batch_norm_replica_group_size": options.pooled_replicas,
        "optimizations.maximum_cross_replica_sum_buffer_size": (
            options.max_cross_replica_buffer_size
        ),
        "optimizations.maximum_reduce_many_buffer_size": options.max_reduce_many_buffer_size,
        "optimizations.minimum_remote_tensor_size": options.min_remote_tensor_size,
        "device_connection.type": "ON_DEMAND" if options.on_demand else "ALWAYS",
        # Until it attaches, the compiler cannot ask the device whether it may offload.
        "device_connection.enable_remote_buffers": options.on_demand,
    }
