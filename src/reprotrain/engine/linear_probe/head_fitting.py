"""A linear probe's run: its features, the choice of C, the last fit, and its files."""

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from reprotrain.base.arrays import Arrays, Sketch, sketch
from reprotrain.base.atomic import write_file
from reprotrain.base.errors import InputError, StopRequestError
from reprotrain.base.formatting import rough_duration
from reprotrain.base.machine.signals import STOP_SIGNALS, handling_signals
from reprotrain.base.project_root import project_root
from reprotrain.base.randomness import random_uniforms
from reprotrain.data.splits.holding_out import Labels, Mask, folds, related_sets
from reprotrain.data.splits.leaked_images import Indices, StoredSplit, related_images
from reprotrain.data.splits.run_parts import scored_parts, trained_indices
from reprotrain.data.store.reader import Store
from reprotrain.engine.checkpointer import Checkpointer
from reprotrain.engine.evaluation import Evaluator
from reprotrain.engine.linear_probe.backbone import Backbone
from reprotrain.engine.linear_probe.feature_cache import FeatureCache
from reprotrain.engine.linear_probe.logistic_regression import (
    CANDIDATES,
    DenseHead,
    Features,
    Regression,
    best_trial,
)
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import Plan
from reprotrain.runs.engine_files.checkpoints import Checkpoint
from reprotrain.runs.engine_files.early_scores import EarlyScores
from reprotrain.runs.engine_files.freshness import CodeRecorder
from reprotrain.runs.engine_files.linear_probe_fit import LinearProbeFit, Trial
from reprotrain.runs.engine_files.progress import Progress
from reprotrain.runs.events import CheckpointSaved
from reprotrain.runs.feature_folders import mark_as_used
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.references import published_reference
from reprotrain.runs.scores import format_number

# C is chosen on a tenth of the training images, or on several tenths in turn to reach this many.
_FOLDS, _ENOUGH_HELD_OUT = 10, 1000
_SAMPLE_IMAGES = 16
_SECONDS_BETWEEN_LINES = 10


def regression_of(options: Options, outputs: int) -> Regression:
    """The regression that these options ask for."""
    return Regression(outputs, options.linear_probe_iterations, options.balanced_sampling)


def wanted_splits(plan: Plan, store: Store) -> set[str]:
    """The stored splits whose features a run reads."""
    scored = scored_parts(store, plan.options, plan.data) if plan.is_scored else ()
    return {"train", *(part.split for part in scored if part)}


def held_out_folds(store: Store, trained: Indices) -> list[Mask]:
    """The parts of the `trained` images that choose C. Groups and near-copies are never divided."""
    sets = related_sets(*related_images([StoredSplit(store, "train")]))[trained]
    parts = folds(sets, store.split("train").labels[trained], _FOLDS)
    sizes = np.cumsum([part.sum() for part in parts])
    return parts[: np.searchsorted(sizes, _ENOUGH_HELD_OUT) + 1]


def sample_indices(store: Store) -> Indices:
    """The few training images whose features a replay computes again."""
    return np.unique(np.linspace(0, len(store.split("train")) - 1, _SAMPLE_IMAGES, dtype=np.int64))


def stand_in_fit(options: Options) -> Sketch:
    """What these options make of fixed numbers, which shows any change to the way of fitting."""
    numbers = random_uniforms(0, "linear probe", 0, 60)
    features, labels = numbers[:, :3], (2 * numbers[:, 0] + numbers[:, 3]).astype(np.int32)
    regression = regression_of(options, outputs=3)
    head = regression.fit(features, labels, 1.0)
    results = {"kernel": head.kernel, "bias": head.bias}
    if options.linear_probe_c is None:
        trials = regression.sweep(features, labels, folds(np.arange(60), labels, 2), lambda: None)
        chosen = [math.log(best_trial(trials).c), _FOLDS, math.log(_ENOUGH_HELD_OUT)]
        results["sweep"] = np.array([*chosen, *(trial.loss for trial in trials)])
    return sketch(results)


class HeadFitting:
    """Fits a linear probe's head, and saves the whole model as the run's only checkpoint.

    It has no snapshots, since the cache keeps the features, which are nearly all of the work.

    Attributes:
        seconds: The time that it has taken.
    """

    def __init__(self, plan: Plan, store: Store, folder: RunFolder, progress: Progress) -> None:
        self._plan, self._store, self._folder, self._progress = plan, store, folder, progress
        self.seconds = 0.0

    def run(self, backbone: Backbone, given: Arrays, early: EarlyScores | None) -> dict[str, str]:
        """Fit and save the head of a run that has begun, and return the run's marks.

        `given` has the weights that do not come from the seed. It adds to any `early` scores.
        """
        plan, store, record = self._plan, self._store, self._folder.record()
        values, began = backbone.values(given, record.seed), time.perf_counter()
        used, recorder = record.observed(), CodeRecorder(plan, self._folder, store.folder)
        cache = FeatureCache(
            backbone, values, plan, store, used, lambda: recorder.updated(record).observed() == used
        )
        mark_as_used(cache.folder, project_root(), record.identity)
        trained = trained_indices(store, plan.options, plan.data)
        labels = store.split("train").labels[trained]
        if len(np.unique(labels)) < 2:
            raise InputError("a linear probe needs training images of at least two classes")
        regression = regression_of(plan.options, backbone.bias.size)
        with handling_signals(STOP_SIGNALS, _stop_at_once):
            self._fill(cache)
            features = cache.take("train", trained)
            c, held_out, trials = self._choose_c(regression, features, labels, trained)
            self._progress.say(f"Fitting the head to {len(labels):,} images")
            head = regression.fit(features, labels, c)
        self.seconds = time.perf_counter() - began
        fit = LinearProbeFit(
            c=c,
            held_out_images=held_out,
            trials=tuple(trials),
            iterations=head.iterations,
            converged=head.converged,
            sample_features=sketch({"features": cache.take("train", sample_indices(store))}),
            stand_in_fit=stand_in_fit(plan.options),
        )
        fit.save(self._folder.path / fit.FILE)
        self._progress.say(str(fit))
        self._log(head.results(features, labels).mean(1))
        self._save(values | _as_weights(backbone, head), cache, early)
        if head.converged:
            return {}
        stop = f"after {head.iterations:,} iterations, so the result depends on where it stopped"
        self._progress.warn(f"the fit had not converged {stop}")
        return {"not converged": f"The fit had not converged {stop}."}

    def _fill(self, cache: FeatureCache) -> None:
        splits = wanted_splits(self._plan, self._store)
        total, missing = sum(len(self._store.split(s)) for s in splits), cache.missing(splits)
        self._progress.say(
            f"Features of {total - missing:,} of {total:,} images are in {cache.folder}"
        )
        show = self._lines("Computing features", missing, "images", is_steady=True)
        cache.fill(splits, lambda left: show(missing - left))

    def _choose_c(
        self, regression: Regression, features: Features, labels: Labels, trained: Indices
    ) -> tuple[float, int, list[Trial]]:
        """The value of C, the number of images that it was chosen on, and the trials."""
        if stated := self._plan.options.linear_probe_c:
            return stated, 0, []
        if not (parts := held_out_folds(self._store, trained)):
            self._progress.warn(
                "no training image can be held out, since each class is one image or one group. "
                "So C is 1, as in scikit-learn; linear_probe_c states another"
            )
            return 1.0, 0, []
        total = len(parts) * len(CANDIDATES)
        # A fit takes many times as long once its penalty is weak, so the first ones say little.
        show = self._lines("Choosing C", total, "fits", is_steady=False)
        done = iter(range(1, total + 1))
        trials = regression.sweep(features, labels, parts, lambda: show(next(done)))
        if stopped := sum(not trial.converged for trial in trials):
            self._progress.warn(f"the fit did not converge for {stopped} of the values of C")
        return best_trial(trials).c, int(np.sum(parts)), trials

    def _lines(self, title: str, total: int, unit: str, is_steady: bool) -> Callable[[int], None]:
        """A function that is told how many are done, and now and then says so.

        If the pace `is_steady`, it adds the time that is left.
        """
        began = last = time.monotonic()

        def show(done: int) -> None:
            nonlocal last
            if 0 < done < total and (now := time.monotonic()) - last > _SECONDS_BETWEEN_LINES:
                left, last = rough_duration((now - began) * (total - done) / done), now
                line = f"{title}: {done:,} of {total:,} {unit}"
                self._progress.say(f"{line}, {left} left" if is_steady else line)

        return show

    def _log(self, means: NDArray[np.float64]) -> None:
        accuracy, loss = means
        row = {"step": 1, "iteration": 1, "epoch": 1, "loss_batch": loss, "loss_avg": loss}
        row |= {"train_acc_batch": accuracy, "train_acc_avg": accuracy, "total_time": self.seconds}
        lines = (row, map(format_number, row.values()))
        write_file(self._folder.training_csv, "".join(",".join(line) + "\n" for line in lines))

    def _save(self, weights: Arrays, cache: FeatureCache, early: EarlyScores | None) -> None:
        plan, store, say = self._plan, self._store, self._progress.say
        evaluator = partial(Evaluator, cache.program(), plan, store)
        published = published_reference(plan.options.init_path)
        checkpointer = Checkpointer(evaluator, plan, store, self._folder, say, early, published)
        with self._progress.showing(1):
            checkpointer.save(1, weights)
        path = self._folder.checkpoint(Checkpoint.at(1).name)
        self._progress.tell(CheckpointSaved(path=path, iteration=1))
        checkpointer.finish(weights, {})
        for score in checkpointer.score(1):
            self._progress.tell(score.event())


def _as_weights(backbone: Backbone, head: DenseHead) -> Arrays:
    arrays = {backbone.kernel.name: head.kernel, backbone.bias.name: head.bias}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def _stop_at_once(*_: object) -> None:
    raise StopRequestError("stopped; the same command goes on from the cached features")
