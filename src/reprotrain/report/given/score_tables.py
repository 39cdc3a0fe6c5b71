"""Reading one column of a CSV file of scores, with a row for each seed, as spreadsheets save it.

What could be read in two ways is refused with its line, since a misread score changes a verdict.
"""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from reprotrain.base.errors import InputError, quoted, unknown_name
from reprotrain.base.text import DELIMITERS, Row, read_text, table_rows
from reprotrain.recipes.metrics import Metric

MAX_TABLE_CHARACTERS = 2**22
_SEED_COLUMNS = ("seed", "seeds", "random_seed", "random seed", "random_state")
_HISTORY_COLUMN = re.compile(r"(.*[\W_])?(epoch|step|iter|iteration)s?", re.I)
# What stands for a seed that gave no value. A spreadsheet's errors begin with #.
_MISSING = re.compile(
    r"|[-\u2013\u2014]|n/?a|<na>|null|none|[+-]?(nan|inf|infinity)|#[\w/]+[!?]?", re.I
)
_SUMMARY = re.compile(
    r"(mean|average|avg|median|std|stdev|stddev|sd|standard|variance|var|sem|min|max|minimum"
    r"|maximum|total|sum|count|(25|50|75)%)([ .:±(/+].*)?",
    re.I,
)
_NUMBER = re.compile(r"([+-]?[\d.,]*\d[\d.,]*)(e[+-]?\d+)?(%?)", re.I)
_WHOLE = re.compile(r"(\d+)([.,]0+)?")


def read_scores(path: Path, metric: Metric) -> dict[int, float]:
    """The stored values of a metric by seed, or else by row from 1. A failed seed's is NaN."""
    if len(text := read_text(path)) > MAX_TABLE_CHARACTERS:
        raise InputError(f"{path} is larger than the limit of {MAX_TABLE_CHARACTERS:,} characters")
    if "\0" in text:
        raise InputError(f"{path} is not text; save the sheet as CSV")
    # This is how pandas writes a missing value in a table of one column.
    text = re.sub(r'(?m)^""(?=\r?$)', "nan", text)
    (header_line, header), *rows = _from_header(path, text, metric.name)
    column = _column(path, header, metric.name)
    if wide := next((row for row in rows if any(row[1][len(header) :])), None):
        raise InputError(
            f"{path}, line {wide[0]} has more cells than the header; quote a decimal comma"
        )
    rows = [(line, cells + [""] * (len(header) - len(cells))) for line, cells in rows]
    seed = next((i for i, name in enumerate(header) if name.casefold() in _SEED_COLUMNS), None)
    rows = _of_seeds(path, [row for row in rows if row[1] != header], column, seed)
    if not rows:
        raise InputError(f"{path} has no value of {metric.name}")
    if seed is None and rows[1:]:
        _refuse_history(path, header, rows, column)
    if len(header) == 1:
        _refuse_gaps(path, [header_line, *(line for line, _ in rows)], text)
    values = _values(path, {line: cells[column] for line, cells in rows}, metric)
    return dict(zip(_seeds(path, rows, seed), values, strict=True))


def _from_header(path: Path, text: str, name: str) -> list[Row]:
    """The rows from the header on, which is the row that has `name`, after any title."""

    def has_name(row: Row) -> bool:
        return name.casefold() in map(str.casefold, row[1])

    tables, headings = [], []
    # A comma comes last, so that in a single column it is a decimal mark.
    for delimiter in sorted(DELIMITERS, key=",".__eq__):
        rows = [row for row in table_rows(path, text, delimiter) if not _is_comment(row)]
        headings += [cell for _, cells in rows[:5] for cell in cells if re.search("[a-zA-Z]", cell)]
        if (start := next((i for i, row in enumerate(rows) if has_name(row)), None)) is not None:
            is_title = rows[start + 1 :] and has_name(rows[start + 1])
            tables.append(rows[start + 1 :] if is_title else rows[start:])
    if not tables:
        names = [heading for heading in headings if not re.search(f"[{DELIMITERS}]", heading)]
        raise InputError(f"{path}: {unknown_name('column', name, names)}")
    (line, header), *rows = max(tables, key=lambda rows: (rows[0][0], len(rows[0][1])))
    while not header[-1]:
        header.pop()
    return [(line, header), *rows]


def _is_comment(row: Row) -> bool:
    return row[1][0].startswith("# ")


def _is_numeral(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and not cell.endswith("%")


def _column(path: Path, header: list[str], name: str) -> int:
    alike = [i for i, cell in enumerate(header) if cell.casefold() == name.casefold()]
    if len(found := [i for i in alike if header[i] == name] or alike) > 1:
        raise InputError(f"{path} has {len(found)} columns named {quoted(name)}")
    return found[0]


def _of_seeds(path: Path, rows: list[Row], column: int, seed: int | None) -> list[Row]:
    """The rows of runs, without the summary and the notes that may end the table."""
    labels = sorted({0, 0 if seed is None else seed} - {column})
    # A column of numbers, such as that of the seeds, shows which rows are no runs.
    counting = [i for i in labels if any(_is_numeral(cells[i]) for _, cells in rows)]

    def is_numbered(cells: list[str]) -> bool:
        return any(_is_numeral(cells[i]) for i in counting)

    def is_ending(cells: list[str]) -> bool:
        is_note = counting and not cells[column] and sum(map(bool, cells)) == 1
        others = (cell for i, cell in enumerate(cells) if i != column)
        return not is_numbered(cells) and bool(is_note or any(map(_SUMMARY.fullmatch, others)))

    rows = list(rows)
    while rows and is_ending(rows[-1][1]):
        rows.pop()
    for line, cells in rows:
        is_bare = sum(map(bool, cells)) == 1 < sum(map(bool, rows[0][1])) and cells[column]
        if is_ending(cells) or is_bare or (counting and not is_numbered(cells)):
            raise InputError(
                f"{path}, line {line} may be a run or a summary: {quoted(cells)}. Delete it, or "
                "number the runs in a column `seed`"
            )
    return rows


def _refuse_history(path: Path, header: list[str], rows: list[Row], column: int) -> None:
    """A count of epochs or steps that comes first, or that grows, may be that of one run."""
    for i, name in enumerate(header):
        if i == column or not _HISTORY_COLUMN.fullmatch(name):
            continue
        counts = [float(cells[i]) for _, cells in rows if re.fullmatch(r"\d+(\.\d*)?", cells[i])]
        if i == 0 or (counts == sorted(counts) and len(set(counts)) > 1):
            raise InputError(
                f"{path} has the column {name}, so it may be the history of one run. Keep one row "
                "for each run, and number them in a column `seed`"
            )


def _refuse_gaps(path: Path, lines: list[int], text: str) -> None:
    """In one column, an empty cell is an empty line. Only even spacing cannot be one."""
    blank = {n for n, line in enumerate(text.splitlines(), 1) if not line.strip(" \t;|")}
    gaps = [blank & {*range(a + 1, b)} for a, b in pairwise(lines)]
    if len(set(map(len, gaps))) > 1:
        widest = max(gaps, key=len)
        raise InputError(
            f"{path}, line {min(widest)} is empty, and may be a failed seed. Write NaN "
            "there if it is one, or else delete the line"
        )


def _seeds(path: Path, rows: list[Row], column: int | None) -> Sequence[int]:
    if column is None:
        return range(1, len(rows) + 1)
    lines: dict[str, int] = {}
    for line, cells in rows:
        seed = str(int(whole[1])) if (whole := _WHOLE.fullmatch(cells[column])) else cells[column]
        if lines.setdefault(seed, line) != line:
            raise InputError(
                f"{path}: seed {quoted(seed)} is on lines {lines[seed]} and {line}. Keep one row "
                "for each seed, of one model and one epoch"
            )
    return list(map(int, lines)) if all(map(str.isdigit, lines)) else range(1, len(rows) + 1)


def _values(path: Path, cells: dict[int, str], metric: Metric) -> list[float]:
    """The stored value of each cell. A column has one decimal mark, and a % on all or on none."""
    numbers = {}
    for line, cell in cells.items():
        plain = re.sub(r"^'|(?<=\d)[\s'\u2019](?=\d{3}\b)|\s+(?=%)", "", cell).replace(
            "\N{MINUS SIGN}", "-"
        )
        if found := _NUMBER.fullmatch(plain):
            numbers[line] = found
        elif not _MISSING.fullmatch(plain):
            raise InputError(
                f"{path}, line {line}: {metric.name} = {quoted(cell)} is not a number. Leave the "
                "cell of a failed seed empty"
            )
    in_percent = any(found[3] for found in numbers.values())
    digits = [found[1] for found in numbers.values()]
    # A proportion has no thousands. Elsewhere, a comma before three digits may be either mark.
    marks = [m for m in ".," if all(_is_written_with(m, d, metric.is_percentage) for d in digits)]
    values = dict.fromkeys(cells, math.nan)
    for line, found in numbers.items():
        where = f"{path}, line {line}: {metric.name} = {quoted(cells[line])}"
        if "," in found[1] and len(marks) != 1:
            raise InputError(f"{where} does not show what its comma means; write a decimal point")
        if marks == [] and not _is_written_with(".", found[1], is_small=True):
            raise InputError(f"{where} is not a number")
        if in_percent and not (found[3] and metric.is_percentage):
            why = "others of its column have" if metric.is_percentage else "a number cannot have"
            raise InputError(f"{where}: {why} a % sign")
        mark = marks[0] if marks else "."
        written = found[1].replace("," if mark == "." else ".", "").replace(",", ".")
        value = float(written + (found[2] or ""))
        values[line] = value if in_percent else metric.stored(value)
    return list(values.values())


def _is_written_with(mark: str, digits: str, is_small: bool) -> bool:
    """Whether `digits` is a number with this decimal mark, and the other between any thousands."""
    point, other = (r"\.", ",") if mark == "." else (",", r"\.")
    whole = r"\d*" if is_small else rf"(\d*|[1-9]\d{{0,2}}({other}\d{{3}})+)"
    return re.fullmatch(rf"[+-]?{whole}({point}\d*)?", digits) is not None
