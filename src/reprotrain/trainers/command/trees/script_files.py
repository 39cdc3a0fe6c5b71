"""The files that a command's scripts name or import, as far as their text shows."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from reprotrain.trainers.command.trees.source_trees import (
    NEVER_COPIED,
    Listing,
    entry_hash,
    is_not_source,
    require_within_limits,
    source_files,
)

SCRIPT_SUFFIXES = (".py", ".sh")
_IMPORT = re.compile(r"(?:\bfrom|\bimport|-m)[ \t]+((?:[\w.]+(?: as \w+)?, *)*\w+)")
_PATH = re.compile(r"[\w./-]{1,200}")


def named_files(words: list[str], root: Path, leave_out: str | None = None) -> Listing:
    """The source of a command that states none: all that it names in `root`, and so on from there.

    A script is taken to name any path in its text, and any module or package that it imports.
    The command runs among copies of just these, so it cannot read a file that was overlooked.
    """
    files, texts = Listing(), [(" ".join(words), root, True)]
    while texts:
        text, beside, is_command = texts.pop()
        found = list(_imported(text, [beside, root]))
        # An absolute path is used where it is, and needs no copy.
        names = {n for n in (*_PATH.findall(text), *words * is_command) if n[:1] != "/"}
        for path in (Path(os.path.normpath(at / name)) for name in names for at in {beside, root}):
            with suppress(OSError):  # The word is too long to be a path.
                if path.is_file():
                    found.append(path)
                elif is_command and root in path.parents and path.is_dir():
                    found += source_files(path).values()
        for path in (path for path in found if root in path.parents):
            if leave_out and path.is_relative_to(root / leave_out):
                continue
            name = str(path.relative_to(root))
            if name not in files and not NEVER_COPIED & set(Path(name).parts):
                files[name] = path.resolve()
                if path.suffix in SCRIPT_SUFFIXES or name in words or f"./{name}" in words:
                    texts.append((_script_text(path), path.parent, False))
    size = sum(path.stat().st_size for path in files.values())
    require_within_limits("what the command names", len(files), size)
    return files


def outside_code(
    words: list[str], source: Iterable[Path], scripts: list[Path], folders: list[Path]
) -> list[str]:
    """The hashes of `scripts`, and of what they, a command or its source import from `folders`."""
    seen = {*filter(Path.is_file, scripts), *_imported(" ".join(words), folders)}
    waiting = [*seen, *source] if folders else []
    while waiting:
        new = set(_imported(_script_text(waiting.pop()), folders)) - seen
        seen |= new
        waiting += new
    return sorted(entry_hash(path.resolve()) for path in seen)


def _script_text(path: Path) -> str:
    """The text of a script. A file of data has none."""
    with suppress(OSError), path.open(errors="replace") as file:
        start = file.read(2)
        return start + file.read() if path.suffix in SCRIPT_SUFFIXES or start == "#!" else ""
    return ""


def _imported(text: str, folders: Iterable[Path]) -> Iterator[Path]:
    """The files of each module, and of each whole package, that a text imports from `folders`."""
    listed = (name for found in _IMPORT.findall(text) for name in found.split(","))
    for name in {re.split(r"\W", name.strip())[0][:200] for name in listed} - {""}:
        for folder in set(folders):
            yield from filter(Path.is_file, [folder / f"{name}.py"])
            if (folder / name).is_dir() and not is_not_source(folder / name):
                yield from (folder / name).rglob("*.py")
