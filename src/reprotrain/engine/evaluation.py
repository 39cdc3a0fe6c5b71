"""Scoring a run's checkpoints on the validation data."""

import math
import time
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.base.hub import keep_to_commits
from reprotrain.base.machine.cores import parallel_map
from reprotrain.data.store.reader import Store
from reprotrain.engine.group import WorkerGroup
from reprotrain.engine.linear_probe.backbone import Backbone
from reprotrain.engine.linear_probe.feature_cache import FeatureCache
from reprotrain.engine.placement.devices import find_machine, open_devices
from reprotrain.engine.program import Program
from reprotrain.models.piece import Tensors, run_pieces
from reprotrain.optim.precision import choose_precision
from reprotrain.recipes.metrics import REPORTED, ScoredSplit, role_of
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.schema.metric_options import stored_values
from reprotrain.runs.engine_files.checkpoints import (
    Checkpoint,
    read_any_weights,
    read_weights,
    validated_checkpoints,
)
from reprotrain.runs.engine_files.early_scores import EarlyScores, known_score
from reprotrain.runs.engine_files.freshness import require_same_user_code
from reprotrain.runs.events import Listener, emit
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.listeners import print_event
from reprotrain.runs.scores import RESERVED_COLUMNS, VALIDATION_CSV, Score, Scores
from reprotrain.tasks.classification import Classification
from reprotrain.tasks.task import ALONE, Evaluation, Peers

_FEWEST_BATCHES_AT_ONCE = 2

# What is called after each batch. It may raise, to cut a validation short.
Interruption = Callable[[], object]


class Evaluator:
    """Scores weights on the validation data, with the whole model on one device of each worker."""

    def __init__(
        self, program: Program, plan: Plan, store: Store, group: WorkerGroup | None = None
    ) -> None:
        keep_to_commits(plan.hub_commits)
        self._program, self._plan, self._store, self._group = program, plan, store, group
        machine = find_machine(plan.options.device, group.job if group else None)
        self._device = open_devices(machine, count=1, busy=1)[0]
        # A training in streams has left each operation one thread, so batches must fill the cores.
        threads = tf.config.threading.get_intra_op_parallelism_threads() or machine.capacity
        filling = machine.capacity // threads if machine.kind == "CPU" else 1
        self._at_once = max(filling, _FEWEST_BATCHES_AT_ONCE)
        precision = choose_precision(
            plan.options, machine.float16_is_fast, machine.bfloat16_is_fast
        )
        plain = machine.kind == "GPU"
        pieces = [program.task.input_piece(precision.compute), *program.model.pieces]
        self._forward = tf.function(
            lambda weights, batch: run_pieces(pieces, weights, batch, plain=plain).tensors,
            autograph=False,
        )

    def score(
        self, folder: RunFolder, checkpoint: Checkpoint, interruption: Interruption | None = None
    ) -> Score:
        """The validation result of one of the checkpoints or averages in `folder`."""
        shapes = {weight.name: weight.shape for weight in self._program.model.weights}
        arrays = read_weights(folder.checkpoint(checkpoint.name), shapes)
        start = time.perf_counter()
        result = self.evaluate(arrays, interruption)
        metrics = self._as_stored(result.columns)
        return Score(
            name=checkpoint.name,
            iteration=checkpoint.iteration,
            epoch=self._plan.epoch(checkpoint.iteration),
            metrics=metrics,
            samples=result.samples,
            seconds=time.perf_counter() - start,
            details=result.details,
            splits=dict(result.splits),
            without_leakage=self._as_stored(result.without_leakage),
            not_finite=tuple(name for name in result.columns if name not in metrics),
            metric_hash=self._plan.metric_hash,
        )

    def _as_stored(self, columns: Mapping[str, float]) -> dict[str, float]:
        """The finite ones of these columns, with proportions in percent."""
        finite = {name: float(value) for name, value in columns.items() if math.isfinite(value)}
        if taken := sorted(RESERVED_COLUMNS & finite.keys()):
            raise InputError(f"no metric can be called {taken[0]}, which {VALIDATION_CSV} uses")
        return stored_values(finite, self._plan.options.metrics)

    def evaluate(self, arrays: Arrays, interruption: Interruption | None = None) -> Evaluation:
        """The metrics of the weights `arrays`. Other workers receive them and share the work.

        Those would wait for this one in vain, so only a lone worker calls `interruption`.
        """
        if not self._group:
            return self.evaluate_share(arrays, ALONE, interruption)
        with self._group.command("evaluate"):
            return self.evaluate_share(self._group.broadcast(arrays), self._group)

    def evaluate_share(
        self, arrays: Arrays, peers: Peers, interruption: Interruption | None = None
    ) -> Evaluation:
        """Run this worker's part of the validation data, and pool the result with its `peers`."""
        with tf.device(self._device):
            weights = {name: tf.constant(array) for name, array in arrays.items()}

        def predict(batches: Iterable[Tensors]) -> Iterator[Tensors]:
            for outputs in self.predict(weights, batches):
                yield outputs
                if interruption:
                    interruption()

        task, store = self._program.task, self._store
        size = self._plan.options.validation_micro_batch_size
        result = task.evaluate(store, predict, size, peers)
        if not result.splits:
            name, published = store.split_name("validation"), store.is_published
            whole = ScoredSplit(name=name, examples=result.samples, is_published=published)
            return result._replace(splits={REPORTED: whole})
        partly_leaked = {
            role
            for role, split in result.splits.items()
            if 0 < split.leaked < (split.examples or 0) and not split.is_published
        }
        if not (partly_leaked and isinstance(task, Classification)):
            return result
        # A second pass, since a subclass's own columns can be had in no other way.
        clean = task.without_leakage().evaluate(store, predict, size, peers).columns
        kept = {name: value for name, value in clean.items() if role_of(name) in partly_leaked}
        return result._replace(without_leakage=kept)

    def predict(self, weights: Tensors, batches: Iterable[Tensors]) -> Iterator[Tensors]:
        """The model's outputs for each batch, in order."""

        def forward(batch: Tensors) -> Tensors:
            with tf.device(self._device):
                outputs: Tensors = self._forward(weights, batch)
                return outputs

        return parallel_map(forward, batches, self._at_once, self._at_once)


def validate(
    folder: RunFolder,
    store: Store,
    output: Path,
    group: WorkerGroup | None = None,
    device: str | None = None,
    listeners: Sequence[Listener] = (print_event,),
    validation_code: str | None = None,
    told: Container[str] = (),
) -> Scores:
    """Score every checkpoint and average of a finished run, and write the results to `output`.

    Given a `validation_code`, it reuses the scores that training computed under that fingerprint.
    The listeners hear of each score but those named in `told`.
    """
    plan, record = folder.plan_as(Plan).on_device(device), folder.record()
    folder.require_finished()
    folder.require_trained_on(store.manifest.summary)
    checkpoints = validated_checkpoints(plan)
    for checkpoint in checkpoints:
        path = folder.checkpoint(checkpoint.name)
        if not (path.is_file() or folder.pruned_score(checkpoint.name).is_file()):
            raise InputError(f"the checkpoint {path} is missing")
    early = EarlyScores(folder, plan, validation_code) if validation_code else None

    @cache
    def evaluator() -> Evaluator:
        require_same_user_code(folder)
        if not plan.options.linear_probe:
            return Evaluator(Program.build(plan.options, plan.data), plan, store, group)
        backbone = Backbone(plan)
        values = backbone.values(read_any_weights(folder.weights), record.seed)
        features = FeatureCache(backbone, values, plan, store, record.observed())
        features.mark_if_new(record.identity)
        return Evaluator(features.program(), plan, store, group)

    rows = []
    for checkpoint in checkpoints:
        known = known_score(folder, plan, checkpoint.name, early)
        rows.append(known or evaluator().score(folder, checkpoint))
        if checkpoint.name not in told:
            emit(rows[-1].event().model_copy(update={"seed": record.seed}), listeners)
    scores = Scores.collect(record.identity, rows, record.weights_checksum)
    RunFolder(output).keep_edited_validation()
    scores.write(output)
    return scores
