"""Named recipes in YAML files, with inheritance."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from reprotrain.base.documents import Document
from reprotrain.base.errors import InputError, concerning, quoted, unknown_name
from reprotrain.base.project_root import located
from reprotrain.base.project_template import VERSION_FILE, is_project, template_folder
from reprotrain.base.yaml_files import named_entries, read_mapping, yaml_files
from reprotrain.recipes.metrics import Metric, task_metrics
from reprotrain.recipes.nested import is_path, option_of
from reprotrain.recipes.options import OPTION_INFO
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.schema.metric_options import own_metrics
from reprotrain.recipes.settings import Settings, check_settings, overlay

MAX_INHERITANCE = 32
DEFAULTS_FILE = "defaults.yml"


class RecipeRules(ABC):
    """How the recipes of one trainer are read. In errors, `origin` says where they were written."""

    @abstractmethod
    def check(self, written: Mapping[str, Any], origin: str) -> Settings:
        """What a user wrote, as checked values under their keys."""

    @abstractmethod
    def metrics(self, settings: Settings) -> dict[str, Metric]:
        """The metrics that a claim on a recipe may be about, by name."""

    def pinned(self, settings: Settings, written: Mapping[str, Any], origin: str) -> Settings:
        """The options that a claim on a recipe requires of a run, as its plan would have them."""
        return self.check(written, origin)

    def overlay(self, lower: Settings, upper: Settings) -> Settings:
        """The settings of `lower` with those of `upper` laid over them."""
        return lower | upper


class EngineRecipes(RecipeRules):
    """The rules of the engine's recipes, which no key marks."""

    def check(self, written: Mapping[str, Any], origin: str) -> Settings:
        return check_settings(written, origin)

    def overlay(self, lower: Settings, upper: Settings) -> Settings:
        return overlay(lower, upper)

    def metrics(self, settings: Settings) -> dict[str, Metric]:
        return task_metrics() | own_metrics(settings.get("metrics") or {})

    def pinned(self, settings: Settings, written: Mapping[str, Any], origin: str) -> Settings:
        return pinned_options(dict(written), origin)


# Other trainers' rules, by the key that marks their recipes. The registry of trainers fills it.
MARKED_RECIPES: dict[str, RecipeRules] = {}


def _rules_for(keys: Container[str]) -> RecipeRules:
    return next((rules for key, rules in MARKED_RECIPES.items() if key in keys), EngineRecipes())


@dataclass(frozen=True)
class Recipe:
    """A named set of options that defines a training, with all that it inherits filled in."""

    name: str
    description: str
    settings: Settings

    @property
    def metrics(self) -> dict[str, Metric]:
        """The metrics that a claim on it may be about, by name."""
        with concerning(f"recipe {self.name}"):
            return _rules_for(self.settings).metrics(self.settings)

    def pinned(self, written: Mapping[str, Any], origin: str) -> Settings:
        """The options that a claim on it requires of a run, checked."""
        return _rules_for(self.settings).pinned(self.settings, written, origin)


def pinned_options(written: Settings, origin: str) -> Settings:
    """The options that a claim requires of a run, typed as a recipe's are."""
    settings = check_settings(written, origin)
    for key in settings:
        if is_path(key):
            raise InputError(f"{origin}: {key}: a claim states the whole of {option_of(key)}")
        if OPTION_INFO[key].effect not in (Effect.MATHS, Effect.ROUNDING):
            raise InputError(f"{origin}: {key} changes no maths, so it binds nothing")
    return settings


def configs_folder() -> Path:
    """The `configs/` of the current project, or else the one that we ship."""
    return located("configs") if is_project(located(".")) else template_folder() / "configs"


class ProjectDefaults(Document):
    """The content of configs/defaults.yml: what a project has in place of our defaults."""

    # Whether a user's own model gets the preset's augmentation where its recipe asks for none.
    augment_own_models: bool = False

    def hashed(self) -> dict[str, bool]:
        """What it adds to the hash of an experiment that has a model of the user's own."""
        return {} if self.augment_own_models else {"augment_own_models": False}


def project_defaults() -> ProjectDefaults:
    """The defaults of the current project, and ours where it states none.

    A project that records no version was begun when own models were augmented. It keeps that maths.
    """
    configs = configs_folder()
    is_ours = configs.resolve() == (template_folder() / "configs").resolve()
    file, unstated = configs / DEFAULTS_FILE, not (is_ours or located(VERSION_FILE).exists())
    stated = read_mapping(file) if file.exists() else {}
    return ProjectDefaults.parse({"augment_own_models": unstated} | stated, str(file))


class Catalogue:
    """Recipes by name. Each is checked when asked for, so a broken one spoils no other."""

    def __init__(self, config_path: Path | None = None) -> None:
        """The recipes of `configs/`, or of `config_path`, which may extend those."""
        self._fallback = Catalogue() if config_path else None
        self._entries = named_entries(
            [config_path] if config_path else yaml_files(configs_folder() / "recipes")
        )
        self._resolved: dict[str, Recipe] = {}

    @property
    def names(self) -> list[str]:
        """The recipes' names, without those that begin with `_` and are only parts of others."""
        return [name for name in self._entries if not name.startswith("_")]

    def recipe(self, name: str) -> Recipe:
        """The recipe of this name. `a+b` is recipe `a` with the settings of `b` laid over it."""
        parts = [name] if name in self._entries else name.split("+")
        recipes = [self._entry(part, descendants=()) for part in parts]
        return Recipe(name, recipes[-1].description, _layered(recipes))

    def _entry(self, name: str, descendants: tuple[str, ...]) -> Recipe:
        if name in self._resolved:
            return self._resolved[name]
        if name not in self._entries:
            if descendants and self._fallback:
                return self._fallback._entry(name, descendants)
            context = f"recipe {descendants[-1]} extends an " if descendants else ""
            raise InputError(context + unknown_name("recipe", name, self.names))
        path, entry = self._entries[name]
        origin = f"{path}: {name}"
        if name in descendants:
            raise InputError(f"{origin}: extends itself: {' -> '.join((*descendants, name))}")
        if len(descendants) > MAX_INHERITANCE:
            raise InputError(f"{origin}: inherits through more than {MAX_INHERITANCE} recipes")
        if not isinstance(entry, dict):
            raise InputError(f"{origin}: expected options and their values, got {quoted(entry)}")
        written = dict(entry)
        description = str(written.pop("description", None) or "")
        extends = written.pop("extends", None) or []
        parents = extends if isinstance(extends, list) else [extends]
        if not all(isinstance(parent, str) for parent in parents):
            raise InputError(f"{origin}: extends = {quoted(extends)}: expected recipes' names")
        inherited = [self._entry(parent, (*descendants, name)) for parent in parents]
        rules = _rules_for((lower := _layered(inherited)) | written)
        own = rules.check(written, origin)
        with concerning(origin):
            settings = rules.overlay(lower, own)
        # Under `a+b`, such a mapping would replace that of `a`, and not change it.
        if made := settings.keys() - {*lower, *own}:
            raise InputError(f"{origin}: it inherits no {min(made)} to change; give that whole")
        self._resolved[name] = Recipe(
            name,
            description or "; ".join(r.description for r in inherited if r.description),
            settings,
        )
        return self._resolved[name]


def _layered(recipes: Iterable[Recipe]) -> Settings:
    layers = [recipe.settings for recipe in recipes]
    return reduce(_rules_for({key for layer in layers for key in layer}).overlay, layers, {})
