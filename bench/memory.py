"""Start-up time and memory, each measured in a new process."""

import time
from pathlib import Path
from typing import Any

import pandas as pd

from bench.sources import write_jpegs, write_parquet
from bench.workload import Contender

_PAIRS = 3


def _footprint(**job: Any) -> dict[str, float]:
    start = time.time()
    with Contender("footprint", measure="footprint", **job) as contender:
        result = contender.ask()
    return {
        "seconds to first update": result["ready"] - start,
        "peak MB": result["peak_bytes"] / 1e6,
        "growth MB": (result["peak_bytes"] - result["idle_bytes"]) / 1e6,
        "planned activations MB": result["planned_bytes"] / 1e6,
    }


def _show_pairs(title: str, jobs: dict[str, dict[str, object]], pairs: int) -> None:
    rows = [{"case": name, **_footprint(**job)} for _ in range(pairs) for name, job in jobs.items()]
    table = pd.DataFrame(rows).groupby("case", sort=False).median()
    table.loc["ratio"] = table.iloc[1] / table.iloc[0]
    print(f"\n{title}, median of {pairs}\n{table.round(2).to_string()}", flush=True)


def accumulation_scaling(store: Path) -> None:
    """Print the start-up time and memory with few and with many accumulated micro-batches."""
    settings = {"micro_batch_size": 8, "shards": 2}
    jobs: dict[str, dict[str, object]] = {
        f"accumulation {count}": {
            "store": store,
            "settings": settings | {"gradient_accumulation_count": count},
        }
        for count in (16, 256)
    }
    _show_pairs("ResNet-20, micro-batch 8, two shards", jobs, _PAIRS)


def streams(store: Path) -> None:
    """Print the memory of the plain path beside that of streams of fused micro-batches."""
    settings = {"micro_batch_size": 8, "gradient_accumulation_count": 16}
    jobs: dict[str, dict[str, object]] = {
        executor: {"store": store, "settings": settings | {"executor": executor}}
        for executor in ("pipeline", "streams")
    }
    _show_pairs("ResNet-20, micro-batch 8, accumulation 16", jobs, _PAIRS)


def recomputation() -> None:
    """Print ResNet-50's memory with and without recomputation, under each pipeline schedule."""
    settings = {
        "model_size": 50,
        "batch_norm": True,
        "micro_batch_size": 8,
        "gradient_accumulation_count": 8,
        "shards": 4,
        "pipeline_splits": ["b1/2/relu", "b2/3/relu", "b3/3/relu"],
    }
    for schedule in ("Interleaved", "Grouped"):
        jobs: dict[str, dict[str, object]] = {
            name: {
                "data": {"dataset": "imagenet", "generated_data": True},
                "settings": settings | {"pipeline_schedule": schedule, "enable_recomputation": on},
            }
            for name, on in (("kept", False), ("recomputed", True))
        }
        _show_pairs(f"ResNet-50, 224 pixels, micro-batch 8, four shards, {schedule}", jobs, pairs=1)


def over_epochs() -> None:
    """Print the resident memory after some epochs of a run, where a leak would show."""
    settings = {"model_size": 8, "shards": 2, "gradient_accumulation_count": 4, "epochs": 30}
    data = {"dataset": "fashion-mnist-sample"}
    with Contender("footprint", measure="epochs", data=data, settings=settings) as contender:
        resident = contender.ask()
    figures = ", ".join(
        f"{n}: {resident[n] / 1e6:.0f}" for n in (1, 2, 5, 10, 20, len(resident) - 1)
    )
    print(f"\nResNet-8, two shards, resident MB after epoch {figures}", flush=True)


def preparation(folder: Path) -> None:
    """Print the time and memory that preparing 3,000 and 30,000 JPEGs takes, in two formats."""
    for name, write in {"folders": write_jpegs, "Parquet": write_parquet}.items():
        rows = {}
        for count in (3_000, 30_000):
            with Contender("preparation", source=write(folder / f"{name}{count}", count)) as one:
                rows[f"{count:,} JPEGs"] = one.ask()
        table = pd.DataFrame(rows).T
        table.loc["ratio"] = table.iloc[1] / table.iloc[0]
        print(f"\nPreparation of {name}\n{table.round(2).to_string()}", flush=True)
