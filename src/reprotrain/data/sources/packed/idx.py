"""Reading IDX files, the format of MNIST and its many kin, under any of their usual names."""

import math
import re
import struct
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reprotrain.data.samples import LabelledImages, PixelDataset, numbered_classes
from reprotrain.data.sources.archives import SourceFiles, plain_file_name, read_gunzipped
from reprotrain.data.sources.packed.pixel_splits import hold_out_pixels
from reprotrain.data.sources.reading import Reading, Source, shallowest
from reprotrain.data.sources.split_names import (
    TRAIN,
    chosen_splits,
    split_named,
    split_of_file,
    words_of,
)
from reprotrain.errors import InputError

_UNSIGNED_BYTE = 0x08
_IDX_NAME = re.compile(r"idx\d?([-._]ubyte)?$|ubyte$")
_KINDS = {"images": "images", "image": "images", "labels": "labels", "label": "labels"}


def parse_idx(where: str, content: bytes, rank: int) -> NDArray[np.uint8]:
    """The array of `rank` dimensions in an IDX file of bytes. `where` names the file in errors."""
    header = 4 + 4 * rank
    if len(content) < header:
        raise InputError(f"{where} is truncated: {len(content)} bytes are less than its header")
    if content[:4] != bytes([0, 0, _UNSIGNED_BYTE, rank]):
        raise InputError(f"{where} is not an IDX file of bytes in {rank} dimensions")
    shape = struct.unpack_from(f">{rank}I", content, 4)
    promised, held = math.prod(shape), len(content) - header
    if promised == 0:
        raise InputError(f"{where} holds no samples")
    if held != promised:
        problem = "is truncated" if held < promised else "is too long"
        raise InputError(f"{where} {problem}: its header promises {promised:,} bytes, not {held:,}")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


class IdxReader:
    """The reader of the four IDX files of a dataset in MNIST's format."""

    files: tuple[str, ...] = (
        "train-images-idx3-ubyte",
        "train-labels-idx1-ubyte",
        "t10k-images-idx3-ubyte",
        "t10k-labels-idx1-ubyte",
    )

    def read(self, source: SourceFiles) -> PixelDataset:
        """The dataset in `source`, with the test set as its validation split."""
        train, test = (
            _split(source.read(images), source.read(labels))
            for images, labels in (self.files[:2], self.files[2:])
        )
        return _dataset(train, test, source.path)


def find_idx(source: Source) -> Reading | None:
    """The reading of a source with IDX files. If it is one such file, its set is beside it."""
    if not any(map(_kind_of, source.other_files)):
        return None
    beside = (
        source.other_files if source.is_folder else Source(source.root, source.request).other_files
    )
    sets = defaultdict[tuple[str, ...], list[Path]](list)
    for file in shallowest(filter(_kind_of, beside)):
        sets[_set_of(file, source)].append(file)
    if not source.is_folder:
        sets = defaultdict(list, {(): sets[_set_of(source.path, source)]})
    files, *others = sets.values()
    if others:
        raise InputError(
            f"{source.path} holds several sets of IDX files; point data_dir at a file of one, "
            f"such as {source.relative(files[0])} or {source.relative(others[0][0])}"
        )
    why = f"there are IDX files, {source.listed(files)}"
    return Reading(why, lambda: files, partial(_read, files, source))


def _kind_of(file: Path) -> str | None:
    """Whether an IDX file has "images" or "labels", by its name. None for any other file."""
    if not _IDX_NAME.search(name := plain_file_name(file.name)):
        return None
    by_rank = "images" if "idx3" in name else "labels" if "idx1" in name else None
    return next(filter(None, map(_KINDS.get, words_of(name))), by_rank)


def _set_of(file: Path, source: Source) -> tuple[str, ...]:
    """What the files of one dataset share: the words of their paths, but for split and kind."""
    words = words_of(plain_file_name(source.relative(file)))
    return tuple(w for w in words if not (split_named(w) or w in (*_KINDS, "idx", "ubyte")))


def _read(files: list[Path], source: Source) -> PixelDataset:
    by_split = defaultdict[str, dict[str | None, Path]](dict)
    for file in files:
        by_split[split_of_file(source.relative(file)) or TRAIN].setdefault(_kind_of(file), file)
    splits = []
    for split in filter(None, chosen_splits(by_split, source.request)):
        if len(pair := by_split[split]) < 2:
            ((kind, file),) = pair.items()
            swap = [("images", "labels"), ("idx3", "idx1")]
            name = plain_file_name(file.name)
            for old, new in swap if kind == "images" else (both[::-1] for both in swap):
                name = name.replace(old, new)
            raise InputError(f"{source.root} lacks the file {name}")
        splits.append(
            _split(*((str(pair[k]), read_gunzipped(pair[k])) for k in ("images", "labels")))
        )
    if len(splits) == 1:
        splits = hold_out_pixels(splits[0], source.request)
    else:
        source.request.warn_of_unused_share()
    return _dataset(splits[0], splits[1], source.root)


def _dataset(train: LabelledImages, test: LabelledImages, folder: Path) -> PixelDataset:
    shapes = train.images.shape[1:3], test.images.shape[1:3]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"{folder}: the training images are {shapes[0]} pixels, "
            f"but the test images are {shapes[1]}"
        )
    class_count = int(max(train.labels.max(initial=0), test.labels.max())) + 1
    if class_count < 2:
        raise InputError(f"{folder}: every label is 0; a classifier needs two classes")
    return PixelDataset(train, test, numbered_classes(class_count))


def _split(images_file: tuple[str, bytes], labels_file: tuple[str, bytes]) -> LabelledImages:
    """One split, from the name and the content of each of its two files."""
    images, labels = parse_idx(*images_file, rank=3), parse_idx(*labels_file, rank=1)
    if len(images) != len(labels):
        raise InputError(
            f"{images_file[0]} has {len(images):,} images, "
            f"but {labels_file[0]} has {len(labels):,} labels"
        )
    return LabelledImages(images[..., np.newaxis], labels.astype(np.int32))
