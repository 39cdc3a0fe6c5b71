"""Seeing which modules the user's code imports, and which files it reads, as it runs.

`hooks` tells of each import and read. One counts if a function of the user's is among its callers.
"""

import glob
import hashlib
import inspect
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from pathlib import Path
from tempfile import gettempdir
from types import FrameType, ModuleType
from typing import Any
from weakref import WeakSet

from reprotrain.base.documents import file_hash
from reprotrain.base.errors import RunError
from reprotrain.base.project_root import project_root, stated_root
from reprotrain.user_code.locating import OUR_PACKAGE, is_installed

ABSENT = "absent"
# The modules that were imported under an observation, and so not by our caller, and their files.
_observed_modules = WeakSet[ModuleType]()
_observed_files = set[Path]()
_UNSTEADY = "changed as it ran"
_OF_THE_SYSTEM = re.compile("/(proc|sys|dev(?!/shm/)|etc|bin|usr/(bin|share|lib))/")
# These read source files to show them.
_SOURCE_READERS = {"linecache", "tokenize"}
_HOOK_MODULES = {__name__, "reprotrain.user_code.hooks"}
# Listeners are the caller's, and no part of a run.
_EVENTS_MODULE = "reprotrain.runs.events"


class Observation:
    """What the user's code has used so far. Files are named as `portable_name` names them.

    Attributes:
        modules: The text of each module that was imported, by its file.
        files: The hash that each file, or `$NAME` of the environment, had when it was read.
        patterns: The glob patterns of the names that were listed or looked for.
        installed: The files of installed packages that hold the user's functions.
        ignored: Folders whose content is accounted for in another way, such as the prepared data.
        apart: What is seen within `unobserved`.
    """

    def __init__(self, outer: "Observation | None" = None) -> None:
        self.root, self.thread = project_root(), threading.current_thread()
        self.modules: dict[str, bytes] = {}
        self.files: dict[str, str] = {}
        self.patterns: set[str] = set()
        self.installed: set[str] = outer.installed if outer else set()
        self.ignored: list[Path] = outer.ignored if outer else []
        self.apart: Observation = self if outer else Observation(self)
        # The caller's own modules, which are out of `sys.modules` until the block ends.
        self._set_aside: dict[str, ModuleType] = {}
        # What has been loaded. An edit in the meantime does not change it.
        self.loaded: dict[str, Any] = {}
        self._written: set[str] = set()
        self._writable: set[str] = set()

    @property
    def size(self) -> int:
        """A number that grows whenever there is more to write down."""
        return len(self.modules) + len(self.files) + len(self.patterns)

    def portable_name(self, path: str) -> str:
        """A file's path from the root if it was reached from there, or else from home."""
        whole = Path(os.path.normpath(Path(path).absolute()))
        if Path(path).absolute().is_relative_to(self.root):
            return os.path.relpath(whole, self.root)
        return str("~" / whole.relative_to(h) if whole.is_relative_to(h := Path.home()) else whole)

    def displace(self, name: str, file: Path, is_needed: bool) -> None:
        """Take a module out of `sys.modules` if the code may import it, and it was not seen to."""
        known, is_here = self.portable_name(str(file)), file.is_relative_to(self.root)
        is_seen = known in self.modules or (_thread.is_apart and known in self.apart.modules)
        if not is_seen and (is_needed or is_here or file in _observed_files):
            module = sys.modules.pop(name)
            if is_here or module not in _observed_modules:  # Another project's stays out.
                self._set_aside.setdefault(name, module)

    def close(self) -> None:
        """Give the caller's own modules back."""
        files = {str(rooted(name)) for name in self.modules | self.apart.modules}
        modules = (m for m in sys.modules.copy().values() if files and isinstance(m, ModuleType))
        _observed_modules.update(m for m in modules if vars(m).get("__file__") in files)
        sys.modules.update(self._set_aside)

    def imported(self, path: str) -> None:
        """Note a module."""
        is_generated = Path(path).parent == Path(gettempdir()) != self.root  # As by AutoGraph.
        if self.counts(path) and not is_generated:
            _observed_files.add(Path(path).absolute())
            self.modules.setdefault(self.portable_name(path), Path(path).read_bytes())

    def read(self, path: str, writable: bool = False) -> None:
        """Note a file that is about to be read. A `writable` one may turn out to be an output."""
        if not self.counts(path) or Path(path).is_dir():
            return
        name, content = self.portable_name(path), content_hash(str(Path(path).absolute()))
        if writable:
            self._writable.add(name)
        self.files[name] = content if self.files.get(name) in (None, ABSENT, content) else _UNSTEADY

    def read_variable(self, name: str) -> None:
        """Note an environment variable that is about to be read."""
        self.files.setdefault(f"${name}", content_hash(f"${name}"))

    def wrote(self, path: str) -> None:
        """Note a file or `$NAME` that the code itself makes, which therefore is no input."""
        self._written.add(path if path.startswith("$") else self.portable_name(path))

    def listed(self, pattern: str) -> None:
        """Note a glob pattern whose matches the code has asked for."""
        if self.counts(pattern):
            self.patterns.add(self.portable_name(pattern))

    def carry_on(
        self, modules: Iterable[str], files: Mapping[str, str], patterns: Iterable[str]
    ) -> None:
        """Add what an earlier process saw of the same run, which has been found unchanged."""
        for name in modules:
            if name not in self.modules:
                self.modules[name] = rooted(name).read_bytes()
        self.files = dict(files) | self.files
        self.patterns.update(patterns)

    def inputs(self) -> tuple[dict[str, str], dict[str, str]]:
        """The hashes of the files that were read, and of what the patterns match."""
        files = {
            name: content
            for name, content in sorted(self.files.copy().items())
            if name not in self._written
            and (name not in self._writable or content == content_hash(name))
        }
        filled = {str(Path(name).parent) for name in self._written.copy()} - {"."}
        patterns = sorted(p for p in self.patterns.copy() if str(Path(p).parent) not in filled)
        return files, {pattern: listing_hash(pattern) for pattern in patterns}

    def counts(self, path: str) -> bool:
        """Whether a file is the user's, and is accounted for in no other way."""
        whole = Path(path).absolute()
        if self.portable_name(path) in self._written or _is_a_librarys(whole):
            return False
        if any(map(whole.is_relative_to, self.ignored)):
            return False
        return whole.is_relative_to(self.root) or not _OF_THE_SYSTEM.match(str(whole))


def rooted(name: str) -> Path:
    """The absolute path of a file that `Observation.portable_name` has named."""
    return project_root() / Path(name).expanduser()


def content_hash(name: str) -> str:
    """The SHA-256 of a file or a `$NAME`, or `ABSENT` if there is none that can be read."""
    if name.startswith("$") and name[1:] in os.environ:
        return hashlib.sha256(os.fsencode(os.environ[name[1:]])).hexdigest()
    with suppress(OSError, ValueError):
        if (file := rooted(name)).is_file():
            state = file.stat()
            return _hash_of(file, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    return ABSENT


@lru_cache(maxsize=2**16)
def _hash_of(file: Path, *state: int) -> str:
    return file_hash(file)


def listing_hash(pattern: str) -> str:
    """The hash of the paths that a glob pattern matches, or `ABSENT` if there are none."""
    found = glob.glob(str(Path(pattern).expanduser()), root_dir=project_root(), recursive=True)  # noqa: PTH207
    names = sorted(
        name.removeprefix(str(Path.home()))
        for name in found
        # The root gains other folders as work is done in it.
        if Path(name).name != "__pycache__"
        and (pattern != "*" or (project_root() / name).is_file())
    )
    return hashlib.sha256(os.fsencode("\0".join(names))).hexdigest() if names else ABSENT


class _Thread(threading.local):
    is_apart = False
    is_busy = False
    is_loading = False


_thread = _Thread()
# The observation of each block that is open. All have the first one's.
_open: list[Observation] = []
_lock = threading.Condition()


@contextmanager
def exclusively() -> Iterator[None]:
    """A block that changes what a process has only once, such as `sys.modules` or a global seed.

    It waits for any other such block to end, and for any observation of another project.
    """
    root, thread = project_root(), threading.current_thread()
    with _lock:
        _lock.wait_for(lambda: not _open or _open[0].root == root or _open[0].thread is thread)
        if _open and stated_root() not in (None, _open[0].root):
            raise RunError(f"the code of {root} cannot run within a run of {_open[0].root}")
        yield


@contextmanager
def observing(*ignored: Path) -> Iterator[Observation]:
    """A block with an observation, which begins when a function of the user's is first loaded.

    An inner block shares the outer one's observation, so that no module is imported twice. The
    folders in `ignored` are accounted for in another way. Another project's block waits its turn.
    """
    with exclusively():
        _open.append(observation := _open[0] if _open else Observation())
    observation.ignored += [folder.absolute() for folder in ignored]
    try:
        yield observation
    finally:
        with _lock:
            _open.pop()
            if not _open:
                observation.close()
                _lock.notify_all()


def in_root() -> AbstractContextManager[None]:
    """A block in the project's root, for user's code that names relative paths and must run here.

    It belongs within `observing`, which keeps other projects' code waiting.
    """
    return nullcontext() if project_root() == Path.cwd() else chdir(project_root())


def present_observation() -> Observation | None:
    """The observation of the open block, if there is one."""
    return next(iter(_open), None)


@contextmanager
def _flagged(flag: str) -> Iterator[None]:
    before = getattr(_thread, flag)
    setattr(_thread, flag, True)
    try:
        yield
    finally:
        setattr(_thread, flag, before)


def unobserved() -> AbstractContextManager[None]:
    """A block for user's code that decides no weights. What it uses is kept `apart`."""
    return _flagged("is_apart")


def unheard() -> AbstractContextManager[None]:
    """A block for our own look at the user's files, which their code may have led to."""
    return _flagged("is_busy")


def loading() -> AbstractContextManager[None]:
    """A block that loads a function, so that the modules which it imports count too."""
    return _flagged("is_loading")


@contextmanager
def noting(direct: bool = False, is_import: bool = False) -> Iterator[Observation | None]:
    """A block with the observation that should hear of a call, if that is the user's.

    A `direct` call must have no library between the user's code and Python's own.
    """
    if _thread.is_busy or not (observation := present_observation()):
        yield None
        return
    with unheard():
        is_theirs = _is_called_by_the_user(inspect.currentframe(), observation.installed, direct)
        counts = is_theirs or (is_import and _thread.is_loading)
        yield (observation.apart if _thread.is_apart else observation) if counts else None


def _is_called_by_the_user(frame: FrameType | None, installed: set[str], direct: bool) -> bool:
    """Whether the callers include user's code that we called, and not just code that called us."""
    theirs = ours_within = False
    while frame:
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__") or ""
        package = module.partition(".")[0]
        # Code without a file is a script's, or what a library has generated.
        if module == "__main__" if file[:1] == "<" else file in installed or _is_users_file(file):
            theirs = True
        elif theirs and package == OUR_PACKAGE.name:
            return not _is_in_a_listener(frame)
        elif not theirs and module not in _HOOK_MODULES:
            # What a library reads as it is imported belongs to that library.
            if frame.f_code.co_name == "<module>" or module in _SOURCE_READERS:
                return False
            if direct and package not in sys.stdlib_module_names:
                return False
            ours_within |= package == OUR_PACKAGE.name
        frame = frame.f_back
    return theirs and not ours_within  # In a thread of TensorFlow's or of their own.


def _is_in_a_listener(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") != _EVENTS_MODULE:
        frame = frame.f_back
    return frame is not None


@cache
def _is_users_file(file: str) -> bool:
    return not _is_a_librarys(Path(file))


def _is_a_librarys(path: Path) -> bool:
    return is_installed(path.parent) or path.is_relative_to(OUR_PACKAGE)
