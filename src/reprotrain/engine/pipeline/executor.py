"""The pipeline executor: a thread for each device, which takes that device's steps in order."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from queue import SimpleQueue

import numpy as np
import tensorflow as tf

from reprotrain.engine.group import WorkerGroup
from reprotrain.engine.local.executor import LocalExecutor
from reprotrain.engine.local.flat_functions import TensorList
from reprotrain.engine.pipeline.segment import Segment
from reprotrain.engine.placement.layout import Layout
from reprotrain.engine.placement.pipeline_schedules import PipelineStep
from reprotrain.models.piece import Tensors
from reprotrain.runs.run_json import TimedStep


class _RunningShard:
    """A shard's compiled segments, the activations that it holds, and its two input queues.

    Every schedule keeps micro-batches in order on a shard, so first-in, first-out queues will do.
    """

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        # For each micro-batch in flight, what each segment keeps for its backward step.
        self.held: deque[list[TensorList]] = deque()
        # What waits for a forward step (True) or a backward one. None says that a device failed.
        self.inbox: dict[bool, SimpleQueue[TensorList | None]] = {
            True: SimpleQueue(),
            False: SimpleQueue(),
        }

    def forward(self, tensors: TensorList, replica_group: int) -> TensorList:
        self.held.append([])
        for segment in self._segments:
            tensors, kept = segment.forward(tensors, replica_group)
            self.held[-1].append(kept)
        return tensors

    def backward(self, gradients: TensorList) -> TensorList:
        kept = self.held.popleft()
        for segment in reversed(self._segments):
            gradients = segment.backward(kept.pop(), gradients)
        return gradients


class Pipeline(LocalExecutor):
    """The executor that passes micro-batches through a layout's shards, several at a time."""

    def __init__(
        self, layout: Layout, devices: Sequence[str], seed: int, group: WorkerGroup | None = None
    ) -> None:
        super().__init__(layout, devices, seed, group)
        self._on_gpus = layout.machine.kind == "GPU"
        self.shards = [
            _RunningShard(
                [
                    Segment(traced, self._variables, devices[shard.device], recompute)
                    for traced, recompute in shard.segments
                ]
            )
            for shard in layout.shards
        ]
        self._first_graph = layout.first_graph
        self._last_graph = layout.shards[-1].segments[-1].traced
        self._steps_by_device: dict[int, list[PipelineStep]] = defaultdict(list)
        for step in layout.steps:
            self._steps_by_device[layout.shards[step.shard].device].append(step)
        self._threads = ThreadPoolExecutor(len(self._steps_by_device), thread_name_prefix="device")
        # The last shard's outputs for each micro-batch of the current update: the task's metrics.
        self._outputs: list[TensorList] = []
        self._timeline: list[TimedStep] = []

    def timeline(self) -> list[TimedStep]:
        """When each step of the latest update began and ended, in seconds from its first."""
        if self._on_gpus:  # The host sees only when it launches a step there, not when that runs.
            return []
        origin = min((step.start for step in self._timeline), default=0)
        return [
            step._replace(start=round(step.start - origin, 6), end=round(step.end - origin, 6))
            for step in sorted(self._timeline, key=lambda step: step.start)
        ]

    def _accumulate_gradients(self, stream: Iterator[Tensors], scale: float) -> dict[str, float]:
        """Pass one update's micro-batches through the shards, and return their summed metrics."""
        self._outputs, self._timeline = [], []
        loss_gradients = [
            tf.constant(scale if name == "loss/sum" else 0, tf.float32)
            for name in self._last_graph.output_gradients
        ]
        threads = [
            self._threads.submit(self._run_device, device, stream, loss_gradients)
            for device in self._steps_by_device
        ]
        for finished in wait(threads).done:
            finished.result()
        outputs = [dict(zip(self._last_graph.outputs, each, strict=True)) for each in self._outputs]
        return _summed_metrics([{n: each[n] for n in self._last_graph.metrics} for each in outputs])

    def _run_device(
        self, device: int, stream: Iterator[Tensors], loss_gradients: TensorList
    ) -> None:
        try:
            with tf.device(self._devices[device]):
                for step in self._steps_by_device[device]:
                    tensors = self._await_input(step, stream, loss_gradients)
                    if tensors is None:
                        return
                    with self._input_wait.working(self._devices[device]):
                        self._run_step(step, tensors)
        except BaseException:
            for shard in self.shards:  # Or the other devices would wait for this one for ever.
                for inbox in shard.inbox.values():
                    inbox.put(None)
            raise

    def _await_input(
        self, step: PipelineStep, stream: Iterator[Tensors], loss_gradients: TensorList
    ) -> TensorList | None:
        if step.forward and step.shard == 0:
            batch = next(stream)
            return [batch[name] for name in self._first_graph.inputs]
        if not step.forward and step.shard == len(self.shards) - 1:
            return loss_gradients
        return self.shards[step.shard].inbox[step.forward].get()

    def _run_step(self, step: PipelineStep, tensors: TensorList) -> None:
        shard, start = self.shards[step.shard], time.perf_counter()
        if step.forward:
            tensors = shard.forward(tensors, step.micro_batch % self._program.replica_groups)
        else:
            tensors = shard.backward(tensors)
        self._timeline.append(TimedStep(*step, start, time.perf_counter()))
        following = step.shard + (1 if step.forward else -1)
        if following == len(self.shards):
            self._outputs.append(tensors)
        elif following >= 0:
            self.shards[following].inbox[step.forward].put(tensors)


def _summed_metrics(batches: Sequence[Mapping[str, tf.Tensor]]) -> dict[str, float]:
    """Each metric's sum over the batches, fetched from the device in one copy."""
    with tf.device(batches[0]["loss/sum"].device):
        table = tf.stack([tf.stack(list(metrics.values())) for metrics in batches]).numpy()
    return dict(zip(batches[0], table.sum(0, np.float64).tolist(), strict=True))
