"""An executor that spans all workers. The first one runs the loop, and its calls are orders.

Only that worker reads or writes the run folder, so the others need no shared disk.
"""

import signal
import threading
from collections import Counter
from collections.abc import Iterator, Sequence

import tensorflow as tf

from reprotrain.arrays import Arrays
from reprotrain.engine.executor import UpdateResult
from reprotrain.engine.layout import Layout
from reprotrain.engine.pipeline import Pipeline
from reprotrain.engine.variables import CARRIED
from reprotrain.models.piece import Tensors
from reprotrain.replicas.group import Group
from reprotrain.runs.record import TimedStep


class SharedExecutor:
    def __init__(self, layout: Layout, devices: Sequence[str], seed: int, group: Group) -> None:
        self._group = group
        # Set on another worker, this asks the first one to save and stop.
        self.stop_request = threading.Event()
        with group.order("train", seed, [shard.pieces for shard in layout.shards]):
            self.local = Pipeline(layout, devices, seed, group)

    def run(
        self, stream: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        with self._group.order("run", done, rates):
            own = self.local.run(stream, done, rates)
            before = self._group.traffic
            report = [self.stop_request.is_set(), [(r.totals, r.applied) for r in own]]
            stops, reports = zip(*self._group.exchange(report), strict=True)
        if any(stops) and self._group.rank == 0:
            signal.raise_signal(signal.SIGTERM)
        results = []
        for result, *parts in zip(own, *reports, strict=True):
            totals: Counter[str] = Counter()
            for part, _ in parts:
                totals.update(part)
            results.append(UpdateResult(dict(totals), all(ok for _, ok in parts), result.traffic))
        # Where updates exchange nothing, this is where a quick worker waits for a slow one.
        waited = (self._group.traffic - before).model_copy(update={"sent_bytes": 0})
        results[-1] = results[-1]._replace(traffic=results[-1].traffic + waited)
        return results

    def weights(self) -> Arrays:
        if not self.local.combiner.diverges:
            return self.local.weights()
        with self._group.order("weights"):
            own = {name: tf.constant(value) for name, value in self.local.weights().items()}
            return {name: value.numpy() for name, value in self.local.combiner.agreed(own).items()}

    def load_weights(self, weights: Arrays) -> None:
        with self._group.order("load_weights"):
            self.local.load_weights(self._group.broadcast(weights))

    def state(self) -> Arrays:
        """The first worker's, and under `worker/RANK/` what differs on each of the others."""
        with self._group.order("state"):
            state, combiner = self.local.state(), self.local.combiner
            differing = state.keys() if combiner.diverges else combiner.state.keys()
            own = {
                name if name.startswith(CARRIED) else f"worker/{self._group.rank}/{name}": value
                for name, value in state.items()
                if name in differing or name.startswith(CARRIED)
            }
            for rank in range(1, self._group.size):
                state |= self._group.broadcast(own, sender=rank)
            return state

    def load_state(self, state: Arrays) -> None:
        with self._group.order("load_state"):
            state, prefix = self._group.broadcast(state), f"worker/{self._group.rank}/"
            own = {n.removeprefix(prefix): v for n, v in state.items() if n.startswith(prefix)}
            self.local.load_state(state | own)

    def timeline(self) -> list[TimedStep]:
        return self.local.timeline()
