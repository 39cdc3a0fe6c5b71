"""A command's source and data: which files they are, their hashes, and copying them."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from pathspec import GitIgnoreSpec

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import digest, file_hash
from reprotrain.base.errors import InputError
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.trainers.command.trees.command_cache import cache_place

MAX_SOURCE_FILES, MAX_SOURCE_BYTES = 100_000, 2 * 10**9
# Files and links by their paths in a tree.
Listing = dict[str, Path]

NEVER_COPIED = {
    *(".git", ".dvc", ".env", ".DS_Store", "__pycache__", ".ipynb_checkpoints"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache"),
}


def files_in(folder: Path, follow_links: bool = False, with_folders: bool = False) -> Listing:
    """All files and links at or below a path, but for Python's compiled ones."""
    if not folder.is_dir():
        return {"": folder.resolve()}
    files = {}
    for parent, folders, names in os.walk(folder, followlinks=follow_links):
        folders[:] = set(folders) - {"__pycache__"}
        for path in (Path(parent, name) for name in (*folders, *names)):
            is_link = path.is_symlink() and not follow_links
            if is_link or path.is_file() or (with_folders and path.is_dir()):
                files[str(path.relative_to(folder))] = path.resolve() if follow_links else path
    return files


def source_files(folder: Path, leave_out: str | None = None) -> Listing:
    """A source's files, links and empty folders, less what its own .gitignore files name."""
    files, size = Listing(), 0
    for count, path in enumerate(_not_ignored(folder, [], folder / (leave_out or "")), 1):
        files[str(path.relative_to(folder))] = path
        size += path.lstat().st_size
        require_within_limits(folder, count, size)
        if path.is_symlink() and not (
            not path.readlink().is_absolute() and path.resolve().is_relative_to(folder.resolve())
        ):
            raise InputError(
                f"the link {path} is absolute or leads out of the source; copy its target in, "
                "state the link as `data`, or name it in .gitignore"
            )
    return files


def require_within_limits(what: object, count: int, size: int) -> None:
    """Refuse a source of too many files or bytes."""
    if count > MAX_SOURCE_FILES or size > MAX_SOURCE_BYTES:
        raise InputError(
            f"{what} is past the limit of {MAX_SOURCE_FILES:,} files and {MAX_SOURCE_BYTES:,} "
            "bytes; state large files as `data`, or name them in the source's .gitignore"
        )


def _not_ignored(
    folder: Path, rules: list[tuple[Path, GitIgnoreSpec]], data: Path
) -> Iterator[Path]:
    if (ignore := folder / ".gitignore").is_file():
        lines = ignore.read_text("utf-8-sig", errors="replace").splitlines()
        rules = [(folder, GitIgnoreSpec.from_lines(lines)), *rules]
    for path in (path for path in folder.iterdir() if path != data):
        is_folder = path.is_dir() and not path.is_symlink()
        checks = (spec.check_file(f"{path.relative_to(at)}{'/' * is_folder}") for at, spec in rules)
        is_ignored = next((check.include for check in checks if check.include is not None), False)
        if is_ignored or path.name in NEVER_COPIED or (is_folder and is_not_source(path)):
            continue
        if is_folder and any(path.iterdir()):
            yield from _not_ignored(path, rules, data)
        elif is_folder or path.is_file() or path.is_symlink():
            yield path


def is_not_source(folder: Path) -> bool:
    """Whether it is a virtual environment, one of our runs, or our cache."""
    is_run = (folder / "run.json").exists() and (folder / "plan.json").exists()
    return is_run or (folder / "pyvenv.cfg").exists() or folder == cache_folder().resolve()


def tree_hash(files: Mapping[str, Path]) -> str:
    """The hash of files' names, contents and rights to be run. Empty folders do not count."""
    return digest({n: entry_hash(p) for n, p in files.items() if p.is_symlink() or p.is_file()})


def entry_hash(path: Path) -> str:
    """The hash of a file with its right to be run, or of where a link leads."""
    if path.is_symlink():
        return f"link to {path.readlink()}"
    is_program = path.stat().st_mode & 0o100
    return file_hash(path) + "*" * bool(is_program)


def file_states(files: Mapping[str, Path]) -> dict[str, tuple[int, int, int]]:
    """What changes whenever a file is written, by its name."""
    stats = {name: path.lstat() for name, path in files.items()}
    return {name: (s.st_ino, s.st_size, s.st_mtime_ns) for name, s in stats.items()}


def large_tree_hash(path: Path, follow_links: bool = True) -> str:
    """The hash of all files at or below a path. They are read again only after one was written."""
    files = files_in(path, follow_links)
    changes = {name: file.lstat().st_ctime_ns for name, file in files.items()}
    known = cache_place("hashes", digest([str(path.resolve()), file_states(files), changes]))
    if not known.exists():
        write_file(known, tree_hash(files))
    return known.read_text()


def copy_files(files: Mapping[str, Path], target: Path) -> None:
    """Copy files, links and empty folders into `target`. Each copy can be written to."""
    for name, path in files.items():
        (copy := target / name).parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            copy.symlink_to(path.readlink())
        elif path.is_dir():
            copy.mkdir(parents=True, exist_ok=True)
        else:
            shutil.copyfile(path, copy)
            copy.chmod(path.stat().st_mode & 0o777 | 0o600)


def link(path: Path, target: Path | str) -> None:
    """Make a link at `path`, and any folders above it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
