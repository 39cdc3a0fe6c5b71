import gzip

import numpy as np
import pandas as pd
import pytest

from reprotrain import InputError
from reprotrain.data.known import KNOWN
from reprotrain.data.prepare import find_cached, prepare, prepare_arrays
from reprotrain.data.request import DataRequest
from tests.sources import content_of, idx_bytes

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (12, 5, 6), np.uint8)
COLOUR = RANDOM.integers(0, 256, (12, 5, 6, 3), np.uint8)
LABELS = np.arange(12) % 3
NAMES = np.array(["dog", "cat", "émeu"])[LABELS]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REPROTRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "given",
    [
        lambda images, labels: (images, labels),
        lambda images, labels: (images[..., None], np.uint8(labels[:, None])),
        lambda images, labels: [np.asfortranarray(images), labels.tolist()],
    ],
    ids=["plain", "with axes of one", "another memory order"],
)
def test_arrays_give_the_same_store_as_idx_files(tmp_path, given):
    splits = {"train": (GREY[:8], LABELS[:8]), "t10k": (GREY[8:], LABELS[8:])}
    for name, (images, labels) in splits.items():
        (tmp_path / f"{name}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (tmp_path / f"{name}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    from_files = prepare(DataRequest(data_dir=str(tmp_path)), tmp_path / "store")
    store = prepare_arrays(*(given(*split) for split in splits.values()))
    assert content_of(store) == content_of(from_files)
    for name in ("train.arrow", "validation.arrow"):
        assert (store.folder / name).read_bytes() == (from_files.folder / name).read_bytes()
    assert find_cached(store.manifest.summary).folder == store.folder


def test_a_known_dataset_is_recognised():
    known = KNOWN["fashion-mnist-sample"]

    def array(name, header):
        content = gzip.decompress(next(known.embedded.glob(f"{name}*")).read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    train, test = (
        (array(f"{split}-images", 16).reshape(-1, 28, 28), array(f"{split}-labels", 8))
        for split in ("train", "t10k")
    )
    assert prepare_arrays(train, test).manifest.summary == known.summary


def test_the_cache_goes_by_content():
    images = COLOUR.copy()
    first = prepare_arrays((images, LABELS), (COLOUR, LABELS))
    written = (first.folder / "train.arrow").stat().st_ino
    again = prepare_arrays((images.copy(), LABELS), (COLOUR, LABELS))
    assert (again.folder / "train.arrow").stat().st_ino == written
    named = prepare_arrays((images, LABELS), (COLOUR, LABELS), classes=["a", "b", "c"])
    assert named.manifest.classes == ("a", "b", "c")
    images[0, 0, 0, 0] ^= 1
    changed = prepare_arrays((images, LABELS), (COLOUR, LABELS))
    np.testing.assert_array_equal(changed.split("train").images, images)
    np.testing.assert_array_equal(first.split("train").images, COLOUR)


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (NAMES, None, ("cat", "dog", "émeu")),
        (pd.Series(NAMES), None, ("cat", "dog", "émeu")),
        (NAMES[:, None], np.array(["émeu", "ox", "dog", "cat"]), ("émeu", "ox", "dog", "cat")),
        (np.array(["10", "9", "100"])[LABELS], None, ("9", "10", "100")),
    ],
)
def test_each_image_keeps_the_name_of_its_class(labels, classes, expected):
    store = prepare_arrays((GREY, labels), (GREY[:2], labels[:2]), classes)
    assert store.manifest.classes == expected
    assert [expected[n] for n in store.split("train").labels] == np.ravel(labels).tolist()
    assert [expected[n] for n in store.split("validation").labels] == np.ravel(labels)[:2].tolist()


def test_a_share_of_each_class_is_held_out_by_its_seed():
    numbers = np.arange(100, dtype=np.uint8)
    pair = (numbers.reshape(-1, 1, 1), (numbers % 5 == 0).astype(int))

    def held_out(**split):
        store = prepare_arrays(pair, **split)
        train, validation = store.split("train"), store.split("validation")
        assert sorted([*train.images.flat, *validation.images.flat]) == numbers.tolist()
        assert validation.labels.tolist() == [n % 5 == 0 for n in validation.images.flat]
        return store.manifest.class_sizes["validation"], validation.images.ravel().tolist()

    assert held_out()[0] == (8, 2)
    assert held_out(validation_share=0.25)[0] == (20, 5)
    assert held_out(split_seed=1)[1] != held_out()[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": (GREY / 255, LABELS)}, r"train: the images are float64.*images \* 255"),
        ({"train": (np.float32(GREY), LABELS)}, r"float32.*0 to 255 with images.round\(\)"),
        ({"train": (GREY - 128.0, LABELS)}, r"run from -1\d\d to 1\d\d.*original pixels"),
        ({"train": (np.uint16(GREY) * 256, LABELS)}, "uint16.*original pixels"),
        ({"train": (GREY * np.nan, LABELS)}, "run from nan"),
        ({"train": (NAMES, LABELS)}, "image files as data_dir"),
        ({"train": (np.int64(GREY), LABELS)}, r"int64.*astype\('uint8'\)"),
        ({"train": (COLOUR.transpose(0, 3, 1, 2), LABELS)}, r"transpose\(0, 2, 3, 1\)"),
        ({"train": (COLOUR[..., [0, 1, 2, 2]], LABELS)}, "RGBA"),
        ({"train": (GREY.reshape(12, -1), LABELS)}, "reshape"),
        ({"train": ([GREY[0], GREY[1, 1:]], [0, 1])}, "resize the images"),
        ({"train": (GREY[:0], LABELS[:0])}, "no images"),
        ({"train": GREY}, "expected the pair"),
        ({"train": (GREY, np.eye(3)[LABELS])}, r"one-hot.*argmax"),
        ({"train": (GREY, LABELS * 1.0)}, r"float64.*astype\(int\)"),
        ({"train": (GREY, [None, *NAMES[1:]])}, "none missing"),
        ({"train": (GREY, LABELS - 1)}, "label -1 is outside"),
        ({"train": (GREY, LABELS * 10**12)}, "identifiers"),
        ({"train": (GREY, LABELS * 0)}, "two classes"),
        ({"train": (GREY, NAMES), "classes": ["cat", "dog"]}, "'émeu' is not in classes"),
        ({"validation": (GREY, LABELS[1:])}, "validation: there are 12 images but 11 labels"),
        ({"validation": (COLOUR, LABELS)}, r"\(5, 6, 1\).*\(5, 6, 3\)"),
        ({"validation": (GREY, NAMES)}, "give classes"),
        ({"classes": ["a", "b"]}, "label 2 is outside 0 to 1"),
        ({"classes": ["a", "b", "a"]}, "'a' twice"),
        ({"classes": {"a", "b", "c"}}, "a list of names"),
        ({"classes": 3}, "a list of names"),
        ({"validation_share": 1}, "no image would be left"),
        ({"validation_share": 20}, "validation_share = 20"),
    ],
)
def test_nothing_is_guessed(cache, arguments, message):
    with pytest.raises(InputError, match=message):
        prepare_arrays(**{"train": (GREY, LABELS)} | arguments)
    assert not cache.exists()
