"""HTK's master label files, and the state list that numbers their labels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reprotrain.data.text_files import numbered_lines, read_text
from reprotrain.errors import InputError, quoted

_TICKS_PER_FRAME = 100_000  # Of 100 ns.
_SEGMENT = re.compile(r"(\d{1,18})\s+(\d{1,18})\s+(\S+)")


@dataclass
class Labels:
    """One utterance's segments."""

    where: str
    states: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    frames: int = 0

    def array(self) -> NDArray[np.int32]:
        return np.repeat(np.array(self.states, "<i4"), self.lengths)


def utterance_key(name: str) -> str:
    return re.sub(r"\.[^./]*$", "", name.replace("\\", "/")).casefold()


def read_states(path: Path) -> tuple[str, ...]:
    lines: dict[str, int] = {}
    for number, name in numbered_lines(read_text(path)):
        if lines.setdefault(name, number) != number:
            raise InputError(f"{path}, line {number}: {quoted(name)} is on line {lines[name]} too")
    if len(lines) < 2:
        raise InputError(f"{path} lists {len(lines)} states; it needs two or more")
    return tuple(lines)


def read_labels(paths: Iterable[Path], states: Sequence[str], listed: Path) -> dict[str, Labels]:
    """By utterance key."""
    exact = {name: number for number, name in enumerate(states)}
    numbers = {name.casefold(): number for name, number in exact.items()} | exact
    labels: dict[str, Labels] = {}
    for path in paths:
        current = None
        for number, line in numbered_lines(read_text(path)):
            where = f"{path}, line {number}"
            if current and line == ".":
                current = None
            elif current:
                _add_segment(current, line, where, numbers, listed)
            elif line.upper() != "#!MLF!#":
                if not re.fullmatch(r'".+"', line):
                    raise InputError(f"{where}: expected a quoted name, got {quoted(line)}")
                current = Labels(where)
                if (first := labels.setdefault(utterance_key(line[1:-1]), current)) is not current:
                    raise InputError(f"{where}: {line} is at {first.where} too")
        if current:
            raise InputError(f"{current.where}: the file ends before this utterance's closing '.'")
    return labels


def _add_segment(
    labels: Labels, line: str, where: str, numbers: dict[str, int], listed: Path
) -> None:
    if not (match := _SEGMENT.match(line)):
        raise InputError(f"{where}: expected START END STATE, got {quoted(line)}")
    start, end = (round(int(time) / _TICKS_PER_FRAME) for time in match.group(1, 2))
    if (state := numbers.get(match[3], numbers.get(match[3].casefold()))) is None:
        raise InputError(f"{where}: the label {quoted(match[3])} is not in {listed}")
    if start != labels.frames or end < start:
        raise InputError(
            f"{where}: the segment covers frames {start} to {end}, "
            f"but the one before it ends at {labels.frames}"
        )
    labels.states.append(state)
    labels.lengths.append(end - start)
    labels.frames = end
