"""What a plan's run needs, and what this machine has, as TensorFlow finds them.

Run as a program, it lays out the plan on standard input for a number of cores, and prints the bytes
that it needs. So a flow loads no TensorFlow.
"""

import math
import os
import subprocess
import sys

from reprotrain.base.errors import exit_on_error
from reprotrain.base.machine.cores import core_numbers, usable_memory
from reprotrain.recipes.plan import Plan
from reprotrain.trainers.allocations import (
    GPU_PROCESS_BYTES,
    PROCESS_BYTES,
    ResourceRequest,
    Resources,
)

# The planner fills at most half of the memory that it finds.
_HEADROOM = 2
# For a snapshot, a GPU's run copies its weights, their average and two slots to the host.
_HOST_BYTES_PER_PARAMETER = 16


def measure_demand(plan: Plan, cores: int) -> tuple[Resources, ResourceRequest]:
    """The resources of this machine, which has `cores`, and the demand of a run in this process.

    It lays the plan out, which opens the GPUs' driver. A process that does so cannot fork runs.
    """
    from reprotrain.engine.placement.devices import find_machine
    from reprotrain.engine.registry import placement_for

    described, workers = placement_for(plan).describe(), plan.options.workers
    machine, needed = find_machine(plan.options.device), described.facts["memory_bytes"]
    if machine.kind != "GPU":
        demand = ResourceRequest(workers * (needed + PROCESS_BYTES), workers)
        return Resources(cores, usable_memory()), demand
    # On fewer GPUs, neighbouring shards share one.
    per_worker, on_one_gpu = described.devices // workers, max(machine.memory // needed, 1)
    fewest = workers * math.ceil(per_worker / on_one_gpu)
    demand = ResourceRequest(workers * GPU_PROCESS_BYTES, workers, fewest, described.devices)
    return Resources(cores, usable_memory(), machine.capacity), demand


def job_memory(plan: Plan, cores: int, gpus: int) -> int:
    """The bytes for a job with these cores and GPUs, or 0 if this machine cannot lay `plan` out."""
    if gpus or plan.options.device in ("gpu", "ipu"):
        each = GPU_PROCESS_BYTES + _HOST_BYTES_PER_PARAMETER * plan.parameters
        return _HEADROOM * plan.options.workers * each
    measured = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(cores)],
        input=plan.on_device("cpu").model_dump_json().encode(),
        capture_output=True,
    )
    return 0 if measured.returncode else _HEADROOM * int(measured.stdout.split()[-1])


def _print_demand(cores: int) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, core_numbers()[:cores])
    _, demand = measure_demand(Plan.model_validate_json(sys.stdin.buffer.read()), cores)
    print(f"\n{demand.memory}")


if __name__ == "__main__":
    with exit_on_error():
        _print_demand(int(sys.argv[1]))
