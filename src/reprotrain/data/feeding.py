"""From reads of the store, in Python, to `tf.data`."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf


def reads_at(
    positions: tf.data.Dataset,
    read: Callable[[int], Mapping[str, Any]],
    specs: Mapping[str, tf.TensorSpec],
) -> tf.data.Dataset:
    """`read` returns any number of samples, each of which fits `specs`.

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

    return positions.map(tf.autograph.experimental.do_not_convert(as_tensors))
