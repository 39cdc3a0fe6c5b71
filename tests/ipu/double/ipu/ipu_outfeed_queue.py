from enum import Enum

import tensorflow as tf

from .ipu_infeed_queue import check_ordinal

IPUOutfeedMode = Enum("IPUOutfeedMode", {"ALL": "all", "LAST": "get_last"})


def enqueued_in(graph):
    """Queue -> tensors."""
    if not hasattr(graph, "_outfeeds"):
        graph._outfeeds = {}
    return graph._outfeeds


class IPUOutfeedQueue:
    def __init__(
        self, outfeed_mode=None, device_ordinal=None, buffer_depth=3, optimise_latency=False
    ):
        if outfeed_mode and not isinstance(outfeed_mode, IPUOutfeedMode):
            raise ValueError("outfeed_mode must be an IPUOutfeedMode")
        if buffer_depth < 1:
            raise ValueError("buffer_depth must be positive")
        check_ordinal(device_ordinal)
        self._mode, self._entries, self.enqueued = outfeed_mode or IPUOutfeedMode.ALL, [], False

    def enqueue(self, tensors):
        enqueued = enqueued_in(tf.compat.v1.get_default_graph())
        if self in enqueued:
            raise ValueError("an outfeed can be enqueued once in a graph")
        enqueued[self], self.enqueued = tensors, True
        return tf.no_op()

    def dequeue(self, wait_for_completion=False):
        if not self.enqueued:
            raise ValueError("nothing has been enqueued")
        entries, self._entries = self._entries, []
        return entries[-1] if self._mode is IPUOutfeedMode.LAST else _stacked(entries)

    def _push(self, by_replica):
        self._entries.append(_stacked(by_replica) if len(by_replica) > 1 else by_replica[0])


def _stacked(structures):
    return tf.nest.map_structure(lambda *parts: tf.stack(parts), *structures)
