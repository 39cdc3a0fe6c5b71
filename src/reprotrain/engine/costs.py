"""What each piece costs in a training step: estimated from its graph, or timed."""

import time

import tensorflow as tf

from reprotrain.engine.graphs import Traced, size_in_bytes
from reprotrain.engine.program import Program
from reprotrain.engine.segment import Segment
from reprotrain.engine.variables import Variables

# Norms and activations are bound by memory. On a CPU, a byte of them takes about as long as this
# many operations of a convolution.
_FLOPS_PER_ACTIVATION_BYTE = 30
_TIMING_ROUNDS = 5


def estimated_cost(traced: Traced) -> int:
    """The same on every machine."""
    return traced.flops() + _FLOPS_PER_ACTIVATION_BYTE * size_in_bytes(traced.activations)


def trace_each_piece(program: Program, dtype: tf.DType) -> list[Traced]:
    return list(program.trace([[name] for name in program.names], dtype))


def measured_seconds(program: Program, dtype: tf.DType, device: str) -> list[float]:
    """Each piece's forward and backward time on `device`."""
    variables = Variables(program, dict.fromkeys(program.names, device), tf.float32, seed=0)
    graphs = trace_each_piece(program, dtype)
    segments = [Segment(traced, variables, device, recompute=False) for traced in graphs]

    def seconds(traced: Traced, segment: Segment) -> float:
        inputs = [tf.zeros(t.shape, t.dtype) for t in traced.inputs.values()]
        gradients = [tf.zeros(t.shape, t.dtype) for t in traced.output_gradients.values()]
        start = time.perf_counter()
        segment.backward(segment.forward(inputs, lane=0)[1], gradients)
        tf.test.experimental.sync_devices()
        return time.perf_counter() - start

    # Rounds over the whole model, so that a busy moment does not fall on one piece alone.
    with tf.device(device):
        rounds = [list(map(seconds, graphs, segments)) for _ in range(_TIMING_ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]
