"""Measuring how long a run's devices stand idle for want of input."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat

import tensorflow as tf

from reprotrain.models.piece import Tensors


class InputWait:
    """A clock that runs while a batch is being fetched, for as many `lanes` as have no work.

    A lane is a device or a stream. To fetch while all of them work costs a run nothing.

    Attributes:
        seconds: The time so far, as a mean over the lanes.
    """

    def __init__(self, lanes: int = 1) -> None:
        self._lanes, self._fetching, self._working = lanes, 0, 0
        self._lock, self._since = threading.Lock(), time.perf_counter()
        self._watchers = ThreadPoolExecutor(lanes, thread_name_prefix="watcher")
        self.seconds = 0.0

    def timed(self, stream: Iterator[Tensors]) -> Iterator[Tensors]:
        """The same stream, with the clock running whenever it is read."""
        return map(self._fetch, repeat(stream))

    @contextmanager
    def working(self, device: str) -> Iterator[None]:
        """A block that gives `device` work. A GPU may go on with that after the block has ended."""
        self._change(working=1)
        try:
            yield
        finally:
            if "GPU" in device:
                drained = self._watchers.submit(_drain, device)
                drained.add_done_callback(lambda _: self._change(working=-1))
            else:
                self._change(working=-1)

    def _fetch(self, stream: Iterator[Tensors]) -> Tensors:
        self._change(fetching=1)
        try:
            return next(stream)
        finally:
            self._change(fetching=-1)

    def _change(self, fetching: int = 0, working: int = 0) -> None:
        with self._lock:
            before, self._since = self._since, time.perf_counter()
            if self._fetching:
                self.seconds += (self._since - before) * max(1 - self._working / self._lanes, 0)
            self._fetching += fetching
            self._working += working


def _drain(device: str) -> None:
    """Return once `device` has done all that it was given, which it does in order."""
    with tf.device(device):
        tf.negative(tf.zeros(())).numpy()
