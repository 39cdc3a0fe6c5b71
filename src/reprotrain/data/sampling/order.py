"""The order of the training stream: the dataset, reshuffled for each pass, without end."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from reprotrain.base.randomness import derive_seed, random_words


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


@dataclass(frozen=True)
class EpochOrder:
    """The order of `size` samples in each epoch, which takes `length` positions of the stream.

    A shorter epoch drops the end of its order. A longer one repeats the start, as padding.
    """

    size: int
    length: int
    shuffle: bool = True
    # The samples in a shuffle buffer. With None, all are shuffled at once.
    buffer: int | None = None

    def indices(self, seed: int, start: int, count: int) -> NDArray[np.int64]:
        """The samples that stand at `count` stream positions from `start`."""
        epochs, offsets = np.divmod(np.arange(start, start + count), self.length)
        offsets %= self.size
        if self.size == 1 or not self.shuffle:
            return offsets
        orders = ((n, _shuffled(seed, self.size, int(n), self.buffer)) for n in np.unique(epochs))
        return np.concatenate([order[offsets[epochs == n]] for n, order in orders])


class BalancedOrder:
    """An order in which each class is drawn equally often, for samples with these `labels`.

    The stream is a row of rounds. Each has one sample of every class, in a new order of classes.
    Within a class, every sample is drawn once before any is drawn again.
    """

    def __init__(self, labels: NDArray[np.int32]) -> None:
        by_label = np.argsort(labels, kind="stable")
        self._members = np.split(by_label, np.flatnonzero(np.diff(labels[by_label])) + 1)

    def indices(self, seed: int, start: int, count: int) -> NDArray[np.int64]:
        """The samples that stand at `count` stream positions from `start`."""
        width = len(self._members)
        first, end = start // width, -(-(start + count) // width)
        words = random_words(seed, "classes", first * width, (end - first) * width)[:, 0]
        classes = np.argsort(words.reshape(-1, width), kind="stable").ravel()
        classes = classes[start - first * width :][:count]
        rounds, chosen = np.arange(start, start + count) // width, np.empty(count, np.int64)
        for number in np.unique(classes).tolist():
            own, members = rounds[classes == number], self._members[number]
            drawn = stream_indices(derive_seed(seed, number), len(members), own[0], len(own))
            chosen[classes == number] = members[drawn]
        return chosen


def stream_indices(seed: int, size: int, start: int, count: int) -> NDArray[np.int64]:
    """The samples, of a split of `size`, that stand at `count` stream positions from `start`.

    The range may reach from one pass over the data into the next.
    """
    return EpochOrder(size, size).indices(seed, start, count)


def divided(size: int, held_out: int, where: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The samples to train on, and `held_out` others from the "start", the "end" or at "random"."""
    order = np.arange(size)
    if held_out and where != "start":
        order = order[::-1] if where == "end" else sorted_by_chance(0, "held out", 0, size)
    return np.sort(order[held_out:]), np.sort(order[:held_out])


@lru_cache(maxsize=2)
def _shuffled(seed: int, size: int, epoch: int, buffer: int | None) -> NDArray[np.int64]:
    if buffer is None or buffer >= size:
        return sorted_by_chance(seed, "order", epoch * size, size)
    # Each draw takes a random place of the buffer, and the next sample in file order fills that.
    waiting, order = list(range(buffer)), []
    places = random_words(seed, "buffer", epoch * size, size - buffer)[:, 0] % np.uint64(buffer)
    for sample, place in enumerate(places.tolist(), buffer):
        order.append(waiting[place])
        waiting[place] = sample
    rest = sorted_by_chance(seed, "order", epoch * size, buffer)
    return np.concatenate([order, np.array(waiting)[rest]])


def sorted_by_chance(seed: int, purpose: str, start: int, size: int) -> NDArray[np.int64]:
    """A random order of the numbers below `size`, from the purpose's position `start`."""
    # Sorting raw words, since Generator.permutation may change between NumPy releases.
    return np.argsort(random_words(seed, purpose, start, size)[:, 0], kind="stable")
