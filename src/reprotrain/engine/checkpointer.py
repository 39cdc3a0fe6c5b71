"""What happens at a checkpoint: saving, averaging, and deleting older ones."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from reprotrain.base.arrays import Arrays
from reprotrain.data.store.reader import Store
from reprotrain.engine.evaluation import Evaluator
from reprotrain.errors import RunError
from reprotrain.models.registry import family
from reprotrain.recipes.counts import checkpoint_iterations
from reprotrain.recipes.options import Options
from reprotrain.recipes.plan import Plan
from reprotrain.runs.averages import Averages
from reprotrain.runs.checkpoints import Checkpoint
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.tensor_files import write_arrays


class Checkpointer:
    """Saves a run's checkpoints in `folder`, keeps their averages, and deletes old ones.

    `evaluator` makes what scores a checkpoint before it is deleted, and `say` takes remarks.
    """

    def __init__(
        self,
        evaluator: Callable[[], Evaluator],
        plan: Plan,
        store: Store,
        folder: RunFolder,
        say: Callable[[str], None],
    ) -> None:
        self._plan, self._store = plan, store
        self._evaluator = cache(evaluator)  # Only deleting a checkpoint needs one.
        self._folder, self._say = folder, say
        self.iterations = checkpoint_iterations(plan.counts)
        self.averages = Averages(plan)

    def save(self, iteration: int, weights: Arrays) -> None:
        """Save the weights after `iteration` updates, and add them to the averages."""
        if not all(np.isfinite(value).all() for value in weights.values()):
            raise RunError(
                f"the weights are not finite after update {iteration}; earlier checkpoints in "
                f"{self._folder.path} are kept. Try a lower learning rate"
            )
        path = self._folder.checkpoint(Checkpoint.at(iteration).name)
        self._write(path, weights, iteration)
        if iteration == 0:
            self._say(f"Saved initial checkpoint to {path}")
        else:
            self.averages.add(iteration, weights)

    def prune(self, done: int) -> None:
        """Delete all checkpoints but the newest `keep_ckpts`, scoring each one first."""
        options = self._plan.options
        if options.keep_ckpts is None:
            return
        saved = [0, *(iteration for iteration in self.iterations if iteration <= done)]
        for checkpoint in map(Checkpoint.at, saved[: -options.keep_ckpts]):
            path = self._folder.checkpoint(checkpoint.name)
            if path.exists() and checkpoint.iteration > 0:
                score = self._evaluator().score(self._folder, checkpoint)
                score.save(self._folder.pruned_score(checkpoint.name))
            path.unlink(missing_ok=True)

    def finish(self, weights: Arrays) -> None:
        """Save the final weights and each average, and prune the checkpoints."""
        total = self._plan.counts.iterations
        self.prune(total)
        for name, average in self.averages.results().items():
            self._write(self._folder.checkpoint(name), average, total)
        self._write(self._folder.weights, weights, total)

    def _write(self, path: Path, weights: Arrays, iteration: int) -> None:
        write_weights(path, weights, iteration, self._store.manifest.classes, self._plan.options)


def write_weights(
    path: Path, weights: Arrays, iteration: int, classes: Sequence[str], options: Options
) -> None:
    """Write a weights file, with the class names and the options that later runs inherit."""
    details: dict[str, Any] = {"iteration": iteration, "classes": list(classes)}
    if settings := family(options.model).passed_on(options):
        details["settings"] = settings
    write_arrays(path, weights, details)
