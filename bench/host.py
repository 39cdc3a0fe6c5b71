"""The host's own time for an update on a GPU, with both XLA programs replaced by empty ones."""

import itertools
import statistics
import time
from pathlib import Path

from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest
from reprotrain.engine.local.compiled import Compiled
from reprotrain.engine.local.flat_functions import TensorList
from reprotrain.engine.placement.devices import Machine
from reprotrain.engine.placement.planner import choose_layout
from reprotrain.engine.planning import make_plan
from reprotrain.engine.program import Program
from reprotrain.recipes.catalogue import Catalogue

import tensorflow as tf  # isort: skip  # After the engine, which gives it its settings.

_GPU = Machine("GPU", 1, 80 * 2**30)
# Each recipe, with the number of updates in a round.
_RECIPES = {"imagenet_resnet50": 200, "B0-G1-GN-Native_16IPU_2x8": 2}
_ROUNDS = 5


class _Idle(Compiled):
    """The compiled executor with programs that take the same arguments and compute nothing."""

    def _trace_window(self, scale: tf.Tensor, totals: tf.Tensor, *window: tf.Tensor) -> TensorList:
        self._take_variables()
        return [totals + 1]

    def _trace_update(
        self, scale: tf.Tensor, rate: tf.Tensor, done: tf.Tensor, totals: tf.Tensor
    ) -> TensorList:
        self._take_variables()
        return [tf.concat([[1.0], totals], 0)]

    def _take_variables(self) -> None:
        # Much of a launch's cost is in handing over the variables.
        for variable in (*self._variables.persistent.values(), *self._variables.sums.values()):
            variable.read_value()


def host_times(folder: Path) -> None:
    """Print the time that an update takes the host, with its micro-batches already decoded."""
    store = prepare(DataRequest(dataset="imagenet", generated_data=True), folder / "store")
    print()
    for name, updates in _RECIPES.items():
        plan = make_plan(Catalogue().recipe(name), {}, store.manifest.summary)
        layout = choose_layout(Program.build(plan.options, plan.data), plan.shards, _GPU)
        executor, batch = _Idle(layout, ["CPU:0"], 0), next(layout.program.stream(store, 0, 0))
        seconds = []
        for _ in range(1 + _ROUNDS):
            start = time.perf_counter()
            executor.run(itertools.repeat(batch), 0, [0.1] * updates)
            seconds.append((time.perf_counter() - start) / updates)
        print(
            f"{name}, {layout.summary().executor_text}: {1e3 * statistics.median(seconds[1:]):.1f} "
            f"ms for an update of {plan.global_batch_size} images",
            flush=True,
        )
