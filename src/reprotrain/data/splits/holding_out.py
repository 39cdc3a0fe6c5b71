"""Holding out a part of some images, so that related ones stay on one side.

Images are related if they are copies or near-copies, or share a group such as a patient. A part is
first drawn image by image, and is drawn again only if that divides related images.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from reprotrain.base.errors import InputError
from reprotrain.base.randomness import derive_seed, random_words
from reprotrain.data.samples import LabelledImages
from reprotrain.data.sampling.order import sorted_by_chance
from reprotrain.data.splits.near_copies import (
    Fingerprints,
    Numbers,
    as_signatures,
    connected,
    copy_sets,
    pixel_fingerprints,
    pixel_signature,
)

Mask = NDArray[np.bool_]
Labels = NDArray[np.int32]


def shuffling_key(label: int, path: str, seed: int) -> tuple[int, int, str]:
    """What sorts files by class, and at random within it.

    It goes by the file's name alone, so that a folder and a table of the same files split alike.
    """
    return label, derive_seed(seed, PurePosixPath(path).name), path


def held_out_positions(total: int, share: Fraction) -> set[int]:
    """Evenly spaced positions that make up `share` of `total`: at least one, and never all.

    Among samples that are sorted by class, they take the same share of each class.
    """
    count = min(max(round(share * total), 1), total - 1)
    return {(2 * number + 1) * total // (2 * count) for number in range(count)}


def group_numbers(groups: Iterable[str]) -> Numbers:
    """A number for each image's group. An image whose group is an empty text has its own."""
    firsts: dict[str, int] = {}
    numbers = (firsts.setdefault(name, n) if name else n for n, name in enumerate(groups))
    return np.fromiter(numbers, np.intp)


def held_out_pixels(whole: LabelledImages, share: Fraction, seed: int) -> Mask:
    """Which of these images to validate on: `share` of each class, with related ones together."""
    shuffle = random_words(seed, "held out", 0, len(whole))[:, 0]
    order = np.lexsort((shuffle, whole.labels))
    drawn = np.zeros(len(whole), bool)
    drawn[order[list(held_out_positions(len(whole), share))]] = True
    drawn = with_copies_together(
        drawn, order, whole.labels, pixel_fingerprints(whole.images), share
    )
    copies = copy_sets(as_signatures(map(pixel_signature, whole.images)), whole.labels)
    groups = np.arange(len(whole)) if whole.groups is None else group_numbers(whole.groups)
    return with_related_together(drawn, order, whole.labels, copies, groups, seed)


def with_copies_together(
    drawn: Mask, order: Numbers, labels: Labels, prints: Fingerprints, share: Fraction
) -> Mask:
    """The held-out images `drawn`, or others if those are none or divide exact copies.

    `order` sorts the images by class, and at random within it. The share is of the distinct images,
    and a class's only image stays in training.
    """
    if drawn.any() and not np.isin(prints[drawn], prints[~drawn]).any():
        return drawn
    _, firsts = np.unique(prints[order], return_index=True)
    distinct = order[np.sort(firsts)]
    candidates = distinct[np.bincount(labels[distinct])[labels[distinct]] > 1]
    if not len(candidates):
        return drawn
    chosen = candidates[sorted(held_out_positions(len(candidates), share))]
    return np.isin(prints, prints[chosen])


def with_related_together(
    drawn: Mask, order: Numbers, labels: Labels, copies: Numbers, groups: Numbers, seed: int
) -> Mask:
    """The held-out images `drawn` or, if that divides related ones, about as many of each class.

    `copies` and `groups` number each image's set of copies and its group. `order` is one of the
    images that does not depend on how their source lists them. Every class keeps a training image.
    """
    sets = related_sets(copies, groups)
    if not _divides(drawn, sets):
        return drawn
    if (whole := _whole_sets(sets, order, labels, Counter(labels[drawn].tolist()), seed)).any():
        return whole
    if _divides(drawn, groups):
        raise InputError(
            "no group can be held out, since each has all the images of some class. Give more "
            "groups, a validation split, or another group_column"
        )
    return drawn  # Each class is one picture, and the leakage is counted.


def related_sets(copies: Numbers, groups: Numbers) -> Numbers:
    """A number for each image, which it shares with all that copies and groups link it to."""
    return connected(2 * len(copies), copies, len(copies) + groups)[copies]


def folds(sets: Numbers, labels: Labels, count: int) -> list[Mask]:
    """Up to `count` parts to hold out in turn, each with whole `sets` and its share of each class.

    They are the same for every seed. None takes all of a class, so an image may be in no part.
    """
    _, firsts, numbers = np.unique(sets, return_index=True, return_inverse=True)
    chance = random_words(0, "folds", 0, len(firsts))[:, 0]
    places = np.argsort(np.lexsort((chance, labels[firsts])))[numbers] % count
    parts = []
    for place in range(count):
        part = places == place
        is_last = ~np.isin(labels, labels[~part])
        parts.append(part & ~np.isin(sets, sets[is_last]))
    return [part for part in parts if part.any()]


def _divides(held_out: Mask, sets: Numbers) -> bool:
    return bool(np.isin(sets[held_out], sets[~held_out]).any())


def _whole_sets(
    sets: Numbers, order: Numbers, labels: Labels, wanted: Counter[int], seed: int
) -> Mask:
    """Whole sets, in a random order, as far as they bring each class nearer to `wanted` images."""
    members = defaultdict[int, list[int]](list)
    for number, label in zip(sets[order].tolist(), labels[order].tolist(), strict=True):
        members[number].append(label)
    # A large set is likelier to come early in `order`, so the sets are shuffled themselves.
    places = sorted_by_chance(seed, "related images", 0, len(members))
    shuffled = np.array(list(members))[places].tolist()
    sizes, taken, chosen = Counter(labels.tolist()), Counter[int](), set[int]()

    def take(number: int, counts: Counter[int]) -> None:
        if all(taken[label] + count < sizes[label] for label, count in counts.items()):
            taken.update(counts)
            chosen.add(number)

    for number in shuffled:
        counts = Counter(members[number])
        lacking = ((wanted[label] - taken[label], count) for label, count in counts.items())
        if sum(abs(lack - count) - abs(lack) for lack, count in lacking) < 0:
            take(number, counts)
    # A class whose sets are all too large for its share gives its smallest.
    for number in sorted(shuffled, key=lambda number: len(members[number])):
        if any(wanted[label] and not taken[label] for label in members[number]) and (
            not chosen or taken.total() + len(members[number]) <= len(labels) // 2
        ):
            take(number, Counter(members[number]))
    return np.isin(sets, list(chosen))
