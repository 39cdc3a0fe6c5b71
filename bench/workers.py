"""Real jobs of `reprotrain train`: bytes on the wire, and speed with one core for each worker."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil

from reprotrain.workers.job import LOOPBACK
from reprotrain.workers.launcher import free_ports

_UPDATES, _ROUNDS = 50, 3
_MODES = {
    "all-reduce": [],
    "1-bit": ["--quantization-bits", "1"],
    "block momentum": ["--block-size", "1600"],
}


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def _job(source: Path, workers: int, flags: list[str]) -> dict[str, float]:
    """Measured between two log lines, which leaves out start-up and saving."""
    line = (
        f"-m reprotrain train --config cntk_convnet --iterations {_UPDATES + 20} --log-freq 10 "
        "--no-validation --no-logs"
    )
    cluster = {"worker": [f"{LOOPBACK}:{port}" for port in free_ports(workers)]}
    processes = []
    for rank, core in zip(range(workers), sorted(os.sched_getaffinity(0)), strict=False):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
        pinned = ["taskset", "--cpu-list", str(core), sys.executable, *line.split(), *flags]
        processes.append(
            subprocess.Popen(
                [*pinned, "--data-dir", source],
                env=os.environ | {"TF_CONFIG": config},
                stdout=subprocess.PIPE,
                text=True,
            )
        )
    marks = {
        text.partition(",")[0]: (time.perf_counter(), _loopback_bytes())
        for text in processes[0].stdout or ()
    }
    if any([process.wait() for process in processes]):  # noqa: C419 (all must be waited for)
        raise RuntimeError("a worker failed")
    start, end = marks["iteration=10"], marks[f"iteration={_UPDATES + 10}"]
    return {
        "images/s": _UPDATES * 64 / (end[0] - start[0]),
        "kB an update": (end[1] - start[1]) / _UPDATES / 1e3,
    }


def compare(source: Path) -> None:
    """Print the speed and traffic of one worker, and of two under each way to combine them."""
    jobs = {"1 worker": (1, list[str]())} | {f"2, {mode}": (2, f) for mode, f in _MODES.items()}
    rounds = []
    for number in range(_ROUNDS):
        turns = list(jobs.items())[:: -1 if number % 2 else 1]
        table = pd.DataFrame({name: _job(source, *job) for name, job in turns}).T
        table["x one worker"] = table["images/s"] / table["images/s"]["1 worker"]
        sent = table["kB an update"].drop("1 worker")
        rounds.append(table.assign(**{"x fewer bytes": sent["2, all-reduce"] / sent}))
    medians = pd.concat(rounds).groupby(level=0, sort=False).median()
    print(
        f"\nConvNet, minibatch 64, median of {_ROUNDS}\n{medians.round(2).to_string()}", flush=True
    )
