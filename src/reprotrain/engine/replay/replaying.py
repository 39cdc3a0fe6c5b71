"""Replay: whether a stored run is what the present code gives for its plan, seed and data.

It compares the learning rates, the initial weights, the first updates, the update rule and the
input across the run, and the final weights' loss and score, as far as the run has stored them.
"""

import io
import math
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import pandas as pd

from reprotrain.base.arrays import Arrays, Sketch, relative_distance, sketch
from reprotrain.base.errors import InputError
from reprotrain.data.store.reader import Store
from reprotrain.engine.backend import Backend
from reprotrain.engine.evaluation import Evaluator
from reprotrain.engine.group import WorkerGroup
from reprotrain.engine.replay.first_updates import (
    FLOAT32_ON_CPU,
    FirstUpdates,
    MismatchError,
    Tolerance,
)
from reprotrain.engine.replay.probes import Prober, Probes, sample_flops
from reprotrain.optim.lr_schedules import learning_rates
from reprotrain.recipes.counts import derive_counts, epoch_samples
from reprotrain.recipes.metrics import stem_of
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.schema.metric_options import own_metrics
from reprotrain.runs.engine_files.checkpoints import Checkpoint, read_weights
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import Replay
from reprotrain.runs.scores import VALIDATION_CSV

# Resizing rounds pixels, and processors may do that differently.
INPUT_TOLERANCE = 1e-3
# What scoring the final weights may cost: about two minutes on two cores.
_SCORING_FLOPS = 1e13
# Among few validation samples a near tie is too rare to excuse a larger difference.
_MOST_POINTS_FOR_TIES = 2


def replay(
    plan: Plan,
    store: Store,
    run: RunFolder,
    backend: Backend,
    initial: Arrays | None,
    group: WorkerGroup | None = None,
    validation: Path | None = None,
) -> Replay:
    """Compare a finished or half-finished `run` with what `plan` gives now. Nothing is written.

    `initial` has the starting weights that do not come from the seed; None if they are not at hand.
    `validation` is the folder of validation.csv, where that is not the run's own.
    """
    found = Replay()
    try:
        checks = _Checks(plan, store, run, backend, initial, found)
        checks.rates()
        checks.start()
        checks.across_the_run()
        checks.final_weights((validation or run.path) / VALIDATION_CSV, group)
    except MismatchError as mismatch:
        found.difference = str(mismatch)
    return found


class _Checks:
    """The checks of one replay. Each adds to `found`, or raises a `MismatchError`."""

    def __init__(
        self,
        plan: Plan,
        store: Store,
        run: RunFolder,
        backend: Backend,
        initial: Arrays | None,
        found: Replay,
    ) -> None:
        self._plan, self._store, self._run, self._found = plan, store, run, found
        self._program, self._has_start = backend.program, initial is not None
        self._record, self._probes = run.record(), Probes.of(run)
        self._rows = _read_rows(run.training_csv)
        self._prober = Prober(backend.program, plan, store, self._record.seed)
        logged = dict(zip(self._rows.index.tolist(), self._rows["loss_batch"], strict=True))
        self._first_updates = FirstUpdates(
            plan, store, self._record, backend, self._prober, self._probes, logged, initial or {}
        )
        self._tolerance = self._first_updates.tolerance

    def rates(self) -> None:
        """Check the run's length, and the learning rate in every row of training.csv."""
        options, updates = self._plan.options, self._rows.index.tolist()
        # Not the plan's counts, which the code that made a stored plan derived.
        counts = derive_counts(options, epoch_samples(options, self._plan.data))
        last = max(updates, default=0)
        if last > counts.iterations or (self._record.finished and last < counts.iterations):
            raise MismatchError(
                f"training.csv ends at update {last:,}, and the plan has {counts.iterations:,}"
            )
        if any(later <= earlier for earlier, later in pairwise([0, *updates])):
            raise MismatchError("the rows of training.csv are not in order")
        rates = learning_rates(options, counts, [update - 1 for update in updates])
        for update, logged, rate in zip(updates, self._rows["lr"], rates, strict=True):
            if not math.isclose(logged, rate, rel_tol=FLOAT32_ON_CPU.relative, abs_tol=1e-12):
                raise MismatchError.of(f"the learning rate of update {update:,}", logged, rate)
        self._found.agreed.append(f"the learning rate at all {len(updates):,} logged rows")

    def start(self) -> None:
        """Check the initial weights and the first updates."""
        if not self._has_start:
            self._found.skipped.append(
                "the initial weights and the first updates: the weights that the run started from "
                "are not at hand"
            )
            return
        first_updates, what = self._first_updates, "the initial weights"
        stored = [self._probes.initial_weights] if self._probes.initial_weights else []
        if (file := self._run.checkpoint(Checkpoint.at(0).name)).is_file():
            stored.append(sketch(self._weights(file)))
        for value in stored:
            compare_sketches(what, value, first_updates.initial_weights(), self._tolerance.relative)
        self._note(what, bool(stored))
        if obstacle := first_updates.obstacle():
            self._found.skipped.append(f"the first updates: {obstacle}")
        elif first_updates.count:
            first_updates.compare()
            updates = "update" if first_updates.count == 1 else f"{first_updates.count} updates"
            self._found.agreed.append(f"the first {updates}")

    def across_the_run(self) -> None:
        """Check the update rule and the model's input, at the updates where they were stored."""
        for update, stored in self._probes.update_rule.items():
            what = f"the rule's steps at update {update:,}"
            compare_sketches(
                what, stored, self._prober.update_rule(update), FLOAT32_ON_CPU.relative
            )
        self._note("the update rule across the run", bool(self._probes.update_rule))
        for update, tensors in self._probes.inputs.items():
            # New code may add or drop a tensor. If that matters, the first updates show it.
            for name, replayed in self._prober.inputs(update).items():
                if name in tensors:
                    what = f"the inputs ({name}) of update {update:,}"
                    compare_sketches(what, tensors[name], replayed, INPUT_TOLERANCE)
        self._note("the input across the run", bool(self._probes.inputs))

    def final_weights(self, scores: Path, group: WorkerGroup | None) -> None:
        """Check the final weights' training loss, and their score in the file `scores`."""
        if not (self._record.finished and self._run.weights.is_file()):
            self._note("the final weights", False)
            return
        weights, what = self._weights(self._run.weights), "the final weights' training loss"
        if (stored := self._probes.final_loss) is not None:
            replayed, tolerance = self._prober.loss(weights), self._tolerance.relative
            # A loss near 0 has few exact digits.
            if not math.isclose(stored, replayed, rel_tol=10 * tolerance, abs_tol=tolerance):
                raise MismatchError.of(what, stored, replayed)
            self._found.agreed.append(what)
        self._score(weights, scores, group)

    def _score(self, weights: Arrays, file: Path, group: WorkerGroup | None) -> None:
        what, plan = "the final weights' validation score", self._plan
        if not file.is_file():
            self._note(what, False)
            return
        samples = plan.data.validation_samples
        # Backward costs twice as much.
        forward_flops = sample_flops(self._record.engine_layout) / 3
        if forward_flops * samples > _SCORING_FLOPS:
            self._found.skipped.append(
                f"{what}: it would take too long here; `reprotrain validate` computes it"
            )
            return
        columns = Evaluator(self._program, plan, self._store, group).evaluate(weights).columns
        self._note(what, compare_score(plan, columns, file, self._tolerance))

    def _weights(self, file: Path) -> Arrays:
        shapes = {weight.name: weight.shape for weight in self._program.model.weights}
        try:
            return read_weights(file, shapes)
        except InputError as error:
            raise MismatchError(str(error)) from None

    def _note(self, what: str, checked: bool) -> None:
        if checked:
            self._found.agreed.append(what)
        else:
            self._found.skipped.append(f"{what}: nothing is stored to compare with")


def compare_score(
    plan: Plan, columns: Mapping[str, float], file: Path, tolerance: Tolerance
) -> bool:
    """Raise a `MismatchError` unless the final weights have these metrics in the CSV `file`.

    `columns` has them as the task produced them. It returns whether the file has any of them.
    """
    # A metric's function may have been edited since, and decides nothing about the weights.
    functions = {stem_of(name) for name, m in plan.options.metrics.items() if m.function}
    declared = own_metrics(plan.options.metrics)
    replayed = {
        name: declared[name].stored(value) if name in declared else value
        for name, value in columns.items()
        if stem_of(name) not in functions
    }
    try:
        table = pd.read_csv(file, index_col="name")
        row = table.loc[Checkpoint.at(plan.counts.iterations).name].to_dict()
        stored = {name: float(row[name]) for name in replayed if name in row}
    except (KeyError, ValueError, TypeError) as error:
        raise MismatchError(f"{file} has no score of the final weights: {error}") from None
    for_ties = min(100 * tolerance.samples / plan.data.validation_samples, _MOST_POINTS_FOR_TIES)
    for name, score in stored.items():
        if not (math.isfinite(score) or math.isfinite(replayed[name])):
            continue
        if not abs(score - replayed[name]) <= tolerance.points + for_ties:
            raise MismatchError.of(f"the final weights' {name}", score, replayed[name])
    return bool(stored)


def _read_rows(file: Path) -> pd.DataFrame:
    """The learning rate and the loss in training.csv, by update."""
    try:
        # A killed run may have written only a part of its last line.
        whole_lines = file.read_bytes().rpartition(b"\n")[0]
        columns = ["iteration", "lr", "loss_batch"]
        rows = pd.read_csv(io.BytesIO(whole_lines), usecols=columns, dtype=float)
        return rows.astype({"iteration": int}).set_index("iteration")
    except (OSError, ValueError) as error:
        raise MismatchError(f"{file} cannot be read: {error}") from None


def compare_sketches(what: str, stored: Sketch, replayed: Sketch, tolerance: float) -> None:
    """Raise a `MismatchError` that names `what`, unless two sketches are within `tolerance`."""
    if not relative_distance(stored, replayed) <= tolerance:
        raise MismatchError.of(what, stored, replayed)
