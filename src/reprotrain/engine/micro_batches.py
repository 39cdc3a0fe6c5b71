"""The micro-batches that one worker runs, once a recipe's replicas are folded onto the workers.

A replica group is the replicas that pool their batch-norm statistics: `BN_span` of them, or just
one. A group's micro-batches run as one larger micro-batch. Each worker has as many groups as the
others, and runs them in turn, as gradient accumulation.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from reprotrain.base.randomness import derive_seed
from reprotrain.data.sampling.order import StreamPart
from reprotrain.data.store.reader import Store
from reprotrain.engine.traced_pieces import RANDOM_KEYS
from reprotrain.models.piece import Tensors
from reprotrain.recipes.options import Options
from reprotrain.tasks.task import Task

_PREFETCHED_MICRO_BATCHES = 8


@dataclass(frozen=True)
class FoldedBatch:
    """How one update's global batch is divided among the workers and their micro-batches."""

    workers: int
    # Replica groups on each worker.
    replica_groups: int
    # Replicas in each group.
    pooled_replicas: int
    # Samples in the micro-batch of a whole group.
    micro_batch_size: int
    # Micro-batches that each worker runs in an update.
    micro_batches: int

    @classmethod
    def of(cls, options: Options) -> "FoldedBatch":
        """The division that these options lead to."""
        all_groups = options.replica_groups
        pooled_replicas = options.replicas // all_groups
        micro_batch_size = options.micro_batch_size * pooled_replicas
        return cls(
            workers=options.workers,
            replica_groups=all_groups // options.workers,
            pooled_replicas=pooled_replicas,
            micro_batch_size=micro_batch_size,
            micro_batches=options.global_batch_size // (micro_batch_size * options.workers),
        )

    def stream_part(self, rank: int) -> StreamPart:
        """The positions of the training stream that worker `rank` takes."""
        return StreamPart(rank, self.workers, turn=self.replica_groups * self.micro_batch_size)


def micro_batch_stream(
    task: Task, store: Store, batch: FoldedBatch, rank: int, seed: int, done: int
) -> Iterator[Tensors]:
    """The endless micro-batches of worker `rank`, from the update that follows `done` others.

    Each has one random key for every replica in it. A key is the seed and the number that this
    replica's micro-batch has in the recipe, so that no folding changes what is drawn from it.
    """
    size, pooled = batch.micro_batch_size, batch.pooled_replicas
    own_part = batch.stream_part(rank)

    def with_keys(number: tf.Tensor, tensors: Tensors) -> Tensors:
        number_in_job = own_part.position(number * size) // size
        numbers_in_recipe = tf.cast(number_in_job * pooled, tf.int32) + tf.range(pooled)
        seeds = tf.fill([pooled], derive_seed(seed))
        return tensors | {RANDOM_KEYS: tf.stack([seeds, numbers_in_recipe], 1)}

    first = done * batch.micro_batches
    micro_batches = task.training_batches(store, seed, first * size, size, own_part)
    keyed = micro_batches.enumerate(first).map(tf.autograph.experimental.do_not_convert(with_keys))
    stream: Iterator[Tensors] = iter(keyed.prefetch(_PREFETCHED_MICRO_BATCHES))
    return stream
