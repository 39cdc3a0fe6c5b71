"""Running a model whose weights are fixed over many images, as fast as the machine allows."""

from collections.abc import Iterable, Iterator, Sequence

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.machine.cores import parallel_map
from reprotrain.engine.placement.devices import find_machine, open_devices
from reprotrain.models.piece import Piece, Tensors, run_pieces, weights_of


def use_streams(device: str) -> str:
    """The name of the device to infer on. On a CPU, each operation gets one thread.

    TensorFlow fixes its threads at its first operation, so this is best called before that.
    """
    machine = find_machine(device)
    return open_devices(machine, count=1, busy=machine.capacity)[0]


def outputs_of(
    pieces: Sequence[Piece], arrays: Arrays, batches: Iterable[Tensors], device: str = "auto"
) -> Iterator[Tensors]:
    """What `pieces` make of each batch of images under the weights `arrays`, in order."""
    machine, name = find_machine(device), use_streams(device)

    def traced(batch: Tensors) -> Tensors:
        weights = {weight.name: tf.constant(arrays[weight.name]) for weight in weights_of(pieces)}
        return run_pieces(pieces, weights, batch, plain=machine.kind == "GPU").tensors

    function = tf.function(traced, autograph=False)

    def forward(batch: Tensors) -> Tensors:
        with tf.device(name):
            outputs: Tensors = function(batch)
            return outputs

    streams = machine.capacity if machine.kind == "CPU" else 2
    return parallel_map(forward, batches, streams, streams)
