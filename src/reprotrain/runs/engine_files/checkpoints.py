"""Weights on disk: float32, under names and shapes that no layout changes."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.base.project_root import located
from reprotrain.recipes.counts import checkpoint_iterations
from reprotrain.recipes.plan import Plan
from reprotrain.runs.engine_files.averages import Averages
from reprotrain.runs.folder import WEIGHTS_SUFFIX, RunFolder
from reprotrain.runs.references import omitted_weights
from reprotrain.runs.tensor_files import DamagedFileError, peek_details, read_arrays


class Checkpoint(NamedTuple):
    """The name of some saved weights, and the number of updates before they were saved."""

    name: str
    iteration: int

    @classmethod
    def at(cls, iteration: int) -> "Checkpoint":
        """The checkpoint after `iteration` updates."""
        return cls(f"ckpt-{iteration}", iteration)


def validated_checkpoints(plan: Plan) -> list[Checkpoint]:
    """The rows of validation.csv: every checkpoint but the initial one, then the averages."""
    names = [*Averages(plan).names, *plan.options.moving_averages]
    averages = (Checkpoint(name, plan.counts.iterations) for name in names)
    return [*map(Checkpoint.at, checkpoint_iterations(plan.counts)), *averages]


def missing_checkpoint(run: RunFolder, plan: Plan) -> str | None:
    """That a finished run lacks a checkpoint or average that `plan` validates, as a clause."""
    return None if _has_checkpoints(run, plan) else f"a checkpoint is missing from {run.path}"


def _has_checkpoints(run: RunFolder, plan: Plan) -> bool:
    if averages := set(Averages(plan).names):
        saved = run.plan_as(Plan)
        same_members = checkpoint_iterations(saved.counts) == checkpoint_iterations(plan.counts)
        if not (same_members and averages <= set(Averages(saved).names)):
            return False
    wanted = [checkpoint.name for checkpoint in validated_checkpoints(plan)]
    kept = plan.options.keep_ckpts
    pruned = checkpoint_iterations(plan.counts)[:-kept] if kept else []
    scored = {Checkpoint.at(iteration).name for iteration in pruned}
    return all(
        run.checkpoint(name).is_file() or (name in scored and run.pruned_score(name).is_file())
        for name in wanted
    )


def read_details(path: Path) -> dict[str, Any]:
    """The class names and other details saved with some weights; none if the file is damaged."""
    with suppress(DamagedFileError):
        return peek_details(weights_file(path))
    return {}


def weights_file(path: Path) -> Path:
    """The file that `path` means: a run folder's final weights, or a name without its suffix."""
    path = located(path)
    if path.parent.name == "ckpt" and not path.parent.exists():
        path = path.parent.parent / path.name  # Where Graphcore's trainer keeps its averages.
    if path.is_dir():
        return RunFolder.within(path).weights
    return (
        path if path.exists() or path.suffix == WEIGHTS_SUFFIX else Path(f"{path}{WEIGHTS_SUFFIX}")
    )


def read_any_weights(path: Path) -> Arrays:
    """All the arrays that a weights file holds or refers to, whichever model they are for."""
    path = weights_file(path)
    if not path.is_file():
        raise InputError(f"the checkpoint {path} is missing")
    arrays, details = read_arrays(path)
    return omitted_weights(path, details) | arrays


def check_fit(origin: object, arrays: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise an `InputError`, naming `origin`, unless `arrays` have just these names and shapes."""
    for name in [*shapes, *arrays]:
        held = arrays[name].shape if name in arrays else None
        if held != shapes.get(name):
            raise InputError(
                f"{origin} does not fit the model: {name} is {held or 'absent'} in the file "
                f"and {shapes.get(name, 'absent')} in the model"
            )


def read_weights(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    """Exactly the weights in `shapes`, or an error that names the first misfit."""
    arrays = read_any_weights(path)
    check_fit(weights_file(path), arrays, shapes)
    return {name: arrays[name].astype(np.float32, copy=False) for name in shapes}
