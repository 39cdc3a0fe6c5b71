"""The registry of the executors that run on this process's own CPU or GPUs."""

from collections.abc import Sequence

from reprotrain.engine.group import WorkerGroup
from reprotrain.engine.local.compiled import Compiled
from reprotrain.engine.local.executor import LocalExecutor
from reprotrain.engine.local.streams import Streams
from reprotrain.engine.pipeline.executor import Pipeline
from reprotrain.engine.placement.layout import Layout
from reprotrain.runs.run_json import ExecutorName

EXECUTORS: dict[ExecutorName, type[LocalExecutor]] = {
    "streams": Streams,
    "compiled": Compiled,
    "pipeline": Pipeline,
}


def executor_for(
    layout: Layout, devices: Sequence[str], seed: int, group: WorkerGroup | None = None
) -> LocalExecutor:
    """A new executor of the kind that `layout` names, with the initial weights for `seed`."""
    return EXECUTORS[layout.executor](layout, devices, seed, group)
