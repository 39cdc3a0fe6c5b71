"""Running DVC's commands, several at a time, so that none outlives the run."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from reprotrain.errors import InputError, RunError
from reprotrain.project.environment import UNDER_A_FLOW, child_environment

# For a trainer to end its update and save. A Prefect worker kills a cancelled flow after 30.
_SECONDS_TO_STOP = 20


class Dvc:
    """Leaving the block stops the commands that other threads are still running."""

    def __init__(self) -> None:
        self.stopped = False
        self._groups: set[int] = set()
        self._changed = threading.Condition()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self.stopped = True
            for number in (signal.SIGTERM, signal.SIGKILL):
                for group in self._groups:
                    with suppress(ProcessLookupError):
                        os.killpg(group, number)
                self._changed.wait_for(lambda: not self._groups, _SECONDS_TO_STOP)

    def run(self, arguments: Sequence[str], show: Callable[[str], None]) -> None:
        """Pass the output on line by line, and raise the error that it ends with."""
        process = self._start(arguments)
        # DVC has one exit status for all failures, and names a stage's own in its last words.
        status, message = None, ""
        try:
            for line in filter(None, map(str.rstrip, process.stdout or ())):
                show(line)
                if line.startswith("error: "):
                    message = line.removeprefix("error: ")
                elif found := re.match(r"ERROR: failed to .* exited with (-?\d+)$", line):
                    status = int(found[1])
                elif line.startswith("ERROR: "):
                    message = message or line.removeprefix("ERROR: ")
            process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            with process, self._changed:
                self._groups.remove(process.pid)
                self._changed.notify_all()
        if process.returncode:
            failure = InputError if status == InputError.exit_status else RunError
            raise failure(message or f"it ended with status {status or process.returncode}")

    def _start(self, arguments: Sequence[str]) -> subprocess.Popen[str]:
        with self._changed:
            if self.stopped:
                raise RunError("the run was stopped")
            process = subprocess.Popen(
                [sys.executable, "-m", "dvc", "--wait-for-lock", *arguments],
                env=child_environment() | {UNDER_A_FLOW: "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,
            )
            self._groups.add(process.pid)
            return process
