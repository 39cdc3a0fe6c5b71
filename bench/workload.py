"""The work that every contender does, and how the harness talks to a contender's process."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from reprotrain.data.cifar import CIFAR_10
from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest
from reprotrain.data.store import Store

# CIFAR ResNet-20 under plain SGD, with batch norm and Graphcore's augmentation.
PARAMETERS = 269_722
STAGE_WIDTHS, BLOCKS_PER_STAGE = (16, 32, 64), 3
RATE, WEIGHT_DECAY = 0.05, 1e-6
SAMPLES_PER_ROUND = 768


def prepare_data(data_dir: str | None, folder: Path) -> Path:
    if data_dir is None:
        random = np.random.default_rng(0)
        for name in (*CIFAR_10.train_files, CIFAR_10.test_file):
            records = random.integers(256, size=(10_000, 3073), dtype=np.uint8)
            records[:, 0] %= 10
            (folder / name).write_bytes(records.tobytes())
    return prepare(DataRequest(data_dir=data_dir or str(folder)), folder / "store").folder


def training_samples(store: Store) -> dict[str, Any]:
    split = store.split("train")
    return split.take(np.arange(len(split)))


def job() -> dict[str, Any]:
    """In a contender's process: what it was asked to do."""
    return dict(json.loads(sys.argv[1]))


def answer(value: object) -> None:
    print("answer", json.dumps(value), flush=True)


def serve_rounds(one_round: Callable[[], object]) -> None:
    """In a contender's process: time one round whenever the harness asks."""
    for _ in sys.stdin:
        start = time.perf_counter()
        one_round()
        answer(time.perf_counter() - start)


class Contender:
    """A process of its own, so that no library's threads or settings touch another's."""

    def __init__(self, module: str, **job: object) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", f"bench.{module}", json.dumps(job, default=str)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def ask(self) -> Any:
        print(file=self._process.stdin, flush=True)
        for line in self._process.stdout or ():
            if line.startswith("answer "):
                return json.loads(line.removeprefix("answer "))
        raise RuntimeError(f"{self._process.args!r} ended without an answer")
