"""The files that a command names by absolute paths. Those that it leaves unchanged are inputs."""

import glob
import os
import re
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from reprotrain.base.project_root import project_root
from reprotrain.runs.folder import RunFolder
from reprotrain.trainers.command.command_lines import filled_text, filled_words, split_line
from reprotrain.trainers.command.command_recipe import USER_VARIABLE, CommandRecipe
from reprotrain.trainers.command.trees.source_trees import MAX_SOURCE_BYTES, file_states
from reprotrain.user_code.observer import content_hash, listing_hash
from reprotrain.user_code.used import UsedCode

MAX_WATCHED_FILES = 10_000
_States = dict[str, tuple[int, int, int]]


class OutsideFiles:
    """What a seed's arguments and variables name outside its copy, as it was before the attempt."""

    def __init__(self, recipe: CommandRecipe, seed: int) -> None:
        self._before = {path: _states(path) for path in _named_paths(recipe, seed)}

    def inputs(self) -> UsedCode | None:
        """The hashes of each file and folder that is still as it was, if there is any."""
        same = {p: states for p, states in self._before.items() if states and states == _states(p)}
        patterns = (f"{glob.escape(str(path))}/**" for path in same if path.is_dir())
        files = {name: content_hash(name) for states in same.values() for name in sorted(states)}
        listings = {pattern: listing_hash(pattern) for pattern in patterns}
        return UsedCode(functions={}, code={}, files=files, listings=listings) if same else None


def input_change(run: RunFolder) -> str | None:
    """Which of a run's outside inputs has changed since, as a clause; None if none has."""
    return used.change() if (used := run.record().user_code) else None


def _named_paths(recipe: CommandRecipe, seed: int) -> list[Path]:
    values = recipe.values(seed, "{data}", "{out}")
    words = [word for line in recipe.command for word in filled_words(split_line(line), values)]
    words += (filled_text(t, values) for t in recipe.env.values() if not USER_VARIABLE.search(t))
    words += [word.partition("=")[2] for word in words]
    # These change all the time, and so does any folder above them.
    busy = [project_root(), Path(tempfile.gettempdir())]
    words += [item for word in words for item in word.split(",")]
    paths = {Path(word) for word in words if re.match("/(?!dev/|proc/|sys/)", word)}
    return sorted(path for path in paths if not any(at.is_relative_to(path) for at in busy))


def _states(path: Path) -> _States:
    """The states of the files at or below a path. There are none if it is past the limits."""
    with suppress(OSError, ValueError):
        below = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
        files = [path] if path.is_file() else [*islice(below, MAX_WATCHED_FILES + 1)]
        states = file_states(
            {str(f): f.resolve() for f in files if f.is_file() and f.suffix != ".pyc"}
        )
        size = sum(size for _, size, _ in states.values())
        return states if len(files) <= MAX_WATCHED_FILES and size <= MAX_SOURCE_BYTES else {}
    return {}
