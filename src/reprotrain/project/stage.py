"""What every stage process does around its work."""

import hashlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from reprotrain.errors import RunError, exit_on_error

_WATCH_SECONDS = 0.5


@contextmanager
def stage(*inputs: Path) -> Iterator[None]:
    """Fail if one of `inputs` changes meanwhile, and stop if DVC does.

    DVC hashes a stage's inputs after it has run, so it would file the result of the old input
    under the new one. And when DVC alone is killed, its stage would run on unseen.
    """
    with exit_on_error():
        _end_with_dvc()
        before = _hashes(inputs)
        yield
        if changed := sorted({path for path, _ in before ^ _hashes(inputs)}):
            raise RunError(f"{changed[0]} changed while the stage ran; run it again")


def _hashes(inputs: tuple[Path, ...]) -> set[tuple[Path, str]]:
    files = (file for path in inputs for file in (path, *path.rglob("[!.]*")) if file.is_file())
    return {(file, hashlib.sha256(file.read_bytes()).hexdigest()) for file in files}


def _end_with_dvc() -> None:
    if "DVC_STAGE" not in os.environ:
        return
    # A shell may or may not stand between DVC and us.
    parent = psutil.Process().parent()
    watched = [parent] if parent else []
    if parent and "-c" in parent.cmdline()[:5]:
        watched += parent.parents()[:1]

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while all(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in watched):
                time.sleep(_WATCH_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
