"""Carrying out the main program's orders."""

from __future__ import annotations

import json
import os
import socket
import sys
import threading
import traceback
from pathlib import Path
from queue import Queue
from typing import Any

from .devices import open_ipus
from .trainer import Trainer
from .wire import PROGRAM, SOCKET, Wire

_WAITING_MICRO_BATCHES = 64


def serve() -> None:
    program = json.loads(Path(PROGRAM).read_text())
    strategy, instance = open_ipus(program["settings"], program["seed"])
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(SOCKET)
    wire = Wire(connection)
    wire.send({"instance": instance})
    orders: Queue[Any] = Queue()
    batches: Queue[Any] = Queue(_WAITING_MICRO_BATCHES)
    threading.Thread(target=_listen, args=(wire, orders, batches), daemon=True).start()
    try:
        trainer = Trainer(program, strategy, lambda: iter(batches.get, None))
        while True:
            header, arrays = orders.get()
            if header["order"] == "update":
                wire.send(trainer.update())
            elif header["order"] == "read":
                wire.send({}, trainer.read(header["names"]))
            else:
                trainer.assign(arrays)
    except BaseException:
        traceback.print_exc()
        _leave(1)


def _listen(wire: Wire, orders: Queue[Any], batches: Queue[Any]) -> None:
    """The infeed reads ahead, so micro-batches have a queue of their own."""
    try:
        while True:
            header, arrays = wire.receive()
            if header["order"] == "feed":
                batches.put(arrays)
            else:
                orders.put((header, arrays))
    except ConnectionError:
        _leave(0)


def _leave(status: int) -> None:
    """At once: an ordinary exit would wait for the infeed, which waits for data."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
