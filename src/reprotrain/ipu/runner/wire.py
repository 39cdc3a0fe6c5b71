"""What the main program and the runner agree on: file names, and messages over a local socket."""

from __future__ import annotations

import json
import socket
from contextlib import suppress
from typing import Any, Mapping

import numpy as np

PROGRAM, VARIABLES, SOCKET = "program.json", "variables.npz", "socket"
# These travel with every micro-batch, since a pipeline's other inputs are fixed when it compiles.
SCALARS = {"rate": "float32", "done": "int32", "loss_scale": "float32"}


class Wire:
    """A message is a line of JSON, and then its arrays' bytes."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        self._socket, self._reader = connection, connection.makefile("rb")

    def send(self, header: Mapping[str, Any], arrays: Mapping[str, Any] | None = None) -> None:
        arrays = arrays or {}
        forms = [(name, a.dtype.str, a.shape, a.nbytes) for name, a in arrays.items()]
        self._socket.sendall(json.dumps([header, forms]).encode() + b"\n")
        for array in arrays.values():
            self._socket.sendall(array.tobytes())

    def receive(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if not (line := self._reader.readline()).endswith(b"\n"):
            raise ConnectionResetError
        header, forms = json.loads(line)
        arrays = {}
        for name, dtype, shape, size in forms:
            if len(content := self._reader.read(size)) < size:
                raise ConnectionResetError
            arrays[name] = np.frombuffer(content, dtype).reshape(shape)
        return header, arrays

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self._socket.close()
