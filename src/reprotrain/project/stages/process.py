"""What every stage process does around its work."""

import hashlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from reprotrain.base.console import show_warnings
from reprotrain.errors import RunError, exit_on_error
from reprotrain.fingerprint import script_fingerprint
from reprotrain.project import paths
from reprotrain.project.lock import claim_project, is_alive

_WATCH_SECONDS = 0.5
_LARGEST_HASHED_FILE = 2**20


class ChangedInputError(RunError):
    """An input changed while it was in use."""


@contextmanager
def stage(*inputs: Path, surveyed: bool = True) -> Iterator[None]:
    """Join the run that holds the project, end with it, and fail if one of `inputs` changes."""
    show_warnings()
    with exit_on_error():
        dvc = _dvc_process()
        _end_with(dvc, claim_project(dvc))
        if surveyed:
            _check_code(Path(sys.argv[0]))
        with unchanged(*inputs):
            yield


@contextmanager
def unchanged(*inputs: Path) -> Iterator[None]:
    """DVC hashes a stage's inputs afterwards, so it would file an old result under a new input."""
    before = _states(inputs)
    yield
    if changed := sorted({path for path, _ in before ^ _states(inputs)}):
        raise ChangedInputError(f"{changed[0]} changed while the stage ran; run it again")


def _states(inputs: tuple[Path, ...]) -> set[tuple[Path, str]]:
    files = (file for path in inputs for file in (path, *path.rglob("[!.]*")) if file.is_file())
    return {(file, _state(file)) for file in files}


def _state(file: Path) -> str:
    stat = file.stat()
    if stat.st_size > _LARGEST_HASHED_FILE:
        return f"{stat.st_size} {stat.st_mtime_ns}"
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _check_code(script: Path) -> None:
    """Hours may have passed since the survey, and the result is filed under its fingerprint."""
    surveyed = paths.code_file(script.stem)
    if not surveyed.is_file() or surveyed.read_text().strip() != script_fingerprint(script):
        raise ChangedInputError(f"the code of {script} changed during the run; run `dvc repro`")


def _dvc_process() -> psutil.Process:
    """This process itself, where the script was started by hand."""
    this = psutil.Process()
    parent = this.parent()
    if "DVC_STAGE" not in os.environ or not parent:
        return this
    # A shell may or may not stand between DVC and us.
    return (parent.parent() or parent) if "-c" in parent.cmdline()[:5] else parent


def _end_with(*processes: psutil.Process) -> None:
    """Or else a stage would run on unseen when DVC or the flow alone is killed."""

    def watch() -> None:
        while all(map(is_alive, processes)):
            time.sleep(_WATCH_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
