"""Which numbers of workers, and which ways to combine them, a recipe allows."""

from reprotrain.errors import InputError
from reprotrain.recipes.options import Options
from reprotrain.recipes.schema.learning_options import UNQUANTISED


def check_workers(options: Options) -> None:
    if options.block_size and options.quantization_bits != UNQUANTISED:
        raise InputError(
            f"quantization_bits = {options.quantization_bits} and block_size = "
            f"{options.block_size} cannot be combined: block momentum exchanges no gradients"
        )
    if options.block_size and options.block_size < options.global_batch_size:
        raise InputError(
            f"block_size = {options.block_size} is less than one update of all replicas, "
            f"which is {options.global_batch_size} samples"
        )
    if options.replica_groups % options.workers:
        spanned = " / BN_span" if options.replica_groups < options.replicas else ""
        raise InputError(
            f"workers = {options.workers} does not divide replicas{spanned} = {options.replica_groups}. "
            f"Give {', or '.join(_remedies(options))}"
        )


def _remedies(options: Options) -> list[str]:
    workers, lanes, span = (
        options.workers,
        options.replica_groups,
        options.replicas // options.replica_groups,
    )
    fewer = max(count for count in range(1, workers) if lanes % count == 0)
    remedies = [f"--workers {fewer}"]
    micro_batches = lanes * options.gradient_accumulation_count
    replicas = f"--replicas {workers * span}"
    if micro_batches % workers == 0:
        count = micro_batches // workers
        remedies.append(f"{replicas} --gradient-accumulation-count {count}, for the same maths")
    elif (samples := lanes * options.micro_batch_size) % workers == 0:
        remedies.append(f"{replicas} --micro-batch-size {samples // workers}, for the same batch")
    else:
        remedies.append(f"{replicas}, for another global batch")
    return remedies
