"""Sources that pack many images into a file: shards, arrays, rows of pixels and archives."""

import gzip
import json
import re
import tarfile

import numpy as np
import pyarrow as pa
import pytest
import scipy.io

from reprotrain import InputError
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.data.prepare import prepare_cached
from reprotrain.data.request import DataRequest
from reprotrain.data.sources.opening import request_stamp
from tests.data.sources.containers import arrow, hdf5, parquet, saved, tar, zipped
from tests.sources import (
    PETS,
    SAMPLES,
    idx_bytes,
    laid_out,
    listed,
    numbered_image,
    stored_as,
    write_files,
    write_idx,
)

PARTS = {"train": SAMPLES[:12], "test": SAMPLES[12:]}
CLEAN = laid_out("{split}/{label}/{n}.jpg")
PIXELS = np.random.default_rng(0).integers(256, size=(18, 8, 8, 3), dtype=np.uint8)
GREY, LABELS = PIXELS[..., :1], np.arange(18) % 3
ROWS = {"train": slice(12), "test": slice(12, 18)}


def hub_table(samples, label="label", withheld=False):
    images = [{"bytes": numbered_image(n), "path": f"{n}.jpg"} for n, _, _ in samples]
    labels = [-1 if withheld else PETS.index(name) for _, name, _ in samples]
    features = {label: {"names": PETS, "_type": "ClassLabel"}, "image": {"_type": "Image"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table({"image": images, label: labels}, metadata=metadata)


def web_shard(samples, suffix, label):
    files = {}
    for n, name, _ in samples:
        files |= {f"{n:04}.jpg": numbered_image(n), f"{n:04}.{suffix}": label(name)}
    return tar(files)


SHARDED = {
    "the Hub's Parquet": {
        "data/train-00000-of-00002-ab.parquet": parquet(hub_table(SAMPLES[:7], "fine")),
        "data/train-00001-of-00002-cd.parquet": parquet(hub_table(SAMPLES[7:12], "fine")),
        "data/validation-00000-of-00001.parquet": parquet(hub_table(SAMPLES[12:], "fine")),
        "data/test-00000-of-00001.parquet": parquet(hub_table(SAMPLES[:3], "fine", withheld=True)),
    },
    "one Parquet file": {
        "pets.parquet": parquet(
            pa.Table.from_pylist(
                [{"jpg": numbered_image(n), "animal": c, "split": s} for n, c, s in SAMPLES]
            )
        )
    },
    "saved Arrow": {
        f"{split}/data-00000-of-00001.arrow": arrow(hub_table(own)) for split, own in PARTS.items()
    },
    "Parquet of paths": laid_out("x/p{n}.jpg")
    | {
        "metadata.parquet": parquet(
            pa.Table.from_pylist([{"id": f"p{n}", "label": c, "split": s} for n, c, s in SAMPLES])
        )
    },
    "WebDataset": {
        f"{split}-000.tar": web_shard(own, "cls", lambda name: f"{PETS.index(name)}\n")
        for split, own in PARTS.items()
    }
    | {"classes.txt": "\n".join(PETS)},
    "WebDataset with JSON": {
        f"{split}/0.tar": web_shard(own, "json", lambda name: json.dumps({"label": name}))
        for split, own in PARTS.items()
    },
    "a zip": {"archive.zip": zipped(CLEAN | {"__MACOSX/._x.jpg": "x"})},
    "a tar": {"pets.tar.gz": tar({f"./pets/{k}": v for k, v in CLEAN.items()}, "w:gz")},
    "zips in a zip": {
        "all.zip": zipped(
            {f"{s}.zip": zipped(laid_out(s + "/{n}.jpg", own)) for s, own in PARTS.items()}
            | {"labels.csv": listed("{n},{label}", "id,label")}
        )
    },
    "a table beside a zip": {
        "images.zip": zipped(laid_out("p{n}.jpg")),
        "labels.csv": listed("p{n}.jpg,{label},{split}"),
    },
    "a zip that is unpacked already": CLEAN | {"archive.zip": zipped(CLEAN)},
}


@pytest.mark.parametrize("name", SHARDED)
def test_shards_and_archives_give_each_image_its_label_and_split(read, name):
    assert stored_as(read(SHARDED[name])) == SAMPLES
    assert not list(cache_folder().glob("unpacked/*"))


def test_one_file_is_a_source_and_its_images_have_paths(read, tmp_path):
    write_files(tmp_path, {"a.zip": zipped(CLEAN), "test.parquet": parquet(hub_table(SAMPLES))})
    assert set(read(tmp_path / "a.zip").paths("validation")) == {p for p in CLEAN if "val/" in p}
    paths = read(tmp_path / "test.parquet", validation_share=1).paths("validation")
    assert set(paths) == {f"test.parquet#{n} ({n}.jpg)" for n in range(18)}


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_a_zip_need_not_say_the_encoding_of_its_names(read, encoding):
    accent = "é".encode(encoding)
    content = zipped(laid_out("{split}/{label}" + "@" * len(accent) + "/{n}.jpg"))
    content = re.sub(rb"(?<=cat|dog|ane)@+/", accent + b"/", content)
    assert read({"a.zip": content}).manifest.classes == tuple(f"{pet}é" for pet in PETS)


def by_split(images, labels, pixels=PIXELS, values=LABELS):
    return {
        name.format(split): array[rows]
        for split, rows in ROWS.items()
        for name, array in ((images, pixels), (labels, values))
    }


def pixel_rows(rows, header, line, separator=","):
    lines = (
        line.format(k=LABELS[n], n=n, split="Training" if n < 12 else "PublicTest", pixels=pixels)
        for n in range(18)[rows]
        for pixels in [separator.join(map(str, GREY[n].ravel()))]
    )
    return "\n".join([header, *lines])


NAMES = ",".join(f"pixel{n}" for n in range(64))
ARRAYS = {
    "npz": (
        {"a.npz": saved(np.savez, **by_split("{}_images", "{}_labels", values=LABELS[:, None]))},
        PIXELS,
    ),
    "floats, channels first": (
        {"a.npz": saved(np.savez, **by_split("x_{}", "y_{}", PIXELS.transpose(0, 3, 1, 2) / 255))},
        PIXELS,
    ),
    "npy, flat and one-hot": (
        {
            f"{name}.npy": saved(np.save, array)
            for name, array in by_split(
                "X{}", "Y{}", GREY.reshape(18, 64), np.eye(3)[LABELS]
            ).items()
        },
        GREY,
    ),
    "unnamed arrays": (
        {f"{s}.npz": saved(np.savez, PIXELS[rows], LABELS[rows]) for s, rows in ROWS.items()},
        PIXELS,
    ),
    "mat": (
        {
            f"{split}_8x8.mat": saved(
                scipy.io.savemat, {"X": np.moveaxis(PIXELS[rows], 0, -1), "y": LABELS[rows] * 1.0}
            )
            for split, rows in ROWS.items()
        },
        PIXELS,
    ),
    "HDF5": ({"a.h5": hdf5(by_split("{}/images", "{}/labels"))}, PIXELS),
    "IDX": (
        {
            f"emnist-a-{split}-{kind}-ubyte.gz": gzip.compress(idx_bytes(array[rows]))
            for split, rows in ROWS.items()
            for kind, array in {"images-idx3": GREY[..., 0], "labels-idx1": LABELS}.items()
        },
        GREY,
    ),
    "a column for each pixel": (
        {
            f"a_{s}.csv": pixel_rows(r, f"id,label,{NAMES}", "{n},{k},{pixels}")
            for s, r in ROWS.items()
        },
        GREY,
    ),
    "no header": ({f"{s}.csv": pixel_rows(r, "", "{k},{pixels}") for s, r in ROWS.items()}, GREY),
    "as a spreadsheet saves it": (
        {
            f"{split}.csv": pixel_rows(
                rows, f"\ufeffDigits\n\n{NAMES.upper()},Digit", "{pixels},{k}"
            )
            .replace(",", ";")
            .replace("\n", "\r\n")
            for split, rows in ROWS.items()
        },
        GREY,
    ),
    "tabs, and labels as NumPy writes them": (
        {
            f"{split}.tsv": pixel_rows(rows, "", "{k:.18e}\t{pixels}", "\t")
            for split, rows in ROWS.items()
        },
        GREY,
    ),
    "pixels in one cell": (
        {"a.csv": pixel_rows(slice(18), "emotion,pixels,Usage", "{k},{pixels},{split}", " ")},
        GREY,
    ),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_keep_their_pixels_labels_and_splits(read, name):
    files, pixels = ARRAYS[name]
    store = read(files)
    assert store.manifest.classes == ("0", "1", "2")
    for split, rows in zip(("train", "validation"), ROWS.values(), strict=True):
        np.testing.assert_array_equal(store.split(split).images, pixels[rows])
        np.testing.assert_array_equal(store.split(split).labels, LABELS[rows])


def test_the_classes_of_arrays_are_the_labels_that_occur(read):
    arrays = {"X": np.moveaxis(PIXELS, 0, -1), "y": np.resize([1, 2, 10], (18, 1))}
    manifest = read({"train.mat": saved(scipy.io.savemat, arrays)}).manifest
    assert (manifest.classes, manifest.summary.validation_samples) == (("1", "2", "10"), 2)


def test_arrays_may_all_be_for_validation(read):
    store = read({"test.npz": saved(np.savez, x=PIXELS, y=LABELS)}, validation_share=1)
    assert store.manifest.summary.train_samples == 0
    np.testing.assert_array_equal(store.split("validation").images, PIXELS)


def test_rows_of_colour_need_their_shape(read):
    planes = PIXELS.transpose(0, 3, 1, 2).reshape(18, -1)
    files = {"a.npz": saved(np.savez, **by_split("x_{}", "y_{}", planes))}
    with pytest.raises(InputError, match=r"Set pixel_shape, as in \[8, 8, 3\], or \[3, 8, 8\]"):
        read(files)
    np.testing.assert_array_equal(
        read(files, pixel_shape="3 8 8").split("train").images, PIXELS[:12]
    )


def test_of_two_formats_the_one_asked_for_is_read_and_watched(tmp_path):
    rows = {"train.csv": pixel_rows(slice(18), f"label,{NAMES}", "{k},{pixels}")}
    source = str(write_files(write_idx(tmp_path), rows))
    with pytest.raises(InputError, match=r"2 ways. Set format: idx, .* or format: pixel-rows"):
        prepare_cached(DataRequest(data_dir=source))
    request = DataRequest(data_dir=source, dataset="mnist")
    assert prepare_cached(request).manifest.summary.train_samples == 96
    write_idx(tmp_path, train=40)
    assert prepare_cached(request).manifest.summary.train_samples == 40


def with_header(name, **fields):
    """A tar archive that ends after the header of its one member."""
    member = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    return member.tobuf() + bytes(1024)


def test_a_link_within_an_archive_is_its_file(read):
    link = with_header("val/cat/x.jpg", type=tarfile.SYMTYPE, linkname="../../train/cat/0.jpg")
    assert read({"a.tar": link[:512] + tar(CLEAN)}).manifest.leaked_images == 1


def claiming(size):
    """A zip archive whose directory says that its member has this size."""
    content = bytearray(zipped({"cat/1.jpg": "x"}))
    start = content.rindex(b"PK\1\2") + 24
    content[start : start + 4] = size.to_bytes(4, "little")
    return bytes(content)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.zip": zipped(CLEAN | {"../../up.jpg": "x"})}, "out of its folder"),
        ({"a.zip": zipped({"..\\up.jpg": "x"})}, "out of its folder"),
        ({"a.tar": with_header("/up.jpg")}, "out of its folder"),
        ({"a.tar": with_header("a", type=tarfile.SYMTYPE, linkname="../..")}, "out of its folder"),
        ({"a.zip": claiming(2**30)}, "more than the limit of 268,435,456 bytes"),
        ({"a.tar": with_header("cat/1.jpg", size=2**32)}, "more than the limit of 268,435,456"),
        ({"a.zip": zipped({"b.zip": zipped({"c.zip": zipped({"d.zip": "x"})})})}, "than 3 deep"),
        ({"a.zip": zipped(CLEAN)[:-30]}, r"a\.zip is truncated"),
        ({"a.zip": zipped(CLEAN | {"val/cat/x.jpg": ""})}, r"source/val/cat/x\.jpg is unreadable"),
        ({"train-0-of-2.parquet": parquet(hub_table(SAMPLES))}, "1 shards.*promise 2"),
        ({"train.parquet": parquet(hub_table(SAMPLES))[:-9]}, "not a readable Parquet"),
        ({f"{c}/train.parquet": parquet(hub_table(SAMPLES)) for c in "ab"}, "several sets"),
        ({"test.parquet": parquet(hub_table(SAMPLES))}, "only test images.*validation_share: 1"),
        ({"a.npz": saved(np.savez, x=PIXELS, y=np.array([{}] * 18))}, "y is unreadable.*pickle"),
        ({"a.npz": saved(np.savez, x=PIXELS, y=np.ones((18, 3)))}, "several labels"),
        ({"a.npz": saved(np.savez, x=PIXELS, y=LABELS[:5])}, r"it has x \(18, 8, 8, 3\), y"),
        ({f"{n}.npz": saved(np.savez, x=PIXELS, y=LABELS) for n in "ab"}, "in two ways"),
        ({"data_batch_1.pkl": "x"}, r"holds no data.*1 \.pkl"),
    ],
)
def test_refusals(read, files, message):
    with pytest.raises(InputError, match=message):
        read(files)
    assert not list(cache_folder().glob("unpacked/*"))


@pytest.mark.parametrize("form", [parquet, arrow])
def test_an_image_that_a_shard_only_names_is_a_part_of_the_source(form, read, tmp_path):
    rows = [
        {"image": {"bytes": None, "path": f"p{n}.jpg"}, "label": label, "split": split}
        for n, label, split in SAMPLES
    ]
    files = {f"pets.{form.__name__}": form(pa.Table.from_pylist(rows))}
    shard = write_files(tmp_path, laid_out("p{n}.jpg") | files) / next(iter(files))
    request, hashed = DataRequest(data_dir=str(shard)), read(shard).manifest.summary.content_hash
    stamp = request_stamp(request)
    assert request_stamp(request) == stamp
    (tmp_path / f"p{SAMPLES[0][0]}.jpg").write_bytes(numbered_image(99))
    assert read(shard).manifest.summary.content_hash != hashed
    assert request_stamp(request) != stamp
