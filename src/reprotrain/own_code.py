"""A user's own model function, named `package.module:function`: its source, and loading it."""

import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reprotrain.base.documents import digest
from reprotrain.errors import InputError, unknown_name
from reprotrain.fingerprint import imported_by, syntax_hash, text_hash

_REFERENCE = re.compile(r"(\w+(?:\.\w+)*):(\w+)")
# Keras's messages have these.
_TERMINAL_STYLE = re.compile(r"\x1b\[[\d;]*m")


def is_own_model(model: str) -> bool:
    return ":" in model


def _module_and_function(reference: str) -> tuple[str, str]:
    if not (match := _REFERENCE.fullmatch(reference)) or match[1].endswith(".py"):
        raise InputError(f"model = {reference!r}: expected a form such as my_package.nets:build")
    # Last, so that a project's files cannot stand in for other modules.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    importlib.invalidate_caches()
    return match[1], match[2]


def source_hash(reference: str) -> str:
    """The hash of the syntax of a model's module and of the user's modules that it imports.

    Those are the modules of the same package, or of the current folder.
    """
    return _hash_of_files(reference, syntax_hash)


def is_source_of(reference: str, stored_hash: str) -> bool:
    """Whether a model's source is the one that a plan stored. Format version 1 hashed its text."""
    return any(stored_hash == _hash_of_files(reference, way) for way in (syntax_hash, text_hash))


def _hash_of_files(reference: str, file_hash: Callable[[Path], str]) -> str:
    module, _ = _module_and_function(reference)
    package, root = module.partition(".")[0], _import_root(module, reference)
    waiting, hashes = [module], {}
    while waiting:
        name = waiting.pop()
        own = root == Path.cwd() or name.partition(".")[0] == package
        if own and name not in hashes and (file := _file_of(root, name)):
            parent = name.rpartition(".")[0]
            with blamed_on(reference):
                hashes[name] = file_hash(file)
                waiting += imported_by(file, name if file.stem == "__init__" else parent)
            waiting += [parent] if parent else []
    return digest(hashes)


def _import_root(module: str, reference: str) -> Path:
    spec = importlib.util.find_spec(module.partition(".")[0])
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    root = Path(next(iter(places))).parent if places else Path.cwd()
    if not _file_of(root, module):
        raise InputError(
            f"model = {reference!r}: no module {module} is installed or in the current folder; "
            "run this from the folder that has it"
        )
    return root


def _file_of(root: Path, module: str) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next(filter(Path.is_file, (path / "__init__.py", Path(f"{path}.py"))), None)


def load_function(reference: str) -> Callable[..., Any]:
    module, name = _module_and_function(reference)
    _import_root(module, reference)
    with blamed_on(reference):
        members = vars(importlib.import_module(module))
    functions: dict[str, Callable[..., Any]] = {k: v for k, v in members.items() if callable(v)}
    if name not in functions:
        raise InputError(f"model = {reference!r}: {unknown_name('function', name, functions)}")
    return functions[name]


@contextmanager
def blamed_on(reference: str) -> Iterator[None]:
    """An error in the user's code is bad input, and is named with their line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        stem = reference.partition(":")[0].rpartition(".")[2]
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [
            f for f in frames if stem in (Path(f.filename).stem, Path(f.filename).parent.name)
        ]
        place = f" at {Path(theirs[-1].filename).name}, line {theirs[-1].lineno}" if theirs else ""
        text = _TERMINAL_STYLE.sub("", str(error))
        raise InputError(f"model = {reference!r}: {type(error).__name__}{place}: {text}") from None
