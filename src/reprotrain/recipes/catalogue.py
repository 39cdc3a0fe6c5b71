"""Named recipes in YAML files, with inheritance."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reprotrain.errors import InputError, unknown_name
from reprotrain.recipes.settings import Settings, check_settings, overlay
from reprotrain.recipes.yaml_files import read_mapping

MAX_INHERITANCE = 32


@dataclass(frozen=True)
class Recipe:
    name: str
    description: str
    settings: Settings


def configs_folder() -> Path:
    """The `configs/` of the project in the current folder, or else the one that we ship."""
    package = Path(__file__).parents[1]
    if Path("dvc.yaml").is_file() and Path("configs/recipes").is_dir():
        return Path("configs")
    in_wheel = package / "template" / "configs"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "configs"


def yaml_files(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.rglob("[!.]*") if path.suffix.lower() in (".yml", ".yaml")
    )


def named_entries(paths: Iterable[Path]) -> dict[str, tuple[Path, Any]]:
    """The top-level entries of several files, each with the file that it came from."""
    entries: dict[str, tuple[Path, Any]] = {}
    for path in paths:
        for name, entry in read_mapping(path).items():
            if name in entries:
                raise InputError(f"{name!r} is defined in both {entries[name][0]} and {path}")
            entries[name] = path, entry
    return entries


class Catalogue:
    """Recipes by name. Each is checked when asked for, so a broken one spoils no other."""

    def __init__(self, config_path: Path | None = None) -> None:
        """The recipes of `configs/`, or of `config_path`, which may extend those."""
        self._fallback = Catalogue() if config_path else None
        self._entries = named_entries(
            [config_path] if config_path else yaml_files(configs_folder() / "recipes")
        )

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def recipe(self, name: str, heirs: tuple[str, ...] = ()) -> Recipe:
        if name not in self._entries:
            if heirs and self._fallback:
                return self._fallback.recipe(name, heirs)
            context = f"recipe {heirs[-1]} extends an " if heirs else ""
            raise InputError(context + unknown_name("recipe", name, self._entries))
        path, entry = self._entries[name]
        origin = f"{path}: {name}"
        if name in heirs:
            raise InputError(f"{origin}: extends itself: {' -> '.join((*heirs, name))}")
        if len(heirs) > MAX_INHERITANCE:
            raise InputError(f"{origin}: inherits through more than {MAX_INHERITANCE} recipes")
        if not isinstance(entry, dict):
            raise InputError(f"{origin}: expected options and their values, got {entry!r}")
        written = dict(entry)
        description = str(written.pop("description", None) or "")
        parent = written.pop("extends", None)
        if not isinstance(parent, str | None):
            raise InputError(f"{origin}: extends = {parent!r}: expected one recipe's name")
        inherited = self.recipe(parent, (*heirs, name)).settings if parent else {}
        return Recipe(name, description, overlay(inherited, check_settings(written, origin)))
