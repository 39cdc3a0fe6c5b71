"""The executor that runs every update on all workers of a job."""

import signal
import threading
from collections import Counter
from collections.abc import Iterator, Sequence

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.engine.executor import UpdateResult
from reprotrain.engine.group import WorkerGroup
from reprotrain.engine.local.registry import executor_for
from reprotrain.engine.local.variables import CARRIED_STATE_PREFIX
from reprotrain.engine.placement.layout import Layout
from reprotrain.models.piece import Tensors
from reprotrain.runs.run_json import TimedStep


class DistributedExecutor:
    """An executor with a local executor on every worker of a group.

    Worker 0's training loop calls it. Each call is announced to the other workers, which make the
    same call on their own instance. Weights and snapshots travel over the network, so only worker 0
    needs the run folder.

    Attributes:
        local: This worker's executor.
        stop_request: Set on any worker, it makes worker 0 save and stop, as SIGTERM does.
    """

    def __init__(
        self, layout: Layout, devices: Sequence[str], seed: int, group: WorkerGroup
    ) -> None:
        self._group = group
        self.stop_request = threading.Event()
        with group.command("start", seed, layout.summary().model_dump(mode="json")):
            self.local = executor_for(layout, devices, seed, group)

    @property
    def input_seconds(self) -> float:
        """How long this worker's devices have stood idle for want of input."""
        return self.local.input_seconds

    def run(
        self, stream: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        """Run an update for each learning rate on all workers, and sum their metrics.

        `stream` has this worker's micro-batches, from the update that follows `done` others.
        """
        group = self._group
        with group.command("run", done, rates):
            own_results = self.local.run(stream, done, rates)
            traffic_before = group.traffic
            outcomes = [(result.totals, result.applied) for result in own_results]
            reports = group.exchange([self.stop_request.is_set(), outcomes])
        stop_requests, outcomes_by_worker = zip(*reports, strict=True)
        if any(stop_requests) and group.rank == 0:
            signal.raise_signal(signal.SIGTERM)
        results = []
        for own, *update_by_worker in zip(own_results, *outcomes_by_worker, strict=True):
            totals: Counter[str] = Counter()
            for worker_totals, _ in update_by_worker:
                totals.update(worker_totals)
            applied = all(worker_applied for _, worker_applied in update_by_worker)
            results.append(own._replace(totals=dict(totals), applied=applied))
        # Where updates exchange nothing, that report is where a quick worker waits for a slow one.
        waited = (group.traffic - traffic_before).model_copy(update={"sent_bytes": 0})
        results[-1] = results[-1]._replace(traffic=results[-1].traffic + waited)
        return results

    def weights(self) -> Arrays:
        """The job's weights in float32. Where the workers' differ, the combiner merges them."""
        if not self.local.combiner.diverges:
            return self.local.weights()
        with self._group.command("weights"):
            own = {name: tf.constant(value) for name, value in self.local.weights().items()}
            return {name: value.numpy() for name, value in self.local.combiner.agreed(own).items()}

    def load_weights(self, weights: Arrays) -> None:
        """Give every worker the weights that worker 0 passes."""
        with self._group.command("load_weights"):
            self.local.load_weights(self._group.broadcast(weights))

    def state(self) -> Arrays:
        """Worker 0's state, with what differs on each other worker under `worker/<rank>/`.

        Recurrent state needs no such prefix, since its names hold its replica group's number.
        """
        with self._group.command("state"):
            state, combiner = self.local.state(), self.local.combiner
            differing = state.keys() if combiner.diverges else combiner.state.keys()
            own = {}
            for name, value in state.items():
                if name.startswith(CARRIED_STATE_PREFIX):
                    own[name] = value
                elif name in differing:
                    own[self._own_prefix + name] = value
            for rank in range(1, self._group.size):
                state |= self._group.broadcast(own, sender=rank)
            return state

    def load_state(self, state: Arrays) -> None:
        """Restore every worker from what `state` returned, which worker 0 passes."""
        with self._group.command("load_state"):
            state = self._group.broadcast(state)
            own = {
                name.removeprefix(self._own_prefix): value
                for name, value in state.items()
                if name.startswith(self._own_prefix)
            }
            self.local.load_state(state | own)

    def timeline(self) -> list[TimedStep]:
        """When each step of the latest update began and ended on this worker."""
        return self.local.timeline()

    @property
    def _own_prefix(self) -> str:
        return f"worker/{self._group.rank}/"
