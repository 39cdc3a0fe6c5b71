"""The CPU cores that this process may use, and a map that keeps them busy with threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_WAITING_PER_THREAD = 4


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """In order, with a bounded number in memory."""
    cores = os.cpu_count() or 1
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(cores) as threads:
        for item in items:
            waiting.append(threads.submit(function, item))
            if len(waiting) > _WAITING_PER_THREAD * cores:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
