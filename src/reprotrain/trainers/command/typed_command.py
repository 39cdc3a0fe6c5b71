"""The recipe for a command that was typed in a shell, among the files of the current folder."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from reprotrain.base.errors import InputError
from reprotrain.base.project_root import project_root
from reprotrain.base.project_template import is_project
from reprotrain.trainers.command.command_lines import joined_words, split_line
from reprotrain.trainers.command.execution import PYTHONS
from reprotrain.trainers.command.trees import source_trees as trees
from reprotrain.trainers.command.trees.script_files import SCRIPT_SUFFIXES, named_files


def typed_line(typed: Sequence[str]) -> str:
    """A line that does in a copy of the current folder what these words do in the folder itself."""
    program, *arguments = split_line(typed[0]) if len(typed) == 1 else typed
    return joined_words([_program(program), *map(_argument, arguments)])


def _program(word: str) -> str:
    if word in PYTHONS:
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        found = shutil.which(word)
        word = found if active and found and Path(found).is_relative_to(active) else word
    if "/" not in word:
        return word
    # Never resolved, since an environment's Python is a link to one without its packages.
    program = Path(os.path.normpath(project_root() / word))
    if program.name in PYTHONS and program.parent == Path(sys.executable).parent:
        return "python"
    is_of_an_environment = (program.parent.parent / "pyvenv.cfg").exists()
    return str(program) if is_of_an_environment else _argument(word)


def _argument(word: str) -> str:
    root = project_root()
    if word.startswith(f"{root}/") and word.endswith(SCRIPT_SUFFIXES):
        return f"./{os.path.relpath(word, root)}"
    path = re.sub(r"^--?[\w-]+=", "", word)
    is_outside = path.startswith("../") and os.path.lexists(root / path)
    return word.removesuffix(path) + os.path.normpath(root / path) if is_outside else word


def source_for(line: str, data: str | None) -> tuple[str | None, str | None]:
    """The `source` of a typed line, and why that is not the current folder if it cannot be.

    It needs none if it names all of the folder's files.
    """
    if is_project(root := project_root()) or Path.home().is_relative_to(root):
        return None, f"this folder is {'a project' if is_project(root) else 'your home'}"
    try:
        files = trees.source_files(root, leave_out=data)
    except (InputError, OSError) as error:
        return None, str(error)
    named = named_files(split_line(line), root, data)
    return None if files.keys() == named.keys() and not data else ".", None


def name_for(line: str) -> str:
    """A name for the recipe of a line, after its script or module."""
    program, *arguments = split_line(line)
    script = next((word for word in arguments if word.endswith(SCRIPT_SUFFIXES)), program)
    stem = arguments[1] if arguments[:1] == ["-m"] and arguments[1:] else Path(script).stem
    return "my_" + re.sub(r"[^A-Za-z0-9]+", "_", stem)[:40]
