"""The rules that keep the package readable: small folders, distinct names and docstrings."""

import ast
from collections import Counter, defaultdict

from tests.processes import ROOT

PACKAGE = ROOT / "src/reprotrain"
MODULES = {path: ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}
# Each of these means the same in every folder that has one.
SHARED_MODULE_NAMES = {"__init__", "__main__", "registry", "backend", "executor", "group"}


def public(body):
    kinds = ast.FunctionDef | ast.ClassDef
    return [node for node in body if isinstance(node, kinds) and not node.name.startswith("_")]


CLASSES = [n for tree in MODULES.values() for n in public(tree.body) if isinstance(n, ast.ClassDef)]


def test_no_folder_has_more_than_15_modules():
    counts = Counter(path.parent for path in MODULES if not path.stem.startswith("_"))
    assert {folder: count for folder, count in counts.items() if count > 15} == {}


def test_no_two_modules_or_classes_share_a_name():
    places = defaultdict(list)
    for path in MODULES:
        # A stage's module has the name of its stage in dvc.yaml.
        if path.stem not in SHARED_MODULE_NAMES and path.parent.name != "stages":
            places[path.stem].append(path)
    assert [paths for paths in places.values() if len(paths) > 1] == []
    assert [name for name, count in Counter(c.name for c in CLASSES).items() if count > 1] == []


def test_every_public_definition_has_a_docstring():
    # A method may rely on the docstring of the protocol or base method that it implements.
    described = {m.name for cls in CLASSES for m in public(cls.body) if ast.get_docstring(m)}
    bare = [str(path) for path, tree in MODULES.items() if not ast.get_docstring(tree)]
    for path, tree in MODULES.items():
        for node in public(tree.body):
            methods = public(node.body) if isinstance(node, ast.ClassDef) else []
            for each in (node, *(method for method in methods if method.name not in described)):
                if not ast.get_docstring(each):
                    bare.append(f"{path.relative_to(PACKAGE)}: {each.name}")
    assert bare == []
