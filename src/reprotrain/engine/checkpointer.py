"""What happens at a checkpoint: saving, averaging, scoring, and deleting older ones."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import RunError, StopRequestError
from reprotrain.data.augment.steps.registry import rescaling_steps
from reprotrain.data.store.reader import Store
from reprotrain.engine.evaluation import Evaluator, Interruption
from reprotrain.models.registry import family
from reprotrain.recipes.counts import checkpoint_iterations
from reprotrain.recipes.departures import as_written
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import Plan
from reprotrain.runs.engine_files.averages import Averages
from reprotrain.runs.engine_files.checkpoints import (
    Checkpoint,
    read_any_weights,
    validated_checkpoints,
)
from reprotrain.runs.engine_files.early_scores import EarlyScores
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.references import Reference
from reprotrain.runs.scores import Score
from reprotrain.runs.tensor_files import write_arrays

# Fewer are repeated in each checkpoint, which can then stand alone.
_LEAST_BYTES_REFERRED_TO = 2**20


class Checkpointer:
    """Saves a run's checkpoints in `folder`, keeps their averages, and deletes old ones.

    `evaluator` makes what scores a checkpoint before it is deleted, and `say` takes remarks.
    Given `early` scores to add to, it scores every checkpoint and average as the run goes. No file
    holds the weights that are still those of the `published` model.
    """

    def __init__(
        self,
        evaluator: Callable[[], Evaluator],
        plan: Plan,
        store: Store,
        folder: RunFolder,
        say: Callable[[str], None],
        early: EarlyScores | None,
        published: Reference | None = None,
    ) -> None:
        self._plan, self._store = plan, store
        self._evaluator = cache(evaluator)  # A run may never need one.
        self._folder, self._say, self._early = folder, say, early
        self.iterations = checkpoint_iterations(plan.counts)
        self.averages = Averages(plan)
        self._published = published
        # The weights that checkpoints and snapshots refer to, if there are enough to matter.
        self.frozen: Reference | None = None

    def keep_frozen(self, weights: Arrays, trained: Container[str]) -> None:
        """Save the `weights` that are not `trained`, once, for later files to refer to."""
        frozen = {name: value for name, value in weights.items() if name not in trained}
        if sum(value.nbytes for value in frozen.values()) >= _LEAST_BYTES_REFERRED_TO:
            write_arrays(self._folder.frozen_file, frozen, {})
            self.frozen = Reference(frozen)

    def recall_frozen(self) -> None:
        """Take up the frozen weights that a resumed run began with, if it saved any."""
        if self._folder.frozen_file.exists():
            self.frozen = Reference(read_any_weights(self._folder.frozen_file))

    def save(self, iteration: int, weights: Arrays) -> None:
        """Save the weights after `iteration` updates, and add them to the averages."""
        if not all(np.isfinite(value).all() for value in weights.values()):
            raise RunError(
                f"the weights are not finite after update {iteration}; earlier checkpoints in "
                f"{self._folder.path} are kept. Try a lower learning rate"
            )
        path = self._folder.checkpoint(Checkpoint.at(iteration).name)
        self._write(path, weights, iteration, self.frozen)
        if iteration == 0:
            self._say(f"Saved initial checkpoint to {path}")
        else:
            frozen = self.frozen.arrays if self.frozen else {}
            self.averages.add(iteration, {n: w for n, w in weights.items() if n not in frozen})

    def score(self, done: int, interruption: Interruption | None = None) -> Iterator[Score]:
        """Score what has been saved up to update `done` and has no early score, and yield each.

        A validation that fails, perhaps for want of memory, must not cost the training. It is left
        to the validation after the run, unless other workers were in the middle of it.
        """
        for checkpoint in validated_checkpoints(self._plan):
            if self._early is None or checkpoint.iteration > done or checkpoint.name in self._early:
                continue
            if not self._folder.checkpoint(checkpoint.name).exists():  # Pruned, or yet to come.
                continue
            try:
                score = self._evaluator().score(self._folder, checkpoint, interruption)
            except Exception as error:
                if isinstance(error, StopRequestError) or self._plan.options.workers > 1:
                    raise
                reason = str(error).strip().partition("\n")[0] or type(error).__name__
                self._say(f"Validation is left until after training, since it failed: {reason}")
                self._early = None
                return
            self._early.add(score)
            yield score

    def prune(self, done: int) -> None:
        """Delete all checkpoints but the newest `keep_ckpts`, scoring each one first."""
        options = self._plan.options
        if options.keep_ckpts is None:
            return
        saved = [0, *(iteration for iteration in self.iterations if iteration <= done)]
        for checkpoint in map(Checkpoint.at, saved[: -options.keep_ckpts]):
            path = self._folder.checkpoint(checkpoint.name)
            if path.exists() and checkpoint.iteration > 0:
                score = self._early.of(checkpoint.name) if self._early else None
                score = score or self._evaluator().score(self._folder, checkpoint)
                score.save(self._folder.pruned_score(checkpoint.name))
            path.unlink(missing_ok=True)

    def finish(self, weights: Arrays, moving: Mapping[str, Arrays]) -> None:
        """Save the final weights, the averages of checkpoints and the `moving` ones, and prune."""
        total = self._plan.counts.iterations
        self.prune(total)
        frozen = self.frozen.arrays if self.frozen else {}
        for name, average in {**self.averages.results(), **moving}.items():
            self._write(self._folder.checkpoint(name), average | frozen, total, self.frozen)
        self._write(self._folder.weights, weights | frozen, total, None)

    def _write(self, path: Path, weights: Arrays, iteration: int, frozen: Reference | None) -> None:
        if self._early:
            self._early.forget(path.stem)
        data, options = self._store.manifest, self._plan.options
        omit = self._published or frozen
        write_weights(path, weights, iteration, data.classes, options, data.pixel_range, omit)


def write_weights(
    path: Path,
    weights: Arrays,
    iteration: int,
    classes: Sequence[str],
    options: Options,
    pixel_range: tuple[float, float] | None = None,
    omit: Reference | None = None,
) -> None:
    """Write a weights file, with the class names and the options that later runs inherit.

    It only refers to those weights that `omit` has too.
    """
    details: dict[str, Any] = {"iteration": iteration, "classes": list(classes)}
    if pixel_range:  # Images that are predicted later must be spread in the same way.
        details["pixel_range"] = pixel_range
    if options.has_steps:
        details["rescaling"] = as_written(rescaling_steps(options.acting_validation_steps))
    if settings := family(options.model).passed_on(options):
        details["settings"] = settings
    held, omitted = omit.divide(weights) if omit else (weights, {})
    write_arrays(path, held, details | omitted)
