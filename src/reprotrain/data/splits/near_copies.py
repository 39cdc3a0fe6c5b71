"""Copies and near-copies: images that show one picture, after resizing, compression or noise.

They are found by each image's signature, which has a few hundred bytes.

ImageHash's pHash proposes pairs, and their thumbnails decide. A pair must be close beside the
images' own contrast, and beside their usual distance from other images of their class. So a class
whose images all look alike, as trousers on a black ground do, is not taken for a set of copies.
"""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reprotrain.data.sampling.order import sorted_by_chance
from reprotrain.data.viewing import pillow_image

FINGERPRINT_BYTES = 16
_SIDE = 12
# The fingerprint is a hash of the exact pixels, and pHash a perceptual one. The thumbnail has the
# brightness, and the two colour differences at half of its resolution, as a JPEG does.
SIGNATURE = np.dtype(
    [
        ("fingerprint", f"S{FINGERPRINT_BYTES}"),
        ("phash", "<u8"),
        ("brightness", np.uint8, _SIDE**2),
        ("colour", np.uint8, (2, _SIDE**2 // 4)),
    ]
)
Signatures = NDArray[np.void]
Fingerprints = NDArray[np.bytes_]
Box = tuple[float, float, float, float]
Numbers = NDArray[np.intp]

_MOST_DIFFERING_BITS = 12
# The bounds of the share of the usual distance that near-copies stay within. It is greater where
# even the closest eighth of a class is about as far as the rest, as among textures.
_SHARES, _EVENNESS_POWER = (0.15, 0.4), 10
# A change in the overall brightness counts at this weight.
_EXPOSURE_WEIGHT = 0.25
# The usual distance is the median one from so many images of the class.
_REFERENCES = 32
# The hashes are sorted so many times, and each time compared with so many that follow.
_SORTINGS, _WINDOW = 32, 4
_IMAGES_AT_ONCE = 2**12


def fingerprint_of(content: bytes) -> bytes:
    """A short hash, by which exact copies are recognised."""
    return hashlib.sha256(content).digest()[:FINGERPRINT_BYTES]


def as_fingerprints(joined: bytes | bytearray) -> Fingerprints:
    """The array of the fingerprints that follow one another in `joined`."""
    return np.frombuffer(joined, f"S{FINGERPRINT_BYTES}")


def pixel_fingerprints(images: NDArray[np.uint8]) -> Fingerprints:
    """The fingerprint of each image in an array."""
    return as_fingerprints(b"".join(fingerprint_of(image.tobytes()) for image in images))


def count_copies(train: Fingerprints, validation: Fingerprints) -> tuple[int, int]:
    """The number of leaked validation images, and of images that repeat one in their own split."""
    repeated = sum(len(split) - len(np.unique(split)) for split in (train, validation))
    return int(np.isin(validation, train).sum()), repeated


def signature_of(image: Image.Image, box: Box | None = None) -> bytes:
    """The signature of an image. `box` leaves out the padding of a JPEG that was decoded small."""
    image = image if image.mode == "RGB" else image.convert("RGB")
    fingerprint = fingerprint_of(repr(image.size).encode() + image.tobytes())
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box)
    brightness, *colours = small.convert("YCbCr").split()
    phash = np.packbits(imagehash.phash(brightness, highfreq_factor=2).hash)
    planes = (brightness, *(colour.reduce(2) for colour in colours))
    return b"".join([fingerprint, phash.tobytes(), *(plane.tobytes() for plane in planes)])


def pixel_signature(pixels: NDArray[np.uint8]) -> bytes:
    """The signature of an image of rows, columns and channels."""
    return signature_of(pillow_image(pixels))


def as_signatures(signatures: Iterable[bytes]) -> Signatures:
    """An array of these signatures. It is mapped from a temporary file, to keep memory free."""
    with tempfile.TemporaryFile() as file:
        file.writelines(signatures)
        file.flush()
        return (
            np.asarray(np.memmap(file, SIGNATURE, "r")) if file.tell() else np.empty(0, SIGNATURE)
        )


def copy_sets(signatures: Signatures, labels: NDArray[np.int32]) -> Numbers:
    """A number for each image, which it shares with its copies and near-copies, and with theirs.

    The sets do not depend on the order of the images.
    """
    if len(labels) < 2:
        return np.arange(len(labels))
    by_label = np.argsort(labels, kind="stable")
    _, firsts, inverse = np.unique(signatures["fingerprint"][by_label], True, True)
    distinct = by_label[firsts]
    reach = _reach(signatures, distinct, labels[distinct])
    sets = np.arange(len(distinct))
    for ones, others in _candidates(signatures["phash"][distinct], reach):
        apart = np.flatnonzero(sets[ones] != sets[others])
        close = np.zeros(len(ones), bool)
        for pairs in _in_parts(apart):
            a, b = ones[pairs], others[pairs]
            within = np.minimum(reach[a], reach[b])
            close[pairs] = _are_close(signatures[distinct[a]], signatures[distinct[b]], within)
        if close.any():
            sets = connected(len(sets), sets[ones[close]], sets[others[close]])[sets]
    numbers = np.empty(len(labels), np.intp)
    numbers[by_label] = sets[inverse]
    return numbers


def connected(count: int, ones: Numbers, others: Numbers) -> Numbers:
    """The number of each node's component, in a graph of `count` nodes with these edges."""
    from scipy.sparse import coo_array, csgraph  # It is slow to import, and seldom needed.

    graph = coo_array((np.ones(len(ones), bool), (ones, others)), (count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], np.intp)


def _in_parts(indices: Numbers) -> Iterator[Numbers]:
    return (indices[n : n + _IMAGES_AT_ONCE] for n in range(0, len(indices), _IMAGES_AT_ONCE))


def _points(signatures: Signatures) -> NDArray[np.float64]:
    """The thumbnails as vectors of whole numbers, so that distances are the same everywhere."""
    brightness = signatures["brightness"].astype(np.float64)
    brightness -= np.round((1 - _EXPOSURE_WEIGHT) * brightness.mean(1, keepdims=True))
    return np.hstack([brightness, signatures["colour"].reshape(len(signatures), -1)])


def _are_close(a: Signatures, b: Signatures, reach: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether each pair is within reach, and differs nowhere by as much as its own contrast."""
    gaps = np.abs(_points(a) - _points(b))
    is_even = gaps.max(1) ** 2 < np.minimum(_variance(a), _variance(b))
    return np.asarray(is_even & (np.linalg.norm(gaps, axis=1) < reach))


def _variance(signatures: Signatures) -> NDArray[np.float64]:
    return np.asarray(signatures["brightness"].var(1) + signatures["colour"].var(2).sum(1))


def _reach(
    signatures: Signatures, distinct: Numbers, labels: NDArray[np.int32]
) -> NDArray[np.float64]:
    """For each of the `distinct` images, the distance within which another may be a near-copy."""
    reach, by_label = np.full(len(distinct), np.inf), np.argsort(labels, kind="stable")
    for members in np.split(by_label, np.flatnonzero(np.diff(labels[by_label])) + 1):
        # They are in the order of their fingerprints, so the first are a random sample.
        b = _points(signatures[distinct[members[:_REFERENCES]]])
        for part in _in_parts(members) if len(b) > 1 else ():
            a = _points(signatures[distinct[part]])
            squares = np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T
            ranks = [len(b) // 8 + 1, (len(b) + 1) // 2]
            low, usual = np.sqrt(np.sort(squares, axis=1)[:, ranks]).T
            evenness = np.median(low / np.maximum(usual, 1))
            # A faint image is far from the rest of its class, which says little of faint ones.
            contrast = np.sqrt(_variance(signatures[distinct[part]]) * a.shape[1])
            reach[part] = np.minimum(usual, contrast) * np.clip(evenness**_EVENNESS_POWER, *_SHARES)
    return reach


def _candidates(
    hashes: NDArray[np.uint64], reach: NDArray[np.float64]
) -> Iterator[tuple[Numbers, Numbers]]:
    """Yield pairs of images whose hashes are close, in time that grows as sorting does.

    Hashes that differ in a few bits are neighbours in some of the sortings, each of which takes the
    bits in another order (Charikar, 2002). Among equal hashes, near-copies have about one `reach`.
    """
    bits = np.unpackbits(hashes.view(np.uint8).reshape(-1, 8), axis=1)
    for sorting in range(_SORTINGS):
        places = sorted_by_chance(sorting, "hash bits", 0, 64)
        keys = np.packbits(bits.take(places, axis=1), axis=1).view(">u8")[:, 0]
        order = np.lexsort((reach, keys))
        ones = np.concatenate([order[:-step] for step in range(1, _WINDOW + 1)])
        others = np.concatenate([order[step:] for step in range(1, _WINDOW + 1)])
        near = np.bitwise_count(hashes[ones] ^ hashes[others]) <= _MOST_DIFFERING_BITS
        yield ones[near], others[near]
