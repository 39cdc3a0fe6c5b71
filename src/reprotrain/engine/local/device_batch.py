"""The whole model's forward and backward pass on one device batch, as a pure function."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from reprotrain.engine.local.flat_functions import TensorList
from reprotrain.engine.local.variables import TrainingVariables
from reprotrain.engine.traced_pieces import TracedPieces
from reprotrain.models.piece import Tensors


class BatchTerms(NamedTuple):
    """What one device batch adds to an update."""

    # Each trained weight's gradient or, for a moving statistic, the batch's value, by its name.
    terms: Tensors
    # The task's `<metric>/sum` and `<metric>/count`.
    metrics: Tensors


def batch_terms(
    traced: TracedPieces,
    variables: TrainingVariables,
    given: Mapping[str, tf.Tensor],
    scale: tf.Tensor,
) -> BatchTerms:
    """Trace both passes into the present `tf.function`, for `scale` times the summed loss.

    `given` has values for the inputs of `traced`, and for any other of its tensors, by their names
    in its graph.
    """
    feeds = dict(given)
    for name, placeholder in traced.weights.items():
        feeds[placeholder.name] = tf.cast(variables.weights[name], tf.float32)
    for name, placeholder in traced.output_gradients.items():
        feeds[placeholder.name] = scale if name == "loss/sum" else tf.zeros(())
    terms, metrics = traced.statistics | traced.weight_gradients, traced.metrics
    values = iter(traced.call(feeds, [*terms.values(), *metrics.values()]))
    return BatchTerms(
        {name: next(values) for name in terms}, {name: next(values) for name in metrics}
    )


def next_micro_batches(traced: TracedPieces, stream: Iterator[Tensors], fused: int) -> TensorList:
    """The next `fused` micro-batches in one flat list, each in the order of `traced`'s inputs."""
    batches = [next(stream) for _ in range(fused)]
    return [batch[name] for batch in batches for name in traced.inputs]


def fused_inputs(traced: TracedPieces, flat: Sequence[tf.Tensor]) -> Tensors:
    """What `next_micro_batches` gave, joined into the inputs of `traced`, by their graph names."""
    count = len(traced.inputs)
    return {
        placeholder.name: tf.concat(list(flat[index::count]), 0)
        for index, placeholder in enumerate(traced.inputs.values())
    }


def micro_batch_specs(traced: TracedPieces, fused: int) -> list[tf.TensorSpec]:
    """The shapes and types of the tensors that `next_micro_batches` gives."""
    if fused == 1:  # An input of a task that cannot be fused may have no axis of samples.
        return [tf.TensorSpec(t.shape, t.dtype) for t in traced.inputs.values()]
    inputs = traced.inputs.values()
    return [tf.TensorSpec((t.shape[0] // fused, *t.shape[1:]), t.dtype) for t in inputs] * fused
