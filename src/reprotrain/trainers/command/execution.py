"""Running a recipe's lines in a folder: their variables, their log, and why they failed."""

import os
import pty
import re
import select
import shutil
import termios
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from threading import Event
from typing import IO

from reprotrain.base.errors import InputError, RunError, StopRequestError
from reprotrain.base.formatting import printable, rough_duration
from reprotrain.base.machine.children import Child, search_path
from reprotrain.base.machine.cores import core_numbers
from reprotrain.base.machine.nvidia import gpu_uuids
from reprotrain.base.machine.signals import how_it_ended
from reprotrain.benchmarks.printed_output import last_lines
from reprotrain.runs.redaction import Redactor
from reprotrain.trainers.command.command_lines import (
    ParameterValue,
    filled_text,
    filled_words,
    split_line,
)
from reprotrain.trainers.command.command_recipe import USER_VARIABLE, CommandRecipe

MAX_LOG_BYTES = 4 * 2**30
PYTHONS = ("python", "python3")
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_GRACE_SECONDS = 3
# The seconds between two looks at whether a command has ended.
_LEAST_WAIT, _MOST_WAIT = 0.001, 0.02
_SHOWN_LINES, _SEARCHED_LINES = 8, 200
_TERMINAL_SIZE = (50, 200)
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "LOKY_MAX_CPU_COUNT"),
    "TF_NUM_INTRAOP_THREADS",
)
_NO_USAGE_REPORTING = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_NO_GPU = re.compile(
    r"Error\b.*(not compiled with CUDA|no NVIDIA driver|No CUDA GPUs are available"
    r"|cuda\.is_available\(\) is False|no CUDA-capable device|CUDA driver version is insufficient"
    r"|Unknown backend.*(gpu|cuda)|libcuda\.so|No supported gpu backend)",
    re.IGNORECASE,
)
# In a traceback, the copy of the source has become `.`.
_OWN_FRAME = re.compile(r'File "(?:\./)?([^/<~{"][^"]*)", line (\d+)')


@dataclass(frozen=True)
class Devices:
    """The cores that a command runs on, and its GPUs as $CUDA_VISIBLE_DEVICES names them."""

    cores: Sequence[int] = field(default_factory=core_numbers)
    gpus: Sequence[str] = ()


@dataclass(frozen=True)
class Execution:
    """The lines of one attempt, or of `prepare`, which run in order in the folder `work`."""

    recipe: CommandRecipe
    python: Path
    work: Path
    values: Mapping[str, ParameterValue]
    env: Mapping[str, str]
    redactor: Redactor
    devices: Devices = field(default_factory=Devices)
    stop: Event = field(default_factory=Event)

    def run(self, lines: Iterable[str], log: Path) -> None:
        """Run the lines with both their streams in `log`. Any but a clean end is a `RunError`."""
        deadline = time.monotonic() + self.recipe.time_limit
        with log.open("wb", buffering=0) as file:
            for line in lines:
                words = filled_words(split_line(line), self.values)
                if problem := self._run_line(words, file, deadline):
                    raise RunError(f"{line}: {problem}{ending_of(log)}")

    def _run_line(self, words: list[str], log: IO[bytes], deadline: float) -> str | None:
        program = str(self.python) if words[0] in PYTHONS else words[0]
        with ExitStack() as stack:
            ours, theirs = pty.openpty() if self.recipe.terminal else os.pipe()
            stack.callback(os.close, ours)
            stack.callback(os.close, theirs)
            streams = {"stdout": theirs, "stderr": theirs}
            if self.recipe.terminal:
                termios.tcsetwinsize(theirs, _TERMINAL_SIZE)
                streams["stdin"] = theirs  # `stty size` asks its input.
            options = {"cwd": self.work, "env": self._variables(), **streams}
            try:
                child = Child([program, *words[1:]], _GRACE_SECONDS, self.devices.cores, **options)
            except OSError as error:
                return f"it could not start: {error.strerror}"
            with child:
                problem = self._watch(child, ours, log, deadline)
            # Its end of output is not awaited, since a daemon could hold the pipe for ever.
            until = time.monotonic() + _GRACE_SECONDS
            while self._copy(ours, log, wait=0) and time.monotonic() < until:
                pass
            log.write(self.redactor.feed(b""))
        if self.stop.is_set():
            raise StopRequestError("it was stopped; the same command begins it again")
        if problem or not child.returncode:
            return problem
        return self._why_it_failed(child.returncode, Path(log.name))

    def _watch(self, child: Child, output: int, log: IO[bytes], deadline: float) -> str | None:
        wait = _LEAST_WAIT
        while child.poll() is None and not self.stop.is_set():
            if time.monotonic() > deadline:
                return f"it was ended at its time_limit of {rough_duration(self.recipe.time_limit)}"
            if log.tell() > MAX_LOG_BYTES:
                return f"it was ended for printing more than {MAX_LOG_BYTES:,} bytes"
            # A program tends to end just after it has printed.
            wait = _LEAST_WAIT if self._copy(output, log, wait) else min(wait * 1.5, _MOST_WAIT)
        return None

    def _copy(self, output: int, log: IO[bytes], wait: float) -> bool:
        if is_ready := bool(select.select([output], [], [], wait)[0]):
            log.write(self.redactor.feed(os.read(output, 2**20)))
        return is_ready

    def _variables(self) -> dict[str, str]:
        variables = _NO_USAGE_REPORTING | dict(os.environ)
        if self.recipe.environment:
            variables = {
                k: v for k, v in variables.items() if k not in ("PYTHONPATH", "PYTHONHOME")
            }
            variables["VIRTUAL_ENV"] = str(self.python.parents[1])
        variables |= dict.fromkeys(_THREAD_VARIABLES, str(len(self.devices.cores)))
        variables |= {"PATH": search_path(self.python), "PWD": str(self.work)}
        variables |= {VISIBLE_GPUS: ",".join(self.devices.gpus), "PYTHONUNBUFFERED": "1"}
        return variables | {name: self._filled(text, variables) for name, text in self.env.items()}

    def _filled(self, text: str, variables: Mapping[str, str]) -> str:
        """A value of `env`. What is filled in is never searched again."""
        parts = USER_VARIABLE.split(text)
        filled = filled_text(parts[0], self.values)
        for braced, bare, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            name = braced or bare
            filled += (variables.get(name, "") if name else "$") + filled_text(after, self.values)
        return filled

    def _why_it_failed(self, status: int, log: Path) -> str:
        lines, ended = last_lines(log, _SEARCHED_LINES), f"it ended {how_it_ended(status)}"
        if not self.devices.gpus and any(map(_NO_GPU.search, lines)):
            where = ""
            for line, code in pairwise(lines):
                if frame := _OWN_FRAME.search(line):
                    where = f", at line {frame[2]} of {frame[1]}: {printable(code.strip())}"
            return f"it needs a GPU{where}. State `gpus: 1`, or patch the source"
        lacks_a_file = re.search("FileNotFoundError|No such file|No module named", "".join(lines))
        if lacks_a_file and not self.recipe.source:
            return f"{ended}. It has only the files that it names; `source` gives it a whole folder"
        if lacks_a_file and "No module named" not in lines[-1]:
            return (
                f"{ended}. It runs in a copy of its source, without what .gitignore names or what "
                "lies outside; state such files as `data`"
            )
        return ended


def require_variables(recipe: CommandRecipe) -> None:
    """Refuse a recipe that passes on a variable which the user has not set."""
    if unset := [name for name in recipe.user_variables() if name not in {*os.environ, "PWD"}]:
        raise InputError(f"env: the variable {unset[0]} is not set")


def visible_gpus() -> list[str]:
    """This process's GPUs, as $CUDA_VISIBLE_DEVICES names them."""
    count = len(gpu_uuids(named := os.environ.get(VISIBLE_GPUS)))
    return (
        [name.strip() for name in named.split(",")][:count] if named else [*map(str, range(count))]
    )


def ending_of(log: Path) -> str:
    """The last lines of a log, to end a message with."""
    with suppress(FileNotFoundError):
        if lines := last_lines(log, _SHOWN_LINES):
            return "\n  ".join(["\nIts output ends:", *map(printable, lines)])
    return "\nIt printed nothing."


def require_programs(lines: Sequence[str], recipe: CommandRecipe, python: Path, work: Path) -> None:
    """Refuse a line whose program, or whose script, is missing. A line may make a later one's."""
    for number, line in enumerate(lines):
        program, *arguments = filled_words(split_line(line), recipe.values()) or [""]
        if "/" not in program and program not in PYTHONS:
            if "PATH" not in recipe.env and not shutil.which(program, path=search_path(python)):
                is_script = (work / program).is_file()
                hint = f"; write python {program}, or ./{program}" if is_script else ""
                raise InputError(f"the program {program!r} is not installed{hint}")
        elif number == 0 and "{" not in "".join(split_line(line)[:2]):
            script = "".join(arguments[:1]) if program in PYTHONS else ""
            if "/" in program and not shutil.which(work / program):
                raise InputError(f"the program {program} is missing, or has no right to be run")
            if script.endswith(".py") and not (work / script).is_file():
                raise InputError(f"the source has no script {script}")
