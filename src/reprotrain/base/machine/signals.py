"""Signals: handling them for a while, and naming the one that ended a process."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

# What asks a training to save and end.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextmanager
def handling_signals(
    numbers: Iterable[signal.Signals], handler: Callable[[int, object], object]
) -> Iterator[None]:
    """Have `handler` take these signals while the block runs, if this is the main thread."""
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `SystemExit`, so that the block can end its child processes."""
    # Under nohup, a hang-up stays ignored.
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    with handling_signals(numbers, _exit):
        yield


def _exit(signal_number: int, _frame: object) -> None:
    sys.exit(128 + signal_number)  # The status that a shell gives a process killed by the signal.


def how_it_ended(return_code: int) -> str:
    """A child process's return code in words: "by SIGKILL" or "with status 1"."""
    if return_code < 0:
        return f"by {signal.Signals(-return_code).name}"
    return f"with status {return_code}"
