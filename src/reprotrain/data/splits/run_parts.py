"""The parts of a store that one run trains on and is scored on."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from reprotrain.base.errors import InputError, concerning
from reprotrain.data.sampling.order import divided
from reprotrain.data.splits.holding_out import Mask, with_related_together
from reprotrain.data.splits.leaked_images import Indices, StoredSplit, leaked_images, related_images
from reprotrain.data.store.reader import Store
from reprotrain.recipes.counts import stated_held_out
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.options import Options
from reprotrain.recipes.schema.parts import OWN_VALIDATION

# The name of the part that the option `held_out` cuts from the training split.
HELD_OUT = "held-out"


class ScoredPart(NamedTuple):
    """Some images of a stored split, on which a run is scored."""

    # The stored split: "train", "validation" or "test".
    split: str
    indices: Indices
    # What the source calls it. It is None in data that was prepared without its names.
    name: str | None
    # For each of `indices`, whether the run or its start trains on a copy of it or on its group.
    leaked: Mask
    # Whether it is a known dataset's published split, whose leakage every published figure shares.
    published: bool


class ScoredParts(NamedTuple):
    """What `val_*` and `held_out_*` are measured on. At least one of them is set."""

    val: ScoredPart | None
    held_out: ScoredPart | None


class _Cut(NamedTuple):
    """How a run's held-out part is taken from the training split."""

    size: int
    where: str
    # The hash that the part must have, if it was redrawn to keep related images together.
    redrawn: str | None


def planned_data(data: DataSummary, options: Options, store: Store | None) -> DataSummary:
    """The summary for a plan: what these options use of `data`, and which images they hold out.

    Without its `store`, related images are not looked for, and any leakage is counted in the score.
    """
    planned: dict[str, object] = {}
    if not _scores_both_splits(options):
        planned |= {"test_samples": 0, "test_hash": None}
    elif not data.test_samples:
        raise InputError(
            f"held_out = {OWN_VALIDATION} needs a source with a labelled validation split and a "
            "labelled test split, and no validate_on. Give a share, such as held_out: 10%"
        )
    if count := stated_held_out(options, data.train_samples):
        held_out = divided(data.train_samples, count, options.held_out_from)[1]
        if store and options.held_out_from == "random" and data.match != "generated":
            with concerning(f"held_out = {options.held_out}"):
                together = _redrawn(store, count)
            if not np.array_equal(together, held_out):
                planned |= {"held_out_samples": len(together), "held_out_hash": _hash_of(together)}
        # CNTK's mean image depends on them too, and a replay is too coarse to show that it has.
        if options.crop != "graphcore" and options.uses_preset and data.image_shape:
            planned.setdefault("held_out_hash", _hash_of(held_out))
    return data.model_copy(update=planned)


def trained_indices(store: Store, options: Options, data: DataSummary) -> Indices:
    """The images of the training split that are trained on. `data` is the plan's."""
    return _divided(store, _cut(options, data))[0]


def scored_parts(store: Store, options: Options, data: DataSummary) -> ScoredParts:
    """The parts that a run is scored on. `data` is the plan's."""
    cut = _cut(options, data)

    def part(split: str, indices: Indices, published: bool = store.is_published) -> ScoredPart:
        name = HELD_OUT if split == "train" else store.split_name(split)
        seen = np.isin(indices, (data.seen_by_start or {}).get(split, ()))
        leaked = _leaked(store, split, cut, published)[indices] | seen
        return ScoredPart(split, indices, name, leaked, published)

    held_out, scored = None, "validation"
    if _scores_both_splits(options):
        if data.test_hash != store.manifest.summary.test_hash:
            raise InputError(f"{store.folder} does not have the test split that the run is for")
        held_out, scored = part(scored, np.arange(len(store.split(scored)))), "test"
    elif cut.size and len(indices := _divided(store, cut)[1]):  # There may be no training split.
        # The start or the end of a known dataset is the part that papers hold out.
        held_out = part("train", indices, store.is_published and cut.where != "random")
    if held_out and not options.score_test_set:
        return ScoredParts(None, held_out)
    count = len(store.split(scored))
    if options.validation_last_batch == "dropped":
        count = count - count % options.global_batch_size or count
    return ScoredParts(part(scored, np.arange(count)), held_out)


def _scores_both_splits(options: Options) -> bool:
    return options.held_out == OWN_VALIDATION and not options.unmet_need("held_out")


def _cut(options: Options, data: DataSummary) -> _Cut:
    redrawn = data.held_out_hash if data.held_out_samples else None
    return _Cut(stated_held_out(options, data.train_samples), options.held_out_from, redrawn)


@lru_cache(maxsize=4)
def _divided(store: Store, cut: _Cut) -> tuple[Indices, Indices]:
    size = len(store.split("train"))
    # A stand-in for the data is smaller than the plan says.
    if cut.size >= size or not cut.redrawn:
        return divided(size, cut.size if cut.size < size else 0, cut.where)
    if _hash_of(held_out := _redrawn(store, cut.size)) != cut.redrawn:
        raise InputError(
            f"the groups or near-copies in {store.folder} are not those by which the plan held "
            "images out; plan and train it again"
        )
    return np.setdiff1d(np.arange(size), held_out), held_out


def _redrawn(store: Store, count: int) -> Indices:
    """About `count` random training images, with all that are related to them."""
    labels = store.split("train").labels
    order = np.arange(len(labels))
    drawn = np.isin(order, divided(len(labels), count, "random")[1])
    copies, groups = related_images([StoredSplit(store, "train")])
    return np.flatnonzero(with_related_together(drawn, order, labels, copies, groups, 0))


@lru_cache(maxsize=8)
def _leaked(store: Store, split: str, cut: _Cut, published: bool) -> Mask:
    """Which of a whole split's images leak. In a published one, only exact copies count."""
    manifest = store.manifest
    counted = split == "validation" and (published or manifest.format_version > 1)
    if (
        manifest.summary.match == "generated"
        or not manifest.summary.train_samples
        or (counted and manifest.leaked_images == 0)
    ):
        return np.zeros(len(store.split(split)), bool)
    return leaked_images(StoredSplit(store, split), store, _divided(store, cut)[0], published)


def _hash_of(indices: Indices) -> str:
    return hashlib.sha256(indices.astype("<i8").data).hexdigest()
