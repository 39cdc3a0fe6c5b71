"""Lists and tables as editors and spreadsheets save them."""

import codecs
import csv
import io
from collections.abc import Iterator
from pathlib import Path

from reprotrain.errors import InputError

MAX_BYTES = 2**30


def decode_text(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")  # Excel's plain "CSV" on Windows.


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
        return decode_text(path.read_bytes()).rstrip("\x1a\0")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """Lines that are not blank, stripped, with their numbers from 1."""
    return [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]


def numbered_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not blank, with their cells stripped, and the line on which each ends."""
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield rows.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {rows.line_num}: {error}") from None
