"""A user's own function, named `package.module:function`: naming it, and loading it.

Errors name the option that gave the function, its `key`.
"""

import importlib
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from reprotrain.base.errors import InputError, unknown_name
from reprotrain.base.project_root import project_root
from reprotrain.user_code.hooks import install_hooks
from reprotrain.user_code.locating import (
    blamed_on,
    import_root,
    install_finder,
    is_installed,
    is_ours,
    module_and_function,
    source_files,
)
from reprotrain.user_code.observer import (
    Observation,
    exclusively,
    in_root,
    loading,
    observing,
    present_observation,
    unheard,
)
from reprotrain.user_code.pickled import (
    IN_PLACE_PREFIX,
    function_in_use,
    hash_in_use,
    is_in_place,
    remember,
)
from reprotrain.user_code.source_hashes import hash_of_files
from reprotrain.user_code.syntax import syntax_hash

# The modules that were imported outside any observation, by their root, name and source's hash.
_imported: dict[tuple[Path, str, str], ModuleType] = {}


def is_own_model(model: str) -> bool:
    """Whether the option `model` names a user's function, and not a built-in family."""
    return ":" in model


def reference_to(function: Callable[..., Any] | str) -> tuple[str, str | None]:
    """The value of `model` that names a function and, if it was defined in place, its hash.

    In place means in a script, a notebook or another function. Such a function is remembered as it
    is now. It may also be given by its name, as `__main__:function`.
    """
    if isinstance(function, str):
        function = _function_among(vars(sys.modules["__main__"]), function)
    if hasattr(function, "trainable_weights") and not isinstance(function, type):
        raise InputError(
            "model is a Keras model; give a function that makes one, so that each seed can have "
            "its own initial weights"
        )
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
        return f"{module}:{name}", None
    name = getattr(getattr(function, "func", function), "__name__", "model").strip("<>")
    with blamed_on(reference := IN_PLACE_PREFIX + name):
        return reference, remember(function)


def load_function(reference: str, key: str = "model") -> Callable[..., Any]:
    """The function that a reference names, as a new process would have it.

    Python keeps the first module of a name, though its file was edited since or is another
    project's. So each observation imports the user's modules anew. A failure is an `InputError`.
    """
    if is_in_place(reference):
        load = _observed if present_observation() else _load
        return cast(Callable[..., Any], load(reference, key))
    name, _ = module_and_function(reference, key)
    if present_observation() and not is_ours(name):
        module = _observed(reference, key)
    elif is_ours(name) or is_installed(import_root(name, reference, key)):
        module = _load(reference, key)
    else:
        source = project_root(), name, hash_of_files(reference, syntax_hash, key)
        module = _imported[source] = _imported.get(source) or _observed(reference, key)
    return _function_among(vars(module), reference, key)


def forget_imports() -> None:
    """Have the next loading import anew, since a file that a module read may have changed."""
    _imported.clear()


def _observed(reference: str, key: str) -> Any:
    """What `_load` gives, once in each observation, and with none of the user's modules reused."""
    with observing() as observation, exclusively():
        name = hash_in_use(reference) if is_in_place(reference) else reference
        if name not in observation.loaded:
            install_hooks()
            with unheard():
                files = {} if is_in_place(reference) else source_files(reference, key)
                _set_aside_unseen(observation, files)
            with loading():
                observation.loaded[name] = _load(reference, key)
        return observation.loaded[name]


def _load(reference: str, key: str) -> Any:
    """A function's module, or the function itself if it has none."""
    name = reference.partition(":")[0]
    with blamed_on(reference, key):
        if is_in_place(reference):
            install_finder()  # Its pickle may name the project's modules.
            return function_in_use(reference)
        try:
            return importlib.import_module(name)
        except (OSError, ImportError):
            if project_root() == Path.cwd():
                raise
        # Its top level names a relative path, which nothing but the process's folder can serve.
        with in_root():
            importlib.invalidate_caches()
            return importlib.import_module(name)


def _set_aside_unseen(observation: Observation, files: dict[str, Path]) -> None:
    """Take the user's modules that were imported unseen out of `sys.modules`, for the block.

    What they read then, or have cached since, would otherwise be missed or be out of date.
    """
    for file in files.values():
        # Python would take its bytecode for valid after an edit of equal length in the same second.
        with suppress(OSError):
            bytecode = Path(cache_from_source(str(file)))
            if not is_installed(file) and bytecode.stat().st_mtime <= file.stat().st_mtime:
                bytecode.unlink()
    observation.installed |= {str(file) for file in files.values() if is_installed(file)}
    for name, module in sys.modules.copy().items():
        # Not `getattr`, which would wake a module that loads lazily.
        path = getattr(module, "__dict__", {}).get("__file__")
        if name in ("__main__", "__mp_main__") or is_ours(name) or not str(path).endswith(".py"):
            continue
        if not is_installed((file := Path(str(path)).absolute()).parent):
            observation.displace(name, file, is_needed=name in files)


def _function_among(
    members: dict[str, Any], reference: str, key: str = "model"
) -> Callable[..., Any]:
    functions: dict[str, Callable[..., Any]] = {k: v for k, v in members.items() if callable(v)}
    if (name := reference.partition(":")[2]) not in functions:
        raise InputError(f"{key} = {reference!r}: {unknown_name('function', name, functions)}")
    return functions[name]
