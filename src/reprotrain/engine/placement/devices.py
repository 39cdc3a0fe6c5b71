"""The devices of this machine, and how workers and TensorFlow's threads divide them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import psutil
import tensorflow as tf

from reprotrain.base.cores import usable_cores
from reprotrain.base.internals import gpu_memory_limits
from reprotrain.base.startup import uses_onednn
from reprotrain.engine.placement.processor import bfloat16_instructions
from reprotrain.errors import InputError

_CGROUP_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Ampere: the first compute capability that multiplies in bfloat16.
_FIRST_WITH_BFLOAT16 = (8, 0)


@dataclass(frozen=True)
class Machine:
    """The devices that one process may use."""

    kind: str  # "CPU", "GPU" or "IPU"
    # How many devices can work at once: cores, or GPUs.
    capacity: int
    # Bytes in all for CPU devices, which share them; bytes on each GPU.
    memory: int
    # The index of the first GPU. Workers on one machine take theirs one after another.
    first_device: int = 0
    # Whether its devices have instructions for bfloat16, and TensorFlow uses them.
    bfloat16_is_fast: bool = False

    @property
    def float16_is_fast(self) -> bool:
        """Whether its devices compute in float16 themselves. A CPU has to emulate it."""
        return self.kind != "CPU"

    def divided(self, workers: int, index: int = 0) -> "Machine":
        """The part that falls to number `index` of the `workers` on this machine."""
        capacity = max(self.capacity // workers, 1)
        if self.kind == "CPU":
            return replace(self, capacity=capacity, memory=self.memory // workers)
        return replace(self, capacity=capacity, first_device=capacity * index)


class WorkerPosition(Protocol):
    """Where a worker process stands among those that share its machine."""

    @property
    def rank(self) -> int:
        """This worker's number in the whole job, from 0."""

    @property
    def neighbours(self) -> Sequence[int]:
        """The ranks on this worker's machine, its own included."""

    @property
    def started_here(self) -> bool:
        """Whether we started the workers, and not a launcher such as mpiexec."""


def find_machine(device: str, job: WorkerPosition | None = None) -> Machine:
    """This process's GPUs, if there are any and the `device` option allows, or else its CPU.

    A worker of a `job` gets its part of them. IPUs are never found here: for a run on those, this
    is the host that validates.
    """
    machine = _whole_machine(device)
    if job is None:
        return machine
    workers = len(job.neighbours)
    part = machine.divided(workers, job.neighbours.index(job.rank))
    if machine.kind == "CPU" and not job.started_here:
        # A launcher may have pinned each worker to cores of its own, which need no dividing.
        fair_part = max((os.cpu_count() or 1) // workers, 1)
        return replace(part, capacity=min(machine.capacity, fair_part))
    return part


def _whole_machine(device: str) -> Machine:
    gpus = tf.config.list_physical_devices("GPU")
    if device == "gpu" and not gpus:
        raise InputError("device = 'gpu', but TensorFlow finds no GPU on this machine")
    if device == "cpu" or not gpus:
        fast = uses_onednn() and bool(bfloat16_instructions())
        return Machine("CPU", usable_cores(), _host_memory(), bfloat16_is_fast=fast)
    with suppress(RuntimeError):
        for gpu in gpus:  # Otherwise the first worker here would take the memory of all GPUs.
            tf.config.experimental.set_memory_growth(gpu, True)
    details = map(tf.config.experimental.get_device_details, gpus)
    fast = all(gpu.get("compute_capability", (0, 0)) >= _FIRST_WITH_BFLOAT16 for gpu in details)
    return Machine("GPU", len(gpus), min(gpu_memory_limits()), bfloat16_is_fast=fast)


def _host_memory() -> int:
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def configure_devices(machine: Machine, count: int, busy: int, threads: int | None = None) -> None:
    """Divide a CPU into `count` logical devices, of which `busy` will work at the same time.

    `threads` is the number among which one operation is split. By default that is all the cores,
    unless each of them has a busy device.

    TensorFlow fixes its devices and threads at its first operation. After that, this does nothing.
    """
    if machine.kind != "CPU":
        return
    cores = machine.capacity
    if threads is None:
        # Small ops cannot fill several cores. With a shard on each core, no op is split.
        threads, operations_at_once = 1 if busy >= cores else cores, max(busy, 2)
    else:
        operations_at_once = max(busy, cores, 2)
    with suppress(RuntimeError):
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0],
            [tf.config.LogicalDeviceConfiguration() for _ in range(count)],
        )
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(operations_at_once)


def open_devices(machine: Machine, count: int, busy: int, threads: int | None = None) -> list[str]:
    """TensorFlow's names for `count` devices, configured as by `configure_devices`.

    Where it is too late to configure that many, the names of the existing ones are repeated.
    """
    configure_devices(machine, count, busy, threads)
    names = [device.name for device in tf.config.list_logical_devices(machine.kind)]
    return [names[(machine.first_device + index) % len(names)] for index in range(count)]
