"""Consecutive pieces of a model, traced to one stateless graph with both of their passes.

Keeping the backward pass in the same graph shows exactly which activations it reads. Those, and
nothing else, are what a shard holds between its forward and backward steps.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import tensorflow as tf

from reprotrain.models.piece import Piece, Role, Tensors, run_pieces, weights_of
from reprotrain.models.piece_graph import PieceGraph, downstream

# The name of the tensor in which a micro-batch carries its random keys, the seeds of its dropout.
RANDOM_KEYS = "keys"


@dataclass(frozen=True)
class Cut:
    """The tensors that cross a cut in the model, from one group of pieces to the next."""

    specs: Mapping[str, tf.TensorSpec]
    # The tensors that depend on a trained weight, and so get a gradient back.
    differentiable: tuple[str, ...] = ()


class TracedPieces:
    """The graph of some consecutive pieces' forward and backward pass, for one micro-batch.

    `entry` describes their inputs, and `trained` names the weights that need a gradient. With
    `plain`, layers take no detour that is meant for this CPU's kernels. With `fused`, the graph is
    for a device batch of that many micro-batches.

    Attributes:
        inputs, weights, state, output_gradients: The placeholders, by name. `state` is what
            recurrent pieces carry over from the micro-batch before.
        outputs, statistics, new_state: The forward pass's results. `statistics` has the batch's
            value for each moving statistic of a norm.
        weight_gradients, input_gradients: The backward pass's results.
        activations: The forward pass's tensors that the backward pass reads.
        exit: The cut after the last piece.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        entry: Cut,
        trained: Collection[str],
        plain: bool,
        fused: int = 1,
    ) -> None:
        self.pieces, self._plain, self._fused = pieces, plain, fused
        self.graph = PieceGraph()
        with self.graph.as_default():
            self._trace_forward(entry, trained)
            forward_ops = set(self.graph.get_operations())
            self._trace_backward(entry, trained)
        # What follows from the weights alone is cheaper to derive again than to hold.
        varying = downstream(self.graph, self.sources)
        self.activations: list[tf.Tensor] = _unique(
            tensor
            for op in self.graph.get_operations()
            if op not in forward_ops
            for tensor in op.inputs
            if tensor.op in forward_ops and tensor.op in varying
        )

    @property
    def sources(self) -> list[tf.Tensor]:
        """The inputs and the carried state, from which the activations can be recomputed."""
        return [*self.inputs.values(), *self.state.values()]

    @property
    def metrics(self) -> Tensors:
        """The outputs without the random keys: after the task's loss, its sums and counts."""
        return {name: tensor for name, tensor in self.outputs.items() if name != RANDOM_KEYS}

    @property
    def draws(self) -> list[tf.Tensor]:
        """The random numbers, such as dropout's noise, in the order in which they are drawn."""
        return [op.outputs[0] for op in self.graph.get_operations() if _draws(op)]

    @property
    def calls_functions(self) -> bool:
        """Whether the graph has a loop, a branch or a call, whose ops lie in another graph."""
        attributes = (a for op in self.graph.get_operations() for a in op.op_def.attr)
        return any("func" in attribute.type for attribute in attributes)

    def flops(self) -> int:
        """The floating-point operations of the forward and the backward pass together."""
        return graph_flops(self.graph)

    def call(self, feeds: Mapping[str, tf.Tensor], fetches: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Copy the graph into the `tf.function` being traced, and return the copies of `fetches`.

        `feeds` replaces tensors of the graph, by their names in it, such as `Placeholder:0`.
        """
        if not fetches:
            return []
        names = [tensor.name for tensor in fetches]
        return list(tf.graph_util.import_graph_def(self.graph.as_graph_def(), dict(feeds), names))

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
        keys = tensors.pop(RANDOM_KEYS)
        result = run_pieces(
            self.pieces, self.weights, tensors, keys, self.state, self._plain, self._fused
        )
        self.outputs: Tensors = result.tensors | {RANDOM_KEYS: keys}
        self.statistics = {name: s for name, s in result.statistics.items() if name in trained}
        self.new_state = {name: tf.cast(s, tf.float32) for name, s in result.state.items()}

    def _trace_backward(self, entry: Cut, trained: Collection[str]) -> None:
        weights = {
            weight.name: self.weights[weight.name]
            for weight in weights_of(self.pieces)
            if weight.name in trained and weight.role is not Role.STATISTIC
        }
        variables = [*weights.values(), *(self.inputs[name] for name in entry.differentiable)]
        differentiable_ops = downstream(self.graph, variables, floats_only=True)
        self.output_gradients = {
            name: tf.compat.v1.placeholder(tensor.dtype, tensor.shape)
            for name, tensor in self.outputs.items()
            if tensor.op in differentiable_ops and tensor.dtype.is_floating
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
        self.weight_gradients = dict(zip(weights, dense[: len(weights)], strict=True))
        self.input_gradients = dict(zip(entry.differentiable, dense[len(weights) :], strict=True))


def size_in_bytes(tensors: Iterable[tf.Tensor]) -> int:
    """The memory that these tensors take, by their static shapes."""
    # Batch norm's reserve outputs have no static shape. They hold a value or two per channel.
    return sum((t.shape.num_elements() or 0) * t.dtype.size for t in _unique(map(_stored, tensors)))


def _stored(tensor: tf.Tensor) -> tf.Tensor:
    """The tensor whose memory this one shares, or else itself."""
    if tensor.op.type in ("Reshape", "Identity", "IdentityN"):
        return _stored(tensor.op.inputs[tensor.value_index])
    return tensor


def graph_flops(graph: tf.Graph) -> int:
    """The multiplications and additions in a graph's convolutions and matrix products.

    Other ops are not counted, and nor is anything inside a loop.
    """
    return sum(map(_op_flops, graph.get_operations()))


def _op_flops(op: tf.Operation) -> int:
    match op.type:
        case "Conv2D" | "DepthwiseConv2dNative":
            return _convolution_flops(kernel=op.inputs[1], output=op.outputs[0])
        case "Conv2DBackpropInput" if not op.outputs[0].consumers():
            return 0  # The gradient of the images, which is never computed.
        case "Conv2DBackpropInput" | "DepthwiseConv2dNativeBackpropInput":
            return _convolution_flops(kernel=op.inputs[1], output=op.inputs[2])
        case "Conv2DBackpropFilter" | "DepthwiseConv2dNativeBackpropFilter":
            return _convolution_flops(kernel=op.outputs[0], output=op.inputs[2])
        case "MatMul":
            return _product_flops(op, inner_axis=0 if op.get_attr("transpose_a") else 1)
        case "BatchMatMulV2":
            return _product_flops(op, inner_axis=-2 if op.get_attr("adj_x") else -1)
        case _:
            return 0


def _convolution_flops(kernel: tf.Tensor, output: tf.Tensor) -> int:
    positions = output.shape[:-1].num_elements() or 0
    return int(2 * kernel.shape.num_elements() * positions)


def _product_flops(op: tf.Operation, inner_axis: int) -> int:
    inner = op.inputs[0].shape[inner_axis] or 0
    return int(2 * inner * (op.outputs[0].shape.num_elements() or 0))


def _draws(op: tf.Operation) -> bool:
    is_random = op.type.startswith(("StatelessRandom", "StatelessTruncatedNormal"))
    return is_random and not op.type.startswith("StatelessRandomGet")  # Those only derive a key.


def _unique(tensors: Iterable[tf.Tensor]) -> list[tf.Tensor]:
    return list({tensor.name: tensor for tensor in tensors}.values())
