"""How the library's warnings appear in a command or a stage."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler


class _WarningLines(logging.Handler):
    """Prints each warning once, since a command builds its model several times."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            print(f"warning: {message}", file=sys.stderr, flush=True)


def show_warnings() -> None:
    """Print our warnings from now on as lines of standard error that begin with `warning:`."""
    logger = logging.getLogger("reprotrain")
    logger.handlers = [h for h in logger.handlers if not isinstance(h, _WarningLines)]
    logger.addHandler(_WarningLines())
    logger.propagate = False


@contextmanager
def held_warnings() -> Iterator[list[logging.LogRecord]]:
    """Collect our warnings in a list, and print none, while the block runs."""
    logger, held = logging.getLogger("reprotrain"), BufferingHandler(sys.maxsize)
    handlers, logger.handlers = logger.handlers, [held]
    try:
        yield held.buffer
    finally:
        logger.handlers = handlers
