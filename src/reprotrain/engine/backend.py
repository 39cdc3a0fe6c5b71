"""What a training asks of the hardware that it runs on, and the answer for CPUs and GPUs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from reprotrain.engine.executor import Executor
from reprotrain.engine.layout import fold, open_layout_devices, plan_layout, tuned_layout
from reprotrain.engine.partition import Groups
from reprotrain.engine.pipeline import Pipeline
from reprotrain.engine.program import Program
from reprotrain.engine.shared_executor import SharedExecutor
from reprotrain.errors import InputError
from reprotrain.recipes.plan import Plan
from reprotrain.replicas.group import Group
from reprotrain.runs.record import LayoutSummary


class Backend(Protocol):
    @property
    def program(self) -> Program:
        """Its stream is what the executor takes."""

    def summary(self) -> LayoutSummary:
        """As planned or, once started, as it runs."""

    def check(self) -> None:
        """Refuse a plan that cannot train here."""

    def started(self, seed: int, shards: Groups | None) -> AbstractContextManager[Executor]:
        """`shards` are those with which the run began, if it is being resumed."""


class LocalBackend:
    def __init__(self, plan: Plan, group: Group | None = None) -> None:
        self._group, self.layout = group, plan_layout(plan, group.job if group else None)
        self.program = self.layout.program

    def summary(self) -> LayoutSummary:
        return self.layout.summary()

    def check(self) -> None:
        if problem := self.layout.memory_problem():
            raise InputError(problem)

    @contextmanager
    def started(self, seed: int, shards: Groups | None) -> Iterator[Executor]:
        group, workers = self._group, self.program.options.workers
        if workers != (group.size if group else 1):
            raise ValueError(f"the plan is for {workers} workers; see `leading`")
        devices = open_layout_devices(self.layout)
        if shards:  # Splits that were timed once are kept, since others could round differently.
            self.layout = fold(self.program, shards, self.layout.machine)
        else:
            self.layout = tuned_layout(self.layout, devices[0])
        if group:
            yield SharedExecutor(self.layout, devices, seed, group)
        else:
            yield Pipeline(self.layout, devices, seed)
