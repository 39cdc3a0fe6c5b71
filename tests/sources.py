"""Small datasets in the real file formats."""

import io
import struct
from functools import cache
from itertools import repeat
from pathlib import Path

import numpy as np
from PIL import Image

from reprotrain.data.prepare import prepare
from reprotrain.data.request import DataRequest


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


def image_bytes(pixels, file_format="JPEG", mode=None, **settings):
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), file_format, **settings)
    return file.getvalue()


def noise(seed, height=24, width=32):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


def write_files(folder, contents):
    """`contents` maps paths to bytes, text, or the seed of a JPEG."""
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = image_bytes(noise(content)) if isinstance(content, int) else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def write_classes(folder, sizes, first_seed=0):
    names = [f"{label}/{label}{number}.jpg" for label in sizes for number in range(sizes[label])]
    return write_files(folder, {name: seed for seed, name in enumerate(names, first_seed)})


def prepared(source, **settings):
    request = DataRequest(data_dir=str(source), **settings)
    return prepare(request, source.with_name(f"{source.name}-store"))


def content_of(store):
    """A store's manifest without what differs between two ways to write the same data."""
    return store.manifest.model_copy(update={"encodings": {}, "split_names": {}})


def stored_samples(store, split):
    images = store.split(split)
    return images.take(np.arange(len(images)))


def stored_pixels(store, split):
    return [np.asarray(Image.open(io.BytesIO(c))) for c in stored_samples(store, split)["image"]]


def replace_in(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def resave_as_windows_does(path):
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n"))


PETS = ("cat", "dog", "great dane")
# The number, label and split of each of 18 images: 12 to train on, and 6 to validate on.
SAMPLES = [(n, PETS[n % 3], "train" if n < 12 else "val") for n in range(18)]


@cache
def numbered_image(number):
    return image_bytes(noise(number, 8, 8))


def laid_out(place, samples=SAMPLES):
    """The files of the samples. `place` is a format with the fields `n`, `label` and `split`."""
    return {
        place.format(n=n, label=label, split=split): numbered_image(n)
        for n, label, split in samples
    }


def listed(line, header="", split=None):
    """A text with a line for each sample of a split. `k` is the number of its class, from 0."""
    lines = [
        line.format(n=n, label=label, split=own, k=n % 3)
        for n, label, own in SAMPLES
        if split in (None, own)
    ]
    return "\n".join([header, *lines] if header else lines) + "\n"


def stored_as(store):
    """The number, label and split of each of the images of `numbered_image` that a store has."""
    numbers, found = {numbered_image(n): n for n in range(40)}, []
    for name, split in {"train": "train", "validation": "val"}.items():
        if sum(store.manifest.class_sizes[name]):
            samples = stored_samples(store, name)
            labels = (store.manifest.classes[label] for label in samples["label"])
            found += zip(map(numbers.get, samples["image"]), labels, repeat(split))
    return sorted(found)
