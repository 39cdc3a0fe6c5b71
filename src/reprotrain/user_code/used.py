"""The user's code that a run used: what it can reach, and what it was seen to read."""

import glob
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import Field

from reprotrain.base.documents import Document
from reprotrain.base.errors import InputError
from reprotrain.base.project_root import project_root
from reprotrain.user_code.hooks import SEEN_LIBRARIES
from reprotrain.user_code.locating import source_files
from reprotrain.user_code.observer import ABSENT, Observation, content_hash, listing_hash, rooted
from reprotrain.user_code.pickled import content_hash_in_use, is_in_place
from reprotrain.user_code.syntax import ModuleSource, Reach, reach

# The fingerprint of our own code covers these.
_FINGERPRINTED = {"reprotrain", "tensorflow", "keras", "numpy", *sys.stdlib_module_names}


class UsedCode(Document):
    """Hashes of the user's code that some functions can reach, and of what that code read."""

    # The option that names each `module:function`.
    functions: dict[str, str]
    # By module, or by file for one that was only found as the code ran.
    code: dict[str, str]
    # By path, or as `$NAME` for an environment variable.
    files: dict[str, str] = Field(default_factory=dict)
    # The names that it listed or looked for, by glob pattern.
    listings: dict[str, str] = Field(default_factory=dict)
    # The version of each installed library that it imports. Another calls only for a replay.
    libraries: dict[str, str] = Field(default_factory=dict)

    @property
    def found_modules(self) -> list[str]:
        """The files of the modules that were only found as the code ran."""
        return [name for name in self.code if name.endswith(".py")]

    @property
    def observed(self) -> list[str]:
        """The paths and patterns in it that the code's text alone would not have shown."""
        return [*self.found_modules, *self.files, *self.listings]

    @property
    def has_same_libraries(self) -> bool:
        """Whether its libraries are still installed in those versions."""
        return self.libraries == _versions(self.libraries)

    def described(self) -> dict[str, str]:
        """Every hash, under words for what it is of."""
        return (
            {f"the code of {name}": value for name, value in self.code.items()}
            | {
                f"the {'variable' if name.startswith('$') else 'file'} {name}": value
                for name, value in self.files.items()
            }
            | {f"what matches {name}": value for name, value in self.listings.items()}
        )

    def now(self) -> "UsedCode":
        """The same hashes, of what the project has now."""
        found = {}
        for name in self.found_modules:
            with suppress(OSError):
                found[name] = rooted(name).read_bytes()
        return UsedCode(
            functions=self.functions,
            code=NamedCode(self.functions).hashes(found),
            files={name: content_hash(name) for name in self.files},
            listings={pattern: listing_hash(pattern) for pattern in self.listings},
            libraries=_versions(self.libraries),
        )

    def change(self) -> str | None:
        """The first thing in it that is no longer the same, as a clause; None if all is."""
        before, now = self.described(), self.now().described()
        for what in before | now:
            if before.get(what) != now.get(what):
                is_gone = what.startswith("the file") and now[what] == ABSENT
                return f"{what} {'is missing' if is_gone else 'has changed'}"
        return None


class NamedCode:
    """The source of some of the user's functions, as it was first read or seen to be imported."""

    def __init__(self, functions: Mapping[str, str]) -> None:
        self.functions = dict(functions)
        self._references = tuple(name for name in functions if not is_in_place(name))
        self._in_place = {n: content_hash_in_use(n) for n in functions if is_in_place(n)}
        files = {m: f for n in self._references for m, f in source_files(n, functions[n]).items()}
        self.sources = tuple(ModuleSource(m, f, f.read_bytes()) for m, f in sorted(files.items()))

    def reach(self, found: Mapping[str, bytes] | None = None) -> Reach:
        """What the functions can reach, given the text of any modules `found` as they ran."""
        others = [ModuleSource(n, Path(n), text) for n, text in sorted((found or {}).items())]
        try:
            return reach((*self.sources, *others), self._references, tuple(sorted(found or ())))
        except SyntaxError as error:
            raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}") from None

    def hashes(self, found: Mapping[str, bytes] | None = None) -> dict[str, str]:
        """The hash of what they can reach of each module, or of each function defined in place."""
        return self._in_place | self.reach(found).hashes

    def named_paths(self, arguments: Any = ()) -> list[str]:
        """The files and folders that are there, of those that the code or its `arguments` spell."""
        strings = [*self.reach().strings, *_strings_in(arguments)]
        # The start of a name that is joined together says which folder it is in.
        return _existing(s if _existing([s]) else s.rpartition("/")[0] for s in strings)

    def used(self, observation: Observation, arguments: Any = ()) -> UsedCode:
        """The record of these functions, with what `observation` has seen of them so far.

        A library that no hook covers may read files unseen. Code that uses one is taken to read
        every file that it or its `arguments` name.
        """
        modules = observation.modules.copy()
        ran = {rooted(name).resolve(): text for name, text in modules.items()}
        self.sources = tuple(
            source._replace(text=ran.get(source.path.resolve(), source.text))
            for source in self.sources
        )
        known = {s.path.resolve() for s in self.sources if s.name in self.reach().hashes}
        found = {
            name: text for name, text in modules.items() if rooted(name).resolve() not in known
        }
        if (whole := self.reach(found)).libraries - SEEN_LIBRARIES:
            for name in _existing([*whole.strings, *_strings_in(arguments)]):
                path = str(project_root() / name)
                is_new = observation.portable_name(path) not in observation.files
                if is_new and not name.endswith(".py"):
                    observation.read(path, writable=True)
        for folder in self._outer_packages(found):
            if not (initialiser := folder / "__init__.py").exists():  # A new one would be run.
                observation.listed(glob.escape(str(initialiser)))
        files, listings = observation.inputs()
        if "$PATH" in files:  # It copied the whole environment, and can use those that it spells.
            spelled = {f"${name}" for name in (*whole.strings, *_strings_in(arguments))}
            files = {n: h for n, h in files.items() if n in spelled or not n.startswith("$")}
        files.pop("$PATH", None)
        return UsedCode(
            functions=self.functions,
            code=self.hashes(found),
            files=files,
            listings=listings,
            libraries=_versions(_distributions(whole.libraries - _FINGERPRINTED)),
        )

    def _outer_packages(self, found: Iterable[str]) -> Iterator[Path]:
        """The folders above its modules in which `source_files` may not look."""
        for source in self.sources:
            module = source.path.parent if source.path.stem == "__init__" else source.path
            yield from module.parents[1 : source.name.count(".")]
        for name in found:
            yield from (each for each in rooted(name).parents if project_root() in each.parents)


@cache
def _distributions(packages: frozenset[str]) -> list[str]:
    """The names under which top-level packages are installed, such as pillow for PIL."""
    installed = metadata.packages_distributions() if packages else {}  # That takes a while.
    return sorted({name for package in packages for name in installed.get(package, ())})


def _versions(distributions: Iterable[str]) -> dict[str, str]:
    found = ((name, metadata.distributions(name=name)) for name in distributions)
    return {name: next((each.version for each in copies), ABSENT) for name, copies in found}


def _existing(strings: Iterable[str]) -> list[str]:
    # Path refuses a string that is too long to be a name.
    return sorted({s for s in strings if s.strip("./") and os.path.exists(project_root() / s)})  # noqa: PTH110


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)
