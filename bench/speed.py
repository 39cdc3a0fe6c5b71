"""Images per second, with the contenders taking turns so that noise falls on all alike."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from bench.workload import EFFICIENTNET, RESNET, Contender

_MATRIX_SIDE = 4096
_INPUT_ALONE = "our input pipeline alone"

# A contender's module, and what it adds to the common work.
Jobs = dict[str, tuple[str, dict[str, Any]]]

_TWO_SHARDS: Jobs = {"reprotrain, 2 shards": ("ours", {"measure": "speed", "shards": 2})}
_GROUPED: Jobs = {
    "reprotrain, 2 shards, Grouped": ("ours", {"measure": "speed", "shards": 2, "grouped": True})
}
_ONE_SHARD: Jobs = {"reprotrain, 1 shard": ("ours", {"measure": "speed", "shards": 1})}
_TORCH: Jobs = {"PyTorch eager": ("torch_eager", {})}
_KERAS: Jobs = {
    "Keras fit": ("keras_fit", {"environment": {}}),
    "Keras fit, oneDNN on": ("keras_fit", {"environment": {"TF_ENABLE_ONEDNN_OPTS": "1"}}),
}


def resnet(store: Path, rounds: int) -> None:
    """Print each contender's speed on ResNet-20, with and without gradient accumulation."""
    work = {"model": RESNET, "store": store, "samples": 768}
    peers = _ONE_SHARD | _KERAS | _TORCH
    _race(work | {"micro_batch": 8, "accumulation": 16}, _TWO_SHARDS | _GROUPED | peers, rounds)
    _race(work | {"micro_batch": 32, "accumulation": 1}, peers, rounds)


def efficientnet(store: Path, rounds: int) -> None:
    """Print each contender's speed on EfficientNet-B0."""
    work = {"model": EFFICIENTNET, "store": store, "samples": 128}
    others: Jobs = {
        # Its grouped convolutions are so slow that one micro-batch makes a round.
        "Keras fit": ("keras_fit", {"environment": {}, "samples": 8}),
        _INPUT_ALONE: ("ours", {"measure": "input", "shards": 2, "samples": 1024}),
    }
    _race(work | {"micro_batch": 8, "accumulation": 16}, _TWO_SHARDS | _TORCH | others, rounds)


def _race(work: dict[str, Any], jobs: Jobs, rounds: int) -> None:
    with ExitStack() as stack:
        contenders = {}
        for name, (module, job) in (jobs | {"peak": ("matmul", {"side": _MATRIX_SIDE})}).items():
            # One at a time, so that each sets itself up and warms up on an idle machine.
            contenders[name] = stack.enter_context(Contender(module, **work | job))
            contenders[name].ask()
        turns = list(contenders.items())
        seconds = pd.DataFrame(
            {name: contender.ask() for name, contender in turns[:: -1 if number % 2 else 1]}
            for number in range(rounds)
        )
    with Contender("ours", **work, measure="flops", shards=1) as counter:
        flops_per_image = counter.ask()
    peak = 2 * _MATRIX_SIDE**3 / seconds.pop("peak").min()
    speeds = pd.Series({name: (work | job)["samples"] for name, (_, job) in jobs.items()}) / seconds
    ratios = speeds.rdiv(speeds.iloc[:, 0], axis=0)
    shares = 100 * speeds.median().drop(_INPUT_ALONE, errors="ignore") * flops_per_image / peak
    table = {
        "images/s": speeds.median().round(1),
        "% of peak": shares.round(),
        "first row is x times faster": ratios.median().round(2),
        "lower quartile": ratios.quantile(0.25).round(2),
        "upper quartile": ratios.quantile(0.75).round(2),
    }
    print("\n{model}, micro-batch {micro_batch}, accumulation {accumulation}".format(**work))
    print(pd.DataFrame(table, index=list(jobs)).to_string())
    print(
        f"{rounds} rounds; {flops_per_image / 1e9:.3f} GFLOP an image; "
        f"matrix-product peak {peak / 1e9:.0f} GFLOP/s",
        flush=True,
    )
