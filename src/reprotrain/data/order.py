"""The training stream: the dataset reshuffled for each pass, without end."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from reprotrain.randomness import random_words


def stream_indices(seed: int, size: int, start: int, count: int) -> NDArray[np.int64]:
    """Which samples stand at `count` positions from `start`. A batch may straddle passes."""
    passes, offsets = np.divmod(np.arange(start, start + count), size)
    if size == 1:
        return offsets
    return np.concatenate(
        [_shuffled(seed, size, int(n))[offsets[passes == n]] for n in np.unique(passes)]
    )


@lru_cache(maxsize=2)
def _shuffled(seed: int, size: int, pass_number: int) -> NDArray[np.int64]:
    # Sorting raw words, since Generator.permutation may change between NumPy releases.
    return np.argsort(random_words(seed, "order", pass_number * size, size)[:, 0], kind="stable")
