"""Repeating a stored run's first updates, and judging whether they agree but for rounding.

Training amplifies rounding. So where they differ by more than a fixed tolerance, they are repeated
from weights that were disturbed by about a rounding error, and the stored run agrees if it is not
much farther off than those repeats are.

The run's probes are the numbers that it stored for this, in probes.json. Weights are compared by
their `Sketch`: a few sums that are about as far apart, relatively, as the arrays are.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from reprotrain.base.arrays import Arrays, Sketch, relative_distance, sketch
from reprotrain.data.store.reader import Store
from reprotrain.engine.backend import Backend
from reprotrain.engine.placement.partition import PieceGroups
from reprotrain.engine.replay.probes import (
    Arithmetic,
    Prober,
    Probes,
    affordable_updates,
    mean_loss,
)
from reprotrain.engine.starting_weights import load_starting_weights
from reprotrain.optim.lr_schedules import learning_rates
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.precisions import BFLOAT16
from reprotrain.runs.run_json import RunRecord

# A run with no probes is compared by its first rows of training.csv.
_MOST_ROWS, _MOST_UPDATES = 3, 100
# A run agrees if it is within this many times the distance of one of this many disturbed repeats.
_ALLOWED_FACTOR, _REPEATS = 5, 5
# No update has amplified the rounding of the first loss. So it gets fewer repeats, and none if it
# is off by this many tolerances.
_REPEATS_AT_FIRST, _MOST_TOLERANCES_AT_FIRST = 2, 100


class Tolerance(NamedTuple):
    """How far a replay may be from the stored run because of rounding."""

    # For losses and weights, relative to their size.
    relative: float
    # The relative size of the noise that is added to the weights for a repeat.
    disturbance: float
    # For a validation score: in percentage points, and in samples whose prediction may flip.
    points: float
    samples: int


FLOAT32_ON_CPU = Tolerance(relative=1e-5, disturbance=1e-6, points=0.051, samples=1)
# Float16 keeps 10 bits, and so do the float32 products of recent GPUs.
TEN_BITS = Tolerance(relative=1e-2, disturbance=1e-3, points=0.5, samples=4)
SEVEN_BITS = Tolerance(relative=4e-2, disturbance=8e-3, points=1.0, samples=8)


class MismatchError(Exception):
    """A way in which a replay differs from the stored run. Its message is a clause."""

    @classmethod
    def of(cls, what: str, stored: float | Sketch, replayed: float | Sketch) -> "MismatchError":
        """The mismatch of two numbers, or of two sketches, that `what` names."""
        if isinstance(stored, tuple) or isinstance(replayed, tuple):
            return cls(f"{what} differ by {100 * relative_distance(stored, replayed):.2g}%")
        return cls(f"{what} is {stored:.7g} in the run and {replayed:.7g} in the replay")


class _Quantity(NamedTuple):
    """One thing to compare: a loss, or the sketch of how the weights of one role moved."""

    value: float | Sketch
    # The number of the last update that it covers.
    update: int
    # How far off it may be, since the stored weights were rounded after each update.
    slack: float = 0


class _Repeat(NamedTuple):
    """What one repeat of the first updates gave."""

    initial_weights: Sketch
    # By the words that a message names them with.
    quantities: dict[str, _Quantity]


class FirstUpdates:
    """The first updates of a stored run, beside those that the present code makes on `backend`.

    `logged` has the losses in training.csv by their update, and `initial` the starting weights
    that do not come from the seed.

    Attributes:
        tolerance: What rounding allows between the run's devices and precision and the backend's.
    """

    def __init__(
        self,
        plan: Plan,
        store: Store,
        record: RunRecord,
        backend: Backend,
        prober: Prober,
        probes: Probes,
        logged: Mapping[int, float],
        initial: Arrays,
    ) -> None:
        self._plan, self._store, self._record, self._backend = plan, store, record, backend
        self._prober, self._probes, self._logged, self._initial = prober, probes, logged, initial
        # The kinds of device and the precisions of the stored run, and those of the replay.
        self._then = probes.arithmetics or (Arithmetic.of(record.engine_layout),)
        self._now = Arithmetic.of(backend.summary())
        involved = {*self._then, Arithmetic.of(record.engine_layout), self._now}
        self.tolerance = max(map(_tolerance, involved))
        self._repeats: dict[int, _Repeat] = {}

    @cached_property
    def count(self) -> int:
        """How many updates are repeated."""
        if self._dropout_differs:
            return 0
        if self._probes.movement:
            return self._probes.first_updates
        most = affordable_updates(self._plan, self._record.engine_layout, _MOST_UPDATES)
        rows = list(self._logged)[:_MOST_ROWS]
        # The first row's loss shows nothing of the update rule, so the second may cost double.
        second = [row for row in rows[1:2] if row <= 2 * most]
        return max([*(row for row in rows if row <= most), *second], default=0)

    def initial_weights(self) -> Sketch:
        """The weights that the present code starts from."""
        return self._repeat(0).initial_weights

    def obstacle(self) -> str | None:
        """Why the updates cannot be compared here even if the run is faithful, or else None."""
        if self._dropout_differs:
            return "IPUs draw other dropout masks than CPUs and GPUs do"
        if set(self._then) == {self._now}:
            return None
        skipped_then = any(each.uses_float16 for each in self._then) and _has_nan(self._stored)
        skipped_now = self._now.uses_float16 and _has_nan(self._repeat(0).quantities)
        if skipped_then or skipped_now:
            return "one overflowed in float16, which another device or precision does not repeat"
        return None

    def compare(self) -> None:
        """Raise a `MismatchError` for the first loss or movement that rounding cannot explain."""
        replayed = self._repeat(0).quantities
        for what, stored in self._stored.items():
            if what not in replayed:
                raise MismatchError(f"the replay has nothing to compare with {what}")
            if not self._agrees(what, stored.value, replayed[what]):
                raise MismatchError.of(what, stored.value, replayed[what].value)

    def _agrees(self, what: str, stored: float | Sketch, replayed: _Quantity) -> bool:
        distance, tolerance = relative_distance(stored, replayed.value), self.tolerance.relative
        gap = np.linalg.norm(np.subtract(stored, replayed.value))
        if distance <= tolerance or gap <= replayed.slack:
            return True
        repeats = _REPEATS
        if replayed.update == 1 and not isinstance(stored, tuple):
            repeats = _REPEATS_AT_FIRST if distance <= _MOST_TOLERANCES_AT_FIRST * tolerance else 0
        disturbed = (self._repeat(number).quantities[what] for number in range(1, repeats + 1))
        spreads = (relative_distance(replayed.value, quantity.value) for quantity in disturbed)
        return any(distance < _ALLOWED_FACTOR * spread for spread in spreads)

    @cached_property
    def _dropout_differs(self) -> bool:
        if len({each.device == "IPU" for each in (*self._then, self._now)}) == 1:
            return False
        program = self._backend.program
        (traced,) = program.trace([program.piece_names], tf.float32)
        return bool(traced.draws)

    @cached_property
    def _stored(self) -> dict[str, _Quantity]:
        probes = self._probes
        # Once the movement is stored, a loss that is missing is that of a skipped update.
        updates = range(1, self.count + 1) if probes.movement else probes.losses
        losses = {n: probes.losses.get(n, math.nan) for n in updates if n <= self.count}
        rows = {row: loss for row, loss in self._logged.items() if row <= self.count}
        return self._quantities(rows, losses, probes.movement, {})

    def _quantities(
        self,
        rows: Mapping[int, float],
        losses: Mapping[int, float],
        movement: Mapping[str, Sketch],
        slack: Mapping[str, float],
    ) -> dict[str, _Quantity]:
        quantities = {}
        for row, loss in rows.items():
            quantities[f"the loss in training.csv at update {row}"] = _Quantity(loss, row)
        for update, loss in losses.items():
            quantities[f"the loss of update {update}"] = _Quantity(loss, update)
        for role, moved in movement.items():
            quantity = _Quantity(moved, self.count, slack.get(role, 0))
            quantities[f"the first updates of the {role} weights"] = quantity
        return quantities

    def _repeat(self, number: int) -> _Repeat:
        """The updates as the present code makes them. Above 0, `number` seeds a disturbance."""
        if number in self._repeats:
            return self._repeats[number]
        plan, seed, results = self._plan, self._record.seed, []
        with self._backend.started(seed, self._shards()) as executor:
            load_starting_weights(executor, self._backend.program, self._store, seed, self._initial)
            if number:
                executor.load_weights(self._disturbed(executor.weights(), number))
            start = executor.weights()
            if rates := learning_rates(plan.options, plan.counts, range(self.count)):
                results = executor.run(self._backend.program.stream(self._store, seed, 0), 0, rates)
            end = executor.weights()
        spans = pairwise([0, *(row for row in self._logged if row <= self.count)])
        epsilon = max(each.weight_epsilon for each in (*self._then, self._now))
        quantities = self._quantities(
            rows={last: mean_loss(*results[before:last]) for before, last in spans},
            losses=dict(enumerate(map(mean_loss, results), 1)),
            movement=self._prober.movement(start, end),
            slack={
                role: self.count * epsilon * math.hypot(*map(np.linalg.norm, weights.values()))
                for role, weights in self._prober.by_role(end).items()
            },
        )
        self._repeats[number] = _Repeat(sketch(start), quantities)
        return self._repeats[number]

    def _disturbed(self, weights: Arrays, seed: int) -> Arrays:
        random, size = np.random.default_rng(seed), self.tolerance.disturbance
        return {
            name: np.asarray(value * (1 + size * random.standard_normal(value.shape)), value.dtype)
            for name, value in weights.items()
        }

    def _shards(self) -> PieceGroups | None:
        """The run's own splits, if they still fit, since others would round differently."""
        shards = self._record.engine_layout.shard_pieces
        pieces = [name for shard in shards for name in shard]
        fits = pieces == self._backend.program.piece_names and len(shards) == len(self._plan.shards)
        return shards if fits else None


def _tolerance(arithmetic: Arithmetic) -> Tolerance:
    if arithmetic.activations == BFLOAT16:
        return SEVEN_BITS
    return TEN_BITS if arithmetic.uses_float16 or arithmetic.device != "CPU" else FLOAT32_ON_CPU


def _has_nan(quantities: Mapping[str, _Quantity]) -> bool:
    return any(np.isnan(quantity.value).any() for quantity in quantities.values())
