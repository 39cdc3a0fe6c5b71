"""Scoring a run's checkpoints on the validation data."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import tensorflow as tf

from reprotrain.data.store import Store
from reprotrain.engine.devices import find_machine, open_devices
from reprotrain.engine.precision import choose_precision
from reprotrain.engine.program import Program
from reprotrain.errors import InputError
from reprotrain.models.piece import Tensors, run_pieces
from reprotrain.recipes.plan import Plan
from reprotrain.runs.checkpoints import Checkpoint, read_weights, validated_checkpoints
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.scores import Score, Scores

_BATCHES_AT_ONCE = 2


class Evaluator:
    """Runs the whole model on one device, whatever layout trained it."""

    def __init__(self, program: Program, plan: Plan, store: Store) -> None:
        self._program, self._plan, self._store = program, plan, store
        machine = find_machine(plan.options.device)
        self._device = open_devices(machine, count=1, busy=1)[0]
        dtype = choose_precision(plan.options, float16_is_fast=machine.kind == "GPU").compute
        pieces = [program.task.input_piece(dtype), *program.model.pieces]
        self._forward = tf.function(
            lambda weights, batch: run_pieces(pieces, weights, batch).tensors, autograph=False
        )

    def score(self, folder: RunFolder, checkpoint: Checkpoint) -> Score:
        shapes = {weight.name: weight.shape for weight in self._program.model.weights}
        arrays = read_weights(folder.checkpoint(checkpoint.name), shapes)
        with tf.device(self._device):
            weights = {name: tf.constant(array) for name, array in arrays.items()}
        start = time.perf_counter()
        batch_size = self._plan.options.validation_micro_batch_size
        result = self._program.task.evaluate(
            self._store, partial(self._predict, weights), batch_size
        )
        return Score(
            name=checkpoint.name,
            iteration=checkpoint.iteration,
            epoch=self._plan.epoch(checkpoint.iteration),
            metrics=result.columns,
            samples=result.samples,
            seconds=time.perf_counter() - start,
            details=result.details,
        )

    def _predict(self, weights: Tensors, batches: Iterable[Tensors]) -> Iterator[Tensors]:
        def forward(batch: Tensors) -> Tensors:
            with tf.device(self._device):
                outputs: Tensors = self._forward(weights, batch)
                return outputs

        pending: deque[Future[Tensors]] = deque()
        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as threads:
            for batch in batches:
                pending.append(threads.submit(forward, batch))
                if len(pending) > _BATCHES_AT_ONCE:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)


def validate(folder: RunFolder, store: Store, output: Path) -> Scores:
    """Score every checkpoint and average of a finished run, and write the results to `output`."""
    plan, record = folder.plan(), folder.record()
    if not record.finished:
        raise InputError(f"{folder.path} has not finished training; repeat its command to resume")
    if store.manifest.summary.content_hash != plan.data.content_hash:
        raise InputError(
            f"{folder.path} was trained on other data: {plan.data.name} with content hash "
            f"{plan.data.content_hash}, not {store.manifest.summary.content_hash}"
        )
    checkpoints = validated_checkpoints(plan)
    for checkpoint in checkpoints:
        path = folder.checkpoint(checkpoint.name)
        if not (path.is_file() or folder.retired_score(checkpoint.name).is_file()):
            raise InputError(f"the checkpoint {path} is missing")
    evaluator = Evaluator(Program.build(plan.options, plan.data), plan, store)
    rows = []
    for checkpoint in checkpoints:
        retired = folder.retired_score(checkpoint.name)
        rows.append(
            Score.load(retired) if retired.is_file() else evaluator.score(folder, checkpoint)
        )
        print(rows[-1].line(), flush=True)
    scores = Scores.collect(record.identity, rows)
    scores.write(output)
    return scores
