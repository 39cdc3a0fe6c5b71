"""The lock that lets only one command at a time work in a project.

It is held by a process and all that descend from it. `dvc repro` cannot be made to hold a lock, so
the lock is a file that names that process, and is free once the process has ended. Within that
process it belongs to one thread.
"""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from reprotrain.base.errors import RunError
from reprotrain.base.machine.children import is_alive
from reprotrain.base.machine.locks import locked
from reprotrain.project.paths import ProjectPaths

_thread_locks: dict[Path, threading.RLock] = {}
os.register_at_fork(after_in_child=_thread_locks.clear)  # A fork has none of the other threads.


class ProjectBusyError(RunError):
    """Another process or thread holds the project's lock."""


def claim_project(claimant: psutil.Process) -> psutil.Process:
    """Give the project's lock to `claimant` until that ends, and return the lock's holder.

    The holder is `claimant`, or an ancestor of it that had the lock already. If any other process
    has it, this raises `ProjectBusyError`.
    """
    with locked(file := ProjectPaths.current().lock):
        if not (holder := _holder(file)):
            file.write_text(_identity(claimant))
            return claimant
    if holder not in (claimant, *claimant.parents()):
        raise ProjectBusyError(f"the project is busy with another run, process {holder.pid}")
    return holder


def project_holder() -> psutil.Process | None:
    """Return the process that holds the project's lock, if any does."""
    with locked(file := ProjectPaths.current().lock):
        return _holder(file)


@contextmanager
def holding_project() -> Iterator[None]:
    """Hold the project's lock while the block runs, or raise `ProjectBusyError`."""
    file, this = ProjectPaths.current().lock.resolve(), psutil.Process()
    thread_lock = _thread_locks.setdefault(file, threading.RLock())
    if not thread_lock.acquire(blocking=False):
        raise ProjectBusyError("the project is busy with another thread of this process")
    with ExitStack() as held:
        held.callback(thread_lock.release)
        if project_holder() != this and claim_project(this) == this:
            held.callback(_release_project)
        yield


@contextmanager
def editing_project() -> Iterator[None]:
    """Hold the project's lock to edit params.yaml. Edits wait for each other, but for no run."""
    with locked(ProjectPaths.current().edit_lock), holding_project():
        yield


def _release_project() -> None:
    with locked(file := ProjectPaths.current().lock):
        file.write_text("")


def _identity(process: psutil.Process) -> str:
    """A process's id, which may be reused, and its start, in a form that no clock change moves."""
    if psutil.LINUX:
        return f"{process.pid} {process.create_time() - psutil.boot_time():.2f}"
    # macOS keeps the date of the start, and moves that of the boot. psutil mixes the two.
    command = ["ps", "-o", "lstart=", "-p", str(process.pid)]
    fixed_form = {"PATH": os.defpath, "TZ": "UTC", "LC_ALL": "C"}
    start = subprocess.run(command, env=fixed_form, capture_output=True, text=True).stdout
    return f"{process.pid} {start.strip()}"


def _holder(file: Path) -> psutil.Process | None:
    identity = file.read_text(errors="replace")
    with suppress(ValueError, psutil.Error):
        process = psutil.Process(int(identity.partition(" ")[0]))
        if _identity(process) == identity and is_alive(process):
            return process
    return None
