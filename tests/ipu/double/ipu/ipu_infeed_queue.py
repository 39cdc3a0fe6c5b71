import threading
from contextlib import contextmanager
from queue import Queue

import tensorflow as tf

_READ_AHEAD, _PATIENCE_SECONDS = 64, 60


def check_ordinal(device_ordinal):
    if device_ordinal is not None and not (isinstance(device_ordinal, int) and device_ordinal >= 0):
        raise ValueError("device_ordinal must be an integer from 0")


class IPUInfeedQueue:
    def __init__(self, dataset, device_ordinal=None, prefetch_depth=None, optimise_latency=False):
        if not all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(dataset.element_spec)):
            raise ValueError("every shape of an infeed must be known")
        if not 0 <= (prefetch_depth or 3) <= 255:
            raise ValueError("prefetch_depth is from 0 to 255")
        check_ordinal(device_ordinal)
        self._dataset, self._elements, self._queue = dataset, None, Queue()

    @property
    def initializer(self):
        self._elements = self._elements or iter(self._dataset)

    @contextmanager
    def _reading(self):
        """As in the SDK, a thread reads ahead during a device call, which waits for it to end."""
        if self._elements is None:
            raise RuntimeError("the infeed's initializer has not been read")
        over = threading.Event()

        def read():
            while not over.is_set():
                if self._queue.qsize() < _READ_AHEAD:
                    self._queue.put(next(self._elements))
                else:
                    over.wait(0.001)

        thread = threading.Thread(target=read, daemon=True)
        thread.start()
        yield self._queue.get
        over.set()
        thread.join(_PATIENCE_SECONDS)
        assert not thread.is_alive(), "the device call would never end: the infeed is waiting"
