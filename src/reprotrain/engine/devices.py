"""The devices of this machine, and how TensorFlow's threads are shared among them."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import tensorflow as tf

from reprotrain.errors import InputError
from reprotrain.replicas.job import Job

_CGROUP_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Machine:
    kind: str  # "CPU", "GPU" or "IPU"
    # How many devices can work at once: cores, or GPUs.
    capacity: int
    # Bytes in all for CPU devices, which share them; bytes on each GPU.
    memory: int
    # Workers on one machine take their GPUs one after another.
    first_device: int = 0


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def find_machine(device: str, job: Job | None = None) -> Machine:
    """This process's share of the machine. Beside IPUs, that is the host which validates."""
    machine = _whole_machine(device)
    if job is None:
        return machine
    sharers = len(job.neighbours)
    capacity = max(machine.capacity // sharers, 1)
    if machine.kind == "GPU":
        return Machine("GPU", capacity, machine.memory, capacity * job.neighbours.index(job.rank))
    if not job.started_here:
        capacity = min(machine.capacity, max((os.cpu_count() or 1) // sharers, 1))
    return Machine("CPU", capacity, machine.memory // sharers)


def _whole_machine(device: str) -> Machine:
    gpus = tf.config.list_physical_devices("GPU")
    if device == "gpu" and not gpus:
        raise InputError("device = 'gpu', but TensorFlow finds no GPU on this machine")
    if device == "cpu" or not gpus:
        return Machine("CPU", usable_cores(), _host_memory())
    with suppress(RuntimeError):
        for gpu in gpus:  # Or the first worker here would take the memory of all.
            tf.config.experimental.set_memory_growth(gpu, True)
    from tensorflow.python.client import device_lib  # Nothing public reports a GPU's size.

    sizes = [d.memory_limit for d in device_lib.list_local_devices() if d.device_type == "GPU"]
    return Machine("GPU", len(gpus), min(sizes))


def _host_memory() -> int:
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def configure_devices(machine: Machine, count: int, busy: int) -> None:
    """Ask for `count` devices, of which `busy` will work at the same time.

    TensorFlow fixes its devices and threads at its first operation. After that, this does nothing.
    """
    if machine.kind == "CPU":
        with suppress(RuntimeError):
            tf.config.set_logical_device_configuration(
                tf.config.list_physical_devices("CPU")[0],
                [tf.config.LogicalDeviceConfiguration() for _ in range(count)],
            )
            # Small ops cannot fill several cores. With a shard on each core, no op is split.
            cores = machine.capacity
            tf.config.threading.set_intra_op_parallelism_threads(1 if busy >= cores else cores)
            tf.config.threading.set_inter_op_parallelism_threads(max(busy, 2))


def open_devices(machine: Machine, count: int, busy: int) -> list[str]:
    """Their names. Where it is too late to ask for them, this makes do with those that exist."""
    configure_devices(machine, count, busy)
    names = [device.name for device in tf.config.list_logical_devices(machine.kind)]
    return [names[(machine.first_device + index) % len(names)] for index in range(count)]
