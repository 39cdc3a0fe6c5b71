"""Showing how far the preparation of a dataset has come."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 5


def with_progress(items: Iterable[T], title: str) -> Iterator[T]:
    """Yield the items, with a progress bar on a terminal and an occasional line elsewhere.

    Both go to standard error, since a command that prints JSON may prepare data too.
    """
    total = (len(items) or None) if isinstance(items, Sized) else None
    if sys.stderr.isatty():
        yield from track(items, title, total, console=Console(stderr=True), transient=True)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            count = f"{done:,} of {total:,}" if total else f"{done:,}"
            print(f"{title}: {count}", file=sys.stderr)
            last_line = time.monotonic()
        yield item
