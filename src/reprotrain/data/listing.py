"""Looking through a user's folders, past what operating systems and notebooks leave there."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from reprotrain.errors import InputError

MAX_DEPTH = 16
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
_IMAGE_NAME = re.compile(r"\.(jpe?g|jpe|jfif|png|bmp|gif|webp|tiff?|p[pg]m)$", re.IGNORECASE)


def is_image_name(name: str) -> bool:
    return bool(_IMAGE_NAME.search(name))


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            kept = [e for e in found if e.name[0] != "." and e.name.lower() not in _CLUTTER]
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder) if entry.is_dir()]


def walk(folder: Path | str, above: tuple[str, ...] = ()) -> Iterator[os.DirEntry[str]]:
    """Everything below `folder` that is not a folder. Links are followed, but never in circles."""
    if (real := os.path.realpath(folder)) in above:
        return
    if len(above) > MAX_DEPTH:
        raise InputError(f"{folder} is nested deeper than the limit of {MAX_DEPTH} folders")
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(entry.path, (*above, real))
        else:
            yield entry


def find(folders: Iterable[Path], names: Iterable[str]) -> Path | None:
    """The first of `names` that one of `folders` holds, in any letter case."""
    held = {e.name.lower(): e.path for folder in reversed([*folders]) for e in entries(folder)}
    return next((Path(held[name.lower()]) for name in names if name.lower() in held), None)
