"""Reading scattered cells of a memory-mapped Arrow column, in parallel and without Python's lock.

Arrow's own accessors copy one cell at a time with the lock held. Where the file is not in the page
cache, every Python thread then waits for the disk, the devices' threads among them.
"""

import ctypes
import mmap

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# A call through ctypes, of this or of `memmove`, releases Python's lock.
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class BinaryColumn:
    """A column of Arrow's type `binary`, whose cells are read many at a time."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._column = column  # It keeps the memory mapped.
        addresses, sizes = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for chunk in filter(len, column.chunks):
            chunk.validate(full=True)  # A damaged offset would otherwise be a wild address.
            _, offsets, content = chunk.buffers()
            ends = np.frombuffer(offsets, "<i4", len(chunk) + 1, 4 * chunk.offset).astype(np.int64)
            addresses.append(content.address + ends[:-1])
            sizes.append(np.diff(ends))
        self._addresses, self._sizes = np.concatenate(addresses), np.concatenate(sizes)

    def take(self, rows: NDArray[np.int64]) -> NDArray[np.object_]:
        """The bytes of the cells in these rows, in their order."""
        cells = np.full(len(rows), b"", object)
        filled = np.flatnonzero(self._sizes[rows])
        addresses, sizes = self._addresses[rows[filled]], self._sizes[rows[filled]]
        spans = list(zip(addresses.tolist(), sizes.tolist(), strict=True))
        # The kernel fetches all the cells at once, while the first are being copied.
        for address, size in spans:
            into_page = address % mmap.PAGESIZE
            _madvise(address - into_page, size + into_page, mmap.MADV_WILLNEED)
        for index, (address, size) in zip(filled.tolist(), spans, strict=True):
            copy = np.empty(size, np.uint8)
            ctypes.memmove(copy.ctypes.data, address, size)
            cells[index] = copy.tobytes()
        return cells
