"""The arguments and environment of a benchmark variant's process. No shell is involved."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping

from reprotrain.base.errors import InputError, unknown_name
from reprotrain.base.machine.children import search_path
from reprotrain.benchmarks.spec import Variant

_LAUNCHERS = ("poprun", "mpirun", "mpiexec")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|(?<!\$)\{(\w+)\}")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")


def words(variant: Variant, local: bool) -> list[str]:
    """A variant's command, split into words, with its parameters filled in.

    Environment variables stay as written. `local` drops a launcher such as `mpirun`.
    """

    def value(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0][0]
        if found[1] not in variant.parameters:
            raise InputError(f"cmd: {unknown_name('parameter', found[1], variant.parameters)}")
        return variant.parameters[found[1]]

    try:
        split = shlex.split(_PLACEHOLDER.sub(value, variant.entry.cmd))
    except ValueError as error:
        raise InputError(f"cmd: {error}") from None
    if not split:
        raise InputError("cmd is empty")
    if not (local and split[0] in _LAUNCHERS):
        return split
    starts = [at for at, word in enumerate(split) if word in ("python", "python3", "reprotrain")]
    if not starts:
        raise InputError(f"cmd: no python or reprotrain command follows {split[0]}")
    return split[starts[0] :]


def environment(variant: Variant) -> dict[str, str]:
    """The environment of a variant's process, in which `python` is this installation's."""
    return os.environ | {"PATH": search_path(), "PYTHONUNBUFFERED": "1"} | variant.entry.env


def arguments(variant: Variant, local: bool) -> list[str]:
    """The arguments of a variant's process, with environment variables filled in.

    A variable's value stays within one argument, whatever it holds.
    """
    written, variables = words(variant, local), environment(variant)
    if written[0] in _LAUNCHERS and not shutil.which(written[0], path=variables["PATH"]):
        raise InputError(
            f"{written[0]} is not installed; give --local to run the command inside it here"
        )
    if not variant.folder.is_dir():
        raise InputError(f"its folder {variant.folder} does not exist")
    return [_expanded(word, variables) for word in written]


def _expanded(word: str, variables: Mapping[str, str]) -> str:
    try:
        return _VARIABLE.sub(lambda found: variables[found[1] or found[2]], word)
    except KeyError as error:
        raise InputError(f"cmd uses the variable {error}, which is not set") from None


def process_count(command: list[str]) -> int:
    """The number of processes that each print a throughput: N under `mpirun --np N`, else 1."""
    if command[0] == "mpirun" and "--np" in command[:-1]:
        count = command[command.index("--np") + 1]
        return int(count) if count.isdecimal() else 1
    return 1
