"""Which split is trained on, scored or kept as a test, and which labels count, in every format."""

import json
import pickle
from collections import Counter
from contextlib import chdir

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import feather

from reprotrain import InputError
from reprotrain.data.prepare import prepare_arrays
from reprotrain.data.request import DataRequest
from reprotrain.data.sources.opening import open_source
from reprotrain.data.sources.split_names import split_names_of
from tests.data.sources.containers import arrow, hdf5, parquet, saved, tar
from tests.sequence_sources import dictionary_text, write_speech
from tests.sources import cifar_records, idx_bytes, noise, numbered_image, write_files
from tests.video_sources import write_webvid


def pixels(rows):
    return np.stack([noise(n, 8, 8)[..., 0] for n, *_ in rows])


def labels(rows):
    return np.array([np.nan if label is None else label for _, label, *_ in rows])


def text(label):
    return "" if label is None else str(label)


def loose(splits, place="images/p{n}.jpg"):
    return {
        place.format(n=n, label=label, split=split): numbered_image(n)
        for split, rows in splits.items()
        for n, label, *_ in rows
    }


def lines(splits, line, header=""):
    rows = (
        line.format(n=row[0], label=text(row[1]), split=split, row=row, pixels=",".join(values))
        for split, own in splits.items()
        for row in own
        for values in [map(str, pixels([row]).ravel())]
    )
    return "\n".join([header, *rows])


def each(splits, name, content):
    return {name.format(split): content(rows) for split, rows in splits.items()}


def table(rows, **columns):
    images = [numbered_image(n) for n, *_ in rows]
    return pa.table({"image": images, "label": [label for _, label, *_ in rows]} | columns)


def web_shard(rows):
    files = {}
    for n, label, *group in rows:
        record = {"label": label} | ({"patient": group[0]} if group else {})
        files |= {f"{n}.jpg": numbered_image(n), f"{n}.json": json.dumps(record)}
    return tar(files)


def arrays(splits, images, values):
    return each(splits, images, pixels) | each(splits, values, labels)


PIXEL_NAMES = ",".join(f"pixel{n}" for n in range(64))
READER = """
import json

def read(folder):
    for split, rows in json.loads((folder / "index").read_text()).items():
        yield from ((f"images/p{n}.jpg", label, split) for n, label in rows)
"""
# Each writes splits, which are lists of an image's number and its label.
FORMATS = {
    "folders": lambda s: loose(s, "{split}/{label}/{n}.jpg"),
    "splits within classes": lambda s: loose(s, "{label}/{split}/{n}.jpg"),
    "file names": lambda s: loose(s, "{split}/kind{label}-{n}.jpg"),
    "a table over folders": lambda s: (
        loose(s, "{split}/p{n}.jpg") | {"labels.csv": lines(s, "p{n},{label}", "id,label")}
    ),
    "a column": lambda s: (
        loose(s) | {"labels.csv": lines(s, "p{n},{label},{split}", "id,label,split")}
    ),
    "lists": lambda s: (
        loose(s) | each(s, "{}.csv", lambda rows: lines({"": rows}, "p{n},{label}", "id,label"))
    ),
    "map files": lambda s: (
        loose(s) | each(s, "{}_map.txt", lambda r: lines({"": r}, "images/p{n}.jpg\t{label}"))
    ),
    "npz": lambda s: {"set.npz": saved(np.savez, **arrays(s, "x_{}", "y_{}"))},
    "npy": lambda s: {
        name: saved(np.save, array)
        for name, array in arrays(s, "{}_images.npy", "{}_labels.npy").items()
    },
    "HDF5": lambda s: {"set.h5": hdf5(arrays(s, "{}/images", "{}/labels"))},
    "IDX": lambda s: {
        name: idx_bytes(array.astype(np.uint8))
        for name, array in arrays(s, "{}-images-idx3-ubyte", "{}-labels-idx1-ubyte").items()
    },
    "pixel rows": lambda s: each(
        s, "{}.csv", lambda rows: lines({"": rows}, "{label},{pixels}", f"label,{PIXEL_NAMES}")
    ),
    "Parquet": lambda s: each(s, "data/{}-00000-of-00001.parquet", lambda r: parquet(table(r))),
    "Arrow's streams": lambda s: each(
        s, "{}/data-00000-of-00001.arrow", lambda rows: arrow(table(rows))
    ),
    "Arrow's files": lambda s: each(
        s, "{}.arrow", lambda rows: saved(lambda file: feather.write_feather(table(rows), file))
    ),
    "WebDataset": lambda s: each(s, "{}-000000.tar", web_shard),
    "own reader": lambda s: loose(s) | {"index": json.dumps(s), "split_reader.py": READER},
}
SETTINGS = {
    "own reader": {"format": "split_reader:read"},
    "file names": {"label_pattern": r"kind(\d)"},
}
WITH_WRITTEN_LABELS = list(FORMATS)[3:]


def sized(**sizes):
    """Splits of these sizes, with three classes and no image twice."""
    numbers = iter(range(1000))
    return {name: [(next(numbers), k % 3) for k in range(size)] for name, size in sizes.items()}


def relabelled(rows, label):
    return [(n, label) for n, _ in rows]


@pytest.fixture
def opened(tmp_path_factory):
    def call(files, **settings):
        source = write_files(tmp_path_factory.mktemp("source"), files)
        request = DataRequest(data_dir=str(source), **settings)
        with chdir(source), open_source(source, request) as found:
            return found.dataset

    return call


@pytest.fixture
def in_format(opened, form):
    return lambda splits, **more: opened(FORMATS[form](splits), **SETTINGS.get(form, {}) | more)


def sizes(dataset):
    return len(dataset.train), len(dataset.validation), len(dataset.test or ())


@pytest.mark.parametrize("form", FORMATS)
def test_validation_and_test_are_kept_apart_under_their_names(in_format):
    splits = sized(train=12, valid=6, test=4)
    dataset = in_format(splits)
    assert (sizes(dataset), dataset.names) == ((12, 6, 4), ("train", "valid", "test"))
    dataset = in_format(splits, validate_on="test")
    assert (sizes(dataset), dataset.names) == ((12, 4, 0), ("train", "test", None))


@pytest.mark.parametrize("form", FORMATS)
def test_an_unknown_split_is_read_only_if_it_is_named(in_format, form):
    splits = sized(train=12, test=6, challenge=4)
    if form in ("a column", "own reader"):
        with pytest.raises(InputError, match="unknown split 'challenge'"):
            in_format(splits)
    else:
        assert sizes(in_format(splits)) == (12, 6, 0)
    dataset = in_format(splits, validate_on="challenge")
    assert (sizes(dataset), dataset.names.validation) == ((12, 4, 0), "challenge")
    assert sizes(in_format(splits, train_on=["train", "challenge"])) == (16, 6, 0)


@pytest.mark.parametrize("form", FORMATS)
def test_two_splits_are_never_pooled(in_format, form):
    splits = sized(train=12, id_val=6, ood_val=4)
    with pytest.raises(InputError, match=r"'id_val' and 'ood_val'.*validate_on"):
        in_format(splits)
    assert sizes(in_format(splits, validate_on="ood_val")) == (12, 4, 0)
    plain = in_format(sized(train=12, train_extra=9, test=6, test_ood=4))
    assert (sizes(plain), plain.names) == ((12, 6, 0), ("train", "test", None))


@pytest.mark.parametrize("form", WITH_WRITTEN_LABELS)
@pytest.mark.parametrize("mark", [-1, None])
def test_a_split_of_withheld_labels_is_unlabelled(in_format, form, mark):
    splits = sized(train=12, val=6, test=4)
    splits["val"] = relabelled(splits["val"], -1 if form in ("IDX", "map files") else mark)
    dataset = in_format(splits)
    assert (sizes(dataset), dataset.classes) == ((12, 4, 0), ("0", "1", "2"))


@pytest.mark.parametrize("form", [form for form in WITH_WRITTEN_LABELS if form != "IDX"])
def test_some_withheld_labels_are_no_class(in_format):
    splits = sized(train=12, test=6)
    splits["train"][:2] = relabelled(splits["train"][:2], -1)
    splits["test"][:1] = relabelled(splits["test"][:1], -1)
    dataset = in_format(splits)
    assert (sizes(dataset), dataset.classes) == ((10, 5, 0), ("0", "1", "2"))


@pytest.mark.parametrize("form", [form for form in WITH_WRITTEN_LABELS if form != "IDX"])
def test_continuous_targets_are_refused_by_name(in_format):
    splits = {k: [(n, n / 8 + 0.01) for n, _ in v] for k, v in sized(train=12, test=6).items()}
    with pytest.raises(InputError, match="regression is unsupported"):
        in_format(splits)


@pytest.mark.parametrize("form", WITH_WRITTEN_LABELS)
def test_equal_labels_throughout_are_scored_only_if_the_split_is_named(in_format):
    splits = sized(train=12, test=6)
    splits["test"] = relabelled(splits["test"], 0)
    with pytest.raises(InputError, match="may be only a placeholder"):
        in_format(splits)
    assert sizes(in_format(splits, validate_on="test")) == (12, 6, 0)
    assert sizes(in_format(splits, validate_on="none")) == (11, 1, 0)


@pytest.mark.parametrize(
    "form", [form for form in WITH_WRITTEN_LABELS if form not in ("IDX", "map files", "HDF5")]
)
@pytest.mark.parametrize("marks", [["?"], [""], ["?", "-1", "N/A"]])
def test_a_split_of_words_for_no_label_is_unlabelled(in_format, marks):
    splits = {k: [(n, f"c{c}") for n, c in rows] for k, rows in sized(train=12, test=6).items()}
    splits["test"] = [(n, marks[n % len(marks)]) for n, _ in splits["test"]]
    dataset = in_format(splits)
    assert (sizes(dataset), dataset.classes) == ((11, 1, 0), ("c0", "c1", "c2"))
    assert dataset.names == ("train", None, None)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    "names", [("public_test", "private_test"), ("test1", "test2"), ("val", "dev")]
)
def test_two_candidates_for_the_score_are_not_pooled(in_format, names):
    splits = sized(train=12, **dict(zip(names, (6, 4), strict=True)))
    if names[0] == "val":  # A plain name wins.
        assert sizes(in_format(splits)) == (12, 6, 0)
    else:
        with pytest.raises(InputError, match="validate_on"):
            in_format(splits)
    assert sizes(in_format(splits, validate_on=names[1]))[:2] == (12, 4)


def with_labels(*values, **files):
    rows = [(n, values[n % len(values)]) for n in range(24)]
    return FORMATS["lists"]({"train": rows}) | files


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ((-1, 1), {"-1", "1"}),
        ((-2, -1, 0, 1), {"-2", "-1", "0", "1"}),
        (("none", "unknown", "rain", "snow"), {"none", "unknown", "rain", "snow"}),
        (("cat", "dog", "unlabeled", -1), {"cat", "dog"}),
        ((0.0, 1.0), {"0", "1"}),
    ],
)
def test_a_mark_may_be_a_class(opened, values, classes):
    assert set(opened(with_labels(*values)).classes) == classes


@pytest.mark.parametrize("mark", ["-1", "255", "NULL", "NA"])
def test_a_doubtful_label_is_refused_until_the_classes_are_listed(opened, mark):
    files = with_labels(0, 1, mark)
    with pytest.raises(InputError, match=f"'{mark}' may be a class, or may stand for no label"):
        opened(files)
    assert sum(sizes(opened(files | {"classes.txt": "0\n1"}))) == 16
    assert sum(sizes(opened(files | {"classes.txt": f"0\n1\n{mark}"}))) == 24


def test_continuous_targets_are_refused_in_the_scored_split_too(opened):
    splits = sized(train=12, test=6)
    splits["test"][0] = (12, 0.5)
    with pytest.raises(InputError, match="regression is unsupported"):
        opened(FORMATS["npz"](splits))


def test_scattered_whole_numbers_are_continuous_too(opened):
    with pytest.raises(InputError, match="regression is unsupported"):
        opened(with_labels(*range(100, 2500, 100)))


def test_rows_of_no_stated_split_are_trained_on_only_if_no_row_says_train(opened):
    write = FORMATS["a column"]
    assert sizes(opened(write(sized(**{"train": 12, "": 3, "test": 6})))) == (12, 6, 0)
    assert sizes(opened(write(sized(**{"": 12, "test": 6})))) == (12, 6, 0)


def test_each_flag_gives_a_split(opened):
    splits = sized(train=12, val=6, test=4)
    flags = {"0,0": splits["train"], "1,0": splits["val"], "0,1": splits["test"]}
    text = lines(flags, "p{n},{label},{split}", "id,label,is_valid,is_test")
    assert sizes(opened(loose(splits) | {"labels.csv": text})) == (12, 6, 4)


def test_a_faulty_test_split_leaves_the_others_readable(opened, warned):
    splits = sized(train=12, val=6, test=4)
    dataset = opened(FORMATS["npz"](splits | {"test": relabelled(splits["test"], 7)}))
    assert (sizes(dataset), dataset.names.test, len(dataset.classes)) == ((12, 6, 0), None, 3)
    assert "the test split is not read" in warned.text


@pytest.mark.parametrize("form", ["npz", "Parquet", "lists"])
def test_a_test_split_of_other_numbers_does_not_count_unlisted_classes(in_format, warned):
    splits = sized(train=12, val=6, test=4)
    from_one = {name: [(n, label + 1) for n, label in splits[name]] for name in ("train", "val")}
    assert sizes(in_format(splits | from_one)) == (12, 6, 0)
    assert "the class '0' is not in the list" in warned.text


def test_numbers_count_the_classes_in_every_split_if_they_do_in_training(opened):
    splits = {"train": [(n, n % 3) for n in range(9)], "val": [(10, 1), (11, 2)]}
    splits["test"] = [(12, 2), (13, 1)]
    dataset = opened(FORMATS["npz"](splits) | {"classes.txt": "1\n2\n3\n"})
    assert (dataset.validation.labels.tolist(), dataset.test.labels.tolist()) == ([1, 2], [2, 1])


def test_images_keep_their_labels_when_all_splits_of_a_table_are_trained_on(opened):
    splits = sized(val=5, train=12, test=6)
    scored, header = {"test": splits.pop("test")}, f"split,label,{PIXEL_NAMES}"
    files = {
        name: lines(own, "{split},{label},{pixels}", header)
        for name, own in {"a.csv": splits, "b.csv": scored}.items()
    }
    train, rows = opened(files, train_on=["train", "val"]).train, splits["train"] + splits["val"]
    np.testing.assert_array_equal(train.labels, labels(rows))
    np.testing.assert_array_equal(train.images[..., 0], pixels(rows))


@pytest.mark.parametrize("form", ["npz", "Parquet"])
def test_a_test_split_is_no_part_of_the_content_hash(read, form):
    hashes = {
        read(FORMATS[form](splits)).manifest.summary.content_hash
        for splits in (sized(train=12, val=6), sized(train=12, val=6, test=4))
    }
    assert len(hashes) == 1


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("data/train-00000-of-00002-1a.parquet data/train-00001-of-00002-2b.parquet", "train"),
        ("train_data_batch_1.npz train_data_batch_2.npz val_data.npz", "train val"),
        ("pets-train-099.tar pets-train-100.tar", "pets-train"),
        ("train0.tar train1.tar val_0.tar val_1.tar", "train val"),
        ("split=train/label=a/part-0.parquet split=ood/label=a/part-0.parquet", "train ood"),
        ("train_set/train.parquet train_set/extra.parquet", "train extra"),
        ("id/test.tar ood/test.tar", "id/test ood/test"),
        ("test1.npz test2.npz", "test1 test2"),
        ("test_2019.tar test_2020.tar", "test_2019 test_2020"),
        ("val_fold_0.csv val_fold_1.csv", "val_fold_0 val_fold_1"),
        ("test_severity_1.npy test_severity_2.npy", "test_severity_1 test_severity_2"),
    ],
)
def test_numbers_count_shards_or_are_part_of_a_name(paths, names):
    assert list(dict.fromkeys(split_names_of(paths.split()).values())) == names.split()


@given(
    st.sets(st.sampled_from(["train", "train_extra", "id_val", "ood_val", "test", "ood"])),
    st.sampled_from(["{}-{:05}.tar", "data/{}/{:04}.parquet", "{}_batch_{}.npz"]),
    st.integers(1, 12),
)
def test_shards_keep_their_splits_name(splits, form, count):
    expected = {form.format(s, n): s for s in {"train", *splits} for n in range(count)}
    assert split_names_of(expected) == expected


def test_batches_of_arrays_are_joined_in_their_order(opened):
    rows = sized(train=22, val=6)
    batches = {f"train_data_batch_{n + 1}": rows["train"][2 * n : 2 * n + 2] for n in range(11)}
    files = each(
        batches | {"val_data": rows["val"]},
        "{}.npz",
        lambda own: saved(np.savez, data=pixels(own), labels=labels(own).reshape(-1, 1, 1, 1)),
    )
    dataset = opened(files)
    np.testing.assert_array_equal(dataset.train.images[..., 0], pixels(rows["train"]))
    assert (dataset.train.labels.tolist(), sizes(dataset)) == ([0, 1, 2] * 7 + [0], (22, 6, 0))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.linspace(0, 1, 6), "regression is unsupported"),
        (np.array(["a", "b", "c", "-1", "a", "b"]), "'-1' stands for no label"),
        (np.array(["a", "b", "c", "nan", "a", "b"]), "'nan' stands for no label"),
    ],
)
def test_arrays_in_python_have_a_class_for_each_image(values, message):
    with pytest.raises(InputError, match=message):
        prepare_arrays((pixels(sized(all=6)["all"]), values))


LESIONS = {"train": [(n, n // 3 % 3, f"L{n // 3}") for n in range(36)]}
GROUPED = {
    "a table": loose(LESIONS)
    | {"meta.csv": lines(LESIONS, "{row[2]},p{n},{label}", "lesion_id,image_id,label")},
    "a table that agrees with the folders": loose(LESIONS, "{label}/p{n}.jpg")
    | {"meta.csv": lines(LESIONS, "{row[2]},p{n},{label}", "Patient,image_id,label")},
    "Parquet": {"a.parquet": parquet(table(LESIONS["train"], case=[n // 3 for n in range(36)]))},
    "WebDataset": {"a.tar": web_shard(LESIONS["train"])},
    "arrays": {
        "a.npz": saved(
            np.savez, **arrays(LESIONS, "x_{}", "y_{}"), train_subject=np.arange(36) // 3
        )
    },
    "pixel rows": {
        "a.csv": lines(LESIONS, "{row[2]},{label},{pixels}", f"writer,label,{PIXEL_NAMES}")
    },
}


@pytest.mark.parametrize("name", GROUPED)
def test_a_held_out_part_keeps_evident_groups_whole(read, name):
    store = read(GROUPED[name], validation_share=0.25)
    train, validation = (Counter(store.split(s).groups.tolist()) for s in ("train", "validation"))
    assert [*train.values(), *validation.values()] == [3] * 12


@pytest.mark.parametrize("column", ["tree", "eye_id"])
def test_a_column_that_may_give_groups_is_refused_until_it_is_settled(opened, column):
    files = loose(LESIONS) | {
        "a.csv": lines(LESIONS, "{row[2]},p{n},{label}", f"{column},id,label")
    }
    with pytest.raises(InputError, match=f"'{column}' may belong together.*group_column"):
        opened(files)
    assert opened(files, group_column=column).group_column == column
    assert opened(files, group_column="none").group_column is None


def test_a_table_may_give_class_folders_only_their_groups(opened):
    files = loose(LESIONS, "{label}/p{n}.jpg") | {
        "a.csv": lines(LESIONS, "p{n},{row[2]}", "id,who")
    }
    dataset = opened(files, group_column="who")
    assert {(image.path, image.group) for image in (*dataset.train, *dataset.validation)} == {
        (f"{label}/p{n}.jpg", group) for n, label, group in LESIONS["train"]
    }


@pytest.mark.parametrize(
    ("name", "line"), [("a.txt", "#{n}.jpg {label}"), ("a.csv", "# {n}.jpg,{label}")]
)
def test_an_image_whose_name_begins_as_a_comment_does_is_listed(opened, name, line):
    splits = sized(train=12)
    files = loose(splits, line[: line.index(".jpg") + 4])
    assert sum(sizes(opened(files | {name: lines(splits, line, "# Our images")}))) == 12


@pytest.mark.parametrize("count", [10, 100])
@pytest.mark.parametrize("protocol", [2, 5])
def test_cifars_python_release_has_the_content_of_its_binary_one(read, count, protocol):
    names = [f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"]
    width, key = (1, b"labels") if count == 10 else (2, b"fine_labels")
    binary, python = {}, {}
    for seed, name in enumerate(names if count == 10 else ["train", "test"]):
        records = cifar_records(4, width, count, seed)
        batch = {b"data": records[:, width:].copy(), key: records[:, width - 1].tolist()}
        binary[f"{name}.bin"], python[name] = records.tobytes(), pickle.dumps(batch, protocol)
    classes = [f"class {n}" for n in range(count)]
    meta = {key.replace(b"labels", b"label_names"): classes}
    python["batches.meta" if count == 10 else "meta"] = pickle.dumps(meta, protocol)
    expected = read(binary).manifest.summary
    packed = {"a.tar.gz": tar({f"cifar/{name}": own for name, own in python.items()}, "w:gz")}
    for store in (read(python), read(packed), read(packed, dataset=f"cifar-{count}")):
        assert store.manifest.summary.content_hash == expected.content_hash
        assert list(store.manifest.classes) == classes


def test_a_pickle_of_cifar_runs_nothing(read, tmp_path):
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    with pytest.raises(InputError, match=r"it asks for os\.mkdir"):
        read(dict.fromkeys(names, b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "ran")))
    assert not (tmp_path / "ran").exists()


def test_speech_scores_one_script(read, tmp_path):
    source = write_speech(tmp_path)
    *train, dev, test = (source / "glob.scp").read_text().splitlines(True)
    write_files(source, {"glob.scp": "".join(train), "dev.scp": dev, "test.scp": test})
    for settings, name, frames in [({}, "dev", 5), ({"validate_on": "test"}, "test", 16)]:
        manifest = read(source, **settings).manifest
        assert (manifest.split_names["validation"], manifest.summary.validation_samples) == (
            name,
            frames,
        )
    write_files(source, {"extra.scp": dev})
    with pytest.raises(InputError, match="train_on"):
        read(source)


def test_spelling_trains_on_the_training_words_though_others_are_more(opened):
    counts = {"train": 5, "train_extra": 9, "dev": 3, "test": 2}
    files = {f"{name}.dict": dictionary_text(n, n) for name, n in counts.items()}
    for settings, expected in [({}, (5, 2)), ({"validate_on": "dev"}, (5, 3))]:
        dataset = opened(files, **settings)
        assert (len(dataset.train), len(dataset.validation)) == expected


def test_two_tables_of_clips_are_not_pooled(read, tmp_path):
    source = write_webvid(tmp_path, train=2, validation=1)
    table = source / "metadata/results_2M_training.csv"
    table.with_name("results_10M_training.csv").write_text(table.read_text())
    with pytest.raises(InputError, match="'results_10M_training' and 'results_2M_training'"):
        read(source)
    assert read(source, train_on="results_2M_training").manifest.summary.train_samples == 2
