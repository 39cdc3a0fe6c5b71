"""Reading what users have on disk: folders, text, tables and pickles of plain data.

Folders come with the clutter of operating systems and notebooks, and text comes as editors and
spreadsheets save it.
"""

import csv
import io
import os
import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer

from reprotrain.errors import InputError, quoted

MAX_FOLDER_DEPTH = 16
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
# HEIC cannot be read, but is listed so that a phone's photos are refused and not passed over.
IMAGE_SUFFIX = r"\.(?:jpe?g|jpe|jfif|png|bmp|gif|webp|avif|jp2|tiff?|p[bgnp]m|hei[cf])"
_IMAGE_NAME = re.compile(f"{IMAGE_SUFFIX}$", re.IGNORECASE)

MAX_TEXT_BYTES = 2**30
DELIMITERS = ",;\t|"
# What editors and spreadsheets write. Windows-1252 is Excel's plain "CSV" on Windows.
_USUAL_ENCODINGS = ("utf_8", "utf_16", "cp1252")
# The encoding that the user stated, and the files that were read in one other than UTF-8.
_decoding: ContextVar[tuple[str | None, dict[Path, str]]] = ContextVar("decoding")


def is_image_name(name: str) -> bool:
    """Whether a file's name has the suffix of an image format."""
    return bool(_IMAGE_NAME.search(name))


def visible_entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """The entries of `folder`, sorted by name, without hidden files and system clutter."""
    try:
        with os.scandir(folder) as found:
            kept = [e for e in found if e.name[0] != "." and e.name.lower() not in _CLUTTER]
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    """The visible folders directly in `folder`, sorted by name."""
    return [Path(entry.path) for entry in visible_entries(folder) if entry.is_dir()]


def walk_files(folder: Path | str, above: tuple[str, ...] = ()) -> Iterator[os.DirEntry[str]]:
    """The visible files in `folder` and below it. Links are followed, but never in circles.

    `above` holds the real paths of the folders that the walk came through.
    """
    if (real := os.path.realpath(folder)) in above:
        return
    if len(above) > MAX_FOLDER_DEPTH:
        raise InputError(f"{folder} is nested deeper than the limit of {MAX_FOLDER_DEPTH} folders")
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from walk_files(entry.path, (*above, real))
        else:
            yield entry


def find_named(folders: Iterable[Path], names: Iterable[str]) -> Path | None:
    """The path of the first of `names` that one of `folders` holds, in any letter case."""
    held = {
        e.name.lower(): e.path for folder in reversed([*folders]) for e in visible_entries(folder)
    }
    return next((Path(held[name.lower()]) for name in names if name.lower() in held), None)


@contextmanager
def decoding_as(encoding: str | None) -> Iterator[dict[Path, str]]:
    """A block in which text is read in `encoding`, or else in the usual one that fits.

    It yields the files that are read in an encoding other than UTF-8, each with that encoding.
    """
    unusual = dict[Path, str]()
    token = _decoding.set((encoding, unusual))
    try:
        yield unusual
    finally:
        _decoding.reset(token)


def _decoded(content: bytes, encodings: tuple[str, ...]) -> tuple[str, str]:
    """The text in `content`, and the name of its encoding."""
    if stated := _decoding.get((None, {}))[0]:
        return content.decode(stated).removeprefix("\ufeff"), stated
    # A table is no prose, so the least of it is judged as such: an encoding fits if it decodes.
    match = charset_normalizer.from_bytes(
        content,
        cp_isolation=list(encodings),
        steps=1,
        chunk_size=1,
        threshold=10,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise UnicodeError(f"it is in none of {', '.join(encodings).replace('_', '-')}")
    return str(match), match.encoding.replace("_", "-")


def decode_text(content: bytes, encodings: tuple[str, ...] = _USUAL_ENCODINGS) -> str:
    """The text in `content`, in the stated encoding or else in the first of these that fits."""
    try:
        return _decoded(content, encodings)[0]
    except UnicodeError as error:
        raise InputError(f"{quoted(content)} is not text: {error}. Set encoding") from None


def decode_name(name: str) -> str:
    """A file's name as text, though an old archive may have left it in another encoding."""
    is_sound = not re.search("[\udc80-\udcff]", name)
    return name if is_sound else decode_text(os.fsencode(name))


def read_text(path: Path) -> str:
    """The text of a file, without the padding that old tools append."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES:,} bytes")
        text, encoding = _decoded(path.read_bytes(), _USUAL_ENCODINGS)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text: {error}. Save it as UTF-8, or set encoding to the one it has"
        ) from None
    if not encoding.startswith("utf-8"):
        _decoding.get((None, {}))[1][path] = encoding
    return text.rstrip("\x1a\0")


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each after its number counted from 1."""
    return [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]


def numbered_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows of a table that are not blank, as stripped cells, each after its line's number."""
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield rows.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {rows.line_num}: {error}") from None


def opening_rows(
    path: Path, text: str, count: int
) -> Iterator[tuple[str, Iterator[tuple[int, list[str]]]]]:
    """Each delimiter that a table may have, with the first `count` rows as it would split them.

    The table's delimiter is the one under which its reader recognises a header.
    """
    for delimiter in DELIMITERS:
        yield delimiter, islice(numbered_rows(path, text, delimiter), count)


class _NumpyType:
    """Stands in for a dtype, of which only whole numbers' are accepted."""

    def __init__(self, code: str, *_: object) -> None:
        if code[:1] not in ("i", "u"):
            raise pickle.UnpicklingError(f"it holds NumPy values of type {code}")
        self.signed, self.big_endian = code[0] == "i", False

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.big_endian = state[1] == ">"


def _numpy_integer(kind: _NumpyType, content: bytes | str) -> int:
    raw = content.encode("latin1") if isinstance(content, str) else content
    return int.from_bytes(raw, "big" if kind.big_endian else "little", signed=kind.signed)


def _bytes_of_text(text: str, _encoding: str) -> bytes:
    return text.encode("latin1")


_STAND_INS = {
    "numpy.dtype": _NumpyType,
    "numpy.core.multiarray.scalar": _numpy_integer,
    "numpy._core.multiarray.scalar": _numpy_integer,
    "_codecs.encode": _bytes_of_text,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return _STAND_INS[f"{module}.{name}"]


def read_plain_pickle(path: Path) -> object:
    """The plain data in a pickle, read without running any code that the pickle names."""
    try:
        with path.open("rb") as file:
            return _PlainUnpickler(file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle raises many kinds.
        raise InputError(f"{path} is not a pickle of plain data: {error}") from None
