"""TensorFlow's stateless uniform numbers in NumPy, for a whole batch's keys at once.

TensorFlow's own op takes one key at a time, and under XLA it draws other numbers.

Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3" (SC 2011).
"""

import numpy as np
from numpy.typing import NDArray

# What Philox yields for one value of its counter, and so the most that a batched step can draw.
UNIFORMS = 4
_ROUNDS = 10
_MULTIPLIERS = np.array([[0xD2511F53], [0xCD9E8D57]], np.uint64)
_KEY_STEPS = np.array([[0x9E3779B9], [0xBB67AE85]], np.uint32)
# The key with which TensorFlow scrambles a seed into a key and a counter.
_SCRAMBLING_KEY = np.array([[0x3EC8F720], [0x02461E29]], np.uint32)
_FRACTION_BITS = 23


def stateless_uniforms(keys: NDArray[np.int32]) -> NDArray[np.float32]:
    """The first four numbers of `StatelessRandomUniform` for each key along the last axis."""
    seeds = np.ascontiguousarray(keys, "<i8").reshape(-1, 2).view("<u4").T
    counter = _philox(seeds, _SCRAMBLING_KEY)
    key = counter[:2].copy()
    counter[:2] = 0
    fractions = (_philox(counter, key) % 2**_FRACTION_BITS).astype(np.float32) / 2**_FRACTION_BITS
    return np.reshape(fractions.T, (*keys.shape[:-1], UNIFORMS))


def _philox(counter: NDArray[np.uint32], key: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Philox-4x32 of each column, whose counter has four words and whose key has two."""
    even, odd = counter[::2], counter[1::2]
    for _ in range(_ROUNDS):
        products = (even * _MULTIPLIERS)[::-1]
        even, odd = (products >> 32).astype(np.uint32) ^ odd ^ key, products.astype(np.uint32)
        key = key + _KEY_STEPS
    return np.stack([even[0], odd[0], even[1], odd[1]])
