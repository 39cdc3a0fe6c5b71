"""Reading the YAML that users write.

Scalars stay text until a schema says what they are, so `16.32`, `1e-4` and `no` mean what their
author meant. Merge keys are applied here, because PyYAML's releases disagree about them.
"""

from collections.abc import Iterable
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from reprotrain.base.errors import InputError, quoted
from reprotrain.base.text import decode_text

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 200_000
MAX_LIST_ITEMS = 10_000


def read_mapping(path: Path) -> dict[str, Any]:
    """The file's top-level mapping, as dicts, lists, strings and None."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    mapping = parse_yaml(content, path)
    if not isinstance(mapping, dict | None):
        raise InputError(f"{path}: expected names with their settings at the top level")
    return mapping or {}


def parse_yaml(content: bytes, path: Path | str) -> Any:
    """YAML as dicts, lists, strings and None. `path` names where it is from in errors."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    return deepcopy(_parsed(decode_text(content, str(path)), path))


@lru_cache(maxsize=128)  # Recipes and claims are read for each experiment, and PyYAML is slow.
def _parsed(text: str, path: Path | str) -> Any:
    try:
        root = _Composer(path, text).get_single_node()
    except RecursionError:
        raise InputError(f"{path} nests deeper than the limit of {MAX_DEPTH} levels") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not text (character {error.position})") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    return _PlainDataBuilder(path).build(root, depth=0) if root else None


def as_in_yaml(value: Any) -> Any:
    """A value of Python's as it is read back from a file, where every scalar is text."""
    if isinstance(value, dict):
        return {str(key): as_in_yaml(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(as_in_yaml, value)]
    return value if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def yaml_files(folder: Path) -> list[Path]:
    """The YAML files in `folder` and below it, sorted, without hidden ones."""
    return sorted(
        path for path in folder.rglob("[!.]*") if path.suffix.lower() in (".yml", ".yaml")
    )


def named_entries(paths: Iterable[Path]) -> dict[str, tuple[Path, Any]]:
    """The top-level entries of several files, each with the file that it came from."""
    entries: dict[str, tuple[Path, Any]] = {}
    for path in paths:
        for name, entry in read_mapping(path).items():
            if name in entries:
                raise InputError(f"{quoted(name)} is defined in both {entries[name][0]} and {path}")
            entries[name] = path, entry
    return entries


class _Composer(yaml.SafeLoader):
    """PyYAML's parser, which is slow, stopped as soon as a list is too long."""

    def __init__(self, path: Path | str, text: str) -> None:
        super().__init__(text)
        self._path = path
        self._key = ""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """`index` is an item's position in a list, or the key of a mapping's value."""
        if parent and index == MAX_LIST_ITEMS:
            raise InputError(
                f"{self._path}, line {parent.start_mark.line + 1}: the list {quoted(self._key)} "
                f"is longer than the limit of {MAX_LIST_ITEMS:,} items"
            )
        outer_key = self._key
        if isinstance(index, yaml.ScalarNode):
            self._key = index.value
        node = super().compose_node(parent, index)
        self._key = outer_key
        return node


class _PlainDataBuilder:
    """Turns PyYAML's nodes into dicts, lists and strings, within the limits on size and depth."""

    def __init__(self, path: Path | str) -> None:
        self._path = path
        self._values = 0

    def _error(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self._path}, line {node.start_mark.line + 1}: {problem}")

    def build(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise self._error(node, f"aliases expand past the limit of {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise self._error(node, f"the value nests deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value_node in node.value:
            value = self.build(value_node, depth)
            if key.tag.endswith(":merge"):
                # A later `<<:` beats an earlier one, but within one list the first item wins.
                for source in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self._error(key, "`<<:` needs keys and values to merge")
                    merged |= source
            elif not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be plain text")
            elif key.value in own:
                raise self._error(key, f"{quoted(key.value)} is given twice")
            else:
                own[key.value] = value
        return merged | own
