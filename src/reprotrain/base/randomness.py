"""Random numbers addressed by seed, purpose and position, so that no layout can change them."""

import hashlib

import numpy as np
from numpy.typing import NDArray

_WORDS_PER_POSITION = 4  # What Philox yields for one value of its counter.


def derive_seed(*parts: int | str) -> int:
    """A 31-bit seed that depends on every part, and is the same in every process."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4]) >> 1


def random_words(seed: int, purpose: str, start: int, count: int) -> NDArray[np.uint64]:
    """Four random 64-bit words for each of `count` positions from `start`.

    A position gets the same words however the positions are divided among calls.
    """
    key = np.array([seed, derive_seed(purpose)], dtype=np.uint64)
    words = np.random.Philox(key=key, counter=start).random_raw(count * _WORDS_PER_POSITION)
    return words.reshape(count, _WORDS_PER_POSITION)


def random_uniforms(seed: int, purpose: str, start: int, count: int) -> NDArray[np.float64]:
    """Four uniform numbers in [0, 1) for each of `count` positions from `start`."""
    return (random_words(seed, purpose, start, count) >> np.uint64(11)) * 2.0**-53
