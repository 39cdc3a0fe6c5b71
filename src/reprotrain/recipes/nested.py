"""Paths such as `model_arguments.width`, which name one value inside an option's mapping."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from reprotrain.base.errors import InputError, quoted, unknown_name

# The point of `2.5 epochs` or `AP@0.5` belongs to its key.
_SEPARATOR = re.compile(r"(?<!\d)\.|\.(?!\d)")


def path_parts(name: str) -> list[str]:
    """The option that a name begins with, and then each key below that."""
    return _SEPARATOR.split(name)


def option_of(name: str) -> str:
    """The option that a name or a path is about."""
    return path_parts(name)[0]


def is_path(name: str) -> bool:
    """Whether a name reaches into an option."""
    return option_of(name) != name


def value_at(settings: Mapping[str, Any], name: str, default: Any = None) -> Any:
    """The value that a name or a path has in plain settings."""
    found: Any = settings
    for key in [name] if name in settings else path_parts(name):
        if not (isinstance(found, Mapping) and key in found):
            return default
        found = found[key]
    return found


def with_value(whole: Any, path: Sequence[str], value: Any) -> dict[str, Any]:
    """A copy of an option's mapping, `whole`, with `value` at a path that begins with the option.

    Only the path's last key may be new.
    """
    copy = inner = _as_mapping({} if whole is None else whole, path, 1)
    for depth, key in enumerate(path[1:-1], 2):
        if key not in inner:
            raise InputError(f"{'.'.join(path)}: {unknown_name('key', key, inner)}")
        inner[key] = _as_mapping(inner[key], path, depth)
        inner = inner[key]
    inner[path[-1]] = value
    return copy


def _as_mapping(value: Any, path: Sequence[str], depth: int) -> dict[str, Any]:
    if not all(path):
        raise InputError(f"{'.'.join(path)}: expected a key after each dot")
    if not isinstance(value, dict):
        held = f"{'.'.join(path[:depth])} is {quoted(value)}"
        raise InputError(f"{'.'.join(path)}: {held}, which has no keys")
    return dict(value)
