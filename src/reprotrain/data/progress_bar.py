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
    """On standard error, since `plan --json` may prepare data too."""
    total = len(items) if isinstance(items, Sized) else None
    if sys.stderr.isatty():
        yield from track(items, title, total, console=Console(stderr=True), transient=True)
        return
    shown = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            print(f"{title}: {done:,}{f' of {total:,}' if total else ''}", file=sys.stderr)
            shown = time.monotonic()
        yield item
