from contextlib import nullcontext

import tensorflow as tf
from tensorflow.python.eager.def_function import Function

from .computing import Computation
from .pipelining_ops import pipelines_in


class IPUStrategyV1:
    def __init__(
        self,
        ipu_device="/device:IPU:0",
        cpu_device="/device:CPU:0",
        enable_dataset_iterators=True,
        enable_keras_extensions=True,
    ):
        self._compiled = {}

    def scope(self):
        return nullcontext()

    def run(self, fn, args=(), kwargs=None, options=None):
        if not isinstance(fn, Function):
            raise ValueError("run takes a tf.function")
        if fn not in self._compiled:
            assert fn._jit_compile, "without jit_compile, the function would not reach Poplar"
            graph = fn.get_concrete_function(*args, **(kwargs or {})).graph
            if any(tensor.dtype == tf.float64 for tensor in (*graph.inputs, *graph.outputs)):
                raise TypeError("an IPU has no float64")
            (pipeline,) = pipelines_in(graph)
            # The double takes only the function's own arguments as a pipeline's inputs.
            places = [[t is given for t in graph.inputs].index(True) for given in pipeline.inputs]
            self._compiled[fn] = Computation(pipeline), places
        computation, places = self._compiled[fn]
        computation.run([args[place] for place in places])


IPUStrategy = IPUStrategyV1
