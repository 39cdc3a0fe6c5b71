"""CNTK's map files."""

import zipfile

import numpy as np
import pytest

from reprotrain.base.errors import InputError
from reprotrain.data.request import DataRequest
from reprotrain.data.sources.opening import request_stamp
from tests.sources import (
    content_of,
    image_bytes,
    prepared,
    stored_samples,
    write_cifar10,
    write_files,
)

PLAIN = {
    "a b.jpg": 0,
    "b.jpg": 1,
    "train_map.txt": "a b.jpg\t0\nb.jpg\t2\n",
    "val_map.txt": "b.jpg\t2",
}


def test_a_map_reads_alike_from_a_zip_and_as_windows_saves_it(tmp_path):
    plain = write_files(tmp_path / "plain", PLAIN)
    train = "\ufeff7\t...\\All.ZIP@\\in\\a b.jpg\t0\r\n\r\n8\tAll.ZIP@/in/b.jpg\t2 \r\n"
    zipped = write_files(
        tmp_path / "zipped", {"Train_Map.txt": train, "test_map.txt": '"All.ZIP@/in/b.jpg" "2.0"'}
    )
    stamp = request_stamp(DataRequest(data_dir=str(zipped)))
    with zipfile.ZipFile(zipped / "All.ZIP", "w") as archive:
        for name in ("a b.jpg", "b.jpg"):
            archive.write(plain / name, f"in/{name}")
    assert request_stamp(DataRequest(data_dir=str(zipped))) != stamp
    assert content_of(prepared(zipped)) == content_of(prepared(plain))
    assert prepared(zipped).manifest.split_names == {"train": "Train", "validation": "test"}
    assert prepared(plain).manifest.class_sizes["train"] == (1, 0, 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("b.jpg\tcat", "line 2: expected a path"),
        ("gone.jpg\t2", "line 2: .*gone.jpg is unreadable"),
        ("b.jpg\t70000", "line 2: label 70000 is outside"),
        ("b.jpg.zip@/c.jpg\t2", "line 2: .*c.jpg is truncated or unreadable"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=cause):
        prepared(write_files(tmp_path / "s", PLAIN | {"train_map.txt": f"b.jpg\t0\n{line}"}))


def test_cifar_as_cntk_converts_it_is_cifar(tmp_path):
    original, files = prepared(write_cifar10(tmp_path / "binary", per_batch=10)), {}
    for split, name, border in (("train", "train", 4), ("validation", "test", 0)):
        samples = stored_samples(original, split)
        for n, image in enumerate(samples["image"]):
            framed = np.pad(image, [[border]] * 2 + [[0]], constant_values=128)
            files[f"{name}/{n}.png"] = image_bytes(framed, "PNG")
        lines = (f"{name}/{n}.png\t{label}\n" for n, label in enumerate(samples["label"]))
        files[f"{name}_map.txt"] = "".join(lines)
    converted = prepared(write_files(tmp_path / "converted", files))
    assert converted.manifest.summary == original.manifest.summary
