"""A plan's model and task, joined into the pieces that one micro-batch passes through."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import tensorflow as tf

from reprotrain.data.order import StreamShare
from reprotrain.data.store import Store
from reprotrain.engine.graphs import KEYS, Cut, Traced, graph_flops, trace_chain
from reprotrain.errors import InputError
from reprotrain.models.piece import Model, Piece, Role, Tensors, run_pieces
from reprotrain.models.registry import family
from reprotrain.models.tracing import PieceGraph
from reprotrain.randomness import derive_seed
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import DataSummary
from reprotrain.tasks.registry import TASKS
from reprotrain.tasks.task import Task

_PREFETCHED_MICRO_BATCHES = 8


@dataclass(frozen=True)
class Program:
    """One worker's share of the replicas, folded.

    They become accumulation, and those that share a norm are joined.
    """

    options: Options
    model: Model
    task: Task
    epoch_size: int = 1
    rank: int = 0
    # See `Call.plain`.
    plain: bool = False

    @classmethod
    def build(cls, options: Options, data: DataSummary, rank: int = 0) -> "Program":
        model, task = family(options.model).build(options, data), TASKS[data.kind](options, data)
        return cls(options, model, task, options.epoch_size or data.train_samples, rank)

    @property
    def joined(self) -> int:
        """How many of the recipe's micro-batches make up one of ours."""
        return self.options.replicas // self.options.lanes

    @property
    def samples(self) -> int:
        return self.options.micro_batch_size * self.joined

    @property
    def micro_batches(self) -> int:
        return self.options.global_batch_size // (self.samples * self.options.workers)

    @property
    def lanes(self) -> int:
        """Micro-batches go to this many folded replicas in turn. Each carries its own state."""
        return self.options.lanes // self.options.workers

    @property
    def first_lane(self) -> int:
        return self.rank * self.lanes

    @property
    def names(self) -> list[str]:
        return [piece.name for piece in self.model.pieces]

    @cached_property
    def trained(self) -> frozenset[str]:
        """The weights that change, moving statistics included."""
        if not self.model.weights:
            raise InputError(f"{self.options.model} has no weights")
        trained: set[str] = set()
        for part in self.options.variable_filter or ("",):
            # Graphcore's names begin with `all/`, and filters may too.
            matches = [w for w in self.model.weights if part in f"all/{w.name}"]
            matches = [weight for weight in matches if weight.role is not Role.FIXED]
            if all(weight.role is Role.STATISTIC for weight in matches):
                raise InputError(
                    f"variable_filter: no trainable weight has {part!r} in its name; "
                    f"names look like {self.model.weights[0].name}"
                )
            trained.update(weight.name for weight in matches)
        return frozenset(trained)

    def trace(self, groups: Sequence[Sequence[str]], dtype: tf.DType) -> Iterator[Traced]:
        """One graph for each group of piece names. The task's ends join the outer groups."""
        by_name = {piece.name: piece for piece in self.model.pieces}
        pieces: list[list[Piece]] = [[by_name[name] for name in group] for group in groups]
        pieces[0].insert(0, self.task.input_piece(dtype))
        pieces[-1].append(self.task.loss_piece())
        keys = {KEYS: tf.TensorSpec((self.joined, 2), tf.int32)}
        entry = Cut(self.task.batch_spec(self.samples) | keys)
        return trace_chain(pieces, entry, self.trained, self.plain)

    def forward_flops(self) -> int:
        """Of one micro-batch in training."""
        with PieceGraph().as_default() as graph:
            weights = {w.name: tf.zeros(w.shape) for w in self.model.weights}
            specs = self.task.batch_spec(self.samples).items()
            batch = {name: tf.zeros(spec.shape, spec.dtype) for name, spec in specs}
            keys = tf.zeros((self.joined, 2), tf.int32)
            pieces = [self.task.input_piece(tf.float32), *self.model.pieces]
            state = {n: tf.zeros(s) for piece in pieces for n, s in piece.state_shapes.items()}
            run_pieces(pieces, weights, batch, keys, state, plain=True)
        return graph_flops(graph)

    def stream(self, store: Store, seed: int, done: int) -> Iterator[Tensors]:
        """The micro-batches that follow `done` updates, each with its random keys."""
        share = StreamShare(self.rank, self.options.workers, turn=self.lanes * self.samples)

        def with_keys(number: tf.Tensor, batch: Tensors) -> Tensors:
            in_job = share.position(number * self.samples) // self.samples
            in_recipe = tf.cast(in_job * self.joined, tf.int32) + tf.range(self.joined)
            return batch | {
                KEYS: tf.stack([tf.fill([self.joined], derive_seed(seed)), in_recipe], 1)
            }

        first = done * self.micro_batches
        batches = self.task.training_batches(store, seed, first * self.samples, self.samples, share)
        keyed = batches.enumerate(first).map(with_keys)
        stream: Iterator[Tensors] = iter(keyed.prefetch(_PREFETCHED_MICRO_BATCHES))
        return stream
