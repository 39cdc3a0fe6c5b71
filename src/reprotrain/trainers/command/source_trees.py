"""A command's source and data: which files they are, their hashes, and copies in the cache."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from reprotrain.base.atomic import replacing_folder, write_file
from reprotrain.base.documents import digest, file_hash
from reprotrain.base.errors import InputError
from reprotrain.base.machine.locks import locked
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.runs.redaction import without_secrets

MAX_SOURCE_FILES, MAX_SOURCE_BYTES = 100_000, 2 * 10**9
SCRIPT_SUFFIXES = (".py", ".sh")
# Files and links by their paths in a tree.
Listing = dict[str, Path]

_NEVER_COPIED = {
    *(".git", ".dvc", ".env", ".DS_Store", "__pycache__", ".ipynb_checkpoints"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache"),
}
_IMPORT = re.compile(r"(?:\bfrom|\bimport|-m)[ \t]+((?:[\w.]+(?: as \w+)?, *)*\w+)")
_PATH = re.compile(r"[\w./-]{1,200}")
_own_caches: list[Path] = []


def cached(kind: str, key: str, build: Callable[[Path], object]) -> Path:
    """A folder of the cache, which one process fills once, and which exists only if it succeeds."""
    folder = cache_place(kind, key)
    if not folder.exists():
        with locked(folder.with_suffix(".lock")):
            if not folder.exists():
                with replacing_folder(folder) as partial:
                    build(partial)
    return folder


def cache_place(kind: str, key: str) -> Path:
    """Where the cache has, or would have, the thing of this kind and hash."""
    return (_own_caches or [cache_folder().resolve() / "commands"])[-1] / kind / key[:32]


@contextmanager
def own_cache(key: str) -> Iterator[Path]:
    """A block in which this process has a cache apart, which is deleted if the block succeeds."""
    with locked((folder := cache_place("apart", key)).with_suffix(".lock")):
        _own_caches.append(folder)
        try:
            yield folder
        finally:
            _own_caches.pop()
        shutil.rmtree(folder, ignore_errors=True)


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
        _require_within_limits(folder, count, size)
        if path.is_symlink() and not (
            not path.readlink().is_absolute() and path.resolve().is_relative_to(folder.resolve())
        ):
            raise InputError(
                f"the link {path} is absolute or leads out of the source; copy its target in, "
                "state the link as `data`, or name it in .gitignore"
            )
    return files


def _require_within_limits(what: object, count: int, size: int) -> None:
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
        if is_ignored or path.name in _NEVER_COPIED or (is_folder and _is_not_source(path)):
            continue
        if is_folder and any(path.iterdir()):
            yield from _not_ignored(path, rules, data)
        elif is_folder or path.is_file() or path.is_symlink():
            yield path


def _is_not_source(folder: Path) -> bool:
    """Whether it is a virtual environment, one of our runs, or our cache."""
    is_run = (folder / "run.json").exists() and (folder / "plan.json").exists()
    return is_run or (folder / "pyvenv.cfg").exists() or folder == cache_folder().resolve()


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
            if name not in files and not _NEVER_COPIED & set(Path(name).parts):
                files[name] = path.resolve()
                if path.suffix in SCRIPT_SUFFIXES or name in words or f"./{name}" in words:
                    texts.append((_script_text(path), path.parent, False))
    size = sum(path.stat().st_size for path in files.values())
    _require_within_limits("what the command names", len(files), size)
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
    return sorted(_file_hash(path.resolve()) for path in seen)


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
            if (folder / name).is_dir() and not _is_not_source(folder / name):
                yield from (folder / name).rglob("*.py")


def tree_hash(files: Mapping[str, Path]) -> str:
    """The hash of files' names, contents and rights to be run. Empty folders do not count."""
    return digest({n: _file_hash(p) for n, p in files.items() if p.is_symlink() or p.is_file()})


def _file_hash(path: Path) -> str:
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


def checkout(address: str, commit: str, patch: str | None, root: Path) -> Path:
    """The cache's copy of a commit, with its submodules and the patch, and without its history."""

    def build(folder: Path) -> None:
        _git(root, "clone", "--no-checkout", "--filter=blob:none", "--", address, str(folder))
        _git(folder, "checkout", "--detach", f"{commit}^{{commit}}")
        _git(folder, "submodule", "update", "--init", "--recursive")
        if patch:
            _git(folder, "apply", "-", text=patch)
        shutil.rmtree(folder / ".git")  # It has the address, and any token in it.
        for link_to_history in list(folder.rglob(".git")):
            link_to_history.unlink()

    return cached("checkouts", digest([commit, patch]), build)


def _git(folder: Path, *words: str, text: str = "") -> None:
    # Inside a hook, these would turn Git to the user's own repository.
    of_a_hook = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    variables = {name: value for name, value in os.environ.items() if name not in of_a_hook}
    done = subprocess.run(
        ["git", "-c", "core.autocrlf=false", *words],
        cwd=folder,
        env=variables | {"GIT_TERMINAL_PROMPT": "0"},
        input=text.encode(),
        capture_output=True,
    )
    if done.returncode:
        said = without_secrets(done.stderr.decode(errors="replace").strip())
        raise InputError(f"git {words[0]} failed: {said}")
