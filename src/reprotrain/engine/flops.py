"""Counting the floating-point operations in a TensorFlow graph."""

import tensorflow as tf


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
