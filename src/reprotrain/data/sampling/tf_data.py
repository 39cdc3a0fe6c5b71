"""Turning Python functions that read samples from a store into `tf.data` datasets."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from reprotrain.data.sampling.order import StreamPart


def reads_at(
    positions: tf.data.Dataset,
    read: Callable[[int], Mapping[str, Any]],
    specs: Mapping[str, tf.TensorSpec],
) -> tf.data.Dataset:
    """The dataset of `read(position)` for each position: any number of samples that fit `specs`.

    `Dataset.from_generator` would do the same, but under Python 3.11 it sets malloc to map every
    large block afresh, after which the whole process spends a tenth of its time on page faults.
    """

    def in_order(position: int) -> list[Any]:
        samples = read(int(position))
        return [samples[name] for name in specs]

    def as_tensors(position: tf.Tensor) -> dict[str, tf.Tensor]:
        columns = tf.numpy_function(in_order, [position], [spec.dtype for spec in specs.values()])
        return {
            name: tf.ensure_shape(column, (None, *spec.shape))
            for (name, spec), column in zip(specs.items(), columns, strict=True)
        }

    # These hold for all later steps too, none of which asks for autotuning. An iterator that has
    # it may wait at its end for the tuner's thread, which sleeps for up to a minute.
    options = tf.data.Options()
    options.autotune.enabled = False
    return positions.map(tf.autograph.experimental.do_not_convert(as_tensors)).with_options(options)


def reads_of(
    take: Callable[[NDArray[np.int64]], Mapping[str, Any]],
    indices: NDArray[np.int64],
    size: int,
    specs: Mapping[str, tf.TensorSpec],
) -> tf.data.Dataset:
    """The dataset of the samples at `indices`, which `take` reads `size` at a time."""
    starts = tf.data.Dataset.range(0, len(indices), size)
    return reads_at(starts, lambda start: take(indices[start : start + size]), specs)


def micro_batches(
    read: Callable[[int], Mapping[str, Any]],
    specs: Mapping[str, tf.TensorSpec],
    start: int,
    size: int,
    share: StreamPart,
) -> tf.data.Dataset:
    """One worker's endless dataset of micro-batches of `size`, from its own sample `start` on.

    `read` returns the micro-batch that stands at a position of the whole stream, and `share` says
    which positions are this worker's.
    """

    def one(own_position: int) -> dict[str, Any]:
        return {name: value[None] for name, value in read(share.position(own_position)).items()}

    return reads_at(tf.data.Dataset.counter(start, size), one, specs).unbatch()
