"""Opening a source with the reader that fits it, and noticing that what it reads has changed."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError
from reprotrain.base.text import reading_as
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import SourceDataset
from reprotrain.data.sources.reading import Reading, Source
from reprotrain.data.sources.registry import LOOSE_IMAGES, choose_reading
from reprotrain.data.sources.split_names import split_named
from reprotrain.data.sources.unpacking import ARCHIVE_SUFFIXES, unpackings

logger = logging.getLogger(__name__)

# Raise this whenever some source comes to be read otherwise, so that caches prepare it again.
READERS_VERSION = 4


class OpenedSource(NamedTuple):
    """A source's dataset, and how it was read."""

    dataset: SourceDataset
    format: str
    why: str
    # Each text file that was not read as UTF-8, with its encoding.
    encodings: dict[str, str]


@contextmanager
def open_source(path: Path, request: DataRequest) -> Iterator[OpenedSource]:
    """The dataset at `path`, whose images can be read until the block ends."""
    with ExitStack() as cleanup:
        yield _opened(Source(path, request, cleanup))


def _opened(given: Source) -> OpenedSource:
    source, deeper = given, unpackings(given)
    with reading_as(given.request.encoding, given.request.delimiter) as unusual:
        chosen = choose_reading(source)
        while not chosen:
            source = next(deeper)
            given.cleanup.enter_context(_named_as(given.path, source.path))
            chosen = choose_reading(source)
        name, reading = chosen
        dataset, why = reading.read(), reading.why
        encodings = _encodings_read(unusual, reading, source)
    if source is not given:
        why = f"in {given.listed(given.files_ending(*ARCHIVE_SUFFIXES))}, unpacked, {why}"
    elif name in LOOSE_IMAGES:
        _warn_of_packed_splits(source)
    return OpenedSource(dataset, name, why, encodings)


@contextmanager
def _named_as(known: Path, unpacked: Path) -> Iterator[None]:
    """A block whose input errors name the user's archive, and not where it was unpacked."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace(str(unpacked), str(known))) from None


def _encodings_read(unusual: dict[Path, str], reading: Reading, source: Source) -> dict[str, str]:
    """The encodings of those files that the reading uses, and was not only tried on."""
    wanted = set(map(str, unusual))
    used = wanted.intersection(map(str, reading.files())) if wanted else wanted
    encodings = {source.relative(file): unusual[Path(file)] for file in sorted(used)}
    for file, encoding in encodings.items():
        if encoding == "cp1252" and not source.request.encoding:
            logger.warning(
                "%s is not UTF-8, and is read as Windows-1252; if its names look wrong, set "
                "encoding",
                file,
            )
    return encodings


def _warn_of_packed_splits(source: Source) -> None:
    for archive in source.files_ending(*ARCHIVE_SUFFIXES):
        stem = archive.name.partition(".")[0]
        if split_named(stem) and not archive.with_name(stem).exists():
            logger.warning("%s is not read; unpack it to add its images", archive)


def files_stamp(paths: Iterable[str | Path]) -> str:
    """A hash of the files' paths, sizes and times of change. Their content is not read."""
    stamp = hashlib.sha256()
    for path in paths:
        try:
            stat = os.stat(path)  # noqa: PTH116 (a Path for each of a million files is slow)
            state = f"{stat.st_size} {stat.st_mtime_ns}"
        except (OSError, ValueError):
            state = "absent"
        stamp.update(os.fsencode(f"{path} {state}\n"))
    return stamp.hexdigest()


def request_stamp(request: DataRequest) -> str:
    """A hash that changes whenever the request does, or any file that its source is read from."""
    settings = request.model_dump(exclude={"data_dir"}, exclude_defaults=True)
    if not (path := request.path):
        return digest([settings, READERS_VERSION])
    # A table's paths start from its own folder, even if it is a link to a file elsewhere.
    source = Source(path.resolve() if path.is_dir() else path.parent.resolve() / path.name, request)
    try:
        with reading_as(request.encoding, request.delimiter):
            if chosen := choose_reading(source):
                state = [chosen[0], chosen[1].code, files_stamp(chosen[1].files())]
            else:
                state = [files_stamp(source.all_files())]
    except InputError as error:  # Preparing will say so, and for this dataset alone.
        state = [str(error)]
    return digest([settings, READERS_VERSION, state])
