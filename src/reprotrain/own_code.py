"""A user's own function, named `package.module:function`: its source, and loading it.

Errors name the option that gave the function, its `key`.
"""

import importlib
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from reprotrain.base.documents import digest
from reprotrain.errors import InputError, unknown_name
from reprotrain.fingerprint import imported_by, reached_syntax_hash, syntax_hash, text_hash
from reprotrain.in_place import IN_PLACE_PREFIX, function_in_use, hash_in_use, is_in_place, remember

_REFERENCE = re.compile(r"(\w+(?:\.\w+)*):(\w+)")
# Keras's messages have these.
_TERMINAL_STYLE = re.compile(r"\x1b\[[\d;]*m")
# The current folder that was last added to `sys.path`, if any.
_added_to_path: list[str] = []
# Each model's module as last imported here, with the folder and the hash of its source then.
_imported: dict[str, tuple[tuple[Path, str], ModuleType]] = {}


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


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """A block with `folder` as the current one. A model found there leaves no trace in sys.path."""
    try:
        with chdir(folder):
            yield
    finally:
        _restore_search_path()


def _restore_search_path() -> None:
    while _added_to_path:
        with suppress(ValueError):
            sys.path.remove(_added_to_path.pop())


def _module_and_function(reference: str, key: str) -> tuple[str, str]:
    if not (match := _REFERENCE.fullmatch(reference)) or match[1].endswith(".py"):
        raise InputError(f"{key} = {reference!r}: expected a form such as my_package.nets:build")
    _restore_search_path()  # An earlier current folder could hide this one's module.
    # Last, so that a project's files cannot stand in for other modules.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
        _added_to_path.append(here)
    importlib.invalidate_caches()
    return match[1], match[2]


def source_hash(reference: str, key: str = "model") -> str:
    """The hash of the syntax of a model's module and of the user's modules that it imports.

    Those are the modules of the same package, or of the current folder. A function that was defined
    in place has the hash of its pickle.
    """
    if is_in_place(reference):
        return hash_in_use(reference)
    return _hash_of_files(reference, syntax_hash, key)


def function_hash(reference: str, key: str) -> str:
    """The hash of the syntax that a function can reach.

    That is the part of its module that it refers to, and the user's modules which that imports.
    """
    (module, name), files = _module_and_function(reference, key), _source_files(reference, key)
    with blamed_on(reference, key):
        hashes = {other: syntax_hash(file) for other, file in files.items()}
        return digest(hashes | {module: reached_syntax_hash(files[module], name)})


def is_source_of(reference: str, stored_hash: str) -> bool:
    """Whether a model's source is the one that a plan stored. Release 0.1.0 hashed its text."""
    if is_in_place(reference):
        return True  # Its pickle differs from one process to the next, so nothing can be told.
    return any(stored_hash == _hash_of_files(reference, way) for way in (syntax_hash, text_hash))


def _hash_of_files(reference: str, file_hash: Callable[[Path], str], key: str = "model") -> str:
    files = _source_files(reference, key)
    with blamed_on(reference, key):
        return digest({name: file_hash(file) for name, file in files.items()})


def _source_files(reference: str, key: str) -> dict[str, Path]:
    """The files of a function's module and of the user's modules that it imports, by module."""
    module, _ = _module_and_function(reference, key)
    package, root = module.partition(".")[0], _import_root(module, reference, key)
    waiting, files = [module], {}
    while waiting:
        name = waiting.pop()
        own = root == Path.cwd() or name.partition(".")[0] == package
        # The rest of our package has a fingerprint of its own.
        own &= package != __package__ or name == module
        if own and name not in files and (file := _file_of(root, name)):
            files[name], parent = file, name.rpartition(".")[0]
            with blamed_on(reference, key):
                waiting += imported_by(file, name if file.stem == "__init__" else parent)
            waiting += [parent] if parent else []
    return files


def _import_root(module: str, reference: str, key: str) -> Path:
    """The folder that a new process would import `module` from. `sys.modules` has no say."""
    specs = (finder.find_spec(module.partition(".")[0], None) for finder in sys.meta_path)
    spec = next(filter(None, specs), None)
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    root = Path(next(iter(places))).parent if places else Path.cwd()
    if not _file_of(root, module):
        raise InputError(
            f"{key} = {reference!r}: no module {module} is installed or in the current folder; "
            "run this from the folder that has it"
        )
    return root


def _file_of(root: Path, module: str) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, (path / "__init__.py", Path(f"{path}.py"))), None)


def load_function(reference: str, key: str = "model") -> Callable[..., Any]:
    """The function that a reference names. A failure to import it is an `InputError`."""
    if is_in_place(reference):
        with blamed_on(reference):
            return function_in_use(reference)
    return _function_among(vars(_current_module(reference, key)), reference, key)


def _current_module(reference: str, key: str) -> ModuleType:
    """A function's module as its files now are, which is what a new process would train.

    Python keeps the first module of a name, though its file was edited since or is another
    project's. Then the files are imported again, and the caller's own modules are left in place.
    """
    module, _ = _module_and_function(reference, key)
    root = _import_root(module, reference, key)
    if _is_installed(root):
        with blamed_on(reference, key):
            return importlib.import_module(module)
    source = root, source_hash(reference, key)
    if module in _imported and _imported[module][0] == source:
        return _imported[module][1]
    files = _source_files(reference, key)
    loaded = {name: sys.modules[name] for name in files if _is_users_module(name)}
    outdated = any(_may_be_outdated(loaded[name], files[name]) for name in loaded)
    set_aside = {name: sys.modules.pop(name) for name in loaded} if outdated else {}
    try:
        with blamed_on(reference, key):
            _imported[module] = source, importlib.import_module(module)
    finally:
        sys.modules.update(set_aside)
    return _imported[module][1]


def _is_installed(path: Path) -> bool:
    in_packages = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(in_packages) or path.is_relative_to(sysconfig.get_path("stdlib"))


def _is_users_module(name: str) -> bool:
    """Whether a module of this name has been imported, and is neither a library's nor ours."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return bool(file and not _is_installed(Path(file)) and name.partition(".")[0] != __package__)


def _may_be_outdated(module: ModuleType, file: Path) -> bool:
    """Whether `module` came from another file, or `file` was written after this process began."""
    elsewhere = Path(module.__file__ or "").resolve() != file.resolve()
    return elsewhere or file.stat().st_mtime > psutil.Process().create_time()


def _function_among(
    members: dict[str, Any], reference: str, key: str = "model"
) -> Callable[..., Any]:
    functions: dict[str, Callable[..., Any]] = {k: v for k, v in members.items() if callable(v)}
    if (name := reference.partition(":")[2]) not in functions:
        raise InputError(f"{key} = {reference!r}: {unknown_name('function', name, functions)}")
    return functions[name]


@contextmanager
def blamed_on(reference: str, key: str = "model") -> Iterator[None]:
    """A block whose exceptions become an `InputError` that names the function and its line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        stem = reference.partition(":")[0].rpartition(".")[2]
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [
            frame
            for frame in frames
            if stem in (Path(frame.filename).stem, Path(frame.filename).parent.name)
            or IN_PLACE_PREFIX + frame.name == reference
        ]
        place = f" at {Path(theirs[-1].filename).name}, line {theirs[-1].lineno}" if theirs else ""
        text = _TERMINAL_STYLE.sub("", str(error))
        raise InputError(f"{key} = {reference!r}: {type(error).__name__}{place}: {text}") from None
