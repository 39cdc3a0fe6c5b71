"""The trainer of command recipes."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from reprotrain.base.errors import InputError, unknown_name
from reprotrain.base.formatting import rough_duration
from reprotrain.base.project_root import project_root
from reprotrain.data.request import NO_DATA, DataRequest
from reprotrain.recipes.catalogue import Recipe
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.departures import Departure, differing
from reprotrain.runs.events import Listener, Notice, emit
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import Replay
from reprotrain.trainers.allocations import ResourceRequest, Resources
from reprotrain.trainers.command.command_options import (
    OF_THE_MACHINE,
    CommandOptions,
    parameters_of,
)
from reprotrain.trainers.command.command_plan import CommandPlan
from reprotrain.trainers.command.command_recipe import CommandRecipe, GitSource
from reprotrain.trainers.option_rules import Settings
from reprotrain.trainers.protocol import Needs, SelectedRecipe, Start, Trainer


class SelectedCommand(SelectedRecipe):
    """A command recipe under its overrides. It needs no dataset of ours."""

    @property
    def settings(self) -> Settings:
        return CommandOptions().overlay(self.recipe.settings if self.recipe else {}, self.overrides)

    @property
    def data_request(self) -> DataRequest:
        return NO_DATA

    def check(self, data: DataSummary | None = None) -> None:
        self.plan(download=False)

    def plan(self, data: DataSummary | None = None, download: bool = True) -> CommandPlan:
        from reprotrain.trainers.command.resolving import resolve_command

        recipe, departures = self._checked(self.settings), list[Departure]()
        if self.recipe and self.overrides:
            wanted = self._checked(self.recipe.settings)
            departures = differing(_compared(wanted), _compared(recipe))
        name = self.recipe.name if self.recipe else None
        return resolve_command(recipe, name, departures, build=download)

    def _checked(self, settings: Settings) -> CommandRecipe:
        origin = f"recipe {self.recipe.name}" if self.recipe else "the command"
        if unknown := [key for key in settings if key not in CommandRecipe.model_fields]:
            known = [*parameters_of(settings), *CommandRecipe.model_fields]
            raise InputError(f"{origin}: {unknown_name('parameter or key', unknown[0], known)}")
        return CommandRecipe.checked(settings, origin)


def _compared(recipe: CommandRecipe) -> dict[str, Any]:
    from reprotrain.trainers.command.resolving import portable_recipe

    keys = portable_recipe(recipe).model_dump(mode="json", exclude=set(OF_THE_MACHINE))
    parameters: dict[str, Any] = keys.pop("parameters")
    # A parameter may have the name of a key, as `env` often has.
    return {f"the key {k}" if k in parameters else k: v for k, v in keys.items()} | parameters


class CommandTrainer(Trainer[CommandPlan]):
    """Runs an author's own command. It reads no dataset of ours, and our code is not its maths."""

    recipe_key = "command"
    options = CommandOptions()

    def select(self, recipe: Recipe | None, overrides: Settings) -> SelectedCommand:
        return SelectedCommand(recipe, overrides)

    def make_plan(
        self, recipe: Recipe | None, overrides: Settings, data: Path, start: Start | None = None
    ) -> CommandPlan:
        if start:
            raise InputError("a command cannot start from another experiment")
        return self.select(recipe, overrides).plan()

    def train(
        self,
        plan: CommandPlan,
        data: Path,
        folder: RunFolder,
        seed: int,
        listeners: Sequence[Listener],
        code: str,
        validation_code: str | None = None,
    ) -> None:
        from reprotrain.trainers.command.attempts import run_seed
        from reprotrain.trainers.command.resolving import inputs_of
        from reprotrain.trainers.command.seed_pool import device_slots, stop_requests

        devices, inputs = device_slots(plan.stated, runs=1)[0], inputs_of(plan)
        with stop_requests() as stop:
            result = run_seed(plan, inputs, folder, seed, devices, listeners, stop)
        ending = f"It took {rough_duration(result.output.seconds)}: {result}"
        emit(Notice(text=ending, seed=seed), listeners)

    def write_scores(self, run: RunFolder, data: Path, output: Path, code: str) -> bool:
        from reprotrain.trainers.command.stored_output import read_result

        (result := read_result(run, run.plan_as(CommandPlan))).write_scores(run, output)
        print(f"[seed {run.record().seed}] {result}", flush=True)
        return True

    def preload(self) -> None:
        import reprotrain.trainers.command.seed_pool  # noqa: F401

    def needs(self, plan: CommandPlan) -> Needs:
        return Needs(processes=plan.stated.cores or 1, gpus=plan.stated.gpus)

    def demand(self, plan: CommandPlan, cores: int) -> tuple[Resources, ResourceRequest]:
        from reprotrain.trainers.command.seed_pool import resource_demand

        return resource_demand(plan.stated, cores)

    def job_memory(self, plan: CommandPlan, cores: int, gpus: int) -> int:
        return int(plan.stated.memory or 0)

    def files(self, plan: CommandPlan) -> list[Path]:
        from reprotrain.trainers.command.resolving import source_listing
        from reprotrain.trainers.command.trees.source_trees import files_in

        stated, root = plan.stated, project_root()
        names = [] if isinstance(stated.source, GitSource) else source_listing(stated)
        paths = [Path(str(stated.source or ""), n) for n in names if n not in plan.source.links]
        if stated.data:
            paths += (Path(stated.data, name) for name in files_in(root / stated.data, True))
        return [path for path in paths if (root / path).is_file()]

    def missing_file(self, run: RunFolder, plan: CommandPlan) -> str | None:
        from reprotrain.trainers.command.stored_output import missing_output

        return missing_output(run, plan)

    def run_change(self, run: RunFolder) -> str | None:
        from reprotrain.trainers.command.outside_files import input_change

        return input_change(run)

    def republish(self, run: RunFolder, saved: CommandPlan) -> None:
        from reprotrain.trainers.command.stored_output import read_result, rewrite_curves

        if (plan := run.plan_as(CommandPlan)).stated.metrics != saved.stated.metrics:
            rewrite_curves(run, read_result(run, plan))

    def replay(
        self, run: RunFolder, scores: Path, data: Callable[[DataSummary], Path], device: str | None
    ) -> Replay:
        from reprotrain.trainers.command.stored_output import reread

        return reread(run, scores)
