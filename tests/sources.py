"""Small datasets in the real file formats."""

import struct

import numpy as np


def idx_bytes(array):
    header = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    return header + array.astype(np.uint8).tobytes()


def write_idx(folder, train=96, test=10, seed=0):
    """Noise with stripes whose direction and spacing give the class."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    rows, columns = np.mgrid[:8, :8]
    stripes = np.array([rows % 2, columns % 2, rows // 2 % 2, (rows + columns) % 2])
    for prefix, count in (("train", train), ("t10k", test)):
        labels = np.arange(count) % 4
        images = 120 * stripes[labels] + random.integers(120, size=(count, 8, 8))
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    return folder


def cifar_records(count, label_bytes=1, classes=10, seed=0):
    records = np.random.default_rng(seed).integers(256, size=(count, label_bytes + 3072))
    records[:, label_bytes - 1] = np.arange(count) % classes
    return records.astype(np.uint8)


def write_cifar10(folder, per_batch=8):
    folder.mkdir(parents=True, exist_ok=True)
    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    for seed, name in enumerate(names):
        (folder / name).write_bytes(cifar_records(per_batch, seed=seed).tobytes())
    return folder
