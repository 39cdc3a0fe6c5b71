"""A store's named splits, the parts that are held out of it, and which scored images leak."""

import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain.base.errors import InputError
from reprotrain.data.prepare import prepare_cached, write_store
from reprotrain.data.request import DataRequest
from reprotrain.data.samples import (
    EncodedDataset,
    EncodedImage,
    HoldOut,
    LabelledImages,
    PixelDataset,
    SplitNames,
)
from reprotrain.data.sampling.order import divided
from reprotrain.data.splits.holding_out import held_out_pixels, with_related_together
from reprotrain.data.splits.run_parts import planned_data, scored_parts, trained_indices
from reprotrain.data.store.reader import Store
from reprotrain.recipes.counts import epoch_samples
from reprotrain.recipes.options import Options
from tests.sources import SAMPLES, image_bytes, laid_out, noise

NAMES = SplitNames("train", "dev", "challenge")


def photos(scenes, groups=None):
    """A photo of each scene, whose class is its parity. Those of one scene are near-copies."""
    images = [noise(s, 16, 16) // 2 + noise(1000 + n, 16, 16) // 64 for n, s in enumerate(scenes)]
    groups = None if groups is None else np.array(groups, str)
    return LabelledImages(np.stack(images), np.array(scenes, np.int32) % 2, groups)


def as_files(split, name):
    groups = [""] * len(split) if split.groups is None else split.groups.tolist()
    return [
        EncodedImage(f"{name}{n}", int(label), image_bytes(image, "PNG"), group=group)
        for n, (image, label, group) in enumerate(
            zip(split.images, split.labels, groups, strict=True)
        )
    ]


def pixels(train, validation, test=None):
    return PixelDataset(train, validation, ("a", "b"), test=test, names=NAMES)


def files(train, validation, test=None):
    splits = as_files(train, "t"), as_files(validation, "v")
    return EncodedDataset(*splits, ("a", "b"), test=test and as_files(test, "x"), names=NAMES)


@pytest.fixture
def stored(tmp_path_factory):
    return lambda data: write_store(data, DataRequest(), tmp_path_factory.mktemp("s") / "store")


def planned(store, **settings):
    stated = {"dataset": store.manifest.summary.name, "global_batch_size": 4}
    options = Options.model_construct(**stated | settings)
    return store, options, planned_data(store.manifest.summary, options, store)


both_kinds = pytest.mark.parametrize("kind", [pixels, files])


@both_kinds
def test_a_test_split_is_kept_apart_and_scored_only_beside_the_validation_split(stored, kind):
    two = photos(range(20)), photos(range(20, 26))
    plain, store = stored(kind(*two)), stored(kind(*two, photos([30, 31, 32, 3])))
    assert planned(store)[2] == planned(plain)[2]
    assert scored_parts(*planned(store)).val.name == "dev"
    run = planned(store, held_out="validation")
    val, held_out = scored_parts(*run)
    assert (val.name, len(val.indices), val.leaked.sum()) == ("challenge", 4, 1)
    assert (held_out.name, len(held_out.indices), held_out.leaked.sum()) == ("dev", 6, 0)
    assert len(trained_indices(*run)) == epoch_samples(*run[1:]) == 20
    assert scored_parts(*planned(store, held_out="validation", score_test_set=False)).val is None

    other = stored(kind(*two, photos(range(30, 34))))
    assert other.manifest.summary.holds(planned(store)[2])
    assert not other.manifest.summary.holds(run[2])
    with pytest.raises(InputError, match="does not have the test split"):
        scored_parts(other, *run[1:])
    with pytest.raises(InputError, match="needs a source with a labelled validation split"):
        planned(plain, held_out="validation")


def test_data_without_a_training_split_is_scored(read):
    store = read(laid_out("{label}/{n}.jpg"), validation_share=1)
    val, held_out = scored_parts(*planned(store, epochs=0))
    assert (len(val.indices), val.leaked.any(), held_out) == (len(SAMPLES), False, None)


def test_a_broken_test_split_does_not_refuse_the_source(stored, warned):
    dataset = files(photos(range(6)), photos(range(6, 9)), photos(range(9, 12)))
    store = stored(replace(dataset, test=[*dataset.test, EncodedImage("torn.png", 0, b"?")]))
    assert (store.manifest.summary.test_samples, store.split_name("test")) == (0, None)
    assert "the test split is left out: torn.png" in warned.text


def test_a_known_dataset_has_its_published_names_and_only_exact_copies_leak():
    val = scored_parts(*planned(prepare_cached(DataRequest(dataset="fashion-mnist-sample")))).val
    assert (val.name, val.published, val.leaked.sum()) == ("test", True, 0)


def leaking():
    """Of five validation images: an exact copy, a near-copy, and one of a trained patient."""
    train = photos(range(20), ["ann", *[""] * 19])
    validation = photos([0, 7, 40, 41, 42], ["", "", "ann", "", "bob"])
    return train, validation


@both_kinds
def test_copies_near_copies_and_shared_groups_leak_in_a_users_own_split(stored, kind, warned):
    store = stored(kind(*leaking()))
    assert "3 of 5 validation images" in warned.text
    assert "(2 as a near-copy or by a shared group)" in warned.text
    val = scored_parts(*planned(store)).val
    rows = getattr(store.split("validation"), "rows", np.arange(5))
    assert (sorted(rows[val.leaked]), val.published) == ([0, 1, 2], False)


def test_leakage_is_found_in_a_store_of_format_version_1(stored, monkeypatch, tmp_path):
    store = stored(files(*leaking()))
    for name in ("train", "validation"):
        table = pa.Table.from_batches(store.batches(name)).drop_columns(["signature", "group"])
        with pa.ipc.new_file(tmp_path / f"{name}.arrow", table.schema) as writer:
            writer.write_table(table)
    kept = store.manifest.model_dump(mode="json", include={"summary", "classes", "class_sizes"})
    (tmp_path / "manifest.json").write_text(json.dumps(kept | {"format_version": 1}))
    monkeypatch.setenv("REPROTRAIN_CACHE", str(tmp_path / "cache"))
    val = scored_parts(*planned(old := Store(tmp_path))).val
    assert (val.name, sorted(old.split("validation").rows[val.leaked])) == (None, [0, 1])


# Thirty scenes or patients with three images each.
THREES = np.arange(90) // 3
RELATED = {
    "near-copies": lambda: photos(THREES.tolist()),
    "groups": lambda: photos((2 * np.arange(90) + THREES % 2).tolist(), THREES),
}


def assert_whole_threes(held_out, count):
    assert np.bincount(np.bincount(THREES[held_out], minlength=30)).tolist() == (
        [30 - count // 3, 0, 0, count // 3]
    )


@pytest.mark.parametrize("related", RELATED)
def test_a_validation_share_keeps_related_images_together(stored, related):
    whole, share = RELATED[related](), Fraction(1, 5)
    assert_whole_threes(held_out_pixels(whole, share, 0), 18)
    images = as_files(whole, "")
    train, drawn = [image for n, image in enumerate(images) if n % 5], images[::5]
    store = stored(EncodedDataset(train, drawn, ("a", "b"), HoldOut(share, 0)))
    assert_whole_threes([*map(int, store.paths("validation"))], 18)
    assert store.manifest.class_sizes["validation"] == (9, 9)
    assert (store.manifest.leaked_images, store.split_name("validation")) == (
        (0, "held-out validation")
    )


@pytest.mark.parametrize("related", RELATED)
def test_the_option_keeps_them_together_and_its_plan_counts_what_is_left(stored, related):
    store = stored(pixels(RELATED[related](), photos(range(500, 504))))
    run = planned(store, held_out="20")
    part, trained = scored_parts(*run).held_out, trained_indices(*run)
    assert_whole_threes(part.indices, len(part.indices))
    assert abs(len(part.indices) - 20) <= 2
    assert (part.name, part.leaked.any(), sorted([*trained, *part.indices])) == (
        ("held-out", False, list(range(90)))
    )
    assert (epoch_samples(*run[1:]), bool(run[2].held_out_hash)) == (len(trained), True)


def test_a_part_that_divides_nothing_stays_and_so_does_its_identity(stored):
    store = stored(pixels(photos(range(40)), photos(range(40, 44))))
    run = planned(store, held_out="25%")
    assert run[2] == store.manifest.summary
    assert scored_parts(*run).held_out.indices.tolist() == divided(40, 10, "random")[1].tolist()


def test_a_papers_own_part_and_a_stored_plans_stay_with_their_leakage_counted(stored):
    store = stored(pixels(RELATED["near-copies"](), photos(range(500, 504))))
    part = scored_parts(*planned(store, held_out="4", held_out_from="end")).held_out
    assert (part.indices.tolist(), part.leaked.tolist()) == ([86, 87, 88, 89], [1, 0, 0, 0])
    part = scored_parts(*planned(store, held_out="20")[:2], store.manifest.summary).held_out
    assert part.indices.tolist() == divided(90, 20, "random")[1].tolist()
    assert part.leaked.sum() == sum(np.bincount(THREES[part.indices])[THREES[part.indices]] < 3)


def test_groups_that_cannot_be_divided_are_refused():
    with pytest.raises(InputError, match="group_column"):
        held_out_pixels(photos(range(20), np.arange(20) % 2), Fraction(1, 10), 0)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 20), st.booleans()), min_size=2))
def test_no_group_is_divided_and_no_class_leaves_training(rows):
    labels, groups, drawn = map(np.array, zip(*rows, strict=True))
    groups, each = np.unique(groups, return_inverse=True)[1], np.arange(len(rows))
    try:
        held_out = with_related_together(drawn, each, labels, each, groups, 0)
    except InputError:
        takeable = [g for g in groups if {*labels[groups != g]} == {*labels}]
        assert not any({*labels[groups == g]} & {*labels[drawn]} for g in takeable)
        return
    assert {*groups[held_out]}.isdisjoint(groups[~held_out])
    if {*groups[drawn]}.isdisjoint(groups[~drawn]):
        assert held_out.tolist() == drawn.tolist()
    else:
        assert held_out.any()
        assert {*labels[~held_out]} == {*labels}
