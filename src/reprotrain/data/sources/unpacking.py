"""Unpacking within limits: gzipped files into memory, and archives into the cache for a while."""

import gzip
import lzma
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from reprotrain.base.atomic import PARTIAL_SUFFIX, remove_abandoned_partials
from reprotrain.base.errors import InputError, quoted
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.base.text import encoding_of
from reprotrain.data.known import KNOWN
from reprotrain.data.sources.reading import Source, subfolders, visible_entries

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
_ARCHIVE_ERRORS = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile),
    # zipfile's, for a password, an unknown method, a name's encoding and a missing member.
    *(RuntimeError, NotImplementedError, UnicodeError, KeyError),
)
# Archives may unpack to this many times their size, or to `_ALWAYS_ALLOWED` bytes if that is more.
MAX_GROWTH, _ALWAYS_ALLOWED = 100, 2**28
# The most that is read into memory at once.
MAX_BYTES = 2**31
MAX_MEMBERS = 2_000_000
MAX_NESTING = 3
_ZIP_NAME_IS_UTF8 = 0x800


@contextmanager
def refusing_damage(archive: object) -> Iterator[None]:
    """A block that reads from `archive`, in which its damage is an input error."""
    try:
        yield
    except _ARCHIVE_ERRORS as error:
        raise InputError(f"{archive} is truncated or unreadable: {error}") from None


def plain_file_name(name: str) -> str:
    """A file's name in lower case and without `.gz`, as its dataset's authors wrote it."""
    # Some unpackers turn `train-images-idx3-ubyte` into `train-images.idx3-ubyte`.
    return name.lower().removesuffix(".gz").replace(".idx", "-idx")


def read_gunzipped(file: Path) -> bytes:
    """The content of a file, which is uncompressed if it is gzipped."""
    with refusing_damage(file), file.open("rb") as stream:
        # By name and magic both: browsers unzip a download and keep its name.
        zipped = file.suffix.lower() == ".gz" and stream.peek(2)[:2] == b"\x1f\x8b"
        content = (gzip.GzipFile(fileobj=stream) if zipped else stream).read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{file} holds more than the limit of {MAX_BYTES:,} bytes")
    return content


class Allowance:
    """What some archives, with any inside them, may still unpack to."""

    def __init__(self, archives: list[Path], on_disk: bool = True) -> None:
        self._limit = max(MAX_GROWTH * sum(a.stat().st_size for a in archives), _ALWAYS_ALLOWED)
        self._free = shutil.disk_usage(cache_folder()).free if on_disk else self._limit
        self._bytes = self._members = 0

    def take(self, archive: Path, name: str, size: int) -> None:
        """Count a member before it is unpacked, and refuse it if it is too much or leads out."""
        path = PureWindowsPath(name)  # This knows both kinds of slash, and drives.
        if path.root or (path.drive and name[2:3] in "/\\") or ".." in path.parts:
            raise InputError(f"{archive}: {quoted(name)} would be unpacked out of its folder")
        self._bytes, self._members = self._bytes + size, self._members + 1
        if self._members > MAX_MEMBERS:
            raise InputError(f"{archive} has more than the limit of {MAX_MEMBERS:,} files")
        if self._bytes > self._limit:
            raise InputError(
                f"{archive} unpacks to more than the limit of {self._limit:,} bytes, which is "
                f"{MAX_GROWTH} times its size or else 256 MiB. If you trust it, unpack it yourself"
            )
        if self._bytes > self._free:
            raise InputError(
                f"{archive} unpacks to more than the {self._free:,} bytes that are free in "
                f"{cache_folder()}; unpack it elsewhere, or set REPROTRAIN_CACHE"
            )


def tar_members(
    archive: Path, allowance: Allowance
) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """Each member of a tar archive in turn, once its header has been found within the limits."""
    with refusing_damage(archive), tarfile.open(archive) as tar:
        while member := tar.next():
            allowance.take(archive, member.name, member.size)
            yield tar, member


def scratch_folder(source: Source) -> Path:
    """An empty folder in the cache, which lasts until `source.cleanup` is closed."""
    (home := cache_folder() / "unpacked").mkdir(parents=True, exist_ok=True)
    remove_abandoned_partials(home)
    # Under such a name, the next unpacking removes it if this process is killed.
    scratch = tempfile.TemporaryDirectory(f".{os.getpid()}{PARTIAL_SUFFIX}", ".", home)
    return Path(source.cleanup.enter_context(scratch))


def unpackings(source: Source) -> Iterator[Source]:
    """The source with each archive as a folder; then with those in them unpacked, and so on."""
    # A folder of many datasets has CIFAR or MNIST in the one archive that is named after it.
    if (known := KNOWN.get(source.request.dataset or "")) and known.image_shape:
        own = (
            f for f in source.files_ending(*TAR_SUFFIXES) if re.match(rf"{known.name}\b", f.name)
        )
        source = next((Source(file, source.request, source.cleanup) for file in own), source)
    scratch, allowance = scratch_folder(source), Allowance(source.files_ending(*ARCHIVE_SUFFIXES))
    for depth in range(MAX_NESTING):
        folder = scratch / str(depth) / source.path.resolve().name
        folder.mkdir(parents=True)
        archives = set(source.files_ending(*ARCHIVE_SUFFIXES))
        # The other files are linked last, so that nothing is unpacked through a link.
        for archive in sorted(archives):
            target = folder / _without_suffix(source.relative(archive))
            is_zip = archive.suffix.lower() == ".zip"
            (_unzip if is_zip else _untar)(
                archive, target if source.is_folder else folder, allowance
            )
        for file in source.all_files():
            place = folder / source.relative(file)
            if file not in archives and not os.path.lexists(place):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(Path(file).absolute())
        while len(visible_entries(folder)) == 1 and subfolders(folder):
            folder = subfolders(folder)[0]
        yield (source := Source(folder, source.request, source.cleanup))
    raise InputError(
        f"{source.request.path} has archives within archives, more than {MAX_NESTING} deep"
    )


def _without_suffix(name: str) -> str:
    suffix = next(suffix for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix))
    return name[: -len(suffix)]


def _untar(archive: Path, target: Path, allowance: Allowance) -> None:
    """Unpack a tar archive. A link becomes a second name of its file, so none can lead out."""
    links = {}
    for tar, member in tar_members(archive, allowance):
        if member.issym() or member.islnk():
            start = posixpath.dirname(member.name) if member.issym() else ""
            links[member.name] = posixpath.normpath(posixpath.join(start, member.linkname))
            allowance.take(archive, links[member.name], 0)
        elif member.isfile() and (content := tar.extractfile(member)):
            with refusing_damage(archive):
                (target / member.name).parent.mkdir(parents=True, exist_ok=True)
                with (target / member.name).open("wb") as file:
                    shutil.copyfileobj(content, file)
    for name, original in links.items():
        if not (target / original).is_file() or (target / name).exists():
            raise InputError(f"{archive}: {quoted(name)} is a link to no file; unpack it yourself")
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).hardlink_to(target / original)


def open_zip(archive: Path | str) -> zipfile.ZipFile:
    """A zip archive. Names that do not say so are UTF-8 from macOS, and CP437 from Windows."""
    with zipfile.ZipFile(archive) as raw:
        names = [m.filename for m in raw.infolist() if not m.flag_bits & _ZIP_NAME_IS_UTF8]
    written = "/".join(name for name in names if not name.isascii()).encode("cp437")
    encoding = encoding_of(written, archive, ("utf_8", "cp437")) if written else None
    return zipfile.ZipFile(archive, metadata_encoding=encoding)


def _unzip(archive: Path, target: Path, allowance: Allowance) -> None:
    with refusing_damage(archive), open_zip(archive) as opened:
        # zipfile reads no more of a member than its stated size, so all is checked first.
        for member in opened.infolist():
            allowance.take(archive, member.filename, member.file_size)
        for member in opened.infolist():
            member.filename = member.filename.replace("\\", "/")
            opened.extract(member, target)
