"""Probes: the few numbers that a run stores in probes.json, for a later replay to compare with.

A replay checks that the present code still repeats a stored run. A `Sketch` is a few sums that
stand for some arrays: two are about as far apart, relatively, as their arrays are.
"""

import math
from dataclasses import replace
from typing import Self

import numpy as np
import tensorflow as tf
from pydantic import Field

from reprotrain.base.arrays import Arrays, Sketch, sketch
from reprotrain.base.documents import Document, StoredDocument
from reprotrain.base.randomness import random_uniforms
from reprotrain.data.store.reader import Store
from reprotrain.engine.executor import Executor, UpdateResult
from reprotrain.engine.local.update import UpdateScalars, group_scalars, updated_weight
from reprotrain.engine.program import Program
from reprotrain.engine.traced_pieces import RANDOM_KEYS
from reprotrain.models.piece import Piece, Tensors, Weight, run_pieces
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.plug_ins.plug_in import is_plug_in
from reprotrain.recipes.precisions import FLOAT16, FloatFormat, float_formats
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import LayoutSummary

# At how many updates across a run its input and its update rule are probed.
_POSITIONS = 5
_FIRST_UPDATES = 6
# What a replay may spend on updates: about half a minute on two cores.
_REPLAY_FLOPS = 3e12
_STAND_IN_SHAPE = (4, 4)


class Arithmetic(Document):
    """The kind of device and the precision that updates ran in, which decide how they round."""

    # "CPU", "GPU" or "IPU".
    device: str
    # The bits of activations and of stored weights, as in "16.32".
    precision: str

    @classmethod
    def of(cls, layout: LayoutSummary) -> Self:
        """The arithmetic of a layout."""
        return cls(device=layout.device_kind, precision=layout.precision)

    @property
    def activations(self) -> FloatFormat:
        """The format of activations and gradients."""
        return float_formats(self.precision)[0]

    @property
    def uses_float16(self) -> bool:
        """Whether activations and gradients are float16."""
        return self.activations == FLOAT16

    @property
    def weight_epsilon(self) -> float:
        """The largest relative step from one stored weight to the next value of its type."""
        return float_formats(self.precision)[1].epsilon


class Probes(StoredDocument):
    """The content of probes.json. A run that an earlier release began has only some of it."""

    initial_weights: Sketch | None = None
    # The update rule's steps on fixed numbers, at some updates across the run.
    update_rule: dict[int, Sketch] = Field(default_factory=dict)
    # Each tensor of the first micro-batch of those updates, as the model gets it.
    inputs: dict[int, dict[str, Sketch]] = Field(default_factory=dict)
    # How many updates the next three fields cover.
    first_updates: int = 0
    # What those updates ran in. A run that is resumed elsewhere may end in another arithmetic.
    arithmetics: tuple[Arithmetic, ...] = ()
    # The loss of each, by its number from 1, unless it was skipped.
    losses: dict[int, float] = Field(default_factory=dict)
    # How they moved the weights of each role, such as kernels or biases.
    movement: dict[str, Sketch] = Field(default_factory=dict)
    # The final weights' loss on the run's first micro-batch.
    final_loss: float | None = None

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        """The probes that `run` has stored so far, which may be none."""
        return cls.load(run.probes_file) if run.probes_file.is_file() else cls()


def sample_flops(layout: LayoutSummary) -> float:
    """The floating-point operations of one sample's forward and backward pass."""
    return max(sum(shard.flops for shard in layout.shards), 1) / layout.micro_batch_size


def affordable_updates(plan: Plan, layout: LayoutSummary, most: int) -> int:
    """How many updates a replay has the time to repeat: at least one, and no more than `most`."""
    update_flops = sample_flops(layout) * plan.global_batch_size
    return min(max(int(_REPLAY_FLOPS / update_flops), 1), most)


def mean_loss(*results: UpdateResult) -> float:
    """The loss over the updates that were applied, as training.csv has it."""
    totals = [result.totals for result in results if result.applied]
    count = sum(total["loss/count"] for total in totals)
    return sum(total["loss/sum"] for total in totals) / count if count else math.nan


class Prober:
    """Works out a run's probes with the present code, in a way that no layout changes."""

    def __init__(self, program: Program, plan: Plan, store: Store, seed: int) -> None:
        # The programs of IPUs and of several workers divide the micro-batches in their own ways.
        if program.plain or plan.options.workers > 1:
            program = Program.build(plan.options.model_copy(update={"workers": 1}), plan.data)
        self._program, self._store, self._seed = program, store, seed

    def update_rule(self, update: int) -> Sketch:
        """A small stand-in for each role in each group, after two steps from `update`."""
        program = self._program
        numbers = random_uniforms(0, "probe", 0, 12).reshape(3, *_STAND_IN_SHAPE) - 0.5
        start, *gradients = numbers.astype(np.float32)
        # A large rate and a small gradient let the weight decay show.
        rate, terms = tf.constant(1.0), tf.constant(float(program.samples))
        weights: dict[str, Weight] = {}
        results = {}
        for number, group in enumerate(reversed(program.groups)):
            # A user's rule may not fit the stand-in, and its code is in the run's identity.
            if not (group.stated.frozen or is_plug_in(group.options.optimiser)):
                weights |= {f"{w.role.name}{number or ''}": w for w in group.weights}
        for name, weight in weights.items():
            value = tf.constant(start)
            stand_in = replace(weight, shape=_STAND_IN_SHAPE, constraint=None)
            slots = program.first_slots(stand_in, tf.float32)
            for done, gradient in enumerate(gradients, update - 1):
                scalars = group_scalars(program, UpdateScalars(rate, tf.constant(done), terms))
                mean, at = tf.constant(gradient / 10), scalars[weight.name]
                value, slots = updated_weight(program, stand_in, value, slots, mean, at)
            results[name] = value
        return sketch(results)

    def inputs(self, update: int) -> dict[str, Sketch]:
        """What the model gets in the first micro-batch of `update`."""
        tensors = self._forward(update, [], {})
        return {name: sketch({name: tensor}) for name, tensor in tensors.items()}

    def by_role(self, weights: Arrays) -> dict[str, Arrays]:
        """The model's weights, grouped under the names of their roles, such as `bias`."""
        groups: dict[str, Arrays] = {}
        for weight in self._program.model.weights:
            groups.setdefault(weight.role.name.lower(), {})[weight.name] = weights[weight.name]
        return groups

    def movement(self, before: Arrays, after: Arrays) -> dict[str, Sketch]:
        """The change of the weights, for each role."""
        changes = self.by_role({name: after[name] - before[name] for name in before})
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
        layout = folder.record().engine_layout
        arithmetic = Arithmetic.of(layout)
        if resuming:
            self._probes = probes = Probes.of(folder)
            if probes.first_updates and not (probes.movement or arithmetic in probes.arithmetics):
                self._save(arithmetics=(*probes.arithmetics, arithmetic))
            return
        count = min(_POSITIONS, self._updates)
        positions = np.linspace(1, self._updates, count, dtype=int).tolist()
        self._probes = Probes()
        self._save(
            initial_weights=sketch(self._initial),
            update_rule={update: prober.update_rule(update) for update in positions},
            inputs={update: prober.inputs(update) for update in positions},
            first_updates=affordable_updates(plan, layout, min(_FIRST_UPDATES, self._updates)),
            arithmetics=(arithmetic,),
        )

    @property
    def first_updates(self) -> int:
        """The update at which the executor must pause, so that its weights can be read."""
        return self._probes.first_updates

    def after_updates(self, done: int, results: list[UpdateResult]) -> None:
        """Take note of the updates that ended with number `done`."""
        if done > self.first_updates:
            self._initial = {}  # They are no longer needed, and may be large.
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
