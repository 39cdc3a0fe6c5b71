"""A hash of just the part of our code that a stage uses, so other edits do not make it stale."""

import ast
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import grimp

from reprotrain.base.documents import digest, text_hash
from reprotrain.user_code.locating import OUR_PACKAGE, module_file
from reprotrain.user_code.syntax import imported_by, syntax_hash

# `run_stage` imports one of this package's modules by the name of the script that calls it.
_STAGES = "reprotrain.project.stages"
_PROJECT = "reprotrain.project"
# The end of the name of each module that defines a trainer.
_TRAINER_SUFFIX = "_trainer"
_NUMERICAL_LIBRARIES = {"tensorflow", "keras", "numpy", "scikit-learn"}


@cache
def _import_graph() -> grimp.ImportGraph:
    return grimp.build_graph(OUR_PACKAGE.name, cache_dir=None, exclude_type_checking_imports=True)


def used_files(modules: Iterable[str]) -> list[Path]:
    """The modules' source, with that of all they import and any templates or tables of theirs.

    What a trainer's public method imports counts only if the project's code among them names it.
    """
    modules = set(modules) & _import_graph().modules
    callers = (module for module in _used(modules, set()) if module.startswith(_PROJECT))
    nodes = (node for module in callers for node in ast.walk(_tree(module)))
    files = []
    for module in _used(modules, {node.attr for node in nodes if isinstance(node, ast.Attribute)}):
        if (path := module_file(OUR_PACKAGE.parent, module)).name == "__init__.py":
            files += [path, *path.parent.glob("templates/[!.]*")]
        else:
            files += [path, *path.parent.glob(f"{path.stem}.json")]
    return sorted(files)


def _used(modules: set[str], called: set[str]) -> set[str]:
    waiting, used = set(modules), set()
    while waiting:
        used.add(module := waiting.pop())
        parent = {module.rpartition(".")[0]} & _import_graph().modules
        waiting |= (_imports(module, called) | parent) - used
    return used


def _imports(module: str, called: set[str]) -> set[str]:
    """What a module imports, less what only a trainer's methods do that are not `called`."""
    graph = _import_graph()
    imported = graph.find_modules_directly_imported_by(module)
    if not module.endswith(_TRAINER_SUFFIX):
        return imported
    classes = (node for node in _tree(module).body if isinstance(node, ast.ClassDef))
    methods = (node for each in classes for node in each.body if isinstance(node, ast.FunctionDef))
    idle = (node for node in methods if node.name not in called and node.name[0] != "_")
    lines = {line for node in idle for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    places = {name: graph.get_import_details(importer=module, imported=name) for name in imported}
    return {name for name in imported if {p["line_number"] for p in places[name]} - lines}


@cache
def _tree(module: str) -> ast.Module:
    return ast.parse(module_file(OUR_PACKAGE.parent, module).read_bytes())


def code_fingerprint(modules: Iterable[str]) -> str:
    """The hash of the modules' code and, if they run a model, the numerical libraries' versions."""
    hashes = {}
    for path in used_files(modules):
        name = path.relative_to(OUR_PACKAGE).as_posix()
        hashes[name] = syntax_hash(path) if path.suffix == ".py" else text_hash(path)
    if any(name.startswith("engine/") for name in hashes):
        for library in _NUMERICAL_LIBRARIES:
            with suppress(metadata.PackageNotFoundError):
                hashes[library] = metadata.version(library)
    return digest(hashes)


def script_modules(script: Path) -> set[str]:
    """The names that a stage's script imports, with the stage's module if it calls `run_stage`."""
    names = imported_by(script)
    return names | {f"{_STAGES}.{script.stem}"} if f"{_STAGES}.run_stage" in names else names


def script_fingerprint(script: Path) -> str:
    """The hash of a stage's script and of all our code that it uses."""
    return digest([syntax_hash(script), code_fingerprint(script_modules(script))])
