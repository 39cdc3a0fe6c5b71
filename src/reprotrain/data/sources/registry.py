"""Recognising a source's format, to read the source or to notice that its files have changed."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from reprotrain.base.documents import digest
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import EncodedDataset, PixelDataset, SourceDataset
from reprotrain.data.sources.archives import SourceFiles
from reprotrain.data.sources.captioned_clips import find_video_roots, read_videos
from reprotrain.data.sources.cifar import CIFAR_10, CIFAR_100
from reprotrain.data.sources.class_folders import holds_images, read_folders
from reprotrain.data.sources.htk import find_scripts, read_script, read_speech
from reprotrain.data.sources.idx import IdxReader
from reprotrain.data.sources.image_table import find_tables, read_table_rows, read_tables
from reprotrain.data.sources.map_files import find_maps, read_map_lines, read_maps
from reprotrain.data.sources.pronunciations import find_dictionaries, read_pronunciations
from reprotrain.data.sources.tfrecords import find_shards, read_shards
from reprotrain.data.sources.user_files import visible_entries, walk_files
from reprotrain.errors import InputError
from reprotrain.recipes.datasets import LARGE_IMAGES, DataKind, kind_of


class PixelReader(Protocol):
    """A reader of a format whose few files, with fixed names, hold a whole dataset of pixels."""

    @property
    def files(self) -> tuple[str, ...]:
        """The names of the files that it may read, the first of which marks the format."""

    def read(self, source: SourceFiles) -> PixelDataset:
        """The dataset in `source`."""


PIXEL_READERS: dict[str, PixelReader] = {
    "cifar-10": CIFAR_10,
    "cifar-100": CIFAR_100,
    "idx": IdxReader(),
}

# How to find a source's files, how to read them, and what marks them.
_SEQUENCE_READERS = {
    DataKind.SPEECH: (find_scripts, read_speech, "*.scp"),
    DataKind.SPELLING: (find_dictionaries, read_pronunciations, "cmudict*, *.dict or *.ctf"),
    DataKind.VIDEO: (find_video_roots, read_videos, "the layouts of WebVid and MSR-VTT"),
}


def read_source(path: Path, request: DataRequest) -> SourceDataset:
    """The dataset at `path`, in whichever format it has. Of several, the one asked for is read."""
    if not path.exists():
        raise InputError(f"data_dir {path} does not exist")
    for kind, (find, read, looked_for) in _SEQUENCE_READERS.items():
        asked = request.dataset and kind_of(request.dataset) is kind
        if (asked or not request.dataset) and (found := find(path)):
            return read(found, request)
        if asked:
            raise InputError(f"{path} holds no {kind} data; looked for {looked_for}")
    if maps := find_maps(path):
        return read_maps(maps, request)
    if request.dataset in (None, *LARGE_IMAGES) and (listed := _listed_images(path, request)):
        return listed
    images_first = request.dataset in LARGE_IMAGES and holds_images(path)
    if not images_first and (pixels := _pixel_dataset(path, request.dataset)):
        return pixels
    if listed := _listed_images(path, request):
        return listed
    if holds_images(path):
        return read_folders(path, request)
    markers = ", ".join(f"{reader.files[0]} ({name})" for name, reader in PIXEL_READERS.items())
    raise InputError(
        f"{path} holds no data that reprotrain reads; looked for {markers}, "
        "TFRecord shards, labels.csv or train.csv, train_map.txt, folders of images, "
        + ", ".join(looked_for for *_, looked_for in _SEQUENCE_READERS.values())
    )


def _listed_images(path: Path, request: DataRequest) -> EncodedDataset | None:
    if tables := find_tables(path):
        return read_tables(tables, request)
    return read_shards(path, shards, request) if (shards := find_shards(path)) else None


def _pixel_dataset(path: Path, expected: str | None) -> PixelDataset | None:
    source = SourceFiles(path, {name for reader in PIXEL_READERS.values() for name in reader.files})
    present = [name for name, reader in PIXEL_READERS.items() if reader.files[0] in source]
    if len(present) > 1 and expected not in present:
        raise InputError(f"{path} holds {' and '.join(present)} data; point data_dir at one")
    if not present:
        return None
    return PIXEL_READERS[expected if expected in present else present[0]].read(source)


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
    """A hash that changes whenever the request, or any file of its source, does."""
    settings = request.model_dump(exclude={"data_dir"}, exclude_defaults=True)
    if not (path := request.path):
        return digest(settings)
    # A table's paths start from its own folder, even if it is a link to a file elsewhere.
    absolute = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return digest([settings, _source_stamp(absolute)])


def _lists_stamp(lists: list[Path]) -> str:
    """The stamp of tables or map files, and of the text files beside them, such as a class list."""
    beside = (
        entry.path for entry in visible_entries(lists[0].parent) if entry.name.endswith(".txt")
    )
    return files_stamp([*lists, *beside])


def _source_stamp(path: Path) -> list[str]:
    if maps := find_maps(path):
        files = dict.fromkeys(line.file for map_file in maps for line in read_map_lines(map_file))
        return [_lists_stamp(maps), files_stamp(files)]
    if tables := find_tables(path):
        # A table may point anywhere.
        listed = (row.path for table in tables for row in read_table_rows(table))
        return [_lists_stamp(tables), files_stamp(listed)]
    if scripts := find_scripts(path):
        archives = dict.fromkeys(u.file for script in scripts for u in read_script(script))
        return [files_stamp(entry.path for entry in visible_entries(path)), files_stamp(archives)]
    if path.is_dir():
        return [files_stamp(entry.path for entry in walk_files(path))]
    # A dictionary's vocabulary is beside it.
    return [files_stamp(find_dictionaries(path.parent) if find_dictionaries(path) else [path])]
