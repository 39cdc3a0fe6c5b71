"""Reading CNTK's map files, whose lines hold an image's path, a tab and a class's number.

A path may lead into a zip archive, as in `images.zip@/member`.
"""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from reprotrain.base.cores import parallel_map
from reprotrain.data.file_checks import MAX_FILE_BYTES, UnreadableFile, check_image
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import (
    CNTK_BORDER,
    CNTK_BORDER_GREY,
    EncodedDataset,
    EncodedImage,
    ImageStream,
    LabelledImages,
    PixelDataset,
    numbered_classes,
)
from reprotrain.data.sources.class_names import (
    MAX_CLASSES,
    checked_label,
    find_class_list,
    read_class_list,
)
from reprotrain.data.sources.reading import Reading, Source
from reprotrain.data.sources.split_names import TEST, VALIDATION
from reprotrain.data.sources.user_files.listing import find_named
from reprotrain.data.sources.user_files.text import numbered_lines, read_text
from reprotrain.errors import InputError
from reprotrain.recipes.datasets import LARGE_IMAGES

_TRAIN_MAP = "train_map.txt"
_HELD_OUT_MAPS = {VALIDATION: "val_map.txt", TEST: "test_map.txt"}
_CIFAR_SIDE, _IMAGES_TRIED = 32, 16
# CNTK also allows a key before the path. Spreadsheets add quotes, and write 3 as 3.0.
_LINE = re.compile(r'(?:[^\t]*\t)??"?(?P<path>[^\t]+?)"?\s+"?(?P<label>\d{1,9})(?:\.0+)?"?')
_ZIP_ERRORS = (OSError, KeyError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError)


class MapLine(NamedTuple):
    """One line of a map file. `origin` is the map's name and the line's number, for messages."""

    file: str
    # The image's path within `file` if that is a zip archive, and else empty.
    member: str
    label: int
    origin: str


def find_map_files(source: Source) -> Reading | None:
    """The reading of a source that has a training map and a validation map."""
    if not (maps := find_maps(source.path, source.request.validate_on)):
        return None

    def files() -> Iterator[str | Path]:
        yield from (*maps, *find_class_list([maps[0].parent]))
        yield from dict.fromkeys(line.file for path in maps for line in read_map_lines(path))

    why = f"the images are listed in {source.listed(maps)}"
    return Reading(why, files, partial(read_maps, maps, source.request))


def find_maps(path: Path, validate_on: str | None = None) -> list[Path]:
    """The training map and the map to validate on, of the source at `path`, or neither."""
    folder = path.parent if path.name.lower() == _TRAIN_MAP else path
    if not (folder.is_dir() and (train := find_named([folder], [_TRAIN_MAP]))):
        return []
    names = [name for split, name in _HELD_OUT_MAPS.items() if validate_on in (None, split)]
    if not (validation := find_named([folder], names)):
        raise InputError(f"{train} needs {' or '.join(names)} beside it")
    return [train, validation]


def read_map_lines(map_file: Path) -> Iterator[MapLine]:
    """The lines of a map file, with paths resolved from its folder, which CNTK writes as `...`."""
    folder = str(map_file.parent)
    for number, text in numbered_lines(read_text(map_file)):
        origin = f"{map_file}, line {number}"
        if not (found := _LINE.fullmatch(text)):
            raise InputError(f"{origin}: expected a path, a tab and a label's number")
        path = found["path"].replace("\\", "/").removeprefix(".../")
        file, member = re.split(r"(?i)(?<=\.zip)@/?|$", path, maxsplit=1)
        yield MapLine(os.path.join(folder, file), member, int(found["label"]), origin)  # noqa: PTH118


def read_maps(maps: list[Path], request: DataRequest) -> PixelDataset | EncodedDataset:
    """The dataset that a training map and a validation map list."""
    request.warn_of_unused_share()
    splits = [list(read_map_lines(map_file)) for map_file in maps]
    offset = request.label_offset or 0
    for map_file, lines in zip(maps, splits, strict=True):
        if not lines:
            raise InputError(f"{map_file} lists no images")
    highest = max(line.label for lines in splits for line in lines) - offset
    classes = read_class_list([maps[0].parent]) or numbered_classes(min(highest + 1, MAX_CLASSES))
    if len(classes) < 2:
        raise InputError(f"{maps[0]}: a classifier needs two classes")
    train, validation = (
        [n._replace(label=checked_label(n.label, offset, len(classes), n.origin)) for n in lines]
        for lines in splits
    )
    if request.dataset not in LARGE_IMAGES and _is_converted_cifar(train):
        return PixelDataset(_pixels(train), _pixels(validation), classes)
    streams = [
        ImageStream(partial(_images, lines, f"{maps[0].parent}/"), len(lines))
        for lines in (train, validation)
    ]
    return EncodedDataset(streams[0], streams[1], classes)


def _images(lines: Iterable[MapLine], folder: str = "") -> Iterator[EncodedImage]:
    with ExitStack() as stack:
        archives: dict[str, zipfile.ZipFile] = {}
        for file, member, label, origin in lines:
            path = file.removeprefix(folder)
            if not member:
                yield EncodedImage(f"{origin}: {file}", label, Path(file), path=path)
                continue
            where = f"{origin}: {file}@/{member}"
            try:
                if file not in archives:
                    archives[file] = stack.enter_context(zipfile.ZipFile(file))
                if archives[file].getinfo(member).file_size > MAX_FILE_BYTES:
                    raise InputError(f"{where} is larger than {MAX_FILE_BYTES:,} bytes")
                content = archives[file].read(member)
            except _ZIP_ERRORS as error:
                raise InputError(f"{where} is unreadable: {error}") from None
            yield EncodedImage(where, label, content, path=f"{path}@/{member}")


def _is_converted_cifar(lines: list[MapLine]) -> bool:
    """Whether the first readable image has the grey border that CNTK's converter gives CIFAR."""
    for checked in parallel_map(check_image, _images(lines[:_IMAGES_TRIED])):
        if not isinstance(checked, UnreadableFile):
            return _without_border(_decoded(checked.image)) is not None
    return False


def _decoded(content: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def _without_border(pixels: np.ndarray) -> np.ndarray | None:
    inside = pixels[CNTK_BORDER:-CNTK_BORDER, CNTK_BORDER:-CNTK_BORDER]
    if inside.shape[:2] != (_CIFAR_SIDE, _CIFAR_SIDE):
        return None
    framed = np.pad(inside, [[CNTK_BORDER]] * 2 + [[0]], constant_values=CNTK_BORDER_GREY)
    return inside if np.array_equal(framed, pixels) else None


def _pixels(lines: list[MapLine]) -> LabelledImages:
    images = np.empty((len(lines), _CIFAR_SIDE, _CIFAR_SIDE, 3), np.uint8)
    for number, checked in enumerate(parallel_map(check_image, _images(lines))):
        if isinstance(checked, UnreadableFile):
            raise InputError(f"{checked.problem}. Mend it: none of CIFAR's images is skipped")
        pixels = _decoded(checked.image)
        inside = pixels if pixels.shape == images.shape[1:] else _without_border(pixels)
        if inside is None:
            raise InputError(
                f"{lines[number].origin}: this is not a CIFAR image, unlike the first one"
            )
        images[number] = inside
    return LabelledImages(images, np.array([line.label for line in lines], np.int32))
