"""The trainer of command recipes, and how their keys and parameters are overridden."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from reprotrain.base.errors import InputError, quoted, unknown_name
from reprotrain.base.formatting import rough_duration
from reprotrain.base.project_root import project_root
from reprotrain.base.yaml_files import as_in_yaml
from reprotrain.data.request import NO_DATA, DataRequest
from reprotrain.recipes.catalogue import Recipe
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.departures import Departure, differing
from reprotrain.recipes.metrics import HELD_OUT, Metric, role_of
from reprotrain.recipes.nested import is_path, option_of, path_parts, with_value
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.runs.events import Listener, Notice, emit
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import Replay
from reprotrain.trainers.allocations import ResourceRequest, Resources
from reprotrain.trainers.command.command_plan import CommandPlan
from reprotrain.trainers.command.command_recipe import CommandRecipe, GitSource
from reprotrain.trainers.option_rules import CodeHash, OptionRules, Settings
from reprotrain.trainers.protocol import Needs, SelectedRecipe, Start, Trainer

_KEYS = CommandRecipe.model_fields
# An override of one of these adds to the recipe's entries.
_MERGED = ("parameters", "env", "metrics")
_IN_PARAMETERS = "parameters."
_OF_THE_MACHINE = ("time_limit", "cores", "gpus", "memory")
# These say how a run is read, and never reach its command.
_OF_THE_READING = ("metrics", "test_set", "final_step", "deterministic")


class CommandOptions(OptionRules):
    """The rules of a command recipe's keys. Any other name that is overridden is a parameter."""

    data_keys = ()

    def check(self, written: Mapping[str, Any], origin: str) -> Settings:
        # Only a whole recipe tells which parameters there are, so `select` checks these.
        if twice := [key for key in written if key != _short_name(key) in written]:
            raise InputError(f"{origin}: {twice[0]} repeats {_short_name(twice[0])}")
        return {_short_name(key): as_in_yaml(value) for key, value in written.items()}

    def pinned(self, settings: Settings, written: Mapping[str, Any], origin: str) -> Settings:
        parameters = _parameters(settings)
        for key, value in written.items():
            if key not in parameters:
                raise InputError(f"{origin}: {unknown_name('parameter', key, parameters)}")
            if value is None or isinstance(value, dict):
                raise InputError(f"{origin}: {key} = {quoted(value)}: expected a value or a list")
        return self.check(written, origin)

    def flags(self, settings: Settings) -> Settings:
        return dict.fromkeys(_KEYS) | _parameters(settings)

    def overlay(self, lower: Settings, upper: Settings) -> Settings:
        settings = dict(lower)
        for key, value in sorted(upper.items(), key=lambda item: is_path(item[0])):
            if key in _parameters(settings) and not isinstance(value, dict):
                key, value = "parameters", {key: value}
            elif key.startswith(_IN_PARAMETERS):  # A parameter's own name may have dots.
                key, value = "parameters", {key.removeprefix(_IN_PARAMETERS): value}
            elif is_path(key) and (option := option_of(key)) in _KEYS:
                key, value = option, with_value(settings.get(option), path_parts(key), value)
            both = isinstance(value, dict) and isinstance(settings.get(key), dict)
            settings[key] = settings[key] | value if both and key in _MERGED else value
            if both and key in _MERGED:  # A null takes one of the recipe's entries away.
                settings[key] = {
                    k: v for k, v in settings[key].items() if value.get(k, k) is not None
                }
        return settings

    def metrics(self, settings: Settings) -> dict[str, Metric]:
        # Whatever else is wrong with the recipe must not keep all claims from being read.
        alone = {"command": "", "metrics": settings.get("metrics")}
        stated = CommandRecipe.parse(alone, "as a command").metrics
        return {name: metric.declared(name) for name, metric in stated.items()}

    def is_maths(self, key: str) -> bool:
        return key not in _OF_THE_MACHINE

    def entry_parts(
        self, settings: Settings, has_start: bool, code_hash: CodeHash, observed: Callable[[], str]
    ) -> list[Any]:
        from reprotrain.trainers.command.resolving import present_inputs

        parts = present_inputs(CommandRecipe.checked(settings, "its recipe"))
        return [*parts, stamp] if (stamp := observed()) else parts

    def varied_key(self, name: str, origin: str) -> str:
        return _short_name(name)

    def check_varied(self, keys: Iterable[str], variants: Sequence[Settings], origin: str) -> None:
        parameters = _parameters(variants[0])
        for key in keys:
            if option_of(key) in (*_OF_THE_MACHINE, *_OF_THE_READING) and key not in parameters:
                raise InputError(
                    f"{origin}: {key} reaches no argument, variable or file of the command, so all "
                    "variants would be one run; vary one of its `parameters`"
                )

    def for_picking(self, stated: Settings, varied: Iterable[str], data: DataSummary) -> Settings:
        metrics = CommandRecipe.checked(stated, "its recipe").metrics
        reported = [name for name in metrics if role_of(name) != HELD_OUT]
        if len(reported) == len(metrics) or next(iter(metrics)) not in reported:
            raise InputError(
                "--pick must not choose on the test set. In the recipe, declare the metric to "
                "report first, and after it one that the command measures on validation data, "
                f"with a name such as {HELD_OUT}_acc"
            )
        for name, metric in metrics.items():
            if name not in reported and metric.chosen_by in reported:
                raise InputError(
                    f"--pick: {name} is taken at the best {metric.chosen_by}, which is not held out"
                )
        return {"metrics": dict.fromkeys(reported)}

    def for_winner(self, recipe: Settings, overrides: Settings, plan: RunPlan) -> Settings:
        own = {name: each for name, each in (overrides.get("metrics") or {}).items() if each}
        others = {key: value for key, value in overrides.items() if key != "metrics"}
        return others | ({"metrics": own} if own else {})


def _parameters(settings: Settings) -> Settings:
    return found if isinstance(found := settings.get("parameters"), dict) else {}


def _short_name(name: str) -> str:
    """The name `lr` for `parameters.lr`, unless that could be taken for a key of the recipe."""
    short = name.removeprefix(_IN_PARAMETERS)
    return short if short and option_of(short) not in _KEYS else name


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
        if unknown := [key for key in settings if key not in _KEYS]:
            known = [*_parameters(settings), *_KEYS]
            raise InputError(f"{origin}: {unknown_name('parameter or key', unknown[0], known)}")
        return CommandRecipe.checked(settings, origin)


def _compared(recipe: CommandRecipe) -> dict[str, Any]:
    from reprotrain.trainers.command.resolving import portable_recipe

    flat = portable_recipe(recipe).flat()
    return {k: v for k, v in flat.items() if k in recipe.parameters or k not in _OF_THE_MACHINE}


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
        from reprotrain.trainers.command.source_trees import files_in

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
