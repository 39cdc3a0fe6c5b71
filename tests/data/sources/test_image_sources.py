"""Folders, tables and TFRecords of image files."""

import numpy as np
import pytest
import tensorflow as tf

from reprotrain import InputError
from reprotrain.data.request import DataRequest
from reprotrain.data.sources.opening import request_stamp
from tests.sources import content_of, image_bytes, noise, stored_samples, write_classes, write_files

CLEAN = {"train/cat/1.jpg": 1, "train/dog/2.jpg": 2, "train/dog/3.jpg": 3, "val/dog/4.jpg": 4}
LOOSE = {"all/1.jpg": 1, "all/2.jpg": 2, "all/é 3.jpg": 3, "all/4.jpg": 4}
TABLE = """\
path,label,split
all/2.jpg,dog,train
all/1.jpg,cat,train
all/é 3.jpg,dog,Train
all/4.jpg,dog,val
"""
FLAT = {name.replace("val/dog", "val"): seed for name, seed in CLEAN.items()}


def write_shard(path, samples, boxes=()):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for seed, label in samples:
            feature = (example := tf.train.Example()).features.feature
            feature["image/encoded"].bytes_list.value.append(image_bytes(noise(seed)))
            feature["image/class/label"].int64_list.value.append(label)
            for edge, value in dict(boxes).items():
                feature[f"image/object/bbox/{edge}"].float_list.value.append(value)
            writer.write(example.SerializeToString())


def write_records(folder, boxes=()):
    write_shard(folder / "train-00000-of-00002", [(3, 2), (1, 1)], boxes)
    write_shard(folder / "train-00001-of-00002", [(2, 2)], boxes)
    write_shard(folder / "validation-00000-of-00001", [(4, 2)])
    return folder


def test_the_store_keeps_the_bytes_under_one_sorted_class_map(read):
    store = read(CLEAN)
    assert (store.manifest.summary.name, store.manifest.classes) == ("images", ("cat", "dog"))
    for split, expected in {"train": {1: 0, 2: 1, 3: 1}, "validation": {4: 1}}.items():
        samples = stored_samples(store, split)
        assert dict(zip(samples["image"], samples["label"], strict=True)) == {
            image_bytes(noise(seed)): label for seed, label in expected.items()
        }


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(
            CLEAN
            | {"train/.ipynb_checkpoints/9.jpg": 9, "__MACOSX/train/._1.jpg": "x", "README": "x"}
            | {"train/cat/Thumbs.db": "x", "train/cat/._1.jpg": "x", "train/empty/notes.txt": "x"},
            id="clutter",
        ),
        pytest.param({f"unzipped/pets/{name}": seed for name, seed in CLEAN.items()}, id="wrapped"),
        pytest.param(
            {
                name.replace("val/dog", "Validation/DOG/more").replace("jpg", "JPEG"): seed
                for name, seed in CLEAN.items()
            },
            id="letter case",
        ),
        pytest.param(FLAT | {"imagenet_2012_validation_synset_labels.txt": "dog\n"}, id="flat"),
        pytest.param(FLAT | {"val.txt": "\ufeff4.jpg 1\r\n\r\n"}, id="caffe"),
        pytest.param(
            {f"ILSVRC/Data/CLS-LOC/{name}": seed for name, seed in FLAT.items()}
            | {"LOC_val_solution.csv": "ImageId,PredictionString\n4,dog 1 2 3 4\n"}
            | {"ILSVRC/Annotations/a/1.xml": "x"},
            id="kaggle",
        ),
        pytest.param(LOOSE | {"labels.csv": TABLE}, id="table"),
        pytest.param({k.replace("val", "Testing"): v for k, v in CLEAN.items()}, id="testing"),
        pytest.param(
            LOOSE | {"train.csv": TABLE[: TABLE.index("all/4")], "test.csv": "all/4.jpg,dog"},
            id="a labelled test table",
        ),
        pytest.param(LOOSE | {"Labels.CSV": TABLE.replace(",", "\t").encode("utf-16")}, id="tabs"),
        pytest.param(
            LOOSE
            | {
                "labels.csv": (
                    "My pets;;\n\n" + TABLE.replace(",", " ; ").replace("path", "File Name")
                )
                .replace("/", "\\")
                .replace("\n", "\r\n;;\r\n")
                .encode("cp1252")
            },
            id="excel",
        ),
        pytest.param(
            LOOSE
            | {"train.csv": "all/1.jpg,0\nall/2.jpg,1.0\nall/é 3.jpg,1", "val.csv": "all/4.jpg,1"}
            | {"classes.txt": "cat\ndog\n"},
            id="two tables of numbers",
        ),
    ],
)
def test_other_forms_read_like_clean_folders(read, files):
    store, clean = read(files), read(CLEAN)
    assert content_of(store) == content_of(clean)
    assert (
        stored_samples(store, "train")["image"] == stored_samples(clean, "train")["image"]
    ).all()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (FLAT, "val has images but no class folders.*LOC_val_solution.csv.*devkit"),
        (FLAT | {"val.txt": "dog\ncat\n"}, "2 labels for 1 images"),
        (FLAT | {"val.txt": "5.jpg dog\n"}, "line 1: '5.jpg dog' does not give a class"),
        (FLAT | {"val/4.png": 5, "val.txt": "4.jpg dog\n"}, r"no label for .*4\.png"),
        (FLAT | {"val/10.jpg": 5, "val.txt": "dog\ncat\n"}, "sort otherwise as numbers"),
        ({k.replace("val/dog", "val/images"): v for k, v in CLEAN.items()}, "labels are unknown"),
        (FLAT | {"val/4.jpg": 4, "val/a/5.jpg": 5, "val/b/6.jpg": 6}, "no validation class"),
        ({f"{top}/{name}/1.jpg": 1 for top in "ab" for name in "xy"}, "look like splits"),
        (FLAT | {"val.txt": "4.jpg 2\n"}, "line 1: label 2 is outside 0 to 1; label_offset"),
        (CLEAN | {"classes.txt": "cat\nbird"}, "'dog' is not in the list"),
        (LOOSE, "needs two classes"),
        ({"1.jpg": 1}, "has no class folders"),
        (LOOSE | {"labels.csv": "path,split\nall/1.jpg,train\nall/2.jpg,val"}, "needs a header"),
        (LOOSE | {"labels.csv": "a,b\n1,2\n"}, "needs a header"),
        (LOOSE | {"labels.csv": TABLE.replace("cat", "")}, "line 3: the label is missing"),
        (
            LOOSE | {"labels.csv": TABLE.replace("cat", "cat,big")},
            "line 3: the row has too many cells",
        ),
        (LOOSE | {"labels.csv": TABLE.replace("val", "vall")}, "line 5: unknown split 'vall'"),
        (LOOSE | {"labels.csv": TABLE.replace("4", "2")}, "line 5: .* listed already.*line 2"),
        (LOOSE | {"labels.csv": TABLE.replace("4", "5")}, r"5\.jpg is unreadable: No such file"),
        (CLEAN | {"train/cat" + "/deep" * 17 + "/5.jpg": 5}, "deeper than the limit of 16"),
    ],
)
def test_refusals(read, files, message):
    with pytest.raises(InputError, match=message):
        read(files)


@pytest.mark.parametrize(
    ("classes", "lines", "settings", "expected"),
    [
        (["apple", "apple pie"], "a.jpg apple pie\nb.jpg apple pie", {}, (0, 2)),
        (["1", "2"], "a.jpg 0\nb.jpg 1", {}, (1, 1)),
        (["1", "2"], "a.jpg 1\nb.jpg 1", {}, (2, 0)),
        (["1", "2"], "a.jpg 1\nb.jpg 1", {"label_offset": 0}, (0, 2)),
        (["caf\udce9", "tea"], "café\ncafé", {}, (2, 0)),
    ],
)
def test_labels_are_names_or_numbers(read, classes, lines, settings, expected):
    files = {f"train/{name}/1.jpg": 1 for name in classes} | {"val/a.jpg": 2, "val/b.jpg": 3}
    store = read(files | {"val.txt": lines}, **settings)
    assert store.manifest.class_sizes["validation"] == expected


def test_the_split_is_seeded_and_takes_its_share_of_each_class(read, tmp_path):
    write_classes(tmp_path, {"car": 40, "train": 20, "tram": 10})
    manifests = [read(tmp_path, split_seed=seed).manifest for seed in (0, 0, 1)]
    assert manifests[0].class_sizes == {"train": (36, 18, 9), "validation": (4, 2, 1)}
    assert manifests[0] == manifests[1] != manifests[2]
    store = read(tmp_path, validation_share=0.5)
    assert store.manifest.class_sizes["validation"] == (20, 10, 5)
    assert (
        len({i for s in ("train", "validation") for i in stored_samples(store, s)["image"]}) == 70
    )


def test_tfrecords_hold_the_same_data_with_labels_from_one(read, tmp_path):
    (write_records(tmp_path) / "classes.txt").write_text("cat\ndog\n")
    assert content_of(read(tmp_path)) == content_of(read(CLEAN))
    with pytest.raises(InputError, match="00002, record 0: label 2 is outside 0 to 1; label_off"):
        read(tmp_path, label_offset=0)


def test_tfrecords_are_read_by_their_splits_names(read, tmp_path):
    (write_records(tmp_path) / "classes.txt").write_text("cat\ndog\n")
    write_shard(tmp_path / "test-00000-of-00001", [(5, -1)])
    write_shard(tmp_path / "extra-00000-of-00001", [(6, 1), (7, 2)])
    assert read(tmp_path).manifest.class_sizes == {"train": (1, 2), "validation": (0, 1)}
    assert read(tmp_path, validate_on="extra").manifest.class_sizes["validation"] == (1, 1)
    write_shard(tmp_path / "test-00000-of-00001", [(5, 1)])
    assert read(tmp_path).manifest.class_sizes["test"] == (1, 0)
    write_shard(tmp_path / "validation-00000-of-00001", [(n, 1) for n in range(10, 15)])
    with pytest.raises(InputError, match="may be only a placeholder"):
        read(tmp_path)


def test_tfrecords_of_a_validation_split_alone_can_be_scored(read, tmp_path):
    write_shard(tmp_path / "validation-00000-of-00001", [(1, 1), (2, 2), (3, 2)])
    (tmp_path / "classes.txt").write_text("cat\ndog\n")
    manifest = read(tmp_path, validation_share=1).manifest
    assert manifest.class_sizes == {"train": (0, 0), "validation": (1, 2)}
    assert manifest.split_names == {"validation": "validation"}


def test_tfrecord_boxes_and_faults(read, tmp_path):
    write_records(tmp_path, {"xmin": 0.25, "xmax": 1, "ymin": 0, "ymax": 0.5})
    store = read(tmp_path, dataset="imagenet")
    summary, boxes = store.manifest.summary, stored_samples(store, "train")["boxes"][0]
    assert (summary.name, summary.match, summary.class_count) == ("imagenet", "none", 1000)
    assert np.frombuffer(boxes, "<f4").tolist() == [0, 0.25, 0.5, 1]
    shard = tmp_path / "train-00000-of-00002"
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(InputError, match="00000-of-00002, record 1 is truncated"):
        read(tmp_path)
    shard.write_bytes(b"")
    with pytest.raises(InputError, match="00000-of-00002 is empty"):
        read(tmp_path)
    shard.unlink()
    with pytest.raises(InputError, match="1 train shards; their names promise 2"):
        read(tmp_path)


@pytest.mark.parametrize("source", ["images", "tables/labels.csv"])
def test_a_changed_source_is_noticed_without_reading_an_image(tmp_path, source):
    images = write_files(tmp_path / "images", CLEAN)
    write_files(tmp_path, {"tables/labels.csv": "../images/val/dog/4.jpg,dog\n"})
    (images / "train/cat/loop").symlink_to(images)
    request = DataRequest(data_dir=str(tmp_path / source))
    image = images / "val/dog/4.jpg"
    stamps = [request_stamp(request), request_stamp(request)]
    image.write_bytes(b"not even an image")
    stamps.append(request_stamp(request))
    image.rename(image.with_name("5.jpg"))
    assert stamps[0] == stamps[1]
    assert len({*stamps, request_stamp(request)}) == 3


def test_real_jpegs_take_their_labels_from_the_list_of_synsets(read, test_data):
    source = test_data / "data/imagenet-sample"
    store = read(source)
    labels = {
        path: label
        for split in ("train", "validation")
        for path, label in zip(store.paths(split), store.split(split).labels, strict=True)
    }
    rows = [line.split(",") for line in (source / "labels.csv").read_text().splitlines()[1:]]
    assert labels == {row[0]: int(row[2]) for row in rows}
