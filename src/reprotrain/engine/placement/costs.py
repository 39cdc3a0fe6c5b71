"""What each piece (named part) of a model costs in a training step, estimated from its graph."""

import tensorflow as tf

from reprotrain.engine.program import Program
from reprotrain.engine.traced_pieces import TracedPieces, size_in_bytes

# Norms and activations are bound by memory. On a CPU, a byte of them takes about as long as this
# many operations of a convolution.
_FLOPS_PER_ACTIVATION_BYTE = 30


def estimated_cost(traced: TracedPieces) -> int:
    """The cost of a forward and a backward pass, in floating-point operations or their equivalent.

    Nothing is timed, so it is the same on every machine.
    """
    return traced.flops() + _FLOPS_PER_ACTIVATION_BYTE * size_in_bytes(traced.activations)


def trace_each_piece(program: Program, dtype: tf.DType) -> list[TracedPieces]:
    """A separate graph for each of the model's pieces, computing in `dtype`."""
    return list(program.trace([[name] for name in program.piece_names], dtype))
