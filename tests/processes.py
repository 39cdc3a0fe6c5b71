"""Real projects and real processes, and ways to kill them."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from reprotrain.base.machine.children import is_alive

ROOT = Path(__file__).parents[1]
CLI = [sys.executable, "-m", "reprotrain"]
DVC = [sys.executable, "-m", "dvc"]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]

# Dies with half of a checkpoint on disk, and takes its process group along.
# It searches no folder, which would count as something that the user's code has read.
_DIE_WHILE_WRITING = """
import os, signal

def replace(source, target, real=os.replace):
    if os.path.basename(target) == name:
        os.truncate(source, 100)
        os.killpg(0, signal.SIGKILL)
    real(source, target)

os.replace = replace
"""


def environment(folder):
    """A project's own copy of the library comes first, so that a test can edit code."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    libraries = os.pathsep.join(map(str, [folder / "library", ROOT / "src"]))
    return os.environ | {"PATH": path, "PYTHONPATH": libraries}


def run(command, folder, status=0):
    with started(command, folder, output=subprocess.PIPE) as process:
        output, _ = process.communicate(timeout=600)
    assert status in (None, process.returncode), output
    return output


@contextmanager
def started(command, folder, output=subprocess.DEVNULL):
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=environment(folder),
        stdout=output,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def eventually(find, seconds=300):
    """The first true result of `find`."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def descendant(process, *words):
    """The youngest one with these words in its command line."""
    return [p for p in descendants(process) if is_alive(p) and {*words} <= {*p.cmdline()}][-1]


def assert_all_end(processes):
    assert processes
    eventually(lambda: not any(map(is_alive, processes)), seconds=60)


def logged_iteration(folder):
    """The last update logged by the one unfinished run below `folder`."""
    for scratch in folder.glob("**/training.csv"):
        if not (scratch.parent / "weights.safetensors").exists():
            rows = scratch.read_text().split("\n")[1:-1]
            return int(rows[-1].split(",")[1]) if rows else 0
    return 0


def wait_for_iteration(process, folder, iteration):
    deadline = time.monotonic() + 300
    while logged_iteration(folder) < iteration:
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(0.01)


def kill_three_times(command, folder, watched, epoch_length):
    """Twice at random in the first epoch, then in the middle of that epoch's checkpoint."""
    moments, reached = random.Random(0), 0
    for _ in range(2):
        with started(command, folder) as process:
            wait_for_iteration(process, watched, reached + moments.randint(10, epoch_length // 6))
            time.sleep(moments.uniform(0, 0.05))
        reached = logged_iteration(watched)
        assert 0 < reached < epoch_length
    hook = folder / "library/sitecustomize.py"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"name = 'ckpt-{epoch_length}.safetensors'\n{_DIE_WHILE_WRITING}")
    output = run(command, folder, status=-signal.SIGKILL)
    hook.unlink()
    assert "Restoring training" in output
    assert list(watched.glob(f"**/.ckpt-{epoch_length}.*.partial"))
