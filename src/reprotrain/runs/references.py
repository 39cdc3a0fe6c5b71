"""Weights that a file refers to and does not hold, because training left them as they were.

A run's checkpoints and snapshots refer to its frozen weights. Those are in `scratch/` while it
trains, and then among its final weights, which are whole. A file may also refer to a published
model. It has the hash of what it leaves out, so no other weights can stand in for those.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.base.hub import commits_of, is_hub_name, is_pretrained, local_files
from reprotrain.models.pretrained.architectures import published_weights
from reprotrain.runs.folder import RunFolder, file_checksum
from reprotrain.runs.tensor_files import (
    DamagedFileError,
    arrays_hash,
    peek_details,
    read_arrays,
    write_arrays,
)

_OMITTED, _COPY_OF = "omitted", "copy_of"


@dataclass(frozen=True)
class Reference:
    """Weights that are kept elsewhere: in the published model `source`, or else by the run."""

    arrays: Arrays
    source: str | None = None

    def divide(self, arrays: Arrays) -> tuple[Arrays, dict[str, Any]]:
        """Those of `arrays` that a file must hold, and its details, which refer to the others."""
        same = {n: a for n, a in self.arrays.items() if np.array_equal(a, arrays.get(n, ()))}
        checksum = self._hash if len(same) == len(self.arrays) else arrays_hash(same)
        entry = {"source": self.source, "names": sorted(same), "hash": checksum}
        held = {name: array for name, array in arrays.items() if name not in same}
        return held, {_OMITTED: entry} if same else {}

    @cached_property
    def _hash(self) -> str:
        return arrays_hash(self.arrays)


def published_reference(source: str | None) -> Reference | None:
    """The published model that an `init_path` names, if any, with its commit on Hugging Face."""
    if not source or not is_pretrained(source):
        return None
    arrays, commit = published_weights(source), commits_of([source]).get(source)
    return Reference(arrays, f"{source.partition('@')[0]}@{commit}" if commit else source)


def omitted_weights(path: Path, details: dict[str, Any], run: Path | None = None) -> Arrays:
    """The weights that the file `path`, of the folder `run` or its own, refers to.

    It raises a `DamagedFileError` if they are gone or have changed.
    """
    if not (entry := details.get(_OMITTED)):
        return {}
    origin = entry["source"] or _frozen_file(RunFolder(run or path.parent))
    problem = f"{path} does not hold its frozen weights, but refers to {origin}"
    if isinstance(origin, Path) and not origin.is_file():
        raise DamagedFileError(f"{problem}, which is missing")
    try:
        arrays = read_arrays(origin)[0] if isinstance(origin, Path) else published_weights(origin)
    except InputError as error:
        raise DamagedFileError(f"{problem}, and {error}") from None
    omitted = {name: arrays[name] for name in entry["names"] if name in arrays}
    if arrays_hash(omitted) != entry["hash"]:
        raise DamagedFileError(f"{problem}, which now has other weights")
    return omitted


def referred_files(path: Path) -> list[Path]:
    """The files of its run, or of a model's folder, that the weights file `path` refers to."""
    with suppress(DamagedFileError):
        if entry := peek_details(path).get(_OMITTED):
            if not (source := entry["source"]):
                return [_frozen_file(RunFolder(path.parent))]
            return [] if is_hub_name(source) else local_files(source)
    return []


def copy_whole(path: Path, target: Path) -> None:
    """Copy a weights file together with the weights that it refers to."""
    arrays, details = read_arrays(path)
    arrays |= omitted_weights(path, details)
    details.pop(_OMITTED, None)
    write_arrays(target, arrays, details | {_COPY_OF: file_checksum(path)})


def original_checksum(path: Path) -> str:
    """The checksum of a weights file as its run wrote it, even if this is a `copy_whole` of it."""
    return peek_details(path).get(_COPY_OF) or file_checksum(path)


def _frozen_file(run: RunFolder) -> Path:
    return run.frozen_file if run.frozen_file.exists() else run.weights
