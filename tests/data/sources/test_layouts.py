"""The layouts of image files that people have. Each holds the same 18 images, or is refused."""

import json
import os
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain import InputError
from reprotrain.base.text import decode_text
from reprotrain.data.request import DataRequest
from reprotrain.data.sources.opening import request_stamp
from reprotrain.recipes.datasets import SOURCE_SETTINGS
from reprotrain.recipes.options import Options
from tests.sources import (
    PETS,
    SAMPLES,
    laid_out,
    listed,
    numbered_image,
    stored_as,
    stored_samples,
    write_files,
)

TRAIN, VAL = SAMPLES[:12], SAMPLES[12:]
UNLABELLED = [(n, "", "") for n in range(20, 24)]
CLEAN = laid_out("{split}/{label}/{n}.jpg")
POOLED, FLAT = laid_out("{label}/{n}.jpg"), laid_out("images/p{n}.jpg")
TABLE = listed("images/p{n}.jpg,{label},{split}", "path,label,split")


def splits(train, val):
    return laid_out(train, TRAIN) | laid_out(val, VAL)


def lists(name, line, header="", val="val"):
    return {
        name.format(named): listed(line, header, split)
        for split, named in {"train": "train", "val": val}.items()
    }


def one_hot(header, true="1", false="0"):
    rows = [
        ",".join([f"p{n}", *(true if name == label else false for name in PETS), split])
        for n, label, split in SAMPLES
    ]
    return "\n".join([header, *rows])


WITH_SPLITS = {
    "doubled": splits("seg_train/seg_train/{label}/{n}.jpg", "seg_test/seg_test/{label}/{n}.jpg")
    | laid_out("seg_pred/seg_pred/{n}.jpg", UNLABELLED),
    "sets": splits("d/training_set/{label}/{n}.jpg", "d/Test Set/{label}/{n}.jpg"),
    "glued": splits("TrainData/{label}/{n}.jpg", "devset/{label}/{n}.jpg"),
    "wrapped splits": splits("train/pets/{label}/{n}.jpg", "eval/pets/{label}/{n}.jpg"),
    "splits within classes": laid_out("{label}/{split}/{n}.jpg"),
    "unpacked twice": CLEAN | laid_out("pets/{split}/{label}/{n}.jpg"),
    "unlabelled test": CLEAN | laid_out("test/unknown/{n}.jpg", UNLABELLED),
    "images beside masks": laid_out("images/{split}/{label}/{n}.jpg")
    | laid_out("masks/{split}/{label}/{n}.jpg", [(n + 20, c, s) for n, c, s in SAMPLES]),
    "masks in each split": laid_out("{split}/images/{label}/{n}.jpg")
    | laid_out("{split}/masks/{label}/{n}.jpg", [(n + 20, c, s) for n, c, s in SAMPLES]),
    "masks in each class": laid_out("{split}/{label}/images/{n}.jpg")
    | laid_out("{split}/{label}/masks/{n}.jpg", [(n + 20, c, s) for n, c, s in SAMPLES]),
    "two splits in one folder": laid_out("train_val/{split}/{label}/{n}.jpg")
    | {"test/cat/1.jpg": 30, "test/dog/2.jpg": 31},
    "other spellings": splits("train/{label}/{n}.jpg", "val/ {label}/{n}.jpg"),
    "no suffixes": laid_out("{split}/{label}/download{n}"),
    "harmless files": CLEAN
    | {"labels.txt": "\n".join(PETS), "history.csv": listed("{n},0.5", "epoch,loss")}
    | {"dataset-metadata.json": '{"title": "pets"}', "README.md": "train/cat/0.jpg is a cat"}
    | {"class_dict.csv": "id,name\n0,cat\n1,dog\n2,great dane", "train.py": ""}
    | {"sample_submission.csv": listed("{n}.jpg,0", "id,label")},
    "a table that agrees": CLEAN
    | {
        "pets.csv": listed(
            "{k},{split}/{label}/{n}.jpg,{label},{split}", "id,filepaths,labels,data set"
        )
    },
    "lists of numbers that agree": CLEAN | lists("{}.txt", "{label}/{n}.jpg {k}"),
    "names": laid_out("{split}/{label}.{n}.jpg") | laid_out("test1/{n}.jpg", UNLABELLED),
    "names as Windows numbers them": laid_out("{split}/{label} ({n}).jpg"),
    "names and lists": laid_out("images/{label}_{n}.jpg") | lists("{}.txt", "{label}_{n}.jpg"),
    "lists of numbers beside masks": laid_out("images/{label}_{n}.jpg")
    | laid_out("annotations/trimaps/{label}_{n}.png")
    | {"annotations/trainval.txt": listed('"{label}_{n}" {k} 1 7', "#Image ID KIND", "train")}
    | {"annotations/test.txt": listed('"{label}_{n}" {k} 1 7', split="val")},
    "lists of splits": laid_out("images/{label}/{n}.jpg")
    | lists("meta/{}.txt", "{label}/{n}", val="test")
    | {"meta/classes.txt": "\n".join(PETS), "meta/labels.txt": "Cat\nDog\nGreat dane"}
    | {
        "meta/train.json": json.dumps(
            {c: [f"{c}/{n}" for n, own, _ in TRAIN if own == c] for c in PETS}
        )
    },
    "trainval too": POOLED
    | lists("{}.txt", "{label}/{n}.jpg")
    | {"trainval.txt": listed("{label}/{n}.jpg")},
    "only a test list": POOLED | {"test.txt": listed("{label}/{n}.jpg", split="val")},
    "a table of splits": POOLED | {"split.csv": listed("{n}.jpg,{split}", "file,split")},
    "annotations of a flat split": splits("train/{label}/images/t{n}.JPEG", "val/images/v{n}.JPEG")
    | {"val/val_annotations.txt": listed("v{n}.JPEG\t{label}\t0\t0\t7\t7", split="val")}
    | {"train/cat/cat_boxes.txt": "t0.JPEG\t0\t1\t7\t7\nt3.JPEG\t1\t1\t7\t7"}
    | laid_out("test/images/x{n}.JPEG", UNLABELLED),
    "a table for the test split": splits("Train/{label}/{n}.jpg", "Test/{n}.jpg")
    | {"Test.csv": listed("8,Test/{n}.jpg,{label}", "Width,Path,ClassId", "val")},
    "metadata in each split": laid_out("{split}/{n}.jpg")
    | lists("{}/metadata.csv", "{n}.jpg,{label}", "file_name,label"),
    "JSON lines": laid_out("data/{split}/{n}.jpg")
    | lists("data/{}/metadata.jsonl", '{{"file_name": "{n}.jpg", "label": "{label}"}}'),
    "a JSON mapping": laid_out("{split}/p{n}.jpg")
    | {"labels.json": json.dumps({f"p{n}.jpg": label for n, label, _ in SAMPLES})},
    "splits by folder": laid_out("{split}/{n}.jpg")
    | {"labels.csv": listed("{split}/{n}.jpg,{label}", "path,label")},
    "the same ids in each split": laid_out("train/{n}.jpg", TRAIN)
    | {f"test/{n - 12}.jpg": numbered_image(n) for n, _, _ in VAL}
    | {"trainLabels.csv": listed("{n},{label}", "id,label", "train")}
    | {"testLabels.csv": "id,label\n" + "\n".join(f"{n - 12},{c}" for n, c, _ in VAL)},
    "zeros that a spreadsheet dropped": laid_out("x/{n:05}.jpg")
    | {"data.csv": listed("{n}.0,{label},{split}", "image_id,species,usage")},
    "an index column": laid_out("x/{n}.jpg")
    | {"data.csv": listed("{k},{n}.jpg,{label},{split}", ",picture,animal,part")},
    "paths of another machine": FLAT
    | {"labels.csv": TABLE.replace("images/", "C:\\Users\\me\\pets\\Images\\")},
    "a flag": FLAT
    | {
        "labels.csv": TABLE.replace("split", "is_valid")
        .replace(",train", ",False")
        .replace(",val\n", ",TRUE\n")
    },
    "a stray full stop": FLAT | {"labels.csv": TABLE.replace("dog,train", "dog,train.", 1)},
    "one-hot": FLAT | {"truth.csv": one_hot("image,cat,dog,great dane,split", "1.0", "0.0")},
    "one-hot in each split": laid_out("{split}/p{n}.jpg")
    | {
        f"{split}/_classes.csv": "filename, cat, dog, great dane\n"
        + "".join(f"p{n}.jpg, {n % 3 == 0:d}, {n % 3 == 1:d}, {n % 3 == 2:d}\n" for n, _, _ in own)
        for split, own in {"train": TRAIN, "val": VAL}.items()
    },
    "labels of several words": FLAT | lists("{}.txt", "p{n}.jpg {label}"),
    "a list in a table's place": FLAT | lists("{}_list.txt", "{label}\timages/p{n}.jpg"),
}
WITHOUT_SPLITS = {
    "unpacked twice": POOLED | laid_out("pets/{label}/{n}.jpg"),
    "names": laid_out("train/{label}.{n}.jpg") | laid_out("test1/{n}.jpg", UNLABELLED),
    "metadata over batches": laid_out("day_{split}x/{n}.jpg", TRAIN)
    | laid_out("day2/{n}.jpg", VAL)
    | {
        "metadata.csv": listed("day_trainx/{n}.jpg,{label}", "file_name,label", "train")
        + listed("day2/{n}.jpg,{label}", split="val")
    },
    "bare ids": laid_out("train/a{n}f.jpg")
    | laid_out("test/a{n}f.jpg", UNLABELLED)
    | {"labels.csv": listed("a{n}f,{label}", "id,breed")},
    "an unlabelled test table": laid_out("train_images/{n}.jpg")
    | laid_out("test_images/{n}.jpg", UNLABELLED)
    | {"train.csv": listed("{n}.jpg,{k},{label}", "image_id,site,label")}
    | {"test.csv": "image_id,site,sex\n20.jpg,0,m\n21.jpg,0,w\n22.jpg,2,m\n23.jpg,2,m"},
    "a phone's export": laid_out("{label}/IMG_{n}.JPG")
    | {"cat/IMG_0.MOV": "x", "cat/IMG_0.AAE": "x", "dog/IMG_1.JPG.json": '{"title": "IMG_1.JPG"}'},
    "a class named like a split": laid_out("{label} test/{n}.jpg")
    | {"labels.csv": listed("{label} test/{n}.jpg,{label}", "path,label")},
    "sizes beside folders": POOLED | {"metadata.csv": listed("{n}.jpg,{k},8", "file,width,height")},
}


@pytest.mark.parametrize("name", WITH_SPLITS)
def test_a_layout_gives_each_image_its_label_and_split(read, name):
    assert stored_as(read(WITH_SPLITS[name])) == SAMPLES


@pytest.mark.parametrize("name", WITHOUT_SPLITS)
def test_a_layout_without_splits_gives_each_image_its_label(read, name):
    found = stored_as(read(WITHOUT_SPLITS[name]))
    assert [sample[:2] for sample in found] == [sample[:2] for sample in SAMPLES]
    assert [split for *_, split in found].count("val") == 2


SAVED = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", " | "),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "capitals": str.upper,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n,,\n\n"),
    "a title": lambda text: "Labels\nPets, as of May,,\n\n" + text,
    "quotes": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "UTF-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("line", "header"),
    [
        ("images/p{n}.jpg,{label},{split}", "path,label,split"),
        ("p{n},{label},{split}", "Foto,Tier,Teil"),
        ("p{n}.jpg,{label},{split}", ""),
    ],
)
def test_a_table_reads_alike_however_it_is_saved(read, line, header, saved):
    store = read(FLAT | {"Pets.CSV": SAVED[saved](listed(line, header))})
    assert [(n, label.lower(), split) for n, label, split in stored_as(store)] == SAMPLES


@pytest.mark.parametrize("saved", ["BOM and CRLF", "capitals", "UTF-16", "a title"])
def test_a_list_reads_alike_however_it_is_saved(read, saved):
    texts = lists("meta/{}.txt", "{label}/{n}")
    assert stored_as(read(POOLED | {k: SAVED[saved](v) for k, v in texts.items()})) == SAMPLES


SWAPPED = listed("{label}/{n}.jpg,{label}", "path,label").replace("0.jpg,cat", "0.jpg,dog")
TWO_COLUMNS = FLAT | {"a.csv": listed("p{n},{label},x{split}x,{split}", "id,kind,site,split")}


@pytest.mark.parametrize(
    ("files", "message", "settings"),
    [
        (POOLED | {"labels.csv": SWAPPED}, "two ways.*'dog'.*'cat'.*format: table", "table"),
        (POOLED | {"notes.csv": listed("{n}.jpg,x{split}", "file,author")}, "two ways", "folders"),
        (POOLED | {"labels.xlsx": "x"}, "labels.xlsx seems to give.*format: folders", "folders"),
        (POOLED | {"split.txt": listed("x{n} 1")}, "split.txt seems to give", "folders"),
        (laid_out("part{n}/{n}.jpg"), "do not look like classes.*format: folders", "folders"),
        (laid_out("a{split}z/{label}/{n}.jpg"), "look like splits", "folders"),
        (POOLED | {"bird/1.dng": "x"}, "class 'bird' can be read.*1.dng", "folders"),
        (POOLED | laid_out("old/{label}/{n}.jpg", TRAIN), "old holds a dataset", None),
        (laid_out("train/{n}.jpg", TRAIN) | laid_out("test1/{n}.jpg", VAL), "no class fold", None),
        (laid_out("images/{n}.jpg", TRAIN) | laid_out("annotations/{n}.png", VAL), "class", None),
        (laid_out("IMG_{n}.jpg", TRAIN) | laid_out("PXL_{n}.jpg", VAL), "label_pattern", None),
        (laid_out("DCIM/10{n}APPLE/IMG_{n}.JPG", TRAIN[:4]), "not look like classes", None),
        (TWO_COLUMNS, r"any of the columns \['kind', 'site'\]; set label_column", None),
        (FLAT | {"a.csv": one_hot("id,a,b,c,split").replace("1,0,0", "1,1,0")}, "several l", None),
        (FLAT | {"labels.csv": TABLE.replace("cat", "#N/A", 1)}, "line 2: the label is m", None),
        (FLAT | {"labels.csv": TABLE + "./images/p0.jpg,cat,val"}, "listed already", None),
        (FLAT | {"a.csv": TABLE, "b.csv": TABLE.replace("cat", "x")}, "Set label_files", None),
        (FLAT | {"a.csv": listed("p{n},{label}", "id,label") + "p99,cat"}, "p99 is unread", None),
        (
            laid_out("big/p{n}.jpg")
            | laid_out("small/p{n}.jpg")
            | {"a.csv": listed("p{n},{label}")},
            "could be big/p0.jpg and small/p0.jpg; set image_folder",
            None,
        ),
        (
            laid_out("train/{n}.jpg", TRAIN[1:])
            | laid_out("test/{n}.jpg", TRAIN)
            | {"train.csv": listed("{n},{label}", "id,label", "train")},
            "0 is unreadable: No such file",
            None,
        ),
    ],
)
def test_what_could_be_misread_is_refused(read, files, message, settings):
    with pytest.raises(InputError, match=message):
        read(files)
    if settings:
        assert len(stored_as(read(files, format=settings))) == len(SAMPLES)


@pytest.mark.parametrize(
    ("files", "settings"),
    [
        (TWO_COLUMNS, {"label_column": "Kind"}),
        (FLAT | {"a.txt": listed("p{n};9;{label};{split}")}, {"label_column": 3}),
        (FLAT | {"a.csv": TABLE, "b.csv": TABLE.replace("cat", "x")}, {"label_files": "a.csv"}),
        (
            FLAT | laid_out("small/p{n}.png") | {"a.csv": TABLE.replace("images/", "")},
            {"image_folder": "images"},
        ),
        (laid_out("{split}/{n}-{label}-x.jpg"), {"label_pattern": "-(.+)-"}),
        (CLEAN | laid_out("test/{label}/{n}.jpg", [(20, "cat", "")]), {}),
        (
            splits("train/{label}/{n}.jpg", "test/{label}/{n}.jpg") | {"val/cat/1.jpg": 1},
            {"validate_on": "test"},
        ),
    ],
)
def test_settings_choose_the_reading(read, files, settings):
    assert stored_as(read(files, **settings)) == SAMPLES


@pytest.mark.parametrize(
    ("place", "table"),
    [
        ("{split}/{label}/{n}.jpg", None),
        ("{split}/{split}/{label}/{n}.jpg", None),
        ("{split}/{label}.{n}.jpg", None),
        ("{split}/{n}.jpg", "{split}/{n}.jpg,{label}"),
        ("{split}/{label}/{n}.jpg", "{split}/{label}/{n}.jpg,{label}"),
        ("images/{n}.jpg", "images/{n}.jpg,{label},{split}"),
    ],
)
def test_a_source_of_only_held_out_splits_can_be_scored(read, place, table):
    files = laid_out(place, [(n, label, "test") for n, label, _ in TRAIN] + VAL)
    if table:
        header = "path,label" + ",split" * table.endswith("{split}")
        files["labels.csv"] = listed(table, header).replace("train", "test")
    assert stored_as(read(files, validation_share=1)) == VAL
    tested = stored_as(read(files, validation_share=1, validate_on="test"))
    assert tested == [(n, label, "val") for n, label, _ in TRAIN]


def test_map_files_heed_the_settings_of_the_split(read, warned):
    files = FLAT | lists("{}_map.txt", "images/p{n}.jpg\t{k}")
    with pytest.raises(InputError, match="no such split with labels; it has 'train' and 'val'"):
        read(files, validate_on="test")
    files["test_map.txt"] = "images/p17.jpg\t2"
    store = read(files, validate_on="test", validation_share=0.2)
    assert store.manifest.class_sizes["validation"] == (0, 0, 1)
    assert "validation_share is unused" in warned.text


def test_every_setting_of_a_source_is_an_option():
    fields = {*SOURCE_SETTINGS, "dataset", "data_dir", "generated_data"}
    assert fields == set(DataRequest.model_fields) <= set(Options.model_fields)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "folder"}, "unknown format 'folder'; the nearest known one is 'folders'"),
        ({"format": "folders", "label_column": "a"}, "no reader takes these settings together"),
        ({"label_pattern": "(cat)"}, "finds no label in the name of"),
        ({"validate_on": "test"}, "has no such split"),
        ({"label_column": "a"}, "holds no data"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(read, settings, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, **settings)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("crème", unicodedata.normalize("NFD", "crème")),
        ("tabby cat", "tabby\u00a0cat"),
        ("tabby cat", "Tabby_Cat"),
        ("cat", "\u200bcat"),
        ("cat", "\u0441at"),
    ],
)
def test_names_that_look_alike_are_one_class(read, first, second):
    files = {f"train/{first}/1.jpg": 1, "train/yak/2.jpg": 2, f"val/{second}/3.jpg": 3}
    manifest = read(files).manifest
    assert (manifest.classes, manifest.class_sizes["validation"]) == ((first, "yak"), (1, 0))


def test_letters_of_either_case_need_a_list_of_classes(read):
    files = {f"{name}/{n}.jpg": n for n, name in enumerate("AaAa")}
    with pytest.raises(InputError, match=r"differ only in letter case.*classes\.txt"):
        read(files)
    assert read(files | {"classes.txt": "a\nA"}).manifest.classes == ("a", "A")


@pytest.mark.parametrize("both", ["cat|dog", "cat dog", "\"['cat', 'dog']\""])
def test_several_labels_in_a_cell_are_warned_of(read, warned, both):
    read(FLAT | {"labels.csv": TABLE})
    assert not warned.text
    read(FLAT | {"labels.csv": TABLE.replace("great dane", both)})
    assert "seem to have several labels" in warned.text


def test_an_encoding_is_named_and_can_be_stated(read, warned):
    files = FLAT | {"labels.csv": TABLE.replace("cat", "кот").encode("cp1251")}
    assert read(files).manifest.encodings == {"labels.csv": "cp1252"}
    assert "labels.csv is not UTF-8" in warned.text
    stated = read(files, encoding="Windows-1251").manifest
    assert ("кот" in stated.classes, stated.encodings) == (True, {"labels.csv": "cp1251"})
    with pytest.raises(InputError, match=r"labels\.csv is not text.*position 31"):
        read(files, encoding="utf-8")


def test_a_stated_encoding_leaves_the_names_of_folders_alone(read):
    files = laid_out("{label}é/{n}.jpg")
    assert read(files, encoding="cp1251").manifest.classes[0] == "caté"


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_any_unicode_text_is_decoded_as_it_was_written(text):
    assert [decode_text(text.encode(e)) for e in ("utf-8", "utf-8-sig", "utf-16")] == [text] * 3


def test_paths_come_in_the_order_of_the_split(read):
    store = read(CLEAN)
    for split in ("train", "validation"):
        images = stored_samples(store, split)["image"]
        assert [CLEAN[path] for path in store.paths(split)] == images.tolist()


@pytest.mark.parametrize(
    "name", ["doubled", "lists of splits", "annotations of a flat split", "JSON lines", "names"]
)
def test_the_fingerprint_follows_the_files_that_are_read(tmp_path, name):
    files = WITH_SPLITS[name] | {"CLASSES.TXT": "\n".join(PETS), "README.md": "x"}
    files.pop("meta/classes.txt", None)
    request, unnoticed = DataRequest(data_dir=str(write_files(tmp_path, files))), set()
    for file in files:
        before = request_stamp(request)
        os.utime(tmp_path / file, ns=(1, 1))
        if request_stamp(request) == before:
            unnoticed.add(file)
    unused = ("seg_pred/", "test/", "test1/", "README", "meta/labels", "train/cat/cat_boxes")
    assert unnoticed == {file for file in files if file.startswith(unused)}
