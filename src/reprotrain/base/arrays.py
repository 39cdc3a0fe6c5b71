"""The type of named NumPy arrays, in which weights and state travel outside TensorFlow."""

from typing import Any

from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
