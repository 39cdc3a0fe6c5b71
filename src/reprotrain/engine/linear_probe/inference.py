"""Running a model whose weights are fixed over many images, as fast as the machine allows."""

from collections.abc import Iterable, Iterator, Sequence

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.machine.cores import parallel_map
from reprotrain.engine.placement.devices import find_machine, open_devices
from reprotrain.models.piece import Piece, Tensors, run_pieces, weights_of

_BATCHES_FOR_A_GPU = 2
# TensorFlow copies constants many times as it folds them, so a larger model's weights are inputs.
_MOST_CONSTANTS, _BYTES_PER_CONSTANT, _BYTES_PER_INPUT = 30_000_000, 100, 20


def weight_memory(count: int) -> int:
    """About the bytes that a `FixedNetwork` of `count` weights takes."""
    return count * (_BYTES_PER_CONSTANT if count <= _MOST_CONSTANTS else _BYTES_PER_INPUT)


def use_streams(device: str) -> str:
    """The name of the device to infer on. On a CPU, each operation gets one thread.

    TensorFlow fixes its threads at its first operation, so this is best called before that.
    """
    machine = find_machine(device)
    return open_devices(machine, count=1, busy=machine.capacity)[0]


class FixedNetwork:
    """Some `pieces` with the weights `arrays`, on the kind of device that is named.

    Where they are constants, TensorFlow folds batch norms and scales into kernels. On a CPU each
    core takes batches of its own, which is faster than sharing each operation.
    """

    def __init__(self, pieces: Sequence[Piece], arrays: Arrays, device: str) -> None:
        machine, self._device = find_machine(device), use_streams(device)
        self._streams = machine.capacity if machine.kind == "CPU" else _BATCHES_FOR_A_GPU
        used = {weight.name: arrays[weight.name] for weight in weights_of(pieces)}
        is_large = sum(array.size for array in used.values()) > _MOST_CONSTANTS
        with tf.device(self._device):
            self._inputs = {name: tf.constant(array) for name, array in used.items() if is_large}

        def forward(batch: Tensors, inputs: Tensors) -> Tensors:
            weights = inputs or {name: tf.constant(array) for name, array in used.items()}
            return run_pieces(pieces, weights, batch, plain=machine.kind == "GPU").tensors

        self._forward = tf.function(forward, autograph=False)

    def outputs(self, batches: Iterable[Tensors]) -> Iterator[Tensors]:
        """What the pieces make of each batch, in order. Each size of batch is traced anew."""

        def of_one(batch: Tensors) -> Tensors:
            with tf.device(self._device):
                return dict(self._forward(batch, self._inputs))

        return parallel_map(of_one, batches, self._streams, self._streams)
