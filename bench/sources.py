"""Data for the benchmarks, in the real formats."""

import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest
from reprotrain.data.sources.packed.cifar import CIFAR_10

CLASSES, _ROWS_IN_A_GROUP = 1000, 100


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


def _jpegs(count: int) -> Iterator[bytes]:
    """Smooth noise of 500 x 375 pixels and about 110 kB, which is typical of ImageNet.

    Each has its number in its first blocks, so that none is a copy of another.
    """
    coarse = np.random.default_rng(0).integers(256, size=(125, 166, 3), dtype=np.uint8)
    pixels = np.array(Image.fromarray(coarse).resize((500, 375)))
    for number in range(count):
        bits = np.unpackbits(np.array([number], ">u4").view(np.uint8))
        pixels[:8, : 8 * len(bits)] = 255 * np.repeat(bits, 8)[:, np.newaxis]
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
        yield file.getvalue()


def write_jpegs(folder: Path, count: int) -> Path:
    """Fill `folder` with `count` JPEGs in class folders, and return it."""
    for number, content in enumerate(_jpegs(count)):
        (class_folder := folder / str(number % CLASSES)).mkdir(parents=True, exist_ok=True)
        (class_folder / f"{number}.jpg").write_bytes(content)
    return folder


def write_parquet(folder: Path, count: int) -> Path:
    """Write `count` JPEGs into one Parquet file in `folder`, as the Hub has them, and return it."""
    image = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    schema = pa.schema({"image": image, "label": pa.int64()})
    rows = ({"image": {"bytes": c}, "label": n % CLASSES} for n, c in enumerate(_jpegs(count)))
    folder.mkdir(parents=True)
    with pq.ParquetWriter(folder / "train-00000-of-00001.parquet", schema) as writer:
        while group := list(islice(rows, _ROWS_IN_A_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, schema))
    return folder
