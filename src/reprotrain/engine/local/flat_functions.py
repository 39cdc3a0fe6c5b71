"""Graph functions on flat lists of tensors, which cost little Python to call."""

from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf

from reprotrain.base.internals import unchecked_caller

TensorList = list[tf.Tensor]


def compile_flat(
    function: Callable[..., TensorList],
    like: Iterable[tf.Tensor | tf.TensorSpec],
    xla: bool = False,
) -> Callable[[Sequence[tf.Tensor]], TensorList]:
    """`function` compiled to a graph, which takes a list of tensors shaped and typed `like` these.

    With `xla`, that compiler makes one program of it. For speed, a call does not check its
    arguments.
    """
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in like]
    traced = tf.function(function, autograph=False, jit_compile=xla or None)
    return unchecked_caller(traced.get_concrete_function(*specs))
