"""A linear probe's backbone: all of its model but the last layer, on this machine's devices."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from rich.filesize import decimal

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.base.machine.cores import usable_memory
from reprotrain.data.splits.leaked_images import Indices
from reprotrain.data.store.reader import Store
from reprotrain.engine.backend import BackendDescription
from reprotrain.engine.linear_probe.inference import FixedNetwork, use_streams, weight_memory
from reprotrain.engine.placement.devices import find_machine
from reprotrain.engine.program import Program
from reprotrain.models.piece import Piece, Tensors, Weight, run_pieces, weights_of
from reprotrain.models.piece_graph import PieceGraph
from reprotrain.optim.precision import FULL_PRECISION
from reprotrain.recipes.plan import Plan
from reprotrain.runs.run_json import LayoutSummary, ShardSummary
from reprotrain.tasks.classification import Classification

# Features are held twice, in float64.
_BYTES_PER_FEATURE = 16
_PIXELS_PER_BATCH = {"CPU": 8 * 224**2, "GPU": 64 * 224**2}


def head_of(program: Program) -> tuple[Weight, Weight]:
    """The kernel and the bias of the model's last piece, which must be a dense layer alone."""
    *backbone, head = program.model.pieces
    if backbone and [len(weight.shape) for weight in head.weights] == [2, 1] and _is_dense(head):
        kernel, bias = head.weights
        return kernel, bias
    raise InputError(
        f"linear_probe fits a last dense layer with a bias, and {program.options.model} ends in "
        f"{head.name}, which is not such a layer on top of others"
    )


def _is_dense(piece: Piece) -> bool:
    """Whether its graph leads from rows of features to its output by one product and one sum."""
    with suppress(ValueError, InputError), PieceGraph().as_default():  # It may take other shapes.
        weights = {weight.name: tf.zeros(weight.shape) for weight in piece.weights}
        features = tf.compat.v1.placeholder(tf.float32, (2, piece.weights[0].shape[0]))
        x, ops = run_pieces([piece], weights, {"x": features}).tensors["x"], []
        while x.op.inputs:
            ops.append(x.op.type)
            x = x.op.inputs[0]
        acting = [op for op in ops if op not in ("Identity", "Cast", "Reshape")]
        return x is features and acting in (["BiasAdd", "MatMul"], ["AddV2", "MatMul"])
    return False


class Backbone:
    """The frozen part of a plan's model. It is to a linear probe what a backend is to a training.

    Attributes:
        program: The whole model and its task.
        kernel, bias: The weights of the last layer, which are fitted.
        weights: All the others.
    """

    def __init__(self, plan: Plan) -> None:
        use_streams(plan.options.device)
        self._plan, self.machine = plan, find_machine(plan.options.device)
        self.program = Program.build(plan.options, plan.data)
        assert isinstance(self.program.task, Classification)
        self.task = self.program.task
        self.kernel, self.bias = head_of(self.program)
        self.weights = weights_of(self.program.model.pieces[:-1])

    @cached_property
    def flops(self) -> int:
        """The floating-point operations for one image's features."""
        return self.program.forward_flops() // self.program.samples

    def values(self, given: Arrays, seed: int) -> Arrays:
        """Its weights: the `given` ones, and for any others what the seed makes."""
        return {
            w.name: given[w.name] if w.name in given else np.asarray(w.initial_value(seed))
            for w in self.weights
        }

    def batches(self, store: Store, split: str, indices: Indices) -> Iterable[Tensors]:
        """These images of a split. Repeats fill the last batch, so that all round alike."""
        pixels = math.prod(self.program.image_size or ())
        fitting = 2 ** round(math.log2(_PIXELS_PER_BATCH[self.machine.kind] / pixels))
        size = self._plan.options.validation_micro_batch_size or int(np.clip(fitting, 2, 128))
        filled = np.resize(indices, math.ceil(len(indices) / size) * size)
        return self.task.evaluation_batches(store, split, filled, size)

    def features(self, values: Arrays, batches: Iterable[Tensors]) -> Iterator[NDArray[np.float32]]:
        """Yield the features of `batches` under the weights `values`, in order and in parts."""
        pieces = [self.task.input_piece(tf.float32), *self.program.model.pieces[:-1]]
        for outputs in FixedNetwork(pieces, values, self._plan.options.device).outputs(batches):
            features = np.asarray(outputs["x"], np.float32)
            if not np.isfinite(features).all():
                raise InputError(f"{self._plan.model_label} gives features that are not finite")
            yield features.reshape(-1, self.kernel.shape[0])

    def summary(self) -> LayoutSummary:
        """The layout, as run.json stores it."""
        on_cpu = self.machine.kind == "CPU"
        shard = ShardSummary(
            pieces=tuple(self.program.piece_names),
            device=f"{self.machine.kind}:0",
            parameters=self._plan.parameters,
            flops=self.flops,
            cost_share=1,
            in_flight=1,
            activation_bytes=0,
        )
        return LayoutSummary(
            precision=str(FULL_PRECISION),
            micro_batch_size=1,
            gradient_accumulation_count=1,
            shards=(shard,),
            executor="streams",
            streams=self.machine.capacity if on_cpu else 1,
            recomputes=False,
        )

    def describe(self) -> BackendDescription:
        """The memory that the linear probe takes here."""
        features = self._plan.global_batch_size * self.kernel.shape[0]
        needed = weight_memory(self._plan.parameters) + _BYTES_PER_FEATURE * features
        remark = f"Memory: about {decimal(needed)}, beyond TensorFlow's own."
        return BackendDescription(1, 1, {"memory_bytes": needed, "problem": None}, [remark])

    def check(self) -> None:
        """Raise an `InputError` if the features would not fit in memory."""
        if (needed := self.describe().facts["memory_bytes"]) > (memory := usable_memory()):
            raise InputError(
                f"the linear probe needs {decimal(needed)} of memory for the features of "
                f"{self._plan.global_batch_size:,} images, and this machine has {decimal(memory)}"
            )
