"""A metric's values in a run's stored output, and the one figure that is taken from them."""

import hashlib
import json
import math
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import dropwhile, islice
from pathlib import Path
from statistics import fmean
from typing import Any

from reprotrain.base.errors import RunError, quoted
from reprotrain.base.text import table_rows
from reprotrain.benchmarks.printed_output import FoundValue, printed_values
from reprotrain.runs.scores import SourceLine
from reprotrain.trainers.command.command_recipe import MetricSource

# The limit of a JSON or CSV file, of a line of JSON, and of a TensorBoard event that is read.
MAX_RECORD_BYTES = 2**24
MAX_CURVE_POINTS = 2000
_ROUNDING = 1e-3
_SHOWN_LENGTH = 300


class MetricReading(SourceLine):
    """What a run gave for one metric. Its values are in the stored unit, so never fractions."""

    # Where several values are averaged, the line is that of the last.
    value: float
    # The hash of all its values.
    history_hash: str
    # Evenly spaced finite values by their positions, with the last.
    curve: dict[int, float]


class UnreadableMetricError(RunError):
    """A run's output has no usable value of a metric."""


def values_of(metric: MetricSource, path: Path) -> Iterator[FoundValue]:
    """A metric's values in one file, in the order in which they were written."""
    if metric.pattern:
        return printed_values(path, metric.pattern)
    readers = {"json": _in_json, "csv": _in_table}
    return readers.get(str(metric.file_format), _in_json_lines)(path, str(metric.key))


def take_reading(
    name: str,
    metrics: Mapping[str, MetricSource],
    values: Callable[[str], Iterable[FoundValue]],
    file: str | None = None,
) -> MetricReading:
    """The figure that `take` asks for, from the `values` of each metric, which it reads in turn."""
    metric, declared = metrics[name], metrics[name].declared(name)
    recent, history = deque[FoundValue](maxlen=metric.averaged), hashlib.sha256()
    curve, spacing, count = dict[int, float](), 1, 0
    for count, found in enumerate(values(name), 1):
        # Of those that are averaged, only a failure's line is shown.
        recent.append(found._replace(line="") if math.isfinite(found.value) else found)
        history.update(struct.pack("<d", found.value))
        if (count - 1) % spacing == 0:
            curve[count] = found.value
        if len(curve) == MAX_CURVE_POINTS:
            curve, spacing = dict(islice(curve.items(), 0, None, 2)), 2 * spacing
    if not count:
        sought = f"nothing matches {metric.pattern!r}"
        raise UnreadableMetricError(sought if metric.pattern else f"nothing has {metric.key!r}")
    if count < (needed := max(metric.count, metric.averaged)):
        raise UnreadableMetricError(f"it needs {needed:,} values, and there are {count:,}")
    curve[count], position, taken = found.value, count, [*recent][:-1]
    if metric.take == "best" or metric.chosen_by:
        chooser = metric.chosen_by or name
        position, choices = _best(values(chooser), metrics[chooser].declared(chooser).sign)
        if choices != count:
            raise UnreadableMetricError(
                f"its {count:,} values cannot be paired with the {choices:,} of {chooser}"
            )
        found = next(islice(values(name), position - 1, None))
    value = declared.stored(fmean(map(_finite, [*taken, found])))
    if not declared.range[0] - _ROUNDING <= value <= declared.range[1] + _ROUNDING:
        raise UnreadableMetricError(
            f"{found.text} cannot be of the unit {metric.unit}, in {found.line!r}"
        )
    stored = {at: declared.stored(each) for at, each in curve.items()}
    finite = {at: each for at, each in stored.items() if math.isfinite(each)}
    return MetricReading(
        value=value,
        last=finite.get(count),
        line=found.line,
        file=file,
        position=position,
        matches=count,
        history_hash=history.hexdigest(),
        curve=finite,
    )


def scalar_events(path: Path) -> Iterator[bytes]:
    """The scalars of a TensorBoard file as JSON lines, which is how a run keeps them."""
    from tensorboard.compat.proto.event_pb2 import Event  # These two load no TensorFlow.
    from tensorboard.util.tensor_util import make_ndarray

    with path.open("rb") as file:
        # A record is its length, a checksum, its content and another checksum.
        while header := file.read(12):
            length = int.from_bytes(header[:8], "little")
            if len(header) < 12 or file.tell() + length + 4 > path.stat().st_size:
                raise UnreadableMetricError("a file of TensorBoard events is cut short")
            event = Event.FromString(file.read(length) if length <= MAX_RECORD_BYTES else b"")
            file.seek(4 if length <= MAX_RECORD_BYTES else length + 4, 1)
            for each in event.summary.value:
                value = each.simple_value if each.HasField("simple_value") else None
                if each.HasField("tensor") and not each.tensor.tensor_shape.dim:
                    value = make_ndarray(each.tensor).item()
                if isinstance(value, int | float):
                    yield json.dumps({"step": event.step, each.tag: value}).encode() + b"\n"


def _best(values: Iterable[FoundValue], sign: int) -> tuple[int, int]:
    """The position of the first of the best values, and the number of values."""
    best, position, count = -math.inf, 0, 0
    for count, found in enumerate(values, 1):
        if sign * _finite(found) > best:
            best, position = sign * found.value, count
    return position, count


def _finite(found: FoundValue) -> float:
    if not math.isfinite(found.value):
        problem = "not finite" if found.is_number else "not a number"
        raise UnreadableMetricError(f"{quoted(found.text)} is {problem}, in {found.line!r}")
    return found.value


def _found(written: object, line: str) -> FoundValue:
    text, line = str(written)[:_SHOWN_LENGTH], line.strip()[:_SHOWN_LENGTH]
    try:
        return FoundValue(float(text.strip().removesuffix("%")), text, line)
    except ValueError:
        return FoundValue(math.nan, text, line, is_number=False)


def _at_key(node: Any, key: str) -> Iterator[Any]:
    """The values at a dotted key. A list on the way is a history, unless the key has an index."""
    first, _, rest = key.partition(".")
    if isinstance(node, list) and first.removeprefix("-").isdecimal():
        if -len(node) <= int(first) < len(node):
            yield from _at_key(node[int(first)], rest)
    elif isinstance(node, list):
        for item in node:
            yield from _at_key(item, key)
    elif not key:
        yield node
    elif isinstance(node, dict) and (names := [n for n in node if f"{key}.".startswith(f"{n}.")]):
        name = max(names, key=len)  # A name may have dots of its own.
        yield from _at_key(node[name], key[len(name) + 1 :])


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UnreadableMetricError(f"its file is not JSON: {error}") from None


def _small(path: Path) -> Path:
    if path.stat().st_size > MAX_RECORD_BYTES:
        raise UnreadableMetricError(f"its file is past the limit of {MAX_RECORD_BYTES:,} bytes")
    return path


def _in_json(path: Path, key: str) -> Iterator[FoundValue]:
    content = _parsed(_small(path).read_bytes())
    return (_found(value, f"{key}: {value}") for value in _at_key(content, key))


def _in_json_lines(path: Path, key: str) -> Iterator[FoundValue]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while line := file.readline(MAX_RECORD_BYTES):
            if len(line) == MAX_RECORD_BYTES:
                raise UnreadableMetricError(f"a line is past the limit of {len(line):,} characters")
            if line.strip():
                yield from (_found(value, line) for value in _at_key(_parsed(line), key))


def _in_table(path: Path, key: str) -> Iterator[FoundValue]:
    rows = (cells for _, cells in table_rows(_small(path)))
    header, seen, is_sparse = list[str](), set[str](), False
    for row in dropwhile(lambda row: key not in row, rows):  # A title may stand above the header.
        # A later stage may append a header of its own, with the columns in another order.
        is_a_header = key in row and all(row[1:]) and not any(_found(c, "").is_number for c in row)
        if not header or row == header or is_a_header:
            if (header := row).count(key) > 1:
                raise UnreadableMetricError(f"two columns are named {quoted(key)}")
            continue
        if any(row[len(header) :]):
            raise UnreadableMetricError(f"the row {quoted(row)} has more cells than its header")
        cells = {name: cell for name, cell in zip(header, row, strict=False) if cell}
        # pandas writes NaN as an empty cell, and loggers leave one in a row of other metrics.
        is_sparse = is_sparse or not (key in cells or cells.keys() <= seen)
        if key in cells or not is_sparse:
            seen |= cells.keys()
            line = ", ".join(f"{name}: {cell}" for name, cell in cells.items())
            yield _found(cells.get(key, "nan"), line)
