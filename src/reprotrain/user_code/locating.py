"""Finding the files of a function that is named `package.module:function`, without running them.

Errors name the option that gave the function, its `key`.
"""

import importlib
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from reprotrain.base.errors import InputError
from reprotrain.base.project_root import project_root, stated_root
from reprotrain.user_code.pickled import IN_PLACE_PREFIX
from reprotrain.user_code.syntax import imported_by

OUR_PACKAGE = Path(__file__).parent.parent
_REFERENCE = re.compile(r"(\w+(?:\.\w+)*):(\w+)")
# Keras's messages have these.
_TERMINAL_STYLE = re.compile(r"\x1b\[[\d;]*m")


class _RootFinder:
    """Lets `import` find the modules in the calling thread's project, with no entry in sys.path.

    They never stand in for a library. They do for another folder's, if the root was stated.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None or not (own := PathFinder.find_spec(name, [str(project_root())])):
            return None
        if not (usual := PathFinder.find_spec(name)):
            return own
        if not usual.origin:
            # Some libraries leave a bare folder such as `tools` behind, which must not hide these.
            if not own.origin:
                places = (own.submodule_search_locations, usual.submodule_search_locations)
                own.submodule_search_locations = [place for each in places for place in each or ()]
            return own
        file, root = Path(usual.origin), stated_root()
        is_foreign = root and not (is_ours(name) or is_installed(file) or file.is_relative_to(root))
        return own if own.origin and is_foreign else None


@cache
def install_finder() -> None:
    """From now on, let the modules in a project's root be imported."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _RootFinder())


def is_ours(reference: str) -> bool:
    """Whether a module, or a function in one, comes with reprotrain."""
    return re.split("[.:]", reference)[0] == OUR_PACKAGE.name


@cache
def is_installed(path: Path) -> bool:
    """Whether a file or folder belongs to Python or to an installed library."""
    in_packages = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(in_packages) or path.is_relative_to(sysconfig.get_path("stdlib"))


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


def module_and_function(reference: str, key: str) -> tuple[str, str]:
    """The two parts of a reference."""
    if not (match := _REFERENCE.fullmatch(reference)) or match[1].endswith(".py"):
        raise InputError(f"{key} = {reference!r}: expected a form such as my_package.nets:build")
    return match[1], match[2]


def source_files(reference: str, key: str) -> dict[str, Path]:
    """The files of a function's module and of the user's modules that it imports, by module.

    Those are the modules of the same package, or of the project's root.
    """
    module, _ = module_and_function(reference, key)
    package, root = module.partition(".")[0], import_root(module, reference, key)
    waiting, files = [module], {}
    while waiting:
        name = waiting.pop()
        own = root == project_root() or name.partition(".")[0] == package
        # The rest of our package has a fingerprint of its own.
        own &= not is_ours(module) or name == module
        if own and name not in files and (file := module_file(root, name)).is_file():
            files[name], parent = file, name.rpartition(".")[0]
            with blamed_on(reference, key):
                waiting += imported_by(file, name if file.stem == "__init__" else parent)
            waiting += [parent] if parent else []
    return files


def import_root(module: str, reference: str, key: str) -> Path:
    """The folder that a new process would import `module` from. `sys.modules` has no say."""
    install_finder()
    importlib.invalidate_caches()
    specs = (finder.find_spec(module.partition(".")[0], None) for finder in sys.meta_path)
    spec = next(filter(None, specs), None)
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    root = Path(next(iter(places))).parent if places else project_root()
    if not module_file(root, module).is_file():
        raise InputError(
            f"{key} = {reference!r}: no module {module} is installed or in the current folder; "
            "run this from the folder that has it"
        )
    return root


def module_file(root: Path, module: str) -> Path:
    """Where a module's source is, or would be, under `root`. A folder alone is no package."""
    path = root.joinpath(*module.split("."))
    return init if (init := path / "__init__.py").is_file() else Path(f"{path}.py")
