"""The folders of linear probes' features in the user's cache, and which runs still need them.

All projects share the cache, so each run leaves a mark in the folder that it reads.
"""

from collections.abc import Collection, Iterator
from pathlib import Path

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import digest
from reprotrain.base.machine.user_cache import cache_folder

_MARKS = "used-by"


def feature_folder(key: str) -> Path:
    """The folder of the features whose conditions have the hash `key`."""
    return _all_features() / key[:32]


def mark_as_used(folder: Path, project: Path, identity: str) -> None:
    """Note that the run with this identity, in the folder `project`, reads these features."""
    write_file(folder / _MARKS / _name_of(project) / identity, "")


def unused_features(project: Path, identities: Collection[str]) -> Iterator[Path]:
    """The folders that only runs of `project` have read, and none with these identities."""
    for folder in sorted(_all_features().glob("[!.]*/")):
        marks = list((folder / _MARKS).glob("*/*"))
        is_ours = {mark.parent.name for mark in marks} == {_name_of(project)}
        if is_ours and not any(mark.name in identities for mark in marks):
            yield folder


def _all_features() -> Path:
    return cache_folder() / "features"


def _name_of(project: Path) -> str:
    return digest(str(project.resolve()))[:16]
