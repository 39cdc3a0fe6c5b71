"""Activations, and the compiling of such arithmetic into one pass over a tensor."""

from collections.abc import Callable
from functools import cache
from typing import Any

import tensorflow as tf

from reprotrain.base.machine.startup import uses_onednn
from reprotrain.models.piece import Call

# Compiling takes a tenth of a second for each shape, which smaller tensors do not earn back.
_LEAST_COMPILED_SIZE = 2**18


def in_one_pass(
    arithmetic: Callable[..., tf.Tensor], call: Call, x: tf.Tensor, *others: tf.Tensor
) -> tf.Tensor:
    """The result of `arithmetic(x, *others)`, compiled by XLA into one loop where that pays.

    A CPU makes a pass over memory for each op, however little it computes. XLA cannot have the
    whole model there, as it has on a GPU, since its convolutions are slow.
    """
    return (_compiled(arithmetic) if _pays_to_compile(x, call) else arithmetic)(x, *others)


def _pays_to_compile(x: tf.Tensor, call: Call) -> bool:
    size = x.shape.num_elements() or 0
    return call.training and not call.plain and uses_onednn() and size >= _LEAST_COMPILED_SIZE


@cache
def _compiled(function: Callable[..., Any]) -> Any:
    return tf.function(function, jit_compile=True, autograph=False)


class Activation:
    """A layer that applies an elementwise function of several ops to the tensor."""

    weights = ()

    def __init__(self, function: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self._function = function

    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor:
        if not _pays_to_compile(x, call):
            return self._function(x)

        def with_gradient(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
            return _compiled(self._function)(x), lambda u: _compiled(self._gradient)(x, u)

        return tf.custom_gradient(with_gradient)(x)

    def _gradient(self, x: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        """The gradient from `x` alone, so that the forward pass keeps nothing else."""
        return tf.gradients(self._function(x), x, upstream)[0]


def swish(x: tf.Tensor) -> tf.Tensor:
    """The activation x sigmoid(x), also called SiLU."""
    return tf.custom_gradient(_swish_with_gradient)(x)


def _swish_with_gradient(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """Swish, and a gradient that needs no second sigmoid, unlike TensorFlow's own."""
    gate = tf.sigmoid(x)
    return x * gate, lambda upstream: upstream * (tf.raw_ops.SigmoidGrad(y=gate, dy=x) + gate)


GELU, SWISH = Activation(tf.nn.gelu), Activation(swish)
