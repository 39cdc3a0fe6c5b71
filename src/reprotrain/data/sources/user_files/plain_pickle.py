"""Reading a pickle of plain data, such as a list of numbers, without running its code."""

import pickle
from pathlib import Path
from typing import Any

from reprotrain.errors import InputError


class _NumpyType:
    """Stands in for a dtype, of which only whole numbers' are accepted."""

    def __init__(self, code: str, *_: object) -> None:
        if code[:1] not in ("i", "u"):
            raise pickle.UnpicklingError(f"it holds NumPy values of type {code}")
        self.signed, self.big_endian = code[0] == "i", False

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.big_endian = state[1] == ">"


def _numpy_integer(kind: _NumpyType, content: bytes | str) -> int:
    raw = content.encode("latin1") if isinstance(content, str) else content
    return int.from_bytes(raw, "big" if kind.big_endian else "little", signed=kind.signed)


def _bytes_of_text(text: str, _encoding: str) -> bytes:
    return text.encode("latin1")


_STAND_INS = {
    "numpy.dtype": _NumpyType,
    "numpy.core.multiarray.scalar": _numpy_integer,
    "numpy._core.multiarray.scalar": _numpy_integer,
    "_codecs.encode": _bytes_of_text,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return _STAND_INS[f"{module}.{name}"]


def read_plain_pickle(path: Path) -> object:
    """The plain data in a pickle, read without running any code that the pickle names."""
    try:
        with path.open("rb") as file:
            return _PlainUnpickler(file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle raises many kinds.
        raise InputError(f"{path} is not a pickle of plain data: {error}") from None
