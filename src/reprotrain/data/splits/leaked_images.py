"""Leakage: the scored images of a store that are related to images which are trained on."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError
from reprotrain.base.machine.user_cache import cache_folder
from reprotrain.data.file_checks import file_signature
from reprotrain.data.samples import LabelledImages
from reprotrain.data.splits.holding_out import Mask, group_numbers
from reprotrain.data.splits.near_copies import (
    Fingerprints,
    Numbers,
    as_signatures,
    copy_sets,
    pixel_fingerprints,
    pixel_signature,
)
from reprotrain.data.store.reader import Store

# Raise this when near-copies come to be found otherwise, so that the cache's are found again.
_SEARCH_VERSION = 1
Indices = NDArray[np.int64]


class StoredSplit(NamedTuple):
    """The split `name` of a store."""

    store: Store
    name: str


def related_images(splits: Sequence[StoredSplit]) -> tuple[Numbers, Numbers]:
    """The numbers of the set of copies and of the group, for the images of these splits in a row.

    The search for copies is made once, and kept in the user's cache.
    """
    opened = [store.split(name) for store, name in splits]
    labels = np.concatenate([split.labels for split in opened])
    groups = group_numbers(
        name for s in opened for name in ([""] * len(s) if s.groups is None else s.groups.tolist())
    )
    summaries = ((store.manifest.summary, name) for store, name in splits)
    contents = [(s.test_hash if name == "test" else s.content_hash, name) for s, name in summaries]
    file = cache_folder() / "copies" / f"{digest([contents, _SEARCH_VERSION])[:32]}.npy"
    with suppress(OSError, ValueError, EOFError):
        if len(copies := np.load(file)) == len(labels):
            return copies, groups
    copies = copy_sets(as_signatures(s for split in splits for s in _signatures(split)), labels)
    np.save(content := io.BytesIO(), copies)
    with suppress(OSError, InputError):  # The cache only saves time.
        write_file(file, content.getvalue())
    return copies, groups


def leaked_images(scored: StoredSplit, training: Store, trained: Indices, exact: bool) -> Mask:
    """Whether each image of a split is related to one of the `trained` images of `training`.

    If `exact` is set, only equal pixels count. Otherwise near-copies and shared groups do too.
    """
    splits = list(dict.fromkeys([StoredSplit(training, "train"), scored]))
    count = len(scored.store.split(scored.name))
    relations: Sequence[NDArray[np.generic]]
    if exact:
        relations = [np.concatenate([_fingerprints(split) for split in splits])]
    else:
        # Equal names of groups mean nothing between two sources.
        relations = related_images(splits)[: 2 if scored.store is training else 1]
    leaks = [np.isin(sets[len(sets) - count :], sets[trained]) for sets in relations]
    return np.asarray(np.any(leaks, axis=0))


def _fingerprints(stored: StoredSplit) -> Fingerprints:
    if isinstance(split := stored.store.split(stored.name), LabelledImages):
        return pixel_fingerprints(split.images)
    return as_signatures(_signatures(stored))["fingerprint"]


def _signatures(stored: StoredSplit) -> Iterator[bytes]:
    if isinstance(split := stored.store.split(stored.name), LabelledImages):
        return map(pixel_signature, split.images)
    if "signature" in split.table.column_names:
        return split.cells("signature")
    return map(file_signature, split.cells("image"))
