"""The program of a training: a model and its task, before they are placed on any device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import tensorflow as tf

from reprotrain.base.randomness import derive_seed
from reprotrain.data.sampling.order import StreamPart
from reprotrain.data.store.reader import Store
from reprotrain.engine.traced_pieces import RANDOM_KEYS, Cut, TracedPieces, graph_flops
from reprotrain.models.piece import Model, Piece, Role, Tensors, Weight, run_pieces
from reprotrain.models.piece_graph import PieceGraph
from reprotrain.models.registry import family
from reprotrain.optim.averaging import first_average_slots
from reprotrain.optim.parameter_groups import ParameterGroup, layer_factors, parameter_groups
from reprotrain.recipes.counts import epoch_samples, short_batch
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.tasks.classification import Classification
from reprotrain.tasks.registry import as_model_input, takes_logits, task_for
from reprotrain.tasks.task import Task

_PREFETCHED_MICRO_BATCHES, _KEYS_AT_ONCE = 8, 256


@dataclass(frozen=True)
class Program:
    """What one worker computes for each micro-batch: the task's input, the model and the loss.

    Replicas that pool their batch-norm statistics form a replica group, whose micro-batches run as
    one. Each worker has as many groups as the others, and runs them in turn, as accumulation.
    """

    options: Options
    model: Model
    task: Task
    # Samples in an epoch.
    epoch_size: int = 1
    # The worker's number, from 0.
    rank: int = 0
    # Trace no detour that is meant for this CPU's kernels: the graphs are for a GPU, IPU or XLA.
    plain: bool = False
    # How many micro-batches are traced as one device batch.
    fused: int = 1
    # The samples in each epoch's last update if that is a smaller one, and otherwise 0.
    short_batch: int = 0

    @classmethod
    def build(cls, options: Options, data: DataSummary, rank: int = 0) -> "Program":
        """The program of worker `rank`, with the model that the options name."""
        task = task_for(options, data)
        model_family, given = family(options.model), as_model_input(options, data, task)
        model = model_family.for_task(
            model_family.build(options, given), options, given, takes_logits(task)
        )
        epoch, short = epoch_samples(options, data), short_batch(options, data)
        return cls(options, model, task, epoch, rank, short_batch=short)

    @property
    def samples(self) -> int:
        """The number of samples in one micro-batch, as it runs here."""
        return self.options.pooled_samples

    @property
    def micro_batches(self) -> int:
        """The number of micro-batches that this worker runs in one update."""
        return self.options.worker_micro_batches

    @property
    def device_batches(self) -> int:
        """The number of batches in one update, once its micro-batches are fused."""
        return self.micro_batches // self.fused

    @property
    def replica_groups(self) -> int:
        """The number of replica groups on this worker. Each carries its own recurrent state."""
        return self.options.replica_groups // self.options.workers

    @property
    def _own_part(self) -> StreamPart:
        return StreamPart(self.rank, self.options.workers, turn=self.replica_groups * self.samples)

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The height and width of the images or video frames that the model gets, if any."""
        if self.options.unmet_need("image_size"):
            return None
        if isinstance(self.task, Classification) and self.options.has_steps:
            return self.task.input_shape[0], self.task.input_shape[1]
        image = self.task.batch_spec(1).get("image")
        return tuple(image.shape[-3:-1]) if image else (self.options.image_size,) * 2

    @property
    def piece_names(self) -> list[str]:
        """The names of the model's pieces, in order."""
        return [piece.name for piece in self.model.pieces]

    @cached_property
    def trained(self) -> frozenset[str]:
        """The names of the weights that training changes, moving statistics included."""
        frozen = {w.name for group in self.groups if group.stated.frozen for w in group.weights}
        return frozenset(self._groups_by_weight) - frozen

    @cached_property
    def groups(self) -> tuple[ParameterGroup, ...]:
        """The weights, divided by how they are updated. The last group follows the recipe alone."""
        return parameter_groups(self.model, self.options, self.epoch_size)

    @cached_property
    def layer_factors(self) -> dict[str, float]:
        """The factor that `layer_decay` puts on each weight's learning rate, by its name."""
        return layer_factors(self.model, self.options.layer_decay)

    def group_of(self, weight: Weight) -> ParameterGroup:
        """The group that decides how this weight is updated."""
        return self._groups_by_weight.get(weight.name, self.groups[-1])

    @cached_property
    def _groups_by_weight(self) -> dict[str, ParameterGroup]:
        return {weight.name: group for group in self.groups for weight in group.weights}

    def first_slots(self, weight: Weight, storage: tf.DType) -> Tensors:
        """A trained weight's optimiser state and averages before the first update."""
        averages = first_average_slots(self.options, weight.shape)
        if weight.role is Role.STATISTIC:
            return averages
        return self.group_of(weight).optimiser.first_slots(weight.shape, storage) | averages

    def micro_batch_sizes(self, done: int) -> list[int] | None:
        """The samples in each of this worker's micro-batches, if the next update is a short one."""
        if not self.short_batch or (done + 1) * self.options.global_batch_size % self.epoch_size:
            return None
        starts = (self._own_part.position(n * self.samples) for n in range(self.micro_batches))
        return [min(max(self.short_batch - start, 0), self.samples) for start in starts]

    def trace(
        self, groups: Sequence[Sequence[str]], dtype: tf.DType, samples: int | None = None
    ) -> Iterator[TracedPieces]:
        """One graph for each group of piece names, computing in `dtype`.

        The first also prepares the task's input, and the last also computes its loss. They are for
        a device batch, or for a shorter one of `samples`.
        """
        by_name = {piece.name: piece for piece in self.model.pieces}
        pieces: list[list[Piece]] = [[by_name[name] for name in group] for group in groups]
        pieces[0].insert(0, self.task.input_piece(dtype))
        pieces[-1].append(self.task.loss_piece())
        specs = self.task.batch_spec(samples or self.samples * self.fused)
        keys = tf.TensorSpec((self.options.pooled_replicas * self.fused, 2), tf.int32)
        entry = Cut(specs | {RANDOM_KEYS: keys})
        for group in pieces:
            traced = TracedPieces(group, entry, self.trained, self.plain, self.fused)
            entry = traced.exit
            yield traced

    def forward_flops(self) -> int:
        """The floating-point operations in the forward pass of one training micro-batch."""
        with PieceGraph().as_default() as graph:
            weights = {weight.name: tf.zeros(weight.shape) for weight in self.model.weights}
            specs = self.task.batch_spec(self.samples)
            batch = {name: tf.zeros(spec.shape, spec.dtype) for name, spec in specs.items()}
            keys = tf.zeros((self.options.pooled_replicas, 2), tf.int32)
            pieces = [self.task.input_piece(tf.float32), *self.model.pieces]
            state = {
                name: tf.zeros(shape)
                for piece in pieces
                for name, shape in piece.state_shapes.items()
            }
            run_pieces(pieces, weights, batch, keys, state, plain=True)
        return graph_flops(graph)

    def stream(self, store: Store, seed: int, done: int) -> Iterator[Tensors]:
        """This worker's endless micro-batches, from the update that follows `done` others.

        Each has one random key for every replica in it. A key is the seed and the number that this
        replica's micro-batch has in the recipe, so that no folding changes what is drawn from it.
        """
        size, pooled, own_part = self.samples, self.options.pooled_replicas, self._own_part

        def keys_from(start: tf.Tensor) -> tf.Tensor:
            numbers = start + tf.range(_KEYS_AT_ONCE, dtype=tf.int64)
            numbers_in_job = own_part.position(numbers * size) // size
            in_recipe = tf.cast(numbers_in_job * pooled, tf.int32)[:, None] + tf.range(pooled)
            return tf.stack([tf.fill(in_recipe.shape, derive_seed(seed)), in_recipe], 2)

        first, unconverted = done * self.micro_batches, tf.autograph.experimental.do_not_convert
        batches = self.task.training_batches(store, seed, first * size, size, own_part)
        keys = tf.data.Dataset.counter(first, _KEYS_AT_ONCE).map(unconverted(keys_from)).unbatch()
        # A map that only passes tensors on costs tf.data nothing.
        keyed = tf.data.Dataset.zip(batches, keys).map(
            unconverted(lambda batch, key: batch | {RANDOM_KEYS: key})
        )
        stream: Iterator[Tensors] = iter(keyed.prefetch(_PREFETCHED_MICRO_BATCHES))
        return stream
