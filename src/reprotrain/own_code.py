"""A user's own model function, named `package.module:function`: its source, and loading it.

A function that is defined in place, in a script, a notebook or another function, has no module to
be loaded from. It is named `__main__:function`, and reaches the processes that train it as a pickle
in a temporary file. That pickle is never stored, so reading a run never runs code.
"""

import hashlib
import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import cloudpickle

from reprotrain.base.documents import digest
from reprotrain.base.internals import unpickle_with_new_classes
from reprotrain.errors import InputError, unknown_name
from reprotrain.fingerprint import imported_by, syntax_hash, text_hash

_REFERENCE = re.compile(r"(\w+(?:\.\w+)*):(\w+)")
# Keras's messages have these.
_TERMINAL_STYLE = re.compile(r"\x1b\[[\d;]*m")
_IN_PLACE = "__main__:"
_PICKLE_VARIABLE = "REPROTRAIN_MODEL_PICKLE"
# The functions defined in place that this process has been given, pickled, by their hash.
_pickles: dict[str, bytes] = {}


def is_own_model(model: str) -> bool:
    """Whether the option `model` names a user's function, and not a built-in family."""
    return ":" in model


def is_in_place(model: str) -> bool:
    """Whether the option `model` names a function that was defined in a script or notebook."""
    return model.startswith(_IN_PLACE)


def reference_to(function: Callable[..., Any] | str) -> tuple[str, str | None]:
    """The value of `model` that names a function and, if it was defined in place, its hash.

    Such a function is kept as it is now, with the values of the variables that it reads, for
    `using_function`. It may also be given by its name, as `__main__:function`.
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
    with blamed_on(reference := _IN_PLACE + name):
        pickled = cloudpickle.dumps(function)
    _pickles[function_hash := hashlib.sha256(pickled).hexdigest()] = pickled
    return reference, function_hash


@contextmanager
def using_function(function_hash: str | None) -> Iterator[None]:
    """A block in which `__main__:NAME` means the function that `reference_to` gave this hash.

    That holds for processes that are started in the block too. Any other hash changes nothing.
    """
    if function_hash not in _pickles:
        yield
        return
    outer = os.environ.get(_PICKLE_VARIABLE, "")
    with NamedTemporaryFile(prefix="reprotrain-") as file:
        file.write(_pickles[function_hash])
        file.flush()
        os.environ[_PICKLE_VARIABLE] = file.name
        try:
            yield
        finally:
            os.environ[_PICKLE_VARIABLE] = outer


def _pickle_in_use(reference: str) -> bytes:
    if not (path := os.environ.get(_PICKLE_VARIABLE)):
        raise InputError(
            f"model = {reference!r} is a function of a script or notebook, which no file keeps. "
            "From Python, pass it as `model` to train or load_run; otherwise move it into a module"
        )
    return Path(path).read_bytes()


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

    Those are the modules of the same package, or of the current folder. A function that was defined
    in place has the hash of its pickle.
    """
    if is_in_place(reference):
        return hashlib.sha256(_pickle_in_use(reference)).hexdigest()
    return _hash_of_files(reference, syntax_hash)


def is_source_of(reference: str, stored_hash: str) -> bool:
    """Whether a model's source is the one that a plan stored. Release 0.1.0 hashed its text."""
    if is_in_place(reference):
        return True  # Its pickle differs from one process to the next, so nothing can be told.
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
    """The function that a value of `model` names. A failure to import it is an `InputError`."""
    if is_in_place(reference):
        with blamed_on(reference):
            function: Callable[..., Any] = unpickle_with_new_classes(_pickle_in_use(reference))
        return function
    module, _ = _module_and_function(reference)
    _import_root(module, reference)
    with blamed_on(reference):
        members = vars(importlib.import_module(module))
    return _function_among(members, reference)


def _function_among(members: dict[str, Any], reference: str) -> Callable[..., Any]:
    functions: dict[str, Callable[..., Any]] = {k: v for k, v in members.items() if callable(v)}
    if (name := reference.partition(":")[2]) not in functions:
        raise InputError(f"model = {reference!r}: {unknown_name('function', name, functions)}")
    return functions[name]


@contextmanager
def blamed_on(reference: str) -> Iterator[None]:
    """A block whose exceptions become an `InputError` that names the model and the user's line."""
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
            or _IN_PLACE + frame.name == reference
        ]
        place = f" at {Path(theirs[-1].filename).name}, line {theirs[-1].lineno}" if theirs else ""
        text = _TERMINAL_STYLE.sub("", str(error))
        raise InputError(f"model = {reference!r}: {type(error).__name__}{place}: {text}") from None
