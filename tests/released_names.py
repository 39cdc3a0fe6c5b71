"""Lists a release's names with their arguments: run it with that release's Python."""

import ast
import importlib
import inspect
import json
from pathlib import Path

import reprotrain


def arguments(value):
    """Names in order. `=` marks a default, and `*` one that is given by keyword."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty)
        for p in parameters
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def defined(body):
    for node in body:
        targets = getattr(node, "targets", [getattr(node, "target", None)])
        names = [n.id for t in targets if t for n in ast.walk(t) if isinstance(n, ast.Name)]
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            yield from ((name, None) for name in names if name != "logger")


def names_in(file, module):
    for name, node in defined(ast.parse(file.read_text()).body):
        if name.startswith("_"):
            continue
        value = getattr(module, name)
        yield name, node and arguments(value)
        for member, method in defined(node.body if isinstance(node, ast.ClassDef) else []):
            if method and not member.startswith("_"):
                yield f"{name}.{member}", arguments(getattr(value, member))


if __name__ == "__main__":
    package, lines = Path(reprotrain.__file__).parent, []
    for file in sorted(package.rglob("*.py")):
        parts = file.relative_to(package.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        if file.stem != "__main__":
            try:
                found = dict(names_in(file, importlib.import_module(name)))
            except ImportError:  # It needs the Poplar SDK.
                found = None
            brief = found and {k: v if v is None else " ".join(v) for k, v in found.items()}
            lines.append(f"{json.dumps(name)}: {json.dumps(brief)}")
    print("{", ",\n".join(lines), "}", sep="\n")
