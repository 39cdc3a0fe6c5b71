"""Data for the benchmarks, in the real formats."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from bench.workload import CLASSES
from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest
from reprotrain.data.sources.cifar import CIFAR_10

_DISTINCT_JPEGS = 50


def cifar_source(data_dir: str | None, folder: Path) -> Path:
    """The folder of CIFAR-10: `data_dir`, or else `folder` filled with random pixels."""
    if data_dir is None:
        random = np.random.default_rng(0)
        for name in (*CIFAR_10.train_files, CIFAR_10.test_file):
            records = random.integers(256, size=(10_000, 3073), dtype=np.uint8)
            records[:, 0] %= 10
            (folder / name).write_bytes(records.tobytes())
    return Path(data_dir or folder)


def cifar_store(data_dir: str | None, folder: Path) -> Path:
    """The folder of prepared CIFAR-10, or of random pixels if there is no `data_dir`."""
    request = DataRequest(data_dir=str(cifar_source(data_dir, folder)))
    return prepare(request, folder / "store").folder


def write_jpegs(folder: Path, count: int) -> Path:
    """Fill `folder` with `count` JPEGs in class folders, and return it.

    They are smooth noise of 500 x 375 pixels and about 110 kB, which is typical of ImageNet.
    """
    contents = []
    for seed in range(_DISTINCT_JPEGS):
        coarse = np.random.default_rng(seed).integers(256, size=(125, 166, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize((500, 375)).save(file := io.BytesIO(), "JPEG", quality=85)
        contents.append(file.getvalue())
    for number in range(count):
        (class_folder := folder / str(number % CLASSES)).mkdir(parents=True, exist_ok=True)
        (class_folder / f"{number}.jpg").write_bytes(contents[number % _DISTINCT_JPEGS])
    return folder


def jpeg_store(folder: Path) -> Path:
    """The folder of a prepared dataset with one generated JPEG for each class."""
    source = write_jpegs(folder / "source", CLASSES)
    return prepare(DataRequest(data_dir=str(source)), folder / "store").folder
