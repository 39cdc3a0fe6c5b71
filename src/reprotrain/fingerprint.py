"""A hash of just the code that some modules use, so that other edits make nothing stale."""

import ast
import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import grimp

from reprotrain.documents import digest

_PACKAGE = Path(__file__).parent


@cache
def _import_graph() -> grimp.ImportGraph:
    return grimp.build_graph(_PACKAGE.name, cache_dir=None)


def used_files(modules: Iterable[str]) -> list[Path]:
    """The modules' source, with that of all they import and any templates of theirs."""
    graph = _import_graph()
    waiting, used = set(modules) & graph.modules, set()
    while waiting:
        used.add(module := waiting.pop())
        parent = {module.rpartition(".")[0]} & graph.modules
        waiting |= (graph.find_modules_directly_imported_by(module) | parent) - used
    files = []
    for module in used:
        path = _PACKAGE.joinpath(*module.split(".")[1:])
        if path.is_dir():
            files += [path / "__init__.py", *path.glob("templates/[!.]*")]
        else:
            files.append(path.with_suffix(".py"))
    return sorted(files)


def code_fingerprint(modules: Iterable[str]) -> str:
    hashes = {}
    for path in used_files(modules):
        hashes[path.relative_to(_PACKAGE).as_posix()] = text_hash(path)
    return digest(hashes)


def script_fingerprint(script: Path) -> str:
    return digest([text_hash(script), code_fingerprint(imported_by(script))])


def text_hash(path: Path) -> str:
    # Git may check the same code out with other line ends.
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def imported_by(script: Path, package: str = "") -> set[str]:
    """Names that a script, or a module of `package`, imports. Some of them are modules."""
    names: set[str] = set()
    for node in ast.walk(ast.parse(script.read_bytes(), script.name)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names.update([module, *(f"{module}.{alias.name}" for alias in node.names)])
    return names
