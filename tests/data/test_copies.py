"""Copies of an image are counted across the splits, and kept together in a split of our own."""

import numpy as np
import pytest

from reprotrain.data.prepare import prepare_arrays, prepare_cached
from reprotrain.data.request import DataRequest
from tests.sources import SAMPLES, image_bytes, laid_out, noise, stored_as, write_files


def test_a_leak_is_counted_and_warned_of_at_each_use(tmp_path, warned):
    files = laid_out("{split}/{label}/{n}.jpg") | laid_out("val/dog/copy{n}.jpg", SAMPLES[:2])
    # The same pixels, in files of other bytes.
    files |= {"train/cat/a.png": image_bytes(noise(0), "PNG")}
    files |= {"val/cat/a.bmp": image_bytes(noise(0), "BMP")}
    request = DataRequest(data_dir=str(write_files(tmp_path, files)))
    for _ in range(2):
        warned.clear()
        assert prepare_cached(request).manifest.leaked_images == 3
        assert "3 of 9 validation images are also among the training images" in warned.text


@pytest.mark.parametrize("seed", range(3))
def test_our_own_split_keeps_copies_together(read, seed):
    files = {}
    for copy in range(4):
        files |= laid_out(f"{{label}}/{{n}}-{copy}.jpg")
    store = read(files, validation_share=1 / 3, split_seed=seed)
    sides = [{n for n, _, own in stored_as(store) if own == split} for split in ("train", "val")]
    assert sides[0].isdisjoint(sides[1])
    assert store.manifest.class_sizes == {"train": (16,) * 3, "validation": (8,) * 3}
    assert (store.manifest.leaked_images, store.manifest.repeated_images) == (0, 54)
    assert len({*store.paths("train"), *store.paths("validation")}) == len(files)


def test_arrays_are_counted_and_split_alike():
    images = np.tile(np.stack([noise(n, 4, 4) for n in range(10)]), (4, 1, 1, 1))
    labels = np.arange(40) % 2
    own = prepare_arrays((images, labels), validation_share=0.2)
    assert (own.manifest.leaked_images, len(own.split("validation"))) == (0, 8)
    given = prepare_arrays((images[:5], labels[:5]), (images[3:9], labels[3:9]))
    assert given.manifest.leaked_images == 2
