"""How workers combine what they learn, and the plainest way: summing their gradients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import tensorflow as tf

# Small tensors travel together, up to this many values.
_VALUES_PER_BUCKET = 2**23


class Collectives(Protocol):
    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def sum(self, values: tf.Tensor) -> tf.Tensor: ...

    def gather(self, values: tf.Tensor) -> tf.Tensor: ...

    def all_to_all(self, rows: tf.Tensor) -> tf.Tensor: ...


@dataclass(frozen=True)
class Learner:
    """One worker's variables, by the name of their weight."""

    weights: Mapping[str, tf.Variable]
    # Sums over this worker's micro-batches of an update.
    gradients: Mapping[str, tf.Variable]
    statistics: Mapping[str, tf.Variable]
    reset_optimiser: Callable[[], None]


class Combiner:
    """The interface. As it stands, it is right for a worker that is alone."""

    # Whether the workers' weights differ between synchronisations.
    diverges = False

    def before_update(self, done: int, count: float, scale: float) -> float:
        """The sums cover `count` terms, times `scale`. Returns how many they cover afterwards."""
        return count

    def after_update(self, done: int) -> None:
        pass

    def agreed(self, weights: Mapping[str, tf.Tensor]) -> Mapping[str, tf.Tensor]:
        """The job's weights, given this worker's. Asking changes nothing."""
        return weights

    @property
    def state(self) -> dict[str, tf.Variable]:
        """This worker's part of what a resumed run needs."""
        return {}


class AllReduce(Combiner):
    """The maths of one worker that has all the replicas."""

    def __init__(self, group: Collectives, learner: Learner) -> None:
        self._group, self._learner = group, learner

    def before_update(self, done: int, count: float, scale: float) -> float:
        return self._reduce(list(self._learner.gradients.values()), count)[0]

    def _reduce(self, gradients: Sequence[tf.Variable], *numbers: float) -> list[float]:
        """Sum these gradients and `numbers` over the workers, and average the statistics."""
        statistics = list(self._learner.statistics.values())
        shares = [total / self._group.size for total in statistics]
        totals = summed(self._group, [*gradients, *shares, tf.constant(numbers, tf.float32)])
        for variable in (*gradients, *statistics):
            variable.assign(next(totals), read_value=False)
        return list(next(totals).numpy().tolist())


def summed(group: Collectives, tensors: Sequence[tf.Tensor]) -> Iterator[tf.Tensor]:
    """Each tensor's sum over the workers, a bucket at a time so that little memory is needed."""
    for bucket in _buckets(tensors):
        flat = group.sum(tf.concat([tf.reshape(tensor, [-1]) for tensor in bucket], 0))
        parts = tf.split(flat, [tensor.shape.num_elements() for tensor in bucket])
        yield from (tf.reshape(part, t.shape) for part, t in zip(parts, bucket, strict=True))


def _buckets(tensors: Sequence[tf.Tensor]) -> Iterator[list[tf.Tensor]]:
    bucket, size = list[tf.Tensor](), 0
    for tensor in tensors:
        size += tensor.shape.num_elements()
        if bucket and size > _VALUES_PER_BUCKET:
            yield bucket
            bucket, size = [], tensor.shape.num_elements()
        bucket.append(tensor)
    if bucket:
        yield bucket
