"""Ending a process in good order when it is asked to by a signal."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `SystemExit`, so that the block can end its child processes."""
    # Under nohup, a hang-up stays ignored.
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, _exit) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _exit(signal_number: int, _frame: object) -> None:
    sys.exit(128 + signal_number)  # The status that a shell gives a process killed by the signal.
