"""Carrying out the main program's orders."""

from __future__ import annotations

import json
import os
import socket
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

from .ipu_config import open_ipus
from .trainer import IpuTrainer
from .wire import COMMANDS, FEED, PROGRAM, SOCKET, Wire


def serve() -> None:
    program = json.loads(Path(PROGRAM).read_text())
    strategy, instance = open_ipus(program["settings"], program["seed"])
    orders, feed = (_connect(instance, purpose) for purpose in (COMMANDS, FEED))
    try:
        trainer = IpuTrainer(program, strategy, lambda: iter(lambda: _receive(feed)[1], None))
        while True:
            header, arrays = _receive(orders)
            if header["order"] == "update":
                orders.send(trainer.update(header["loss_scale"]))
            elif header["order"] == "read":
                orders.send({}, trainer.read(header["names"]))
            else:
                trainer.assign(arrays)
    except BaseException:
        traceback.print_exc()
        _leave(1)


def _connect(instance: int, purpose: str) -> Wire:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(SOCKET)
    wire = Wire(connection)
    wire.send({"instance": instance, "purpose": purpose})
    return wire


def _receive(wire: Wire) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        return wire.receive()
    except ConnectionError:
        _leave(0)


def _leave(status: int) -> NoReturn:
    """At once: an ordinary exit would wait for the infeed, which may be waiting for data."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
