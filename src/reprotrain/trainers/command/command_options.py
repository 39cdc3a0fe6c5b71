"""A command recipe's keys and parameters as a project meets them: in entries and in studies."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from reprotrain.base.errors import InputError, quoted, unknown_name
from reprotrain.base.yaml_files import as_in_yaml
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.metrics import HELD_OUT, Metric, role_of
from reprotrain.recipes.nested import is_path, option_of, path_parts, with_value
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.trainers.command.command_recipe import CommandRecipe
from reprotrain.trainers.option_rules import CodeHash, OptionRules, Settings

_KEYS = CommandRecipe.model_fields
# An override of one of these adds to the recipe's entries.
_MERGED = ("parameters", "env", "metrics")
_IN_PARAMETERS = "parameters."
OF_THE_MACHINE = ("time_limit", "cores", "gpus", "memory")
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
        parameters = parameters_of(settings)
        for key, value in written.items():
            if key not in parameters:
                raise InputError(f"{origin}: {unknown_name('parameter', key, parameters)}")
            if value is None or isinstance(value, dict):
                raise InputError(f"{origin}: {key} = {quoted(value)}: expected a value or a list")
        return self.check(written, origin)

    def flags(self, settings: Settings) -> Settings:
        return dict.fromkeys(_KEYS) | parameters_of(settings)

    def overlay(self, lower: Settings, upper: Settings) -> Settings:
        settings = dict(lower)
        for key, value in sorted(upper.items(), key=lambda item: is_path(item[0])):
            if key in parameters_of(settings) and not isinstance(value, dict):
                key, value = "parameters", {key: value}
            elif key.startswith(_IN_PARAMETERS):  # A parameter's own name may have dots.
                key, value = "parameters", {key.removeprefix(_IN_PARAMETERS): value}
            elif is_path(key) and (option := option_of(key)) in _KEYS:
                key, value = option, with_value(settings.get(option), path_parts(key), value)
            if key in _MERGED and isinstance(value, dict) and isinstance(settings.get(key), dict):
                # A null takes one of the recipe's entries away.
                merged = settings[key] | value
                value = {k: v for k, v in merged.items() if value.get(k, k) is not None}
            settings[key] = value
        return settings

    def metrics(self, settings: Settings) -> dict[str, Metric]:
        # Whatever else is wrong with the recipe must not keep all claims from being read.
        alone = {"command": "", "metrics": settings.get("metrics")}
        stated = CommandRecipe.parse(alone, "as a command").metrics
        return {name: metric.declared(name) for name, metric in stated.items()}

    def is_maths(self, key: str) -> bool:
        return key not in OF_THE_MACHINE

    def entry_parts(
        self, settings: Settings, has_start: bool, code_hash: CodeHash, observed: Callable[[], str]
    ) -> list[Any]:
        from reprotrain.trainers.command.resolving import present_inputs

        parts = present_inputs(CommandRecipe.checked(settings, "its recipe"))
        return [*parts, stamp] if (stamp := observed()) else parts

    def varied_key(self, name: str, origin: str) -> str:
        return _short_name(name)

    def check_varied(self, keys: Iterable[str], variants: Sequence[Settings], origin: str) -> None:
        parameters = parameters_of(variants[0])
        for key in keys:
            if option_of(key) in (*OF_THE_MACHINE, *_OF_THE_READING) and key not in parameters:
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


def parameters_of(settings: Settings) -> Settings:
    """The parameters in settings that may not have been checked yet."""
    return found if isinstance(found := settings.get("parameters"), dict) else {}


def _short_name(name: str) -> str:
    """The name `lr` for `parameters.lr`, unless that could be taken for a key of the recipe."""
    short = name.removeprefix(_IN_PARAMETERS)
    return short if short and option_of(short) not in _KEYS else name
