"""Consecutive pieces traced to one stateless graph that holds both of their passes.

Keeping the backward pass in the same graph shows exactly which activations it reads. Those, and
nothing else, are what a shard holds between its forward and backward steps.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import tensorflow as tf

from reprotrain.models.piece import Piece, Role, Tensors, run_pieces, weights_of
from reprotrain.models.tracing import PieceGraph

# The name under which the random keys travel with a micro-batch.
KEYS = "keys"


@dataclass(frozen=True)
class Cut:
    """What crosses from one group of pieces to the next."""

    specs: Mapping[str, tf.TensorSpec]
    # The tensors that depend on a trained weight, and so get a gradient back.
    differentiable: tuple[str, ...] = ()


def size_in_bytes(tensors: Iterable[tf.Tensor]) -> int:
    # Batch norm's reserve outputs have no static shape. They hold a value or two per channel.
    return sum((tensor.shape.num_elements() or 0) * tensor.dtype.size for tensor in tensors)


class Traced:
    def __init__(
        self, pieces: Sequence[Piece], entry: Cut, trained: Collection[str], plain: bool
    ) -> None:
        self.pieces, self._plain = pieces, plain
        self.graph = PieceGraph()
        with self.graph.as_default():
            self._trace_forward(entry, trained)
            forward_ops = set(self.graph.get_operations())
            self._trace_backward(entry, trained)
        varying = _downstream(self.graph, self.sources)
        # What follows from the weights alone is cheaper to derive again than to hold.
        self.activations: list[tf.Tensor] = _unique(
            tensor
            for op in self.graph.get_operations()
            if op not in forward_ops
            for tensor in op.inputs
            if tensor.op in forward_ops and tensor.op in varying
        )

    @property
    def sources(self) -> list[tf.Tensor]:
        """With the weights, these decide everything else: enough to recompute from."""
        return [*self.inputs.values(), *self.state.values()]

    def _trace_forward(self, entry: Cut, trained: Collection[str]) -> None:
        placeholder = tf.compat.v1.placeholder
        self.weights = {w.name: placeholder(tf.float32, w.shape) for w in weights_of(self.pieces)}
        self.inputs = {name: placeholder(s.dtype, s.shape) for name, s in entry.specs.items()}
        self.state = {
            name: placeholder(tf.float32, shape)
            for piece in self.pieces
            for name, shape in piece.state_shapes.items()
        }
        tensors = dict(self.inputs)
        keys = tensors.pop(KEYS)
        result = run_pieces(self.pieces, self.weights, tensors, keys, self.state, self._plain)
        self.outputs: Tensors = result.tensors | {KEYS: keys}
        self.statistics = {name: s for name, s in result.statistics.items() if name in trained}
        self.new_state = {name: tf.cast(s, tf.float32) for name, s in result.state.items()}

    def _trace_backward(self, entry: Cut, trained: Collection[str]) -> None:
        weights = {
            weight.name: self.weights[weight.name]
            for weight in weights_of(self.pieces)
            if weight.name in trained and weight.role is not Role.STATISTIC
        }
        variables = [*weights.values(), *(self.inputs[name] for name in entry.differentiable)]
        learnt = _downstream(self.graph, variables, floats_only=True)
        self.output_gradients = {
            name: tf.compat.v1.placeholder(tensor.dtype, tensor.shape)
            for name, tensor in self.outputs.items()
            if tensor.op in learnt and tensor.dtype.is_floating
        }
        self.exit = Cut(
            {name: tf.TensorSpec(t.shape, t.dtype) for name, t in self.outputs.items()},
            tuple(self.output_gradients),
        )
        gradients = tf.gradients(
            [self.outputs[name] for name in self.output_gradients],
            variables,
            list(self.output_gradients.values()),
            unconnected_gradients="zero",
        )
        dense = [tf.convert_to_tensor(gradient) for gradient in gradients]
        self.weight_gradients = dict(zip(weights, dense, strict=False))
        self.input_gradients = dict(zip(entry.differentiable, dense[len(weights) :], strict=True))

    def flops(self) -> int:
        """Of both passes."""
        return graph_flops(self.graph)

    def call(self, feeds: Mapping[str, tf.Tensor], fetches: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Inside a `tf.function`, compute `fetches` given values for the named tensors."""
        if not fetches:
            return []
        names = [tensor.name for tensor in fetches]
        return list(tf.graph_util.import_graph_def(self.graph.as_graph_def(), dict(feeds), names))


def trace_chain(
    groups: Iterable[Sequence[Piece]], entry: Cut, trained: Collection[str], plain: bool
) -> Iterator[Traced]:
    for pieces in groups:
        traced = Traced(pieces, entry, trained, plain)
        entry = traced.exit
        yield traced


def _unique(tensors: Iterable[tf.Tensor]) -> list[tf.Tensor]:
    return list({tensor.name: tensor for tensor in tensors}.values())


def _downstream(
    graph: tf.Graph, roots: Iterable[tf.Tensor], floats_only: bool = False
) -> set[tf.Operation]:
    reached = {root.op for root in roots}
    for op in graph.get_operations():  # In order of creation, so inputs come first.
        if any(t.op in reached and (_holds_floats(t) or not floats_only) for t in op.inputs):
            reached.add(op)
    return reached


def _holds_floats(tensor: tf.Tensor) -> bool:
    """A loop's lists of tensors are variants."""
    return bool(tensor.dtype.is_floating or tensor.dtype == tf.variant)


def graph_flops(graph: tf.Graph) -> int:
    """Multiplications and additions in its convolutions and matrix products, outside any loop."""
    return sum(map(_flops, graph.get_operations()))


def _flops(op: tf.Operation) -> int:
    match op.type:
        case "Conv2D" | "DepthwiseConv2dNative":
            kernel, image = op.inputs[1], op.outputs[0]
        case "Conv2DBackpropInput" | "DepthwiseConv2dNativeBackpropInput":
            kernel, image = op.inputs[1], op.inputs[2]
        case "Conv2DBackpropFilter" | "DepthwiseConv2dNativeBackpropFilter":
            kernel, image = op.outputs[0], op.inputs[2]
        case "MatMul":
            inner = op.inputs[0].shape[0 if op.get_attr("transpose_a") else 1]
            return 2 * int(inner or 0) * int(op.outputs[0].shape.num_elements() or 0)
        case "BatchMatMulV2":
            inner = op.inputs[0].shape[-2 if op.get_attr("adj_x") else -1]
            return 2 * int(inner or 0) * int(op.outputs[0].shape.num_elements() or 0)
        case _:
            return 0
    if not (op.outputs[0].consumers() or op.type != "Conv2DBackpropInput"):
        return 0  # The gradient of the images, which nobody asks for.
    return int(2 * kernel.shape.num_elements() * (image.shape[:-1].num_elements() or 0))
