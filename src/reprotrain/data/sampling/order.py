"""The order of the training stream: the dataset, reshuffled for each pass, without end."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from reprotrain.base.randomness import random_words


@dataclass(frozen=True)
class StreamPart:
    """One worker's part of the training stream. Workers take `turn` samples each, in rotation."""

    rank: int = 0
    workers: int = 1
    turn: int = 1

    def position(self, own: int) -> int:
        """The position in the whole stream of this worker's sample number `own`."""
        return (own // self.turn * self.workers + self.rank) * self.turn + own % self.turn

    def spans(self, start: int, count: int) -> list[tuple[int, int]]:
        """This worker's `count` samples from `start`, as positions and lengths in the stream."""
        end, next_turn = start + count, start - start % self.turn + self.turn
        breaks = range(next_turn, end, self.turn) if self.workers > 1 else ()
        return [(self.position(a), b - a) for a, b in pairwise([start, *breaks, end])]


WHOLE_STREAM = StreamPart()


def stream_indices(seed: int, size: int, start: int, count: int) -> NDArray[np.int64]:
    """The samples, of a split of `size`, that stand at `count` stream positions from `start`.

    The range may reach from one pass over the data into the next.
    """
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
