"""Quantised gradients with error feedback, after Seide et al., "1-Bit Stochastic Gradient Descent
and its Application to Data-Parallel Distributed Training of Speech DNNs" (2014).

Each worker owns a stripe of every gradient's columns. It receives that stripe from all, quantised,
sums them, and sends the sum to all, quantised again. What either stage loses is kept as a residual
and added to the next update's values, so nothing is lost for good.
"""

import math

import tensorflow as tf

from reprotrain.replicas.combining import AllReduce, Collectives, Learner
from reprotrain.replicas.quantiser import decode, encode, row_words


def stripe_sizes(columns: int, workers: int) -> list[int]:
    return [columns // workers + (rank < columns % workers) for rank in range(workers)]


class _Gradient:
    """A column runs along the last axis. For a convolution that is its output channels; CNTK's
    own choice, a kernel's width, is too short to compress."""

    def __init__(self, total: tf.Variable, group: Collectives, bits: int) -> None:
        self.total, self.length, self.bits = total, (total.shape.as_list() or [1])[-1], bits
        self.stripes = stripe_sizes(total.shape.num_elements() // self.length, group.size)
        with tf.device(total.device):
            self.first_residual = tf.Variable(tf.zeros((sum(self.stripes), self.length)))
            self.second_residual = tf.Variable(tf.zeros((self.stripes[group.rank], self.length)))

    def words_in_stripe(self, rank: int) -> int:
        return self.stripes[rank] * row_words(self.length, self.bits)

    def encoded(self, values: tf.Tensor, residual: tf.Variable) -> tf.Tensor:
        wanted = tf.reshape(values, residual.shape) + residual
        words = encode(wanted, self.bits)
        residual.assign(wanted - decode(words, self.length, self.bits), read_value=False)
        return tf.reshape(words, [-1])

    def decoded(self, words: tf.Tensor) -> tf.Tensor:
        width = row_words(self.length, self.bits)
        return decode(tf.reshape(words, (words.shape[0] // width, width)), self.length, self.bits)


class Quantised(AllReduce):
    def __init__(self, group: Collectives, learner: Learner, bits: int, warm_updates: int) -> None:
        super().__init__(group, learner)
        self._warm_updates = warm_updates
        self._gradients = {n: _Gradient(g, group, bits) for n, g in learner.gradients.items()}
        # A packet holds one worker's stripe of every gradient. All are padded to one length.
        self._parts = [
            [gradient.words_in_stripe(rank) for gradient in self._gradients.values()]
            for rank in range(group.size)
        ]
        self._packet_words = max(map(sum, self._parts))
        self._total, self._split, self._sum_stripe, self._join = (
            tf.function(trace, autograph=False)
            for trace in (self._trace_total, self._trace_split, self._trace_sum, self._trace_join)
        )

    def before_update(self, done: int, count: float, scale: float) -> float:
        if done < self._warm_updates:
            return super().before_update(done, count, scale)
        count, total = self._reduce([], count, float(self._total()))
        if math.isfinite(total):
            # Residuals are kept without the loss scale, which may change.
            factor = tf.constant(scale, tf.float32)
            received = self._group.all_to_all(self._split(factor))
            self._join(self._group.gather(self._sum_stripe(received)), factor)
        else:  # Every worker is to skip this update, and no residual may be spoilt.
            first = next(iter(self._learner.gradients.values()))
            first.assign(tf.fill(first.shape, math.nan))
        return count

    @property
    def state(self) -> dict[str, tf.Variable]:
        first = {f"first_residual/{n}": g.first_residual for n, g in self._gradients.items()}
        return first | {
            f"second_residual/{n}": g.second_residual for n, g in self._gradients.items()
        }

    def _trace_total(self) -> tf.Tensor:
        return tf.add_n([tf.reduce_sum(total) for total in self._learner.gradients.values()])

    def _trace_split(self, scale: tf.Tensor) -> tf.Tensor:
        ranks = range(self._group.size)
        stripes = [
            tf.split(g.encoded(g.total / scale, g.first_residual), [*map(g.words_in_stripe, ranks)])
            for g in self._gradients.values()
        ]
        return tf.stack([self._packet(list(parts)) for parts in zip(*stripes, strict=True)])

    def _trace_sum(self, packets: tf.Tensor) -> tf.Tensor:
        received = [self._opened(packet, self._group.rank) for packet in tf.unstack(packets)]
        sums = [
            g.encoded(sum(map(g.decoded, versions)), g.second_residual)
            for g, *versions in zip(self._gradients.values(), *received, strict=True)
        ]
        return self._packet(sums)

    def _trace_join(self, packets: tf.Tensor, scale: tf.Tensor) -> None:
        received = [self._opened(packet, rank) for rank, packet in enumerate(tf.unstack(packets))]
        for g, *stripes in zip(self._gradients.values(), *received, strict=True):
            values = g.decoded(tf.concat(stripes, 0)) * scale
            g.total.assign(tf.reshape(values, g.total.shape), read_value=False)

    def _packet(self, parts: list[tf.Tensor]) -> tf.Tensor:
        words = tf.concat(parts, 0)
        return tf.pad(words, [(0, self._packet_words - words.shape[0])])

    def _opened(self, packet: tf.Tensor, owner: int) -> list[tf.Tensor]:
        return list(tf.split(packet[: sum(self._parts[owner])], self._parts[owner]))
