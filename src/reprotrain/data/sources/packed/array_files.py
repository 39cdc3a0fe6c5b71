"""Reading arrays of images and labels from NumPy's `.npz` and `.npy`, MATLAB's `.mat`, and HDF5.

An array is recognised by its shape and by the words of its name and its file's name, such as
`x_train` in `mnist.npz`, or `X` in `train_32x32.mat`.
"""

import math
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reprotrain.data.samples import PixelDataset
from reprotrain.data.sources.archives import MAX_BYTES
from reprotrain.data.sources.class_names import find_class_list, label_text, read_class_list
from reprotrain.data.sources.packed.pixel_splits import RawSplit, dataset_from_raw
from reprotrain.data.sources.reading import NoFitError, Reading, Source, shallowest
from reprotrain.data.sources.split_names import TRAIN, split_named, split_of_file, words_of
from reprotrain.data.sources.user_files.text import decode_text
from reprotrain.errors import InputError

_SUFFIXES = (".npz", ".npy", ".mat", ".h5", ".hdf5")
_IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data", "pixels", "faces", "arr"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets", "class", "arr"}
_CLASS_WORDS = {"classes", "names"}
_WORDS_OF_EACH_IMAGE = {"file", "path", "image", "img", "sample", "id"}
_LEAST_PIXELS = 64
# More files than this hold an array for each image, and not a dataset.
_MOST_FILES = 64


class _Stored(NamedTuple):
    """An array in a file, of which only the header has been read."""

    file: Path
    key: str
    shape: tuple[int, ...]
    bytes: int
    load: Callable[[], Any]

    @property
    def name(self) -> str:
        return self.key or self.file.stem

    @property
    def words(self) -> set[str]:
        found = set(words_of(self.name))
        # `xtrain` and `trainY` are one word each.
        return found | {w[end] for w in found for end in (0, -1) if split_named(w.strip(w[end]))}

    def __str__(self) -> str:
        return f"{self.file}: {self.key}" if self.key else str(self.file)


def find_array_files(source: Source) -> Reading | None:
    """The reading of a source whose files hold arrays of images and of their labels."""
    files = shallowest(source.files_ending(*_SUFFIXES))
    if not 0 < len(files) <= _MOST_FILES:
        return None
    stored = [array for file in files for array in _arrays_in(file)]
    by_split = defaultdict[str, list[_Stored]](list)
    for array in stored:
        named = split_named(array.name) or split_named(array.name.strip("xyXY"))
        by_split[named or split_of_file(source.relative(array.file)) or TRAIN].append(array)
    pairs = {split: pair for split, among in by_split.items() if (pair := _pair(among, source))}
    if not pairs:
        found = ", ".join(f"{array.name} {array.shape}" for array in stored[:8])
        raise NoFitError(
            f"{source.path} has no array of images with one of as many labels; it has "
            f"{found or 'no arrays'}. Set image_column and label_column to their names"
        )
    for split in by_split.keys() - pairs.keys():
        has = [
            any(a.words & words for a in by_split[split]) for words in (_IMAGE_WORDS, _LABEL_WORDS)
        ]
        if all(has) and not (source.request.image_column or source.request.label_column):
            found = ", ".join(f"{array.name} {array.shape}" for array in by_split[split][:8])
            raise InputError(f"{source.path}: the {split} images and labels do not match: {found}")
    lists = (a for a in stored if len(a.shape) == 1 and not a.words & _WORDS_OF_EACH_IMAGE)
    names = next((a for a in lists if a.words & _CLASS_WORDS), None)
    images, labels = next(iter(pairs.values()))
    return Reading(
        f"there are arrays in {source.listed(files)}: {images.name} has the images, and "
        f"{labels.name} their labels",
        lambda: [*files, *find_class_list([files[0].parent])],
        partial(_read, pairs, names, source),
    )


def _pair(arrays: list[_Stored], source: Source) -> tuple[_Stored, _Stored] | None:
    """The images and the labels among the arrays of one split."""
    request = source.request

    def chosen(found: list[_Stored], stated: str | None, usual: set[str]) -> list[_Stored]:
        if stated:
            return [a for a in found if stated == a.name or set(words_of(stated)) <= a.words]
        return [a for a in found if a.words & usual]

    large = [a for a in arrays if len(a.shape) > 2 or math.prod(a.shape[1:]) >= _LEAST_PIXELS]
    large = [a for a in large if not a.words & (_LABEL_WORDS - {"arr"})]
    unnamed = [a for a in large if len(a.shape) > 2 and not request.image_column]
    pairs = [
        (images, labels)
        for images in chosen(large, request.image_column, _IMAGE_WORDS) or unnamed
        for labels in chosen(arrays, request.label_column, _LABEL_WORDS)
        if labels not in large and _count(labels) in (images.shape[0], images.shape[-1])
    ]
    pairs = [pair for pair in pairs if pair[0].file == pair[1].file] or pairs
    if len(pairs) > 1:
        first, second = (" with ".join(map(str, pair)) for pair in pairs[:2])
        raise InputError(
            f"{source.path} can be read in two ways: {first}, or {second}. Point data_dir at one "
            "file, or set image_column and label_column to the arrays' names"
        )
    return pairs[0] if pairs else None


def _count(labels: _Stored) -> int:
    """The number of labels in a vector, a row or column, or a one-hot matrix."""
    if len(labels.shape) not in (1, 2):
        return -1
    return labels.shape[0] if labels.shape[0] > 1 else labels.shape[-1]


def _read(
    pairs: dict[str, tuple[_Stored, _Stored]], names: _Stored | None, source: Source
) -> PixelDataset:
    splits = {}
    for split, (stored, stored_labels) in pairs.items():
        images, labels = _loaded(stored), _labels(stored_labels)
        if images.dtype.kind not in "biuf" or not images.size:
            raise InputError(f"{stored} holds {images.size} values of {images.dtype}, not pixels")
        # MATLAB counts images along the last axis.
        is_matlab = stored.file.suffix.lower() == ".mat" and images.ndim > 2
        if len(labels) == images.shape[-1] and (is_matlab or len(labels) != len(images)):
            images = np.moveaxis(images, -1, 0)
        splits[split] = RawSplit(str(stored), images, labels)
    classes = read_class_list([stored.file.parent])
    if names and not classes and len(set(listed := _labels(names))) == len(listed):
        classes = tuple(listed)
    return dataset_from_raw(splits, classes, source.request)


def _loaded(array: _Stored) -> NDArray[Any]:
    if array.bytes > MAX_BYTES:
        raise InputError(f"{array} holds more than the limit of {MAX_BYTES:,} bytes")
    try:
        return np.asarray(array.load())
    except Exception as error:  # Each library has its own kinds for a damaged file.
        raise InputError(f"{array} is unreadable: {error}") from None


def _labels(array: _Stored) -> list[str]:
    values = _loaded(array)
    if values.ndim == 2 and 1 not in values.shape:
        if not (np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()):
            raise InputError(
                f"{array} has the shape {values.shape} and is not one-hot, so images seem to have "
                "several labels. A classifier learns one"
            )
        values = values.argmax(axis=1)
    cells = values.ravel().tolist()
    return [label_text(decode_text(c) if isinstance(c, bytes) else c) for c in cells]


def _arrays_in(file: Path) -> list[_Stored]:
    suffix = file.suffix.lower()
    try:
        if suffix == ".npy":
            with file.open("rb") as stream:
                return [_Stored(file, "", *_npy_header(stream), partial(np.load, file))]
        return list({".npz": _in_npz, ".mat": _in_mat}.get(suffix, _in_hdf5)(file))
    except Exception as error:  # Each library has its own kinds for a damaged file.
        raise NoFitError(f"{file} is unreadable: {error}") from None


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], int]:
    """The shape of the array in a stream, and its size in bytes."""
    formats = np.lib.format
    is_first = formats.read_magic(stream) == (1, 0)
    read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
    shape, _, dtype = read(stream)
    return shape, math.prod(shape) * dtype.itemsize


def _in_npz(file: Path) -> Iterator[_Stored]:
    def load(key: str) -> Any:
        with np.load(file) as arrays:  # NumPy refuses pickles, so no code runs.
            return arrays[key]

    with zipfile.ZipFile(file) as archive:
        for member in archive.namelist():
            with archive.open(member) as stream:
                key = member.removesuffix(".npy")
                yield _Stored(file, key, *_npy_header(stream), partial(load, key))


def _in_mat(file: Path) -> Iterator[_Stored]:
    from scipy.io import loadmat, matlab, whosmat  # Slow to import, and seldom needed.

    def load(key: str) -> Any:
        return loadmat(file, variable_names=[key])[key]

    if matlab.matfile_version(str(file))[0] == 2:  # MATLAB 7.3 writes HDF5, with the axes reversed.
        for array in _in_hdf5(file):
            turned = partial(lambda load: np.transpose(load()), array.load)
            yield array._replace(shape=array.shape[::-1], load=turned)
        return
    for key, shape, kind in whosmat(str(file)):
        if kind not in ("cell", "struct"):
            width = np.dtype({"logical": "?", "char": "U1"}.get(kind, kind)).itemsize
            yield _Stored(file, key, shape, math.prod(shape) * width, partial(load, key))


def _in_hdf5(file: Path) -> Iterator[_Stored]:
    import h5py  # Slow to import, and seldom needed.

    def load(key: str) -> Any:
        with h5py.File(file) as groups:
            return groups[key][()]

    with h5py.File(file) as groups:
        groups.visit((keys := list[str]()).append)
        for key in keys:
            if isinstance(array := groups[key], h5py.Dataset) and array.shape:
                yield _Stored(file, key, array.shape, array.nbytes, partial(load, key))
