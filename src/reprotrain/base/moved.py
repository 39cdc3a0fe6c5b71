"""An import hook that keeps released names working after they were moved or renamed.

The table in `moved.toml` has three sections:

    [modules]     "data.cifar" = "data.sources.cifar"
    [names]       "engine.update:Moment" = "engine.local.update:UpdateScalars"
    [attributes]  "workers.group:CollectiveGroup.order" = "command"

`modules` says where an old module's names are now, unless `names` says otherwise. The old module
may be gone, or may still exist without some of its names. `attributes` gives a class, by its
present name, the old name of a method or property.
"""

import importlib
import sys
import tomllib
from collections.abc import Callable, Sequence
from functools import partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_PREFIX = "reprotrain."


_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def _section(name: str) -> dict[str, str]:
    return {_PREFIX + old: new for old, new in _TABLE[name].items()}


_MODULES, _NAMES, _ATTRIBUTES = map(_section, ("modules", "names", "attributes"))
_AFFECTED = {key.partition(":")[0] for key in (*_MODULES, *_NAMES, *_ATTRIBUTES)}


def present_module(name: str) -> str:
    """The module that now holds `name`, the dotted path of a module or of a name in one."""
    module, _, member = name.rpartition(".")
    moved = _NAMES.get(f"{module}:{member}") or _MODULES.get(name)
    return _PREFIX + moved.partition(":")[0] if moved else name


def install() -> None:
    """Make the old names importable. Importing `reprotrain` does this."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _AFFECTED:
            return None
        spec = PathFinder.find_spec(name, path, target)
        # A folder with only stale bytecode has a spec too, but no file.
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
            return spec
        return ModuleSpec(name, _Loader(name, ""), is_package=True)


class _Loader(SourceFileLoader):
    """Runs a module's file, if it still has one, and then adds the old names."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        vars(module)["__getattr__"] = partial(_look_up, self.name, vars(module).get("__getattr__"))
        for key, present in _ATTRIBUTES.items():
            if key.startswith(f"{self.name}:"):
                owner, old = key.partition(":")[2].split(".")
                cls = getattr(module, owner)
                setattr(cls, old, next(vars(c)[present] for c in cls.__mro__ if present in vars(c)))


def _look_up(module: str, otherwise: Callable[[str], Any] | None, name: str) -> Any:
    if moved := _NAMES.get(f"{module}:{name}"):
        home, _, present = moved.partition(":")
        return getattr(importlib.import_module(_PREFIX + home), present)
    if f"{module}.{name}" in _MODULES:
        return importlib.import_module(f"{module}.{name}")
    if module in _MODULES and (name == "__all__" or not name.startswith("__")):
        successor = importlib.import_module(_PREFIX + _MODULES[module])
        if name != "__all__":
            return getattr(successor, name)
        renamed = [key.partition(":")[2] for key in _NAMES if key.startswith(f"{module}:")]
        return [*(member for member in vars(successor) if not member.startswith("_")), *renamed]
    if otherwise:
        return otherwise(name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
