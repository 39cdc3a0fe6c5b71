"""reprotrain as a contender: a real run of a recipe, held by a callback between rounds.

It uses only the public API, so that an earlier release can run it too.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

import reprotrain
from bench import workload

JOB = workload.job()


def train_in_rounds(
    folder: Path, updates: int, figure: Callable[[float | None], object], **options: Any
) -> None:
    """Train a round of `updates` whenever the harness asks, and answer with its `figure`.

    That gets the round's seconds, or None for the first round, which warms the run up.
    """
    starts: list[float] = []

    def end_round(event: object) -> None:
        done = int(event.row["iteration"]) if isinstance(event, reprotrain.events.RowLogged) else 0
        if done > 1:
            assert done == (len(starts) + 1 + (updates == 1)) * updates
            workload.answer(figure(time.perf_counter() - starts[-1] if starts else None))
            if not sys.stdin.readline():
                sys.exit()
            starts.append(time.perf_counter())

    sys.stdin.readline()
    reprotrain.train(
        validation=False,
        iterations=1000 * updates,
        log_freq=updates,
        logs_path=folder,
        callbacks=[end_round],
        progress=False,
        in_process=True,
        **options,
    )


def _description(folder: Path) -> dict[str, Any]:
    layout = json.loads((folder / "run.json").read_text())["layout"]
    plan = json.loads((folder / "plan.json").read_text())
    batch = layout["micro_batch_size"] * layout["gradient_accumulation_count"]
    assert batch == JOB["micro_batch"] * JOB["accumulation"]
    return {
        "device": layout["shards"][0]["device"].partition(":")[0],
        "parameters": plan["parameters"],
        "flops": sum(shard["flops"] for shard in layout["shards"]) / layout["micro_batch_size"],
    }


def main(folder: Path) -> None:
    """Describe the run once it is warm, and then time a round whenever the harness asks."""
    train_in_rounds(
        folder,
        JOB["updates"],
        lambda seconds: seconds or _description(folder),
        recipe=JOB["recipe"],
        data_dir=JOB["data_dir"],
        precision="32.32",
        bfloat16=JOB["bfloat16"],
        seed=0,
        **JOB["changes"],
    )


if __name__ == "__main__":
    # An earlier release would refuse the configs of the current folder.
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
        main(Path(temporary, "run"))
