"""The graph into which pieces are traced."""

import tensorflow as tf

from reprotrain.base.internals import function_graph_class


class PieceGraph(function_graph_class()):  # type: ignore[misc]
    """A function's graph, so that code means what it does when it runs eagerly.

    In a bare `tf.Graph`, `==` asks whether two tensors are the same object, and so is always false.
    """

    def __init__(self) -> None:
        super().__init__("pieces")

    def capture(
        self, tensor: tf.Tensor, name: str | None = None, shape: tf.TensorShape | None = None
    ) -> tf.Tensor:
        """An outer tensor as a constant of this graph, since the graph must stand alone."""
        if tf.is_symbolic_tensor(tensor):
            return super().capture(tensor, name, shape)
        if tensor.dtype == tf.resource:
            raise TypeError("a piece may read only the weights that it declares, not a variable")
        with self.as_default():
            return tf.constant(tensor.numpy(), tensor.dtype)
