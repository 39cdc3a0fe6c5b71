"""The commands' part of the user's cache, where each thing is kept under its hash."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from reprotrain.base.atomic import replacing_folder
from reprotrain.base.machine.locks import locked
from reprotrain.base.machine.user_cache import cache_folder

_own_caches: list[Path] = []


def cached(kind: str, key: str, build: Callable[[Path], object]) -> Path:
    """A folder of the cache, which one process fills once, and which exists only if it succeeds."""
    folder = cache_place(kind, key)
    if not folder.exists():
        with locked(folder.with_suffix(".lock")):
            if not folder.exists():
                with replacing_folder(folder) as partial:
                    build(partial)
    return folder


def cache_place(kind: str, key: str) -> Path:
    """Where the cache has, or would have, the thing of this kind and hash."""
    return (_own_caches or [cache_folder().resolve() / "commands"])[-1] / kind / key[:32]


@contextmanager
def own_cache(key: str) -> Iterator[Path]:
    """A block in which this process has a cache apart, which is deleted if the block succeeds."""
    with locked((folder := cache_place("apart", key)).with_suffix(".lock")):
        _own_caches.append(folder)
        try:
            yield folder
        finally:
            _own_caches.pop()
        shutil.rmtree(folder, ignore_errors=True)
