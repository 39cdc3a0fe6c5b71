"""A plan laid out on IPUs: a shard on each, and real replicas in place of folded ones."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial

from reprotrain.engine.devices import Machine
from reprotrain.engine.executor import Executor
from reprotrain.engine.layout import fold
from reprotrain.engine.partition import Groups
from reprotrain.engine.precision import LossScale
from reprotrain.engine.program import Program
from reprotrain.engine.rates import learning_rate
from reprotrain.ipu.executor import IpuExecutor
from reprotrain.ipu.export import Export
from reprotrain.ipu.feeding import Feeder
from reprotrain.ipu.sdk import checked_interpreter, runner_folder, running
from reprotrain.ipu.settings import ipu_settings
from reprotrain.recipes.plan import Plan
from reprotrain.runs.record import LayoutSummary


class IpuBackend:
    """Making one needs no SDK."""

    def __init__(self, plan: Plan) -> None:
        self._options, self._counts = plan.options, plan.counts
        # One stream of the recipe's own micro-batches. The IPUs pool batch statistics themselves.
        options = plan.options.model_copy(update={"workers": 1, "BN_span": 1})
        self.program = replace(Program.build(options, plan.data), plain=True)
        self._layout = fold(self.program, plan.shards, Machine("IPU", len(plan.shards), memory=0))
        self._stages = [s.traced for shard in self._layout.shards for s in shard.segments]
        if len(self._stages) == 1:  # The loss becomes the second stage.
            groups = [self.program.names, []]
            self._stages = list(self.program.trace(groups, self._layout.precision.compute))
        self.settings = ipu_settings(plan.options, len(self._stages))

    @cached_property
    def export(self) -> Export:
        return Export.of(self.program, self._stages, self._layout.precision.storage)

    @cached_property
    def _interpreter(self) -> str:
        return checked_interpreter(self._options)

    def summary(self) -> LayoutSummary:
        own = {
            "workers": self.settings.instances,
            "gradient_accumulation_count": self.settings.gradient_accumulation_count,
        }
        return self._layout.summary().model_copy(update=own)

    def check(self) -> None:
        _ = self.export, self._interpreter

    @contextmanager
    def started(self, seed: int, shards: Groups | None) -> Iterator[Executor]:
        names = [weight.name for weight in self.program.model.weights]
        with ExitStack() as stack:
            folder = stack.enter_context(runner_folder())
            self.export.write(folder, self.settings, seed)
            orders, feeds = stack.enter_context(running(self._interpreter, self.settings, folder))
            feeder = Feeder(
                feeds, self.settings, partial(learning_rate, self._options, self._counts)
            )
            stack.callback(feeder.stop)
            scale = LossScale.initial(self._options, self._layout.precision)
            yield IpuExecutor(orders, feeder, names, scale)
