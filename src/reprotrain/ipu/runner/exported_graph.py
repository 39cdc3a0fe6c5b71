"""An exported graph, rebuilt op by op. Importing it would leave placeholders, which XLA refuses."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping

import tensorflow as tf
from tensorflow.python.framework import op_def_registry


class ExportedGraph:
    def __init__(self, file: str) -> None:
        self._nodes = tf.compat.v1.GraphDef.FromString(Path(file).read_bytes()).node
        for node in self._nodes:
            known = op_def_registry.get(node.op)
            if known is None:
                raise ValueError(f"{file}: this TensorFlow has no op {node.op}")
            # TensorFlow would only log such an attribute, and then ignore it.
            for name in sorted(set(node.attr) - {attribute.name for attribute in known.attr}):
                raise ValueError(f"{file}: this TensorFlow's {node.op} has no attribute {name}")

    def rebuild(self, feeds: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """In the current graph, with `feeds` for its placeholders. Every tensor by its old name."""
        graph, tensors = tf.compat.v1.get_default_graph(), dict(feeds)
        for node in (node for node in self._nodes if node.op != "Placeholder"):
            inputs = [tensors[name] for name in node.input]
            if _undoes_widening(node, inputs):
                outputs = inputs[0].op.inputs
            else:
                outputs = graph.create_op(node.op, inputs, attrs=dict(node.attr)).outputs
            tensors.update((f"{node.name}:{n}", output) for n, output in enumerate(outputs))
        return tensors


def _undoes_widening(node: tf.compat.v1.NodeDef, inputs: list[tf.Tensor]) -> bool:
    """Graphs take float32 weights. A float16 one need not make the trip there and back."""
    if node.op != "Cast" or node.attr["DstT"].type != tf.float16.as_datatype_enum:
        return False
    before = inputs[0].op
    widened = before.type == "Cast" and inputs[0].dtype == tf.float32
    return bool(widened and before.inputs[0].dtype == tf.float16)
