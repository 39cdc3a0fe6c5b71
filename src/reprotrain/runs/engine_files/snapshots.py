"""Snapshots: everything needed to resume. The newest two are kept."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from reprotrain.base.arrays import Arrays
from reprotrain.runs.engine_files.training_csv import TrainingLogState
from reprotrain.runs.references import Reference, omitted_weights
from reprotrain.runs.tensor_files import DamagedFileError, read_arrays, write_arrays

_KEPT = 2


@dataclass(frozen=True)
class Snapshot:
    """The state of a run after `done` updates, from which it resumes exactly.

    It holds no random state: data order, augmentation and dropout follow from `done` and the seed.
    """

    done: int
    # How many of the latest updates were skipped for a gradient that was not finite.
    skipped_in_a_row: int
    # The rows of training.csv so far, and the sums for the next one.
    history: TrainingLogState
    # The weights, the optimiser's state and the loss scale.
    executor: Arrays
    # The running averages of the checkpoints.
    averages: Arrays
    # All skipped updates so far, loss scaling apart. None in a snapshot that has no such count.
    skipped: int | None = None


class Snapshots:
    """The snapshot files of one run, in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, done: int) -> Path:
        """The file of the snapshot after `done` updates."""
        return self._folder / f"snapshot-{done:010d}.safetensors"

    def save(self, snapshot: Snapshot, frozen: Reference | None = None) -> None:
        """Write `snapshot`, less the `frozen` weights, and delete all but the newest two."""
        held, omitted = frozen.divide(snapshot.executor) if frozen else (snapshot.executor, {})
        arrays = {f"executor/{name}": value for name, value in held.items()}
        arrays |= {f"averages/{name}": value for name, value in snapshot.averages.items()}
        details = {
            "done": snapshot.done,
            "skipped_in_a_row": snapshot.skipped_in_a_row,
            "skipped": snapshot.skipped,
            "history": snapshot.history.model_dump(),
        }
        write_arrays(self.path(snapshot.done), arrays, details | omitted)
        for path in self._newest_first()[_KEPT:]:
            path.unlink()

    def newest(self, warn: Callable[[str], None]) -> Snapshot | None:
        """The newest snapshot that is whole, if any. Damaged ones are renamed, with a warning."""
        for path in self._newest_first():
            try:
                return _read(path)
            except DamagedFileError as error:
                warn(f"{error}; going back to the snapshot before it, or else to the start")
                path.replace(path.with_suffix(".damaged"))
        return None

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("snapshot-*.safetensors"), reverse=True)


def _read(path: Path) -> Snapshot:
    arrays, details = read_arrays(path)
    if not details:
        raise DamagedFileError(f"{path} is damaged: its description is missing")
    parts: dict[str, Arrays] = {"executor": {}, "averages": {}}
    parts["executor"] |= omitted_weights(path, details, run=path.parent.parent)
    for key, value in arrays.items():
        part, _, name = key.partition("/")
        parts[part][name] = value
    history = TrainingLogState.model_validate(details["history"])
    done, in_a_row, skipped = details["done"], details["skipped_in_a_row"], details.get("skipped")
    return Snapshot(done, in_a_row, history, **parts, skipped=skipped)
