"""Running a model whose weights are fixed over many images, as fast as the machine allows."""

from collections.abc import Iterable, Iterator, Sequence

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.machine.cores import parallel_map
from reprotrain.engine.placement.devices import find_machine, open_devices
from reprotrain.models.piece import Piece, Tensors, run_pieces, weights_of

_BATCHES_FOR_A_GPU = 2


def use_streams(device: str) -> str:
    """The name of the device to infer on. On a CPU, each operation gets one thread.

    TensorFlow fixes its threads at its first operation, so this is best called before that.
    """
    machine = find_machine(device)
    return open_devices(machine, count=1, busy=machine.capacity)[0]


class FixedNetwork:
    """Some `pieces` with the weights `arrays` as constants, on the kind of device that is named.

    TensorFlow then folds batch norms and scales into kernels. On a CPU each core takes batches of
    its own, which is faster than sharing each operation.
    """

    def __init__(self, pieces: Sequence[Piece], arrays: Arrays, device: str = "auto") -> None:
        machine, self._device = find_machine(device), use_streams(device)
        self._streams = machine.capacity if machine.kind == "CPU" else _BATCHES_FOR_A_GPU

        def forward(batch: Tensors) -> Tensors:
            weights = {w.name: tf.constant(arrays[w.name]) for w in weights_of(pieces)}
            return run_pieces(pieces, weights, batch, plain=machine.kind == "GPU").tensors

        self._forward = tf.function(forward, autograph=False)

    def outputs(self, batches: Iterable[Tensors]) -> Iterator[Tensors]:
        """What the pieces make of each batch, in order. Each size of batch is traced anew."""

        def of_one(batch: Tensors) -> Tensors:
            with tf.device(self._device):
                return dict(self._forward(batch))

        return parallel_map(of_one, batches, self._streams, self._streams)
