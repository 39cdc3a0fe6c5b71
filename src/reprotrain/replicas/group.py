"""TensorFlow's collectives among the workers of a job. Every worker makes the same calls."""

import json
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import tensorflow as tf

from reprotrain.arrays import Arrays
from reprotrain.errors import RunError
from reprotrain.replicas.cluster import Watch, await_arrivals, start_server
from reprotrain.replicas.job import Job
from reprotrain.runs.record import Traffic

_HOST = "CPU:0"
_WORD_BYTES = 4
_SECONDS_TO_PART = 5


class Group:
    def __init__(
        self, job: Job, timeout: float, has_ended: Callable[[int], bool], gpu: str | None
    ) -> None:
        """Sums run on `gpu`, if this worker has one to itself."""
        self._gpu = gpu
        self.job, self.rank, self.size = job, job.rank, job.size
        self.traffic = Traffic()
        self._instances: dict[Hashable, int] = {}
        self._watch: Watch | None = None
        # False after an error in the middle of an order, when no further one would be heard.
        self._in_step = True
        start_server(job)
        await_arrivals(job, timeout, has_ended)
        self._timeout = timeout
        self.exchange(None)  # TensorFlow pings only workers that it has met.
        self._timeout, self._watch = 0, Watch(job, timeout)

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        return self._call(
            tf.raw_ops.CollectiveReduceV2,
            values,
            2 * (self.size - 1) / self.size,
            on_gpu=bool(self._gpu),
            merge_op="Add",
            final_op="Id",
            ordering_token=[],
        )

    def gather(self, values: tf.Tensor) -> tf.Tensor:
        """Every worker's values, stacked by rank."""
        stacked = values[tf.newaxis]
        return self._call(tf.raw_ops.CollectiveGatherV2, stacked, self.size - 1, ordering_token=[])

    def all_to_all(self, rows: tf.Tensor) -> tf.Tensor:
        """Row r goes to worker r, and row r of the result came from it."""
        sent = (self.size - 1) / self.size
        return self._call(tf.raw_ops.CollectiveAllToAllV2, rows, sent, ordering_token=[])

    def exchange(self, value: Any) -> list[Any]:
        """Every worker's plain data, by rank."""
        text = json.dumps(value).encode()
        longest = int(np.max(self.gather(tf.constant([len(text)]))))
        # Each new shape costs an instance, which TensorFlow keeps.
        padded = text.ljust(max(1 << longest.bit_length(), _WORD_BYTES))
        rows = self.gather(tf.constant(np.frombuffer(padded, "<i4"))).numpy()
        return [json.loads(row.tobytes()) for row in rows]

    def broadcast(self, arrays: Arrays, sender: int = 0) -> Arrays:
        """The sender's arrays. What the others pass is ignored."""
        own = {name: [a.shape, a.dtype.name] for name, a in arrays.items()}
        layouts = self.exchange(own if self.rank == sender else None)[sender]
        received = {}
        for name, (shape, dtype) in layouts.items():
            key = ("broadcast", sender, tuple(shape), dtype)
            if not np.prod(shape):
                received[name] = np.zeros(shape, dtype)
            elif self.rank == sender:
                self._run(tf.raw_ops.CollectiveBcastSendV2, key, input=tf.constant(arrays[name]))
                received[name] = arrays[name]
            else:
                receive, sides = tf.raw_ops.CollectiveBcastRecvV2, tf.constant(shape, tf.int32)
                received[name] = self._run(receive, key, shape=sides, T=dtype).numpy()
        return received

    @contextmanager
    def order(self, *words: Any) -> Iterator[None]:
        """The first worker tells the others to run this block too. They have been told already."""
        self._in_step = False
        if self.rank == 0:
            self.exchange(words)
        yield
        self._in_step = True

    def next_order(self) -> list[Any]:
        return list(self.exchange(None)[0])

    def dismiss(self, reason: str) -> None:
        if self._in_step:
            with suppress(RunError), self.order("end", reason):
                self.part()
        self.abandon()

    def abandon(self) -> None:
        if self._watch:
            self._watch.stop()

    def part(self) -> None:
        """None may go before all have heard what was said last."""
        self.abandon()
        self._watch, self._timeout = None, _SECONDS_TO_PART
        with suppress(RunError):
            self.gather(tf.zeros(1))

    def _call(
        self, op: Callable[..., tf.Tensor], values: tf.Tensor, copies_sent: float, **more: Any
    ) -> tf.Tensor:
        start = time.perf_counter()
        key = (op.__name__, tuple(values.shape), values.dtype, more.get("on_gpu"))
        result = self._run(op, key, input=values, **more)
        sent = round(copies_sent * values.shape.num_elements() * values.dtype.size)
        self.traffic += Traffic(sent_bytes=sent, waiting_seconds=time.perf_counter() - start)
        return result

    def _run(
        self, op: Callable[..., tf.Tensor], key: Hashable, on_gpu: bool = False, **more: Any
    ) -> tf.Tensor:
        try:
            with tf.device(self._gpu if on_gpu else _HOST):
                return op(
                    group_size=self.size,
                    group_key=1 + on_gpu,
                    instance_key=self._instances.setdefault(key, len(self._instances) + 1),
                    communication_hint="nccl" if on_gpu else "auto",
                    timeout_seconds=self._timeout,
                    **more,
                )
        except tf.errors.OpError as error:
            self._in_step = False
            cause = (self._watch and self._watch.loss()) or f"a worker is lost ({error.message})"
            raise RunError(
                f"{cause}, so worker {self.rank} stops. The same command resumes"
            ) from None
