"""The CPU cores that this process may use, and a map that keeps them busy with threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_READ_AHEAD_PER_THREAD = 4


def usable_cores() -> int:
    """The number of cores that this process may run on, which `taskset` or a scheduler limits."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parallel_map(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int | None = None,
    read_ahead: int | None = None,
) -> Iterator[R]:
    """Yield `function(item)` for each item, in order, computing several at once on threads.

    Unlike `Executor.map`, it takes only `read_ahead` items more than it has yielded, so memory
    stays bounded. By default there is a thread for each usable core. That suits functions which
    release Python's lock, as those of Pillow, FFmpeg and TensorFlow do.
    """
    threads = threads or usable_cores()
    read_ahead = read_ahead or _READ_AHEAD_PER_THREAD * threads
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > read_ahead:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
