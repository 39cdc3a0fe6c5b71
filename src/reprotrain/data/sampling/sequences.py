"""Sequences of different lengths, as an endless stream and as a batch without padding."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reprotrain.data.sampling.order import stream_indices

Integers = NDArray[np.int64]
_SEQUENCES_PER_CHUNK = 256


class SequenceStream:
    """Sequences laid end to end for ever, in the order of the training stream.

    It takes every `stride`-th sequence of that order, beginning with number `first`. Without a
    seed, the order is that of the data. Reading is quick as long as it moves forward.
    """

    def __init__(
        self, lengths: Integers, seed: int | None, first: int = 0, stride: int = 1
    ) -> None:
        self._lengths, self._seed, self._first, self._stride = lengths, seed, first, stride
        # The chunk in which the last read began, and that chunk's first position.
        self._bookmark = 0, 0

    def overlapping(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The number and first position of each sequence that overlaps `start` to `end`."""
        chunk, begin = self._bookmark if self._bookmark[1] <= start else (0, 0)
        while begin < end:
            if begin <= start:
                self._bookmark = chunk, begin
            indices = self._chunk(chunk)
            ends = begin + np.cumsum(self._lengths[indices])
            begins = ends - self._lengths[indices]
            inside = (begins < end) & (ends > start)
            yield from zip(indices[inside].tolist(), begins[inside].tolist(), strict=True)
            chunk, begin = chunk + 1, int(ends[-1])

    def _chunk(self, number: int) -> Integers:
        size, count = len(self._lengths), _SEQUENCES_PER_CHUNK * self._stride
        if self._seed is None:
            order = np.arange(number * count, (number + 1) * count) % size
        else:
            order = stream_indices(self._seed, size, number * count, count)
        return order[self._first :: self._stride]


class Packing(NamedTuple):
    """How sequences are laid out by time step, without padding, as in PyTorch's `PackedSequence`.

    The first step of every sequence comes first, then the second of those that have one, and so on.
    Longer sequences come first, so those that go on are always a prefix of the step before.
    """

    # The sequences' numbers, longest first.
    order: Integers
    # How many sequences each step has.
    sizes: Integers
    # For each packed position, its place among the sequences laid end to end.
    sources: Integers

    @classmethod
    def of(cls, lengths: Integers) -> "Packing":
        """The packing of sequences that have these lengths."""
        order = np.argsort(-lengths, kind="stable")
        present = np.arange(lengths.max())[:, np.newaxis] < lengths[order]
        steps, ranks = np.nonzero(present)
        return cls(order, present.sum(1), (np.cumsum(lengths) - lengths)[order][ranks] + steps)


def padded(values: NDArray[Any], length: int, filler: int = 0) -> NDArray[Any]:
    """`values` lengthened along the first axis with `filler`, as float32 or int32."""
    dtype = np.float32 if values.dtype.kind == "f" else np.int32
    result = np.full((length, *values.shape[1:]), filler, dtype)
    result[: len(values)] = values
    return result


def groups_within(lengths: Integers, capacity: int) -> list[Integers]:
    """The sequences' numbers, longest first, in groups of at most `capacity` positions."""
    order = np.argsort(-lengths, kind="stable")
    breaks, used = [], 0
    for place, length in enumerate(lengths[order].tolist()):
        if used + length > capacity:
            breaks.append(place)
            used = 0
        used += length
    return np.split(order, breaks)
