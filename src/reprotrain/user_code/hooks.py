"""The hooks through which an observation hears of imports and reads.

Python's audit events tell of all that goes through Python. Functions that open files in native
code raise none, so those of the usual libraries are wrapped. Both idle outside an observation.
"""

import ast
import glob
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import numpy as np
import wrapt

from reprotrain.base.errors import InputError
from reprotrain.user_code.observer import Observation, noting, present_observation

# By module, the functions whose first argument names what they read in native code.
_NATIVE_READERS = {
    "cv2": ("imread",),
    "pyarrow": ("input_stream",),
    "pyarrow.csv": ("read_csv",),
    "pyarrow.feather": ("read_table",),
    "pyarrow.parquet": ("read_table", "ParquetFile.__init__"),
    "safetensors": ("safe_open",),
    "safetensors.numpy": ("load_file",),
    "safetensors.tensorflow": ("load_file",),
    "tensorflow": (
        "data.Dataset.load",
        "data.FixedLengthRecordDataset.__init__",
        "data.TFRecordDataset.__init__",
        "data.TextLineDataset.__init__",
        "data.experimental.CsvDataset.__init__",
        "io.read_file",
        "lite.Interpreter.__init__",
        "lookup.TextFileInitializer.__init__",
        "raw_ops.ReadFile",
        "saved_model.load",
        "train.Checkpoint.read",
        "train.Checkpoint.restore",
        "train.load_checkpoint",
        "train.load_variable",
    ),
}
# Those whose second argument is a mode, so that they may write.
_NATIVE_OPENERS = {
    "h5py": ("File.__init__",),
    "pyarrow": ("memory_map",),
    "tensorflow": ("io.gfile.GFile.__init__",),
}
# Those whose first argument is a folder to list, or a glob pattern.
_NATIVE_LISTINGS = {"tensorflow": ("io.gfile.listdir",)}
_NATIVE_GLOBS = {"tensorflow": ("io.gfile.glob", "io.matching_files")}
# A reader that is given a dataset cannot see its names, so they are noted as they enter one.
_SLICERS = {"tensorflow": ("data.Dataset.from_tensor_slices",)}
_DATASET_GLOBS = {"tensorflow": ("data.Dataset.list_files",)}
# The keywords under which these take it. `name` is last, since TensorFlow's is an operation's.
_SOURCE_KEYWORDS = (
    *("ckpt_dir_or_file", "export_dir", "file_pattern", "filename", "filenames", "input_file"),
    *("model_path", "path", "pattern", "save_path", "source", "tensors", "name"),
)
# The functions that ask whether a file is there.
_EXISTENCE_TESTS = {
    "os.path": ("exists", "isfile", "isdir"),
    "pathlib": ("Path.exists", "Path.is_file", "Path.is_dir"),
    "tensorflow": ("io.gfile.exists", "io.gfile.isdir"),
}
# Code that uses only these libraries cannot read a file unseen.
SEEN_LIBRARIES = frozenset(
    {"PIL", "h5py", "keras", "numpy", "pydantic", "reprotrain", "safetensors", "tensorflow", "yaml"}
    | sys.stdlib_module_names - {"concurrent", "ctypes", "multiprocessing", "threading"}
)
# These say where and as whom a run goes on, and not what it computes. Secrets are never hashed.
_OF_THE_MACHINE = re.compile(
    r"(CUDA|DVC|KERAS|OMP|REPROTRAIN|SLURM|TF|XDG|XLA)_.*|HOME|HOSTNAME|PWD|TMPDIR|USER"
    r"|.*(_KEY|PASSWORD|SECRET|TOKEN)"
)
_SHELL_WORD = re.compile(r"""[^\s'"<>|;&=]+""")
_IMPORTERS = {"importlib._bootstrap", "importlib._bootstrap_external", "zipimport"}


@cache
def install_hooks() -> None:
    """Begin to listen, for the rest of the process: Python cannot remove an audit hook."""
    sys.addaudithook(_hear)
    wrapt.wrap_function_wrapper(type(os.environ), "__getitem__", _looking_up)
    tables: dict[Callable[..., Any], Mapping[str, tuple[str, ...]]] = {
        partial(_reading, has_mode=False): _NATIVE_READERS,
        partial(_reading, has_mode=True): _NATIVE_OPENERS,
        partial(_listing, note=_note_listing): _NATIVE_LISTINGS,
        partial(_listing, note=Observation.listed): _NATIVE_GLOBS,
        partial(_listing, note=_note_matches): _DATASET_GLOBS,
        _slicing: _SLICERS,
        _looking_for: _EXISTENCE_TESTS,
    }
    for wrapper, table in tables.items():
        for module, names in table.items():
            wrapt.register_post_import_hook(partial(_wrap, names, wrapper), module)


def _wrap(names: tuple[str, ...], wrapper: Callable[..., Any], module: ModuleType) -> None:
    for name in names:
        wrapt.wrap_function_wrapper(module, name, wrapper)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if (note := _NOTES.get(event)) and present_observation():
        # The caller gave a descriptor, or a path that its own call is about to refuse.
        with suppress(OSError, TypeError, ValueError):
            module = next((frame.f_globals.get("__name__") for frame in _callers()), None)
            if module in _IMPORTERS and event != "exec" and not _is_data(arguments[0], event):
                return
            # A glob lists folders to find its matches, and has an event of its own.
            if event == "os.scandir" and module in ("glob", "pathlib"):
                return
            with noting(direct=event in _LISTINGS, is_import=event == "exec") as observation:
                if observation:
                    note(observation, *arguments)


def _callers() -> Iterator[FrameType]:
    """The calls that have led to this module, from the nearest on."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is not globals():
            yield frame


def _is_data(path: Any, event: str) -> bool:
    return event == "open" and not os.fsdecode(path).endswith((".py", ".pyc"))


def _note_module(observation: Observation, code: Any) -> None:
    if getattr(code, "co_name", "") == "<module>" and code.co_filename.endswith(".py"):
        observation.imported(code.co_filename)


def _note_open(observation: Observation, path: Any, mode: str | None, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        observation.wrote(os.fsdecode(path))
    elif _is_python(Path(os.fsdecode(path))):  # As for `runpy` or `exec`.
        observation.imported(os.fsdecode(path))
    else:
        observation.read(os.fsdecode(path), writable=bool(flags & os.O_RDWR))


def _is_python(file: Path) -> bool:
    with suppress(OSError, SyntaxError):
        return file.suffix == ".py" and bool(ast.parse(file.read_bytes()))
    return False


def _note_listing(observation: Observation, folder: Any, pattern: str = "*") -> None:
    observation.listed(str(Path(glob.escape(os.fsdecode(folder or ".")), pattern)))


def _note_matches(observation: Observation, pattern: str) -> None:
    observation.listed(pattern)
    for file in glob.glob(pattern):  # noqa: PTH207
        observation.read(file)


def _note_any_files(observation: Observation, *words: Any) -> None:
    # One of a command's words may be a whole line for the shell.
    for word in (w for line in map(os.fsdecode, words) for w in {line, *_SHELL_WORD.findall(line)}):
        if os.path.isfile(word):  # noqa: PTH113 (Path refuses a long word)
            observation.read(word, writable=True)


_LISTINGS: dict[str, Callable[..., None]] = {
    "os.listdir": _note_listing,
    "os.scandir": _note_listing,
    "glob.glob/2": lambda seen, pattern, recursive, root, *_: _note_listing(
        seen, root, os.fsdecode(pattern)
    ),
    "pathlib.Path.glob": _note_listing,
    "pathlib.Path.rglob": lambda seen, folder, pattern: _note_listing(
        seen, folder, f"**/{pattern}"
    ),
}
_NOTES: dict[str, Callable[..., None]] = _LISTINGS | {
    "exec": _note_module,
    "open": _note_open,
    "os.putenv": lambda seen, name, value: seen.wrote(f"${os.fsdecode(name)}"),
    "os.rename": lambda seen, source, target, *_: seen.wrote(os.fsdecode(target)),
    "sqlite3.connect": _note_any_files,
    "ctypes.dlopen": _note_any_files,
    "os.system": _note_any_files,
    "subprocess.Popen": lambda seen, program, words, *_: _note_any_files(seen, *words),
}


def _looking_for(function: Any, instance: Any, positional: Any, named: Any) -> Any:
    if present_observation():
        with noting(direct=True) as observation, suppress(TypeError, ValueError):
            if observation and _is_asked_for():
                path = next(iter([*filter(None, [instance]), *positional, *named.values()]))
                observation.listed(glob.escape(os.fsdecode(path)))
    return function(*positional, **named)


def _looking_up(function: Any, instance: Any, positional: Any, named: Any) -> Any:
    if present_observation() and isinstance(name := positional[0], str):
        with noting(direct=True) as observation:
            if observation and not _OF_THE_MACHINE.fullmatch(name) and _is_asked_for():
                observation.read_variable(name)
    return function(*positional, **named)


def _is_asked_for() -> bool:
    """Whether the user's code asks, and not Python's library for its own ends."""
    lookups = ("get", "getenv", "setdefault", "copy", "expandvars", "__contains__", "__iter__")
    frame = next(each for each in _callers() if each.f_code.co_name not in lookups)
    return frame.f_globals.get("__name__", "").partition(".")[0] not in sys.stdlib_module_names


def _reading(function: Any, instance: Any, positional: Any, named: Any, has_mode: bool) -> Any:
    with noting() as observation:
        if observation:
            second = positional[1] if positional[1:] else "r"
            mode = named.get("mode", second) if has_mode else "r"
            for name in _names_in(_source(positional, named)):
                _note_native(observation, name, mode if isinstance(mode, str) else "r")
    return function(*positional, **named)


def _listing(
    function: Any, instance: Any, positional: Any, named: Any, note: Callable[..., None]
) -> Any:
    with noting(direct=True) as observation:
        if observation:
            for name in _names_in(_source(positional, named)):
                note(observation, name)
    return function(*positional, **named)


def _slicing(function: Any, instance: Any, positional: Any, named: Any) -> Any:
    with noting(direct=True) as observation:
        # In a graph, its texts need not be names, and so must not be refused as unknown ones.
        if observation and sys.modules["tensorflow"].executing_eagerly():
            for name in filter(os.path.isfile, _names_in(_source(positional, named))):
                observation.read(name)
    return function(*positional, **named)


def _source(positional: Any, named: Any) -> Any:
    return next(iter([*positional, *(named[k] for k in _SOURCE_KEYWORDS if k in named)]), None)


def _note_native(observation: Observation, name: str, mode: str) -> None:
    if mode in ("w", "wb", "w-", "x"):
        observation.wrote(name)
        return
    path = Path(name)
    # A SavedModel is a folder, and a checkpoint's name is the start of its files' names.
    files = path.rglob("*") if path.is_dir() else path.parent.glob(f"{glob.escape(path.name)}.*")
    for file in [path] if path.is_file() else sorted(files):
        observation.read(str(file), writable=mode in ("a", "r+"))


def _names_in(source: Any) -> Iterator[str]:
    """The paths in an argument, which may be a list, an array or one of TensorFlow's tensors."""
    if isinstance(source, str | bytes | os.PathLike):
        yield os.fsdecode(source)
    elif isinstance(source, list | tuple):
        for item in source:
            yield from _names_in(item)
    elif isinstance(source, np.ndarray) and source.dtype.kind in "OSU":
        yield from _names_in(source.ravel().tolist())
    elif tf := sys.modules.get("tensorflow"):
        if tf.is_symbolic_tensor(source):
            yield from _names_in_graph(tf, source)
        elif isinstance(source, tf.Tensor | tf.Variable):
            yield from _names_in(source.numpy())


def _names_in_graph(tf: Any, name: Any) -> list[str]:
    """Every file or folder that a name which a graph computes may stand for."""
    waiting, operations = [name.op], set()
    while waiting:
        if (operation := waiting.pop()) not in operations:
            operations.add(operation)
            waiting += [tensor.op for tensor in operation.inputs]
    constants = [op.outputs[0] for op in operations if op.type == "Const"]
    arrays = [tf.get_static_value(each) for each in constants if each.dtype == tf.string]
    texts = [os.fsdecode(text) for array in arrays for text in np.ravel(array)]
    # The start of a name that is joined together says at least which folder it is in.
    found = [text if Path(text).is_file() else text.rpartition("/")[0] or text for text in texts]
    if names := [text for text in found if text.strip("./") and Path(text).exists()]:
        return names
    if any(op.type != "Const" for op in operations):
        raise InputError(
            "a file is read under a name that only TensorFlow's graph knows, so a change to it "
            "could not be noticed; keep such files in a folder, and begin the name with that"
        )
    return texts
