"""Joining TensorFlow's distributed runtime, and noticing a worker that is missing from it.

MultiWorkerMirroredStrategy makes the same calls. But it waits an hour for a worker that never
comes, and aborts the process when one dies.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable

import psutil
import tensorflow as tf
from tensorflow.python.eager import context

from reprotrain.errors import InputError, RunError
from reprotrain.replicas.job import Job

_SECONDS_BETWEEN_PINGS = 1


def _task(rank: int) -> str:
    return f"/job:worker/replica:0/task:{rank}"


def reset_runtime() -> None:
    """A job must be joined before the first operation, and planning a Keras model runs some."""
    if context.context()._initialized:
        context._reset_context()


def start_server(job: Job) -> None:
    """Must come after the devices are configured, and before TensorFlow's first operation."""
    port = job.addresses[job.rank][1]
    hosts = {host for host, _ in job.addresses}
    os.environ.setdefault("no_grpc_proxy", ",".join(hosts))
    runtime = context.context()
    runtime.configure_collective_ops(_task(0), device_filters=[_task(job.rank)])
    cluster = tf.train.ClusterSpec({"worker": [f"{h}:{p}" for h, p in job.addresses]})
    runtime.enable_collective_ops(
        tf.train.ServerDef(
            cluster=cluster.as_cluster_def(),
            default_session_config=runtime.config,
            job_name="worker",
            task_index=job.rank,
            protocol="grpc",
        )
    )
    try:
        runtime.ensure_initialized()
    except tf.errors.OpError:
        raise InputError(
            f"{job.name(job.rank)} cannot listen on its port; is another job using it? "
            "REPROTRAIN_PORT or TF_CONFIG chooses another"
        ) from None
    if job.on_loopback:
        _accept_only_loopback(port)


def _accept_only_loopback(port: int) -> None:
    """TensorFlow listens on every interface, whatever address it is given."""
    try:
        for found in psutil.Process().net_connections("tcp"):
            if found.status == psutil.CONN_LISTEN and found.laddr and found.laddr.port == port:
                with socket.socket(fileno=os.dup(found.fd)) as listener:
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except (OSError, AttributeError):
        logging.getLogger(__name__).warning(
            "port %d is open to the network; keeping it to loopback needs Linux 5.7", port
        )


def await_arrivals(job: Job, seconds: float, has_ended: Callable[[int], bool]) -> None:
    deadline = time.monotonic() + seconds
    for rank, (host, port) in enumerate(job.addresses):
        while rank != job.rank:
            try:
                socket.create_connection((host.strip("[]"), port), timeout=1).close()
                break
            except OSError as error:
                if has_ended(rank):
                    raise RunError(f"{job.name(rank)} ended before it arrived") from None
                if time.monotonic() > deadline:
                    raise RunError(
                        f"{job.name(rank)} did not arrive within {seconds:g} seconds "
                        f"({error.strerror or error}); worker_timeout sets that"
                    ) from None
                time.sleep(0.2)


class Watch:
    """Pings the others, and breaks off all collectives when one is lost.

    A time-out on the collectives could not tell a dead worker from one that is busy.
    """

    def __init__(self, job: Job, seconds: float) -> None:
        self._job, self._seconds = job, seconds
        self._stopped, self._found = threading.Event(), threading.Event()
        self._loss: str | None = None
        # The first worker watches all, and the others watch it: they stop when it does.
        watched = [0] if job.rank else range(1, job.size)
        self._threads = [
            threading.Thread(target=self._ping, args=[r], daemon=True) for r in watched
        ]
        for thread in self._threads:
            thread.start()

    def loss(self) -> str | None:
        """Who is lost. A collective may fail a moment before a ping does."""
        self._found.wait(2 * _SECONDS_BETWEEN_PINGS)
        return self._loss

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(_SECONDS_BETWEEN_PINGS)

    def _ping(self, rank: int) -> None:
        runtime = context.context()
        while not self._stopped.wait(_SECONDS_BETWEEN_PINGS):
            try:
                runtime.check_collective_ops_peer_health(_task(rank), int(1000 * self._seconds))
            except tf.errors.OpError as error:
                silent = isinstance(error, tf.errors.DeadlineExceededError)
                fate = f"has not answered for {self._seconds:g} seconds" if silent else "is gone"
                self._loss = self._loss or f"{self._job.name(rank)} {fate}"
                self._found.set()
                runtime.abort_collective_ops(tf.errors.UNAVAILABLE, self._loss)
                return
