"""Named arrays in a safetensors file, with a format version and a checksum."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from reprotrain.base.arrays import Arrays
from reprotrain.base.atomic import write_file
from reprotrain.base.documents import check_format_version, digest
from reprotrain.base.errors import InputError

FORMAT_VERSION = 1
# One key, because safetensors orders several at random and equal weights should give equal files.
_METADATA_KEY = "reprotrain"


class DamagedFileError(InputError):
    """A safetensors file cannot be read, or does not match its own checksum."""


def arrays_hash(arrays: Arrays) -> str:
    """The SHA-256 of some arrays' names, types, shapes and values."""
    content = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        content.update(f"{name} {array.dtype} {array.shape}".encode())
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()


def write_arrays(path: Path, arrays: Arrays, details: dict[str, Any]) -> None:
    """Write arrays, and `details` that JSON can hold, with a checksum of both."""
    # NumPy's arithmetic and TensorFlow both turn an array of no dimensions into a number.
    # Safetensors copies an array's memory as it lies, whatever its strides are.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {
        "format_version": FORMAT_VERSION,
        "checksum": digest([arrays_hash(arrays), details]),
        "details": details,
    }
    write_file(path, safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(header)}))


def read_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and the details saved with them. A file from elsewhere has no details."""
    with _opened(path) as file:
        details, checksum = _header(path, file.metadata())
        arrays = dict(file.get_tensors())
    if checksum is not None and checksum != digest([arrays_hash(arrays), details]):
        raise DamagedFileError(f"{path} is damaged: its checksum does not match")
    return arrays, details


def peek_details(path: Path) -> dict[str, Any]:
    """The details saved in a file. No array is read, so the checksum is not tested."""
    with _opened(path) as file:
        return _header(path, file.metadata())[0]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except InputError:  # A newer format, which is a ValueError but no damage.
        raise
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged or is not a safetensors file: {error}") from None


def _header(path: Path, metadata: dict[str, str] | None) -> tuple[dict[str, Any], str | None]:
    if not metadata or _METADATA_KEY not in metadata:
        return {}, None
    header = json.loads(metadata[_METADATA_KEY])
    check_format_version(path, header["format_version"], FORMAT_VERSION)
    return dict(header["details"]), str(header["checksum"])
