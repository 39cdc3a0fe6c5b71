"""The exchange: a shared folder or a DVC remote, through which files go to workers and come back.

Files are written once, and a listing of them afterwards, so a reader finds all or none. Each
listing has a single writer, so no lock or rename has to work there.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import field_validator

from reprotrain.base.documents import Document, StoredDocument
from reprotrain.base.errors import InputError, RunError
from reprotrain.project.environment import NO_USAGE_REPORTING
from reprotrain.project.paths import HERE


class ExchangeAddress(Document):
    """Where an exchange is: a DVC remote's `url` and options, or just a folder's as its `url`."""

    options: dict[str, Any]
    # Whether workers can read its files where they are.
    is_shared_folder: bool


class FileListing(StoredDocument):
    """A listing of files in the exchange: each one's place there, by its relative path."""

    files: dict[str, str]
    # For a run: the updates that it has saved, and whether it has finished.
    done: int = 0
    finished: bool = False

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, str]) -> dict[str, str]:
        for path in map(PurePosixPath, [*files, *files.values()]):
            if path.is_absolute() or ".." in path.parts:
                raise ValueError(f"{path} leads out of its folder")
        return files


class Exchange:
    """An open exchange. Any failure of its storage is a `RunError`."""

    def __init__(self, address: ExchangeAddress) -> None:
        os.environ.update(NO_USAGE_REPORTING)
        from dvc.fs import get_cloud_fs

        self.address = address
        with self._reaching():
            kind, config, root = get_cloud_fs({}, **address.options)
            self._storage = kind(**config)
        self._root = self._storage.join(root, HERE.exchange.name)

    def send(self, name: str, files: Mapping[str, Path]) -> FileListing:
        """Send files that never change, and list them under `name`, unless that has been done."""
        listing = FileListing(files={path: f"{name}/{path}" for path in files})
        if self.listing(name) != listing:
            for path, place in listing.files.items():
                self.put(files[path], place)
            self.put_listing(name, listing)
        return listing

    def put(self, file: Path, place: str) -> None:
        """Copy a file to `place` in the exchange."""
        with self._reaching():
            self._storage.makedirs(self._storage.parent(self._path(place)), exist_ok=True)
            self._storage.put_file(str(file), self._path(place))

    def put_listing(self, name: str, listing: FileListing) -> None:
        """Write `listing`, whose files are there, under this name."""
        with TemporaryDirectory() as folder:
            listing.save(file := Path(folder, "listing"))
            self.put(file, f"{name}.json")

    def listing(self, name: str) -> FileListing | None:
        """The listing of this name, or None if it is missing or not whole."""
        with TemporaryDirectory() as folder, suppress(InputError):
            if self.fetch(FileListing(files={"listing": f"{name}.json"}), Path(folder)):
                return FileListing.load(Path(folder, "listing"))
        return None

    def listings(self, folder: str) -> list[FileListing]:
        """The listings in `folder`, the most advanced first."""
        found: list[str] = []
        with self._reaching(), suppress(FileNotFoundError):
            self._storage.fs.invalidate_cache()
            found = sorted(map(self._storage.name, self._storage.ls(self._path(folder))))
        names = (name.removesuffix(".json") for name in found if name.endswith(".json"))
        listings = filter(None, (self.listing(f"{folder}/{name}") for name in names))
        return sorted(listings, key=lambda listing: (not listing.finished, -listing.done))

    def fetch(self, listing: FileListing, folder: Path) -> bool:
        """Copy a listing's files into `folder`. Return False if its writer has withdrawn one."""
        with self._reaching(), suppress(FileNotFoundError):
            for path, place in listing.files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                self._storage.get_file(self._path(place), str(folder / path))
            return True
        return False

    def folder_of(self, name: str) -> Path:
        """Where the files that `send` gave this name lie in a shared folder."""
        return Path(self._path(name))

    def remove(self, place: str) -> None:
        """Delete a file, or a folder with all that it holds. What cannot be deleted stays."""
        with suppress(RunError), self._reaching():
            self._storage.remove(self._path(place), recursive=True)

    def _path(self, place: str) -> str:
        return str(self._storage.join(self._root, *place.split("/")))

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each kind of remote has errors of its own.
            kind = "shared folder" if self.address.is_shared_folder else "DVC remote"
            raise RunError(f"the {kind} failed: {type(error).__name__}: {error}") from None


class FolderSender:
    """Keeps the listing `name` up to date with a folder, and sends only the files that changed."""

    def __init__(self, exchange: Exchange, name: str, folder: Path) -> None:
        self._exchange, self._name, self._folder = exchange, name, folder
        # The place of each file that was sent, by its path, size and time.
        self._sent: dict[tuple[str, int, int], str] = {}
        self._count = 0

    def send(self, done: int, finished: bool = False) -> None:
        """Send the folder as it is now. Nothing may write to it meanwhile."""
        places = {}
        for path, file in visible_files(self._folder).items():
            state = path, file.stat().st_size, file.stat().st_mtime_ns
            if state not in self._sent:
                self._count += 1
                self._exchange.put(file, place := f"{self._name}/{self._count}-{file.name}")
                self._sent[state] = place
            places[path] = self._sent[state]
        self._exchange.put_listing(
            self._name, FileListing(files=places, done=done, finished=finished)
        )
        for state, place in list(self._sent.items()):
            if places.get(state[0]) != place:
                self._exchange.remove(self._sent.pop(state))


def visible_files(folder: Path) -> dict[str, Path]:
    """The files in `folder` and below it that are not hidden, by their relative paths."""
    files = (file for file in sorted(folder.rglob("[!.]*")) if file.is_file())
    return {file.relative_to(folder).as_posix(): file for file in files}
