"""Images per second, with the contenders taking turns so that noise falls on all alike."""

from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from bench.workload import SAMPLES_PER_ROUND, Contender

_MATRIX_SIDE = 4096
# Both passes of ResNet-20's convolutions and classifier, as `reprotrain plan --json` counts them.
_FLOPS_PER_IMAGE = 242.4e6


def compare(store: Path, rounds: int) -> None:
    _race(store, rounds, micro_batch=8, accumulation=16, shard_counts=(2, 1))
    _race(store, rounds, micro_batch=32, accumulation=1, shard_counts=(1,))


def _race(
    store: Path, rounds: int, micro_batch: int, accumulation: int, shard_counts: tuple[int, ...]
) -> None:
    settings = {"micro_batch_size": micro_batch, "gradient_accumulation_count": accumulation}
    work = {"store": store, "micro_batch": micro_batch, "accumulation": accumulation}
    jobs: dict[str, tuple[str, dict[str, object]]] = {
        f"reprotrain, {shards} shard{'s' * (shards > 1)}": (
            "ours",
            {"measure": "speed", "store": store, "settings": settings | {"shards": shards}},
        )
        for shards in shard_counts
    }
    jobs |= {
        "Keras fit": ("keras_fit", work | {"environment": {}}),
        "Keras fit, oneDNN on": (
            "keras_fit",
            work | {"environment": {"TF_ENABLE_ONEDNN_OPTS": "1"}},
        ),
        "PyTorch eager": ("torch_eager", work),
        "peak": ("matmul", {"side": _MATRIX_SIDE}),
    }
    with ExitStack() as stack:
        contenders = {}
        for name, (module, job) in jobs.items():
            # One at a time, so that each sets itself up and warms up on an idle machine.
            contenders[name] = stack.enter_context(Contender(module, **job))
            contenders[name].ask()
        turns = list(contenders.items())
        seconds = pd.DataFrame(
            {name: contender.ask() for name, contender in turns[:: -1 if number % 2 else 1]}
            for number in range(rounds)
        )
    peak = 2 * _MATRIX_SIDE**3 / seconds.pop("peak").min()
    ratios = seconds.div(seconds.iloc[:, 0], axis=0)
    speeds = SAMPLES_PER_ROUND / seconds.median()
    table = {
        "images/s": speeds.round(),
        "% of peak": (100 * speeds * _FLOPS_PER_IMAGE / peak).round(),
        "first row is x times faster": ratios.median().round(2),
        "lower quartile": ratios.quantile(0.25).round(2),
        "upper quartile": ratios.quantile(0.75).round(2),
    }
    print(f"\nResNet-20, micro-batch {micro_batch}, accumulation {accumulation}, {rounds} rounds")
    print(pd.DataFrame(table).to_string())
    print(f"Matrix-product peak: {peak / 1e9:.0f} GFLOP/s", flush=True)
