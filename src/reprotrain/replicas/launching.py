"""Starting the other workers on this machine. The process that does so is worker 0."""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from reprotrain.replicas.job import LOOPBACK, Job, local_job

_SECONDS_TO_END = 10


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


@contextmanager
def local_workers(
    count: int, module: str, brief: Any
) -> Iterator[tuple[Job, dict[int, subprocess.Popen[bytes]]]]:
    """Run `module` for each rank but 0. It gets `brief`, which is plain data, from `read_brief`."""
    ports, processes = free_ports(count), {}
    try:
        for rank in range(1, count):
            # -P: a project's own files must not stand in for modules.
            command = [sys.executable, "-P", "-m", module]
            processes[rank] = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
        for rank, process in processes.items():
            with suppress(BrokenPipeError):  # Its early end is reported when it fails to arrive.
                assert process.stdin
                process.stdin.write(json.dumps([rank, ports, brief]).encode() + b"\n")
        yield local_job(ports), processes
        for process in processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_END)
    finally:
        for process in processes.values():
            with process:
                process.kill()


def read_brief() -> tuple[Job, Any]:
    """In a started worker, which from now on ends when worker 0 does."""
    rank, ports, brief = json.loads(sys.stdin.buffer.readline())

    def end_with_the_pipe() -> None:
        os.read(sys.stdin.fileno(), 1)
        with suppress(OSError):
            os.write(2, f"error: worker 0 has ended, so worker {rank} stops\n".encode())
        os._exit(1)

    threading.Thread(target=end_with_the_pipe, daemon=True).start()
    return Job(rank, local_job(ports).addresses, started_here=True), brief
