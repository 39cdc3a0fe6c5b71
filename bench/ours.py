"""reprotrain as a contender: the executor and the input stream, set up as `train` sets them up."""

import resource
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from bench import workload
from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest
from reprotrain.data.store import Store
from reprotrain.engine.layout import fitting_layout, open_layout_devices, tuned_layout
from reprotrain.engine.pipeline import Pipeline
from reprotrain.engine.planning import make_plan
from reprotrain.engine.training import train
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.settings import check_settings
from reprotrain.runs.folder import RunFolder


def _updates(plan: Plan, store: Store) -> Callable[[int], object]:
    layout = fitting_layout(plan)
    devices = open_layout_devices(layout)
    layout = tuned_layout(layout, devices[0])
    pipeline, stream = Pipeline(layout, devices, seed=0), layout.program.stream(store, 0, done=0)
    return lambda count: pipeline.run(stream, 0, [workload.RATE] * count)


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def speed(plan: Plan, store: Store, _: Path) -> None:
    assert plan.parameters == workload.PARAMETERS
    run = _updates(plan, store)
    workload.serve_rounds(lambda: run(workload.SAMPLES_PER_ROUND // plan.global_batch_size))


def footprint(plan: Plan, store: Store, _: Path) -> None:
    run, process = _updates(plan, store), psutil.Process()
    ready, idle_bytes = time.time(), process.memory_info().rss
    run(2)
    workload.answer(
        {
            "ready": ready,
            "idle_bytes": idle_bytes,
            "peak_bytes": _peak_bytes(),
            "planned_bytes": sum(shard.activation_bytes for shard in fitting_layout(plan).shards),
        }
    )


def epochs(plan: Plan, store: Store, folder: Path) -> None:
    """Resident memory when each checkpoint of a whole run appears."""
    run, resident = RunFolder(folder / "run"), list[int]()

    def watch() -> None:
        while True:
            if len(list(run.path.glob("ckpt-*"))) > len(resident):
                resident.append(psutil.Process().memory_info().rss)
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    train(plan, store, run, seed=0, code="bench")
    workload.answer(resident)


def main(job: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "store" in job:
            store = Store(Path(job["store"]))
        else:
            store = prepare(DataRequest(**job["data"]), folder / "store")
        plan = make_plan(None, check_settings(job["settings"], "bench"), store.manifest.summary)
        {"speed": speed, "footprint": footprint, "epochs": epochs}[job["measure"]](
            plan, store, folder
        )


main(workload.job())
