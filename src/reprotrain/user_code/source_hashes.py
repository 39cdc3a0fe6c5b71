"""The hash of a user's function, as today's plans and those of earlier releases have it."""

import ast
from collections.abc import Callable
from pathlib import Path

from reprotrain.base.documents import digest, text_hash
from reprotrain.user_code.locating import blamed_on, is_ours, module_and_function, source_files
from reprotrain.user_code.pickled import hash_in_use, is_in_place
from reprotrain.user_code.syntax import syntax_hash, tree_hash
from reprotrain.user_code.used import NamedCode


def source_hash(reference: str, key: str = "model") -> str:
    """The hash of the syntax that a function can reach, in its module and the user's others.

    A function that was defined in place has the hash of its pickle, and one of ours that of its
    whole module.
    """
    if is_in_place(reference):
        return hash_in_use(reference)
    if is_ours(reference):
        return hash_of_files(reference, syntax_hash, key)
    return digest(NamedCode({reference: key}).hashes())


def first_source_hash(reference: str, key: str = "model") -> str:
    """What plans of format version 1 have in place of `source_hash`.

    The two are equal unless the files have code that the function cannot reach.
    """
    if key == "model":
        return hash_of_files(reference, syntax_hash)
    (module, name), files = module_and_function(reference, key), source_files(reference, key)
    with blamed_on(reference, key):
        hashes = {other: syntax_hash(file) for other, file in files.items()}
        return digest(hashes | {module: _first_reach_hash(files[module], name)})


def _first_reach_hash(path: Path, name: str) -> str:
    tree = ast.parse(path.read_bytes(), path.name)

    def is_reached(node: ast.stmt) -> bool:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.decorator_list:
            return node.name in names
        return True

    names, count = {name}, 0
    while count < len(names):
        count, body = len(names), list(filter(is_reached, tree.body))
        names.update(n.id for node in body for n in ast.walk(node) if isinstance(n, ast.Name))
    return tree_hash(ast.Module(body, []))


def is_source_of(reference: str, stored_hash: str) -> bool:
    """Whether a model's source is the one that a plan of any release stored.

    The pickle of a function that was defined in place differs between processes, and tells nothing.
    """
    if is_in_place(reference) or stored_hash == source_hash(reference):
        return True
    return any(stored_hash == hash_of_files(reference, way) for way in (syntax_hash, text_hash))


def hash_of_files(reference: str, file_hash: Callable[[Path], str], key: str = "model") -> str:
    """The hash of a function's module and of the user's others that it imports, each whole."""
    files = source_files(reference, key)
    with blamed_on(reference, key):
        return digest({name: file_hash(file) for name, file in files.items()})
