"""Writes that a crash or a full disk cannot leave half done."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

PARTIAL_SUFFIX = ".partial"


def _sibling(path: Path, suffix: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{os.getpid()}{suffix}")


def write_file(path: Path, content: bytes | str) -> None:
    """Replace `path` with `content`, or leave it as it was."""
    partial = _sibling(path, PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if the block succeeds."""
    partial, previous = _sibling(path, PARTIAL_SUFFIX), _sibling(path, ".old" + PARTIAL_SUFFIX)
    # What a killed process left behind can be as large as a dataset.
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.*{PARTIAL_SUFFIX}"):
        owner = abandoned.name.removeprefix(f".{path.name}.").partition(".")[0]
        if abandoned == partial or (owner.isdecimal() and not psutil.pid_exists(int(owner))):
            shutil.rmtree(abandoned, ignore_errors=True)
    partial.mkdir()
    try:
        yield partial
        if path.exists():
            path.rename(previous)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)
