"""The local executor: a thread for each device, working through its share of the schedule."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from queue import SimpleQueue

import tensorflow as tf

from reprotrain.arrays import Arrays
from reprotrain.engine.executor import UpdateResult
from reprotrain.engine.graphs import KEYS
from reprotrain.engine.layout import Layout
from reprotrain.engine.precision import LossScale
from reprotrain.engine.schedule import Step
from reprotrain.engine.segment import Flat, Segment
from reprotrain.engine.update import Update
from reprotrain.engine.variables import Variables, assign_variables, read_variables
from reprotrain.models.piece import Tensors
from reprotrain.replicas.choice import choose_combiner
from reprotrain.replicas.group import Group
from reprotrain.runs.record import TimedStep, Traffic


class _Shard:
    """Every schedule keeps micro-batches in order on a shard, so plain queues are enough."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self.held: deque[list[Flat]] = deque()
        # What waits for a forward step (True) or a backward one. None says that a device failed.
        self.inbox: dict[bool, SimpleQueue[Flat | None]] = {
            True: SimpleQueue(),
            False: SimpleQueue(),
        }

    def forward(self, tensors: Flat, lane: int) -> Flat:
        self.held.append([])
        for segment in self._segments:
            tensors, kept = segment.forward(tensors, lane)
            self.held[-1].append(kept)
        return tensors

    def backward(self, gradients: Flat) -> Flat:
        kept = self.held.popleft()
        for segment in reversed(self._segments):
            gradients = segment.backward(kept.pop(), gradients)
        return gradients


class Pipeline:
    def __init__(
        self, layout: Layout, devices: Sequence[str], seed: int, group: Group | None = None
    ) -> None:
        self._program, self._devices, self._group = layout.program, devices, group
        device_of = {name: devices[s.device] for s in layout.shards for name in s.pieces}
        self._variables = Variables(layout.program, device_of, layout.precision.storage, seed)
        self.shards = [
            _Shard(
                [
                    Segment(traced, self._variables, devices[shard.device], recompute)
                    for traced, recompute in shard.segments
                ]
            )
            for shard in layout.shards
        ]
        self._update = Update(layout.program, self._variables, seed)
        self.combiner = choose_combiner(layout.program.options, group, self._variables.learner())
        self.loss_scale = LossScale.initial(layout.program.options, layout.precision)
        self._entry = layout.shards[0].segments[0].traced
        self._exit = layout.shards[-1].segments[-1].traced
        self._steps: dict[int, list[Step]] = defaultdict(list)
        for step in layout.steps:
            self._steps[layout.shards[step.shard].device].append(step)
        self._threads = ThreadPoolExecutor(len(self._steps), thread_name_prefix="device")
        self._outputs: list[Flat] = []
        self._timeline: list[TimedStep] = []

    def run(
        self, stream: Iterator[Tensors], done: int, rates: Sequence[float]
    ) -> list[UpdateResult]:
        return [self._run_update(stream, number, rate) for number, rate in enumerate(rates, done)]

    def _run_update(self, stream: Iterator[Tensors], done: int, rate: float) -> UpdateResult:
        self._outputs, self._timeline = [], []
        # Backward starts from the scaled mean of a micro-batch, which keeps float16 in range.
        loss_gradient = self.loss_scale.value / self._program.samples
        seeds = [
            tf.constant(loss_gradient if name == "loss/sum" else 0, tf.float32)
            for name in self._exit.output_gradients
        ]
        work = [self._threads.submit(self._work, device, stream, seeds) for device in self._steps]
        for finished in wait(work).done:
            finished.result()
        totals = {
            name: sum(float(value) for value in values)
            for name, values in zip(
                self._exit.outputs, zip(*self._outputs, strict=True), strict=True
            )
            if name != KEYS
        }
        before = self._traffic()
        count = self.combiner.before_update(done, totals["loss/count"], loss_gradient)
        applied = self._update(rate, done, count, loss_gradient)
        self.combiner.after_update(done + 1)
        self.loss_scale.record(applied)
        return UpdateResult(totals, applied, self._traffic() - before)

    def _traffic(self) -> Traffic:
        return self._group.traffic if self._group else Traffic()

    def _work(self, device: int, stream: Iterator[Tensors], seeds: Flat) -> None:
        try:
            with tf.device(self._devices[device]):
                for step in self._steps[device]:
                    tensors = self._receive(step, stream, seeds)
                    if tensors is None:
                        return
                    self._take(step, tensors)
        except BaseException:
            for shard in self.shards:
                for inbox in shard.inbox.values():
                    inbox.put(None)
            raise

    def _receive(self, step: Step, stream: Iterator[Tensors], seeds: Flat) -> Flat | None:
        if step.forward and step.shard == 0:
            batch = next(stream)
            return [batch[name] for name in self._entry.inputs]
        if not step.forward and step.shard == len(self.shards) - 1:
            return seeds
        return self.shards[step.shard].inbox[step.forward].get()

    def _take(self, step: Step, tensors: Flat) -> None:
        shard, start = self.shards[step.shard], time.perf_counter()
        if step.forward:
            tensors = shard.forward(tensors, lane=step.micro_batch % self._program.lanes)
        else:
            tensors = shard.backward(tensors)
        self._timeline.append(TimedStep(*step, start, time.perf_counter()))
        following = step.shard + (1 if step.forward else -1)
        if following == len(self.shards):
            self._outputs.append(tensors)
        elif following >= 0:
            self.shards[following].inbox[step.forward].put(tensors)

    def weights(self) -> Arrays:
        return read_variables(self._variables.weights)

    def load_weights(self, weights: Arrays) -> None:
        assign_variables(self._variables.weights, weights)

    def state(self) -> Arrays:
        variables = self._variables.lasting | self.combiner.state
        return read_variables(variables) | self.loss_scale.state()

    def load_state(self, state: Arrays) -> None:
        assign_variables(self._variables.lasting | self.combiner.state, state)
        self.loss_scale.load_state(state)

    def timeline(self) -> list[TimedStep]:
        origin = min((step.start for step in self._timeline), default=0)
        return [
            step._replace(start=round(step.start - origin, 6), end=round(step.end - origin, 6))
            for step in sorted(self._timeline, key=lambda step: step.start)
        ]
