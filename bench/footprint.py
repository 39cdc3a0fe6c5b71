"""The process whose start-up time and memory are measured, set up as `train` sets it up."""

import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from bench import workload
from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest
from reprotrain.data.store.reader import Store
from reprotrain.engine.local.registry import executor_for
from reprotrain.engine.pipeline.tuning import tuned_layout
from reprotrain.engine.placement.layout import open_layout_devices
from reprotrain.engine.placement.planner import plan_layout
from reprotrain.engine.planning import make_plan
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.settings import check_settings
from reprotrain.runs.folder import RunFolder
from reprotrain.trainers.builtin.training import train

JOB = workload.job()


def _updates(plan: Plan, store: Store) -> Callable[[int], object]:
    layout = plan_layout(plan)
    devices = open_layout_devices(layout)
    layout = tuned_layout(layout, devices[0])
    executor, stream = (
        executor_for(layout, devices, seed=0),
        layout.program.stream(store, 0, done=0),
    )
    return lambda count: executor.run(stream, 0, [0.01] * count)


def footprint(plan: Plan, store: Store, _: Path) -> None:
    """Answer with the time at which training was ready, and its memory over two updates."""
    run, process = _updates(plan, store), psutil.Process()
    layout = plan_layout(plan)
    ready, idle_bytes = time.time(), process.memory_info().rss
    run(2)
    workload.answer(
        {
            "ready": ready,
            "idle_bytes": idle_bytes,
            "peak_bytes": workload.peak_bytes(),
            "planned_bytes": layout.streams * sum(each.activation_bytes for each in layout.shards),
        }
    )


def epochs(plan: Plan, store: Store, folder: Path) -> None:
    """Answer with the resident memory at each checkpoint of a whole run."""
    run, resident = RunFolder(folder / "run"), list[int]()

    def watch() -> None:
        while True:
            if len(list(run.path.glob("ckpt-*"))) > len(resident):
                resident.append(psutil.Process().memory_info().rss)
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    train(plan, store, run, seed=0, code="bench")
    workload.answer(resident)


MEASURES: dict[str, Callable[[Plan, Store, Path], None]] = {
    "footprint": footprint,
    "epochs": epochs,
}


def main(folder: Path) -> None:
    """Plan the job that the harness gave, and take the measure that it names."""
    if "store" in JOB:
        store = Store(Path(JOB["store"]))
    else:
        store = prepare(DataRequest(**JOB["data"]), folder / "store")
    plan = make_plan(None, check_settings(JOB["settings"], "bench"), store.manifest.summary)
    MEASURES[JOB["measure"]](plan, store, folder)


with tempfile.TemporaryDirectory() as temporary:
    main(Path(temporary))
