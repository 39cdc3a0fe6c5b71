"""Starting, stopping and reaping child processes, so that nothing they start outlives us.

Each child has a guard: a shell that waits on a pipe from this process. If the pipe closes without a
word, as after `kill -9`, the guard runs this file as a program, which ends the child's tree.
Only a daemon is out of reach, once it has left both its session and its parent.
"""

import os
import re
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

GRACE_SECONDS = 30
_SECONDS_BETWEEN_LOOKS = 0.05
_GUARD = "trap '' HUP INT TERM; read _ || exec \"$@\""
_pipes_to_guards = set[IO[bytes]]()


def search_path(python: Path = Path(sys.executable)) -> str:
    """The PATH of a child whose `python` is this one, whether or not that is activated."""
    return os.pathsep.join([str(python.parent), *os.get_exec_path()])


def is_alive(process: psutil.Process) -> bool:
    """Return whether a process still runs. A zombie does not."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _session_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getsid(pid)
    return None


class ProcessTree:
    """A process, its descendants, and the orphans in any session that one of them began."""

    def __init__(self, pid: int) -> None:
        self._pid, self._members = pid, set[psutil.Process]()
        with suppress(psutil.NoSuchProcess):
            self._members.add(psutil.Process(pid))

    def alive(self) -> set[psutil.Process]:
        """Look for new members. Return them, and those that still ran when the look began."""
        running = set(filter(is_alive, self._members))
        members = {member for member in self._members if member.is_running()}
        pids = {member.pid for member in members}
        if not psutil.pid_exists(self._pid):  # Otherwise its id may have gone to another process.
            pids.add(self._pid)
        relatives = {}
        # Reading every process's parent is slow, and mostly nothing is left.
        if members or pids & set(map(_session_of, psutil.pids())):
            for pid in psutil.pids():
                with suppress(psutil.Error):
                    process = psutil.Process(pid)
                    relatives[process] = {_session_of(pid), process.ppid()}
        while found := {process for process, ids in relatives.items() if ids & pids} - members:
            members |= found
            pids |= {process.pid for process in found}
        # One that ends during the look may have started another, which only the next look finds.
        new, self._members = members - self._members, members
        return running | new

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        """Send SIGTERM to the root and any group that it leads, wait for all, and kill the rest."""
        deadline = time.monotonic() + grace
        if not (members := self.alive()):
            return
        try:
            # macOS answers with a PermissionError where only zombies are left.
            with suppress(ProcessLookupError, PermissionError):
                if self._pid in {_session_of(member.pid) for member in members}:
                    os.killpg(self._pid, signal.SIGTERM)
                elif self._pid in {member.pid for member in members}:
                    os.kill(self._pid, signal.SIGTERM)
            while self.alive() and time.monotonic() < deadline:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        finally:
            self.kill()

    def freeze(self, spared: "ProcessTree | None" = None) -> set[psutil.Process]:
        """Suspend and return all members outside `spared`, so that they start nothing more."""
        frozen = set[psutil.Process]()
        while running := self.alive() - frozen - (spared.alive() if spared else set()):
            for member in running:
                with suppress(psutil.Error):
                    member.suspend()
            frozen |= running
        return frozen

    def kill(self) -> None:
        """Kill every member, leaving none the time to start another."""
        for member in self.freeze():
            with suppress(psutil.Error):
                member.kill()


@contextmanager
def guarded(pid: int, grace: float) -> Iterator[None]:
    """A block in which the tree of `pid` is stopped, with this grace, if this process dies."""
    program = [sys.executable, "-P", __file__, str(pid), str(grace)]
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "guard", *program],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as guard:
        assert guard.stdin
        _pipes_to_guards.add(guard.stdin)
        try:
            yield
        finally:
            guard.kill()
            _pipes_to_guards.discard(guard.stdin)


def _close_pipes_to_guards() -> None:
    while _pipes_to_guards:
        _pipes_to_guards.pop().close()


# A fork that kept these open would hide our death from the guards.
os.register_at_fork(after_in_child=_close_pipes_to_guards)


class Child(subprocess.Popen[bytes]):
    """A process in a session of its own, which a terminal's Ctrl-C does not reach.

    When its `with` block ends or this process dies, all that is left of its `tree` gets SIGTERM,
    and SIGKILL after `grace` seconds. It runs on `cores`, if there are any. The other options are
    those of `subprocess.Popen`, but its input is empty by default. Any thread may start one.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        grace: float = GRACE_SECONDS,
        cores: Collection[int] = (),
        **options: Any,
    ) -> None:
        options.setdefault("stdin", subprocess.DEVNULL)
        with ExitStack() as stack:
            if cores and sys.platform == "linux":  # It inherits those of the calling thread.
                stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
                os.sched_setaffinity(0, cores)
            super().__init__(command, start_new_session=True, **options)
        self.tree, self._grace, self._guard = ProcessTree(self.pid), grace, ExitStack()
        self._guard.enter_context(guarded(self.pid, grace))

    def __exit__(self, *raised: Any) -> None:
        with self._guard:
            try:
                self.stop()
            finally:
                super().__exit__(*raised)

    def stop(self) -> None:
        """End what is left of its tree, and return once that is done."""
        self.tree.stop(self._grace)

    def lines(self) -> Iterator[tuple[str, bool]]:
        """Yield each line of its pipes that is not blank, and whether it was on standard error.

        This ends with the child, whoever else holds the pipes.
        """
        # In a thread, so that what it leaves behind is still heard while that saves and ends.
        ending = threading.Thread(target=self._stop_once_ended, daemon=True)
        ending.start()
        with selectors.DefaultSelector() as selector:
            for pipe in filter(None, (self.stdout, self.stderr)):
                selector.register(pipe, selectors.EVENT_READ, data=bytearray())
            while pipes := list(selector.get_map().values()):
                has_ended = not ending.is_alive()
                ready = [key for key, _ in selector.select(0 if has_ended else 0.2)]
                for key in pipes if has_ended else ready:
                    if not (chunk := os.read(key.fd, 2**16) if key in ready else b""):
                        selector.unregister(key.fileobj)
                    *lines, key.data[:] = re.split(rb"[\r\n]", key.data + (chunk or b"\n"))
                    for line in lines:
                        if text := line.decode(errors="replace").rstrip():
                            yield text, key.fileobj is self.stderr
        ending.join()

    def _stop_once_ended(self) -> None:
        self.wait()
        self.stop()


if __name__ == "__main__":
    ProcessTree(int(sys.argv[1])).stop(float(sys.argv[2]))
