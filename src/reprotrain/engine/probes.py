"""Probes: the few numbers that a run stores in probes.json, for a later replay to compare with.

Arrays are stored as count sketches (Charikar, Chen and Farach-Colton, 2002). The relative distance
of two sketches is about that of their arrays, so rounding can be told from a change of maths.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from pydantic import Field

from reprotrain.base.arrays import Arrays
from reprotrain.base.documents import StoredRecord
from reprotrain.base.randomness import random_uniforms, random_words
from reprotrain.data.store.reader import Store
from reprotrain.engine.executor import Executor, UpdateResult
from reprotrain.engine.pipeline.update import UpdateScalars, updated_weight
from reprotrain.engine.program import Program
from reprotrain.engine.traced_pieces import RANDOM_KEYS
from reprotrain.models.piece import Piece, Tensors, run_pieces
from reprotrain.optim.update_rules import OPTIMISERS
from reprotrain.recipes.plan import Plan
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.record import LayoutSummary

Sketch = tuple[float, ...]

_SKETCH_SIZE = 8
_POSITIONS, _FIRST_UPDATES = 5, 6
# What a replay may spend on updates: about half a minute on two cores.
_REPLAY_FLOPS = 3e12


class Probes(StoredRecord):
    """The content of probes.json. A run that an earlier release began has only some of it."""

    initial_weights: Sketch | None = None
    # The rule's steps on fixed numbers, at updates across the run.
    update_rule: dict[int, Sketch] = Field(default_factory=dict)
    # Each tensor of the first micro-batch of those updates, as the model gets it.
    inputs: dict[int, dict[str, Sketch]] = Field(default_factory=dict)
    first_updates: int = 0
    losses: dict[int, float] = Field(default_factory=dict)
    # How the weights of each role moved over the first updates.
    movement: dict[str, Sketch] = Field(default_factory=dict)
    # The final weights' loss on the run's first micro-batch.
    final_loss: float | None = None


def sketch(arrays: Mapping[str, Any]) -> Sketch:
    """A few sums over all values, each value with a sign that follows from its name and place."""
    sums = np.zeros(_SKETCH_SIZE)
    for name, array in arrays.items():
        values = np.nan_to_num(np.asarray(array, np.float32).ravel())
        values = np.pad(values, (0, -len(values) % _SKETCH_SIZE))
        words = random_words(0, f"sketch/{name}", 0, len(values) // 256 + 1).astype("<u8")
        negative = np.unpackbits(words.view(np.uint8), count=len(values)).astype(bool)
        sums += np.where(negative, -values, values).reshape(-1, _SKETCH_SIZE).sum(0, np.float64)
    return tuple(float(f"{value:.9g}") for value in sums)


def update_flops(layout: LayoutSummary) -> int:
    """The operations in one update, over all workers."""
    micro_batches = layout.gradient_accumulation_count * layout.workers
    return max(sum(shard.flops for shard in layout.shards), 1) * micro_batches


def affordable_updates(layout: LayoutSummary, most: int) -> int:
    """How many updates a replay repeats: at least one, and no more than `most`."""
    return min(max(int(_REPLAY_FLOPS / update_flops(layout)), 1), most)


def mean_loss(*results: UpdateResult) -> float:
    """The loss over the updates that were applied, as training.csv has it."""
    totals = [result.totals for result in results if result.applied]
    count = sum(total["loss/count"] for total in totals)
    return sum(total["loss/sum"] for total in totals) / count if count else math.nan


class Prober:
    """Works out a run's probes with the present code, in a way that no layout changes."""

    def __init__(self, program: Program, plan: Plan, store: Store, seed: int) -> None:
        if program.plain or plan.options.workers > 1:
            program = Program.build(plan.options.model_copy(update={"workers": 1}), plan.data)
        self._program, self._store, self._seed = program, store, seed

    def update_rule(self, update: int) -> Sketch:
        """Two steps of the rule from `update`, for a small stand-in for each role of weight."""
        program, results = self._program, {}
        by_role = {w.role: w for w in program.model.weights if w.name in program.trained}
        numbers = (random_uniforms(0, "probe", 0, 12).reshape(3, 4, 4) - 0.5).astype(np.float32)
        for role, weight in by_role.items():
            value, stand_in = tf.constant(numbers[0]), replace(weight, shape=(4, 4))
            slots = OPTIMISERS[program.options.optimiser].first_slots((4, 4), tf.float32)
            for done, gradient in enumerate(numbers[1:], update - 1):
                # A large rate and a small gradient let the weight decay show.
                at = UpdateScalars(
                    tf.constant(1.0), tf.constant(done), tf.constant(1.0 * program.samples)
                )
                value, slots = updated_weight(
                    program, stand_in, value, slots, tf.constant(gradient / 10), at
                )
            results[role.name] = value
        return sketch(results)

    def inputs(self, update: int) -> dict[str, Sketch]:
        """What the model gets in the first micro-batch of `update`."""
        tensors = self._forward(update, [], {})
        return {name: sketch({name: tensor}) for name, tensor in tensors.items()}

    def movement(self, before: Arrays, after: Arrays) -> dict[str, Sketch]:
        """The change of the weights, for each role."""
        changes: dict[str, Arrays] = {}
        for weight in self._program.model.weights:
            change = after[weight.name] - before[weight.name]
            changes.setdefault(weight.role.name.lower(), {})[weight.name] = change
        return {role: sketch(arrays) for role, arrays in changes.items()}

    def loss(self, weights: Arrays) -> float:
        """The training loss of `weights` on the run's first micro-batch."""
        pieces = [*self._program.model.pieces, self._program.task.loss_piece()]
        totals = self._forward(1, pieces, {name: tf.constant(w) for name, w in weights.items()})
        return float(totals["loss/sum"] / totals["loss/count"])

    def _forward(self, update: int, pieces: list[Piece], weights: Tensors) -> Tensors:
        batch = next(self._program.stream(self._store, self._seed, update - 1))
        keys, pieces = batch.pop(RANDOM_KEYS), [self._program.task.input_piece(tf.float32), *pieces]
        state = {name: tf.zeros(shape) for p in pieces for name, shape in p.state_shapes.items()}
        return run_pieces(pieces, weights, batch, keys, state).tensors


class ProbeRecorder:
    """Writes probes.json as a run goes. Make it while the executor has the initial weights."""

    def __init__(
        self, prober: Prober, plan: Plan, folder: RunFolder, executor: Executor, resuming: bool
    ) -> None:
        self._prober, self._executor, self._file = prober, executor, folder.probes_file
        self._initial, self._updates = executor.weights(), plan.counts.iterations
        if resuming:
            self._probes = Probes.load(self._file) if self._file.is_file() else Probes()
            return
        positions = np.linspace(
            1, self._updates, min(_POSITIONS, self._updates), dtype=int
        ).tolist()
        self._probes = Probes()
        self._save(
            initial_weights=sketch(self._initial),
            update_rule={update: prober.update_rule(update) for update in positions},
            inputs={update: prober.inputs(update) for update in positions},
            first_updates=affordable_updates(
                folder.record().layout, min(_FIRST_UPDATES, self._updates)
            ),
        )

    @property
    def first_updates(self) -> int:
        """The update at which the executor must pause, so that its weights can be read."""
        return self._probes.first_updates

    def after_updates(self, done: int, results: list[UpdateResult]) -> None:
        """Take note of the updates that ended with number `done`."""
        if done > self.first_updates:
            self._initial = {}
            return
        losses = enumerate(map(mean_loss, results), done - len(results) + 1)
        self._save(losses=self._probes.losses | {n: x for n, x in losses if math.isfinite(x)})
        if done == self.first_updates:
            self._save(movement=self._prober.movement(self._initial, self._executor.weights()))

    def finish(self, weights: Arrays) -> None:
        """Take note of the final weights."""
        if self._updates and math.isfinite(loss := self._prober.loss(weights)):
            self._save(final_loss=loss)

    def _save(self, **values: object) -> None:
        self._probes = self._probes.model_copy(update=values)
        self._probes.save(self._file)
