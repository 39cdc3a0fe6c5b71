"""Recognising a source's format from what it holds."""

from pathlib import Path
from typing import Protocol

from reprotrain.data.cifar import CIFAR_10, CIFAR_100
from reprotrain.data.htk import find_scripts, read_speech
from reprotrain.data.idx import IdxReader
from reprotrain.data.image_folders import holds_images, read_folders
from reprotrain.data.image_table import find_tables, read_tables
from reprotrain.data.images import EncodedDataset, PixelDataset
from reprotrain.data.map_files import find_maps, read_maps
from reprotrain.data.pronunciations import find_dictionaries, read_pronunciations
from reprotrain.data.request import DataRequest
from reprotrain.data.rows import RowDataset
from reprotrain.data.source import SourceFiles
from reprotrain.data.tfrecords import find_shards, read_shards
from reprotrain.data.video_sources import find_video_roots, read_videos
from reprotrain.errors import InputError
from reprotrain.recipes.datasets import LARGE_IMAGES, Kind, kind_of

Dataset = PixelDataset | EncodedDataset | RowDataset


class PixelReader(Protocol):
    @property
    def files(self) -> tuple[str, ...]:
        """Every name that it may read. The first one marks a source as being of its format."""

    def read(self, source: SourceFiles) -> PixelDataset: ...


PIXEL_READERS: dict[str, PixelReader] = {
    "cifar-10": CIFAR_10,
    "cifar-100": CIFAR_100,
    "idx": IdxReader(),
}

# How to find a source's files, how to read them, and what marks them.
_ROW_READERS = {
    Kind.SPEECH: (find_scripts, read_speech, "*.scp"),
    Kind.SPELLING: (find_dictionaries, read_pronunciations, "cmudict*, *.dict or *.ctf"),
    Kind.VIDEO: (find_video_roots, read_videos, "the layouts of WebVid and MSR-VTT"),
}


def read_source(path: Path, request: DataRequest) -> Dataset:
    """Where a folder holds several datasets, the one that is asked for is read."""
    if not path.exists():
        raise InputError(f"data_dir {path} does not exist")
    for kind, (find, read, looked_for) in _ROW_READERS.items():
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
    if not images_first and (pixels := _pixels(path, request.dataset)):
        return pixels
    if listed := _listed_images(path, request):
        return listed
    if holds_images(path):
        return read_folders(path, request)
    markers = ", ".join(f"{reader.files[0]} ({name})" for name, reader in PIXEL_READERS.items())
    raise InputError(
        f"{path} holds no data that reprotrain reads; looked for {markers}, "
        "TFRecord shards, labels.csv or train.csv, train_map.txt, folders of images, "
        + ", ".join(looked_for for *_, looked_for in _ROW_READERS.values())
    )


def _listed_images(path: Path, request: DataRequest) -> EncodedDataset | None:
    if tables := find_tables(path):
        return read_tables(tables, request)
    return read_shards(path, shards, request) if (shards := find_shards(path)) else None


def _pixels(path: Path, expected: str | None) -> PixelDataset | None:
    source = SourceFiles(path, {name for reader in PIXEL_READERS.values() for name in reader.files})
    present = [name for name, reader in PIXEL_READERS.items() if reader.files[0] in source]
    if len(present) > 1 and expected not in present:
        raise InputError(f"{path} holds {' and '.join(present)} data; point data_dir at one")
    if not present:
        return None
    return PIXEL_READERS[expected if expected in present else present[0]].read(source)
