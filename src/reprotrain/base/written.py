"""The record of the files that reprotrain wrote, which are the only ones that it may replace.

A file is ours while it has the checksum on record. Any other, and any that was edited, is the
user's.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from reprotrain.base.atomic import is_partial, replacing_folder, write_file
from reprotrain.base.documents import StoredDocument, file_hash, text_hash
from reprotrain.base.errors import InputError

RECORD_NAME = ".reprotrain-written.json"
# Git may change the line ends of these.
_TEXT_SUFFIXES = {".csv", ".html", ".json", ".md", ".svg", ".tex", ".txt"}
# Files that are nobody's work: file managers' caches, and what a killed DVC was still writing.
_LITTER = re.compile(r"\.DS_Store|Thumbs\.db|.*\.[\w-]{22}\.tmp")
_MOST_NAMED = 10


class _Checksums(StoredDocument):
    # By path within the folder. While a file is being replaced, it has both the old and the new.
    files: dict[str, tuple[str, ...]]


class WrittenFiles:
    """The files below one folder that reprotrain wrote, and the safe ways to change them."""

    def __init__(
        self, folder: Path, earlier: Iterable[Path] = (), record: Path | None = None
    ) -> None:
        """Read the record of `folder`, which need not exist yet.

        Args:
            folder: The folder. The paths that methods take and return begin with it.
            earlier: The files that a release without such records wrote. They count as ours if
                the folder has no record yet.
            record: Where the record is kept, if not in the folder.
        """
        self.folder, self._record = folder, record or folder / RECORD_NAME
        self._files: dict[str, tuple[str, ...]] = {}
        if not self._record.exists():
            self.adopt(earlier)
        with suppress(InputError):  # Without a record that can be read, every file is the user's.
            self._files = dict(_Checksums.load(self._record).files)

    def adopt(self, files: Iterable[Path]) -> None:
        """Count `files` as ours as they are now, because another record vouches for them."""
        self._files |= {self._name(file): (_checksum(file),) for file in files if _is_plain(file)}

    def owns(self, file: Path) -> bool:
        """Whether `file` is there, and is as we wrote it."""
        known = self._files.get(self._name(file))
        return bool(known and _is_plain(file) and _checksum(file) in known)

    def changed(self) -> list[Path]:
        """The files on record that have been edited or deleted since."""
        return [file for name in self._files if not self.owns(file := self.folder / name)]

    def foreign(self, *places: Path) -> list[Path]:
        """The user's files at or below `places`, or else anywhere in the folder."""
        found = (file for place in places or [self.folder] for file in files_below(place))
        return [file for file in found if file != self._record and not self.owns(file)]

    def require_free(self, *places: Path) -> None:
        """Raise an `InputError` that names the `foreign` files, if there are any."""
        refuse_to_replace(self.foreign(*places))

    def write(self, file: Path, content: bytes | str) -> None:
        """Write `file` and put it on record. If the user has one there, raise an `InputError`."""
        self.write_all({file: content.encode() if isinstance(content, str) else content})

    def write_all(self, contents: Mapping[Path, bytes]) -> None:
        """Write several files as `write` does, or none of them if the user has one there."""
        new = {self._name(f): (_content_checksum(f, content),) for f, content in contents.items()}
        old = {self._name(file): (_checksum(file),) for file in contents if _is_plain(file)}
        changing = (f for f in contents if old.get(self._name(f)) != new[self._name(f)])
        refuse_to_replace(f for f in changing if os.path.lexists(f) and not self.owns(f))
        self._files |= {name: old.get(name, ()) + checksum for name, checksum in new.items()}
        self.save()
        for file, content in contents.items():
            write_file(file, content)
        self._files |= new
        self.save()

    def remove(self, file: Path) -> None:
        """Delete `file` if it is ours."""
        if self.owns(file):
            file.unlink()
            del self._files[self._name(file)]
            self.save()

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield an empty folder, whose files take the place of all of ours if the block succeeds.

        The user's files stay. If one has the name of a new file and other content, this raises an
        `InputError` and nothing changes. The record must be the one in the folder.
        """
        with replacing_folder(self.folder.resolve()) as partial:
            yield partial
            new: dict[str, tuple[str, ...]] = {
                file.relative_to(partial).as_posix(): (_checksum(file),)
                for file in files_below(partial)
            }
            kept = {
                file: partial / file.relative_to(self.folder)
                for file in self.foreign()
                if not (_is_plain(file) and (_checksum(file),) == new.get(self._name(file)))
            }
            refuse_to_replace([file for file, place in kept.items() if os.path.lexists(place)])
            for file, place in kept.items():
                place.parent.mkdir(parents=True, exist_ok=True)
                link_or_copy(file, place)
            _Checksums(files=new).save(partial / RECORD_NAME)
        self._files = new

    def save(self) -> None:
        """Write the record, as is needed only after `adopt`."""
        _Checksums(files=dict(sorted(self._files.items()))).save(self._record)

    def _name(self, file: Path) -> str:
        # JSON cannot hold a name that is not UTF-8.
        return os.fsencode(file.relative_to(self.folder)).decode(errors="backslashreplace")


def files_below(place: Path) -> list[Path]:
    """The files and links at or below `place`, less unfinished writes and file managers' caches.

    A link to a folder is followed only if it is `place` itself.
    """
    if not place.is_dir():
        return [place] if os.path.lexists(place) else []
    found = []
    for path in sorted(place.iterdir()):
        if not (is_partial(path) or _LITTER.fullmatch(path.name)):
            found += [path] if path.is_symlink() else files_below(path)
    return found


def refuse_to_replace(files: Iterable[Path], remedy: str = "") -> None:
    """Raise an `InputError` that names the user's `files`, which are in the way, if any."""
    if names := list(dict.fromkeys(map(str, files))):
        more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
        it, was = ("them", "they were") if names[1:] else ("it", "it was")
        raise InputError(
            f"{', '.join(names[:_MOST_NAMED])}{more} would be lost: reprotrain has no record of "
            f"writing {it}, or {was} edited since. Move or delete {it}{remedy and f', or {remedy}'}"
        )


def remove_files(files: Iterable[Path], place: Path) -> None:
    """Delete `files`, in order, and then each folder at or below `place` that holds no other."""
    for file in files:
        file.unlink(missing_ok=True)
    if place.is_dir() and not place.is_symlink():
        for folder in (path for path in list(place.iterdir()) if path.is_dir()):
            remove_files([], folder)
        if not files_below(place):
            shutil.rmtree(place)


def keep_copy(file: Path, folder: Path) -> Path | None:
    """Copy an edited file into `folder`, and return the copy unless it was there already."""
    copy = folder / f"{file.stem}.edited-{_checksum(file)[:8]}{file.suffix}"
    if copy.exists():
        return None
    write_file(copy, file.read_bytes())
    return copy


def link_or_copy(file: Path, place: Path) -> None:
    """Give a file or a symbolic link a second name or, where that cannot be, a copy."""
    try:
        os.link(file, place, follow_symlinks=False)
    except OSError:
        shutil.copy2(file, place, follow_symlinks=False)


def _is_plain(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _checksum(file: Path) -> str:
    return text_hash(file) if file.suffix in _TEXT_SUFFIXES else file_hash(file)


def _content_checksum(file: Path, content: bytes) -> str:
    is_text = file.suffix in _TEXT_SUFFIXES
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if is_text else content).hexdigest()
