"""Named NumPy arrays, in which weights travel outside TensorFlow, and small sketches of them.

A sketch is a count sketch (Charikar, Chen and Farach-Colton, 2002). The relative distance of two
sketches is about that of their arrays, so rounding can be told from a real difference.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reprotrain.base.randomness import random_words

Arrays = dict[str, NDArray[Any]]
Sketch = tuple[float, ...]

_SKETCH_SIZE = 8
_RANDOM_BITS_PER_POSITION = 256  # `random_words` gives four 64-bit words for each position.


def sketch(arrays: Mapping[str, Any]) -> Sketch:
    """A few sums over all values, each value with a sign that follows from its name and place."""
    sums = np.zeros(_SKETCH_SIZE)
    for name, array in arrays.items():
        values = np.nan_to_num(np.asarray(array, np.float32).ravel())
        values = np.pad(values, (0, -len(values) % _SKETCH_SIZE))
        positions = len(values) // _RANDOM_BITS_PER_POSITION + 1
        words = random_words(0, f"sketch/{name}", 0, positions).astype("<u8")
        negative = np.unpackbits(words.view(np.uint8), count=len(values)).astype(bool)
        sums += np.where(negative, -values, values).reshape(-1, _SKETCH_SIZE).sum(0, np.float64)
    return tuple(float(f"{value:.9g}") for value in sums)


def relative_distance(one: float | Sketch, other: float | Sketch) -> float:
    """The distance of two numbers or sketches, relative to the larger.

    Two NaNs are equal, and a NaN is infinitely far from anything else.
    """
    if np.array_equal(one, other, equal_nan=True):
        return 0.0
    if np.isnan(gap := np.subtract(one, other)).any():
        return math.inf
    return float(np.linalg.norm(gap) / max(np.linalg.norm(one), np.linalg.norm(other)))
