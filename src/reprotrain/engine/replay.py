"""Replay: whether a stored run is what the present code gives for its plan, seed and data.

Training amplifies rounding. So where the first updates differ by more than a fixed tolerance, they
are repeated from weights that were disturbed by about a rounding error, and the stored run agrees
if it is not much farther off than those repeats are.
"""

import io
import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from reprotrain.base.arrays import Arrays
from reprotrain.data.store.reader import Store
from reprotrain.engine.backend import Backend
from reprotrain.engine.evaluation import Evaluator
from reprotrain.engine.probes import (
    Prober,
    Probes,
    Sketch,
    affordable_updates,
    mean_loss,
    sketch,
    update_flops,
)
from reprotrain.errors import InputError
from reprotrain.optim.lr_schedules import learning_rate
from reprotrain.recipes.counts import derive_counts
from reprotrain.recipes.plan import Plan
from reprotrain.runs.checkpoints import Checkpoint, read_weights
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.record import LayoutSummary, Replay
from reprotrain.runs.scores import VALIDATION_CSV
from reprotrain.workers.group import CollectiveGroup

# A run with no probes is compared by its first rows of training.csv.
_MOST_ROWS, _MOST_UPDATES = 3, 100
_REPEATS, _ALLOWED_SPREADS = 3, 5
# Resizing rounds pixels, and processors may do that differently.
_INPUT_TOLERANCE = 1e-3
# What scoring the final weights may cost: about two minutes on two cores.
_SCORING_FLOPS = 1e13


class _Tolerance(NamedTuple):
    relative: float
    disturbance: float
    points: float


# Float16 keeps 10 bits, and so do the float32 products of recent GPUs.
_FLOAT32, _COARSE = _Tolerance(1e-5, 1e-6, 0.051), _Tolerance(1e-2, 1e-3, 0.5)


class _DifferenceError(Exception):
    pass


def replay(
    plan: Plan,
    store: Store,
    run: RunFolder,
    backend: Backend,
    initial: Arrays | None,
    group: CollectiveGroup | None = None,
    validation: Path | None = None,
) -> Replay:
    """Compare a finished or half-finished `run` with what `plan` gives now. Nothing is written.

    `initial` has the starting weights that do not come from the seed; None if they are not at hand.
    `validation` is the folder of validation.csv, where that is not the run's own.
    """
    replayer = _Replayer(plan, store, run, backend, initial, group)
    try:
        replayer.check_all(validation or run.path)
    except _DifferenceError as difference:
        replayer.found.difference = str(difference)
    return replayer.found


class _Replayer:
    def __init__(
        self,
        plan: Plan,
        store: Store,
        run: RunFolder,
        backend: Backend,
        initial: Arrays | None,
        group: CollectiveGroup | None,
    ) -> None:
        self._plan, self._store, self._run, self._backend = plan, store, run, backend
        self._initial, self._group, self._record = initial, group, run.record()
        self._prober = Prober(backend.program, plan, store, self._record.seed)
        exact = all(map(_is_float32_on_a_cpu, (self._record.layout, backend.summary())))
        self._tolerance = _FLOAT32 if exact else _COARSE
        self.found = Replay()

    def check_all(self, validation: Path) -> None:
        self._check_rates()
        self._check_start()
        self._check_across_the_run()
        self._check_final_weights(validation / VALIDATION_CSV)

    @cached_property
    def _probes(self) -> Probes:
        file = self._run.probes_file
        return Probes.load(file) if file.is_file() else Probes()

    @cached_property
    def _rows(self) -> pd.DataFrame:
        file, columns = self._run.training_csv, ["iteration", "lr", "loss_batch"]
        try:
            # A killed run may have written only a part of its last line.
            whole_lines = file.read_bytes().rpartition(b"\n")[0]
            rows = pd.read_csv(io.BytesIO(whole_lines), usecols=columns, dtype=float)
            return rows.astype({"iteration": int}).set_index("iteration")
        except (OSError, ValueError) as error:
            raise _DifferenceError(f"{file} cannot be read: {error}") from None

    def _check_rates(self) -> None:
        options, updates = self._plan.options, self._rows.index.tolist()
        counts = derive_counts(options, options.epoch_size or self._plan.data.train_samples)
        last = max(updates, default=0)
        if last > counts.iterations or (self._record.finished and last < counts.iterations):
            raise _DifferenceError(
                f"training.csv ends at update {last:,}, and the plan has {counts.iterations:,}"
            )
        if any(later <= earlier for earlier, later in pairwise([0, *updates])):
            raise _DifferenceError("the rows of training.csv are not in order")
        for update, logged in zip(updates, self._rows["lr"], strict=True):
            rate = learning_rate(options, counts, update - 1)
            if not math.isclose(logged, rate, rel_tol=_FLOAT32.relative, abs_tol=1e-12):
                raise _differing(f"the learning rate of update {update:,}", logged, rate)
        self.found.agreed.append(f"the learning rate at all {len(updates):,} logged rows")

    def _check_start(self) -> None:
        if self._initial is None:
            self.found.skipped.append(
                "the initial weights and the first updates: the weights that the run started from "
                "are not at hand"
            )
            return
        stored = self._stored_first_updates()
        replayed = self._first_updates(0)
        repeat = cache(self._first_updates)
        for what, value in stored.items():
            distance = _distance(value, replayed.get(what, math.nan))
            allowed = (
                _ALLOWED_SPREADS * _distance(replayed[what], repeat(number)[what])
                for number in range(1, _REPEATS + 1)
                if what in replayed
            )
            # Before any update, nothing has amplified the rounding.
            hopeless = what.endswith("update 1") and distance > 100 * self._tolerance.relative
            if hopeless or not (
                distance <= self._tolerance.relative or any(distance < a for a in allowed)
            ):
                raise _differing(what, value, replayed.get(what, math.nan))
        if self._length:
            self.found.agreed.append(f"the first {self._length} update{'s' * (self._length > 1)}")

    @cached_property
    def _length(self) -> int:
        """How many updates to repeat."""
        if self._probes.movement:
            return self._probes.first_updates
        most = affordable_updates(self._record.layout, _MOST_UPDATES)
        return max(
            (row for row in self._rows.index.tolist()[:_MOST_ROWS] if row <= most), default=0
        )

    def _row_spans(self) -> Iterator[tuple[str, int, int]]:
        for before, last in pairwise(
            [0, *(row for row in self._rows.index if row <= self._length)]
        ):
            yield f"the loss in training.csv at update {last}", before, last

    def _stored_first_updates(self) -> dict[str, float | Sketch]:
        losses = {what: self._rows["loss_batch"][last] for what, _, last in self._row_spans()}
        early = {n: loss for n, loss in self._probes.losses.items() if n <= self._length}
        return losses | _named(early, self._probes.movement)

    def _first_updates(self, disturbance: int) -> dict[str, float | Sketch]:
        """The same figures from the present code. `disturbance` numbers a repeat; 0 is none."""
        plan, seed = self._plan, self._record.seed
        with self._backend.started(seed, self._shards()) as executor:
            if self._initial:
                executor.load_weights(executor.weights() | self._initial)
            if disturbance:
                random, size = np.random.default_rng(disturbance), self._tolerance.disturbance
                executor.load_weights(
                    {
                        name: np.asarray(w * (1 + size * random.standard_normal(w.shape)), w.dtype)
                        for name, w in executor.weights().items()
                    }
                )
            start = executor.weights()
            if not disturbance:
                self._check_initial_weights(start)
            if not self._length:
                return {}
            rates = [learning_rate(plan.options, plan.counts, n) for n in range(self._length)]
            results = executor.run(self._backend.program.stream(self._store, seed, 0), 0, rates)
            movement = self._prober.movement(start, executor.weights())
        losses = {
            what: mean_loss(*results[before:last]) for what, before, last in self._row_spans()
        }
        return losses | _named(dict(enumerate(map(mean_loss, results), 1)), movement)

    def _shards(self) -> tuple[tuple[str, ...], ...] | None:
        """The run's own splits, if they still fit, since others would round differently."""
        shards = tuple(shard.pieces for shard in self._record.layout.shards)
        same_pieces = [
            name for shard in shards for name in shard
        ] == self._backend.program.piece_names
        return shards if same_pieces and len(shards) == len(self._plan.shards) else None

    def _check_initial_weights(self, weights: Arrays) -> None:
        stored = [self._probes.initial_weights] if self._probes.initial_weights else []
        if (file := self._run.checkpoint(Checkpoint.at(0).name)).is_file():
            stored.append(sketch(self._weights(file.name)))
        for value in stored:
            self._compare("the initial weights", value, sketch(weights), self._tolerance.relative)
        self._note("the initial weights", bool(stored))

    def _check_across_the_run(self) -> None:
        for update, stored in self._probes.update_rule.items():
            replayed = self._prober.update_rule(update)
            self._compare(f"the rule's steps at update {update:,}", stored, replayed, 1e-5)
        self._note("the update rule across the run", bool(self._probes.update_rule))
        for update, tensors in self._probes.inputs.items():
            for name, replayed in self._prober.inputs(update).items():
                what = f"the inputs ({name}) of update {update:,}"
                self._compare(what, tensors.get(name, replayed), replayed, _INPUT_TOLERANCE)
        self._note("the input across the run", bool(self._probes.inputs))

    def _check_final_weights(self, scores: Path) -> None:
        if not (self._record.finished and self._run.weights.is_file()):
            self._note("the final weights", False)
            return
        weights = self._weights(self._run.weights.name)
        if (stored := self._probes.final_loss) is not None:
            replayed, tolerance = self._prober.loss(weights), self._tolerance.relative
            # A loss near 0 has few exact digits.
            if not math.isclose(stored, replayed, rel_tol=10 * tolerance, abs_tol=tolerance):
                raise _differing("the final weights' training loss", stored, replayed)
            self.found.agreed.append("the final weights' training loss")
        self._check_score(weights, scores)

    def _check_score(self, weights: Arrays, file: Path) -> None:
        what, plan = "the final weights' validation score", self._plan
        if not file.is_file():
            self._note(what, False)
            return
        flops = update_flops(self._record.layout) / plan.global_batch_size / 3
        if flops * plan.data.validation_samples > _SCORING_FLOPS:
            self.found.skipped.append(f"{what}: it would take too long; `reprotrain validate` does")
            return
        columns = Evaluator(self._backend.program, plan, self._store, self._group).evaluate(weights)
        try:
            row = pd.read_csv(file, index_col="name").loc[
                Checkpoint.at(plan.counts.iterations).name
            ]
            stored = row.to_dict()
            scores = {name: float(stored[name]) for name in columns.columns if name in stored}
        except (KeyError, ValueError, TypeError) as error:
            raise _DifferenceError(f"{file} has no score of the final weights: {error}") from None
        for name, score in scores.items():
            if not abs(score - columns.columns[name]) <= self._tolerance.points:
                raise _differing(f"the final weights' {name}", score, columns.columns[name])
        self._note(what, bool(scores))

    def _weights(self, name: str) -> Arrays:
        shapes = {weight.name: weight.shape for weight in self._backend.program.model.weights}
        try:
            return read_weights(self._run.path / name, shapes)
        except InputError as error:
            raise _DifferenceError(str(error)) from None

    def _compare(self, what: str, stored: Sketch, replayed: Sketch, tolerance: float) -> None:
        if _distance(stored, replayed) > tolerance:
            raise _differing(what, stored, replayed)

    def _note(self, what: str, checked: bool) -> None:
        if checked:
            self.found.agreed.append(what)
        else:
            self.found.skipped.append(f"{what}: nothing is stored to compare with")


def _is_float32_on_a_cpu(layout: LayoutSummary) -> bool:
    return layout.precision == "32.32" and all("CPU" in shard.device for shard in layout.shards)


def _named(losses: dict[int, float], movement: dict[str, Sketch]) -> dict[str, float | Sketch]:
    named: dict[str, float | Sketch] = {f"the loss of update {n}": x for n, x in losses.items()}
    return named | {f"the first updates of the {role} weights": x for role, x in movement.items()}


def _distance(one: float | Sequence[float], other: float | Sequence[float]) -> float:
    """The distance of two numbers or sketches, relative to the larger. Two NaNs are equal."""
    if np.array_equal(one, other, equal_nan=True):
        return 0.0
    size = max(np.linalg.norm(np.atleast_1d(value)) for value in (one, other))
    distance = float(np.linalg.norm(np.atleast_1d(np.subtract(one, other))) / size)
    return math.inf if math.isnan(distance) else distance


def _differing(what: str, stored: float | Sketch, replayed: float | Sketch) -> _DifferenceError:
    if isinstance(stored, tuple) or isinstance(replayed, tuple):
        return _DifferenceError(f"{what} differ by {100 * _distance(stored, replayed):.2g}%")
    return _DifferenceError(f"{what} is {stored:.7g} in the run and {replayed:.7g} in the replay")
