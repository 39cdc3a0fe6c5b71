"""reprotrain as a contender: a real run of a recipe, held by a callback between rounds.

It uses only the public API, so that an earlier release can run it too.
"""

import json
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import Any

import reprotrain
from bench import workload

JOB = workload.job()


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
    starts: list[float] = []

    def end_round(event: object) -> None:
        done = int(event.row["iteration"]) if isinstance(event, reprotrain.events.RowLogged) else 0
        if done > 1:
            assert done == (len(starts) + 1 + (JOB["updates"] == 1)) * JOB["updates"]
            workload.answer(time.perf_counter() - starts[-1] if starts else _description(folder))
            if not sys.stdin.readline():
                sys.exit()
            starts.append(time.perf_counter())

    sys.stdin.readline()
    reprotrain.train(
        JOB["recipe"],
        data_dir=JOB["data_dir"],
        precision="32.32",
        bfloat16=JOB["bfloat16"],
        validation=False,
        iterations=1000 * JOB["updates"],
        log_freq=JOB["updates"],
        logs_path=folder,
        seed=0,
        callbacks=[end_round],
        progress=False,
        in_process=True,
        **JOB["changes"],
    )


# An earlier release would refuse the configs of the current folder.
with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
    main(Path(temporary, "run"))
