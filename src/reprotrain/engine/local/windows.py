"""Windows: the device batches that one XLA program loops over, with their random numbers.

XLA would draw other numbers from a key than TensorFlow's own kernels do. So they are drawn outside
it and handed in, and dropout has the same masks under every executor.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import tensorflow as tf

from reprotrain.engine.local.device_batch import fused_inputs, micro_batch_specs, next_micro_batches
from reprotrain.engine.local.flat_functions import TensorList, compile_flat
from reprotrain.engine.program import Program
from reprotrain.engine.traced_pieces import TracedPieces
from reprotrain.models.piece import Tensors

# A recipe may accumulate hundreds of micro-batches, whose input should not all be on the device.
_MOST_DEVICE_BATCHES = 8
_HOST = "CPU:0"


class Windows:
    """Packs micro-batches into windows on the host, and unpacks those inside the XLA program.

    Attributes:
        length: The number of device batches in a window.
        per_update: The number of windows in an update.
        specs: The shapes and types of a window's tensors. Their first axis is the device batch.
    """

    def __init__(self, traced: TracedPieces, program: Program, device: str) -> None:
        self._traced, self._fused, self._device = traced, program.fused, device
        batches = program.device_batches
        self.length = max(n for n in range(1, _MOST_DEVICE_BATCHES + 1) if batches % n == 0)
        self.per_update = batches // self.length
        # All draws of one type travel as one vector, since each tensor is a copy to the device.
        self._draws: dict[tf.DType, TensorList] = defaultdict(list)
        for draw in traced.draws:
            self._draws[draw.dtype].append(draw)
        self.specs = {
            name: tf.TensorSpec((self.length, *tensor.shape), tensor.dtype)
            for name, tensor in traced.inputs.items()
        } | {
            f"draws/{dtype.name}": tf.TensorSpec((self.length, sum(_sizes(draws))), dtype)
            for dtype, draws in self._draws.items()
        }
        self._pack = compile_flat(self._trace_pack, micro_batch_specs(traced, self._fused))

    def stage(self, stream: Iterator[Tensors]) -> Tensors:
        """The next window of `stream`, on the device."""
        with tf.device(_HOST):
            packed = [
                self._pack(next_micro_batches(self._traced, stream, self._fused))
                for _ in range(self.length)
            ]
            window = [tf.stack(column) for column in zip(*packed, strict=True)]
        with tf.device(self._device):
            return dict(zip(self.specs, map(tf.identity, window), strict=True))

    def device_batch(self, window: Sequence[tf.Tensor], index: tf.Tensor) -> Tensors:
        """One device batch's inputs and draws, by the names that they have in the traced graph."""
        rows = (tf.gather(tensor, index) for tensor in window)
        given = {placeholder.name: next(rows) for placeholder in self._traced.inputs.values()}
        for draws, row in zip(self._draws.values(), rows, strict=True):
            for draw, numbers in zip(draws, tf.split(row, _sizes(draws)), strict=True):
                given[draw.name] = tf.reshape(numbers, draw.shape)
        return given

    def _trace_pack(self, *micro_batches: tf.Tensor) -> TensorList:
        with tf.device(_HOST):
            inputs = fused_inputs(self._traced, micro_batches)
            # A draw depends on the weights by their shapes at most.
            zeros = {each.name: tf.zeros(each.shape) for each in self._traced.weights.values()}
            drawn = (self._traced.call(inputs | zeros, draws) for draws in self._draws.values())
            vectors = [tf.concat([tf.reshape(d, [-1]) for d in draws], 0) for draws in drawn]
        return [*inputs.values(), *vectors]


def _sizes(tensors: TensorList) -> list[int]:
    return [tensor.shape.num_elements() for tensor in tensors]
