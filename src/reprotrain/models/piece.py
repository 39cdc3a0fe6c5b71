"""What a model is: an ordered list of named, pure pieces."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import tensorflow as tf
from numpy.typing import NDArray

from reprotrain.base.randomness import derive_seed

Tensors = dict[str, tf.Tensor]
Arrays = dict[str, NDArray[Any]]
# A tensor of this name is added to each sample's loss.
PENALTY = "penalty"
# From a seed to a Keras initialiser.
Initialiser = Callable[[int], Callable[[tuple[int, ...]], Any]]


class Role(Enum):
    KERNEL = auto()
    BIAS = auto()
    NORM = auto()
    STATISTIC = auto()  # Follows a moving average rather than a gradient.
    FIXED = auto()


@dataclass(frozen=True)
class Weight:
    """The declaration of a weight. Its value is always passed in."""

    name: str
    shape: tuple[int, ...]
    role: Role
    initialiser: Initialiser = field(compare=False)
    # Of a statistic that does not follow `BN_decay`.
    momentum: float | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def initial_value(self, seed: int) -> tf.Tensor:
        return self.initialiser(derive_seed(seed, self.name))(self.shape)


@dataclass
class Call:
    """What the layers of one piece read, and where they leave their other results."""

    weights: Mapping[str, tf.Tensor]
    # One random key for each of the recipe's micro-batches in this batch; None in evaluation.
    keys: tf.Tensor | None
    state: Tensors
    statistics: Tensors = field(default_factory=dict)
    # The graph is to run elsewhere, so it takes no detour around this TensorFlow's slow kernels.
    plain: bool = False

    @property
    def training(self) -> bool:
        return self.keys is not None

    def read(self, weight: Weight, dtype: tf.DType = tf.float32) -> tf.Tensor:
        return tf.cast(self.weights[weight.name], dtype)


class Result(NamedTuple):
    tensors: Tensors
    statistics: Tensors
    state: Tensors


@dataclass(frozen=True)
class Piece:
    name: str
    weights: tuple[Weight, ...]
    compute: Callable[[Tensors, Call], Tensors]
    # Shapes of what it carries from a micro-batch to the replica's next one.
    state_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


def run_pieces(
    pieces: Iterable[Piece],
    weights: Mapping[str, tf.Tensor],
    tensors: Tensors,
    keys: tf.Tensor | None = None,
    state: Tensors | None = None,
    plain: bool = False,
) -> Result:
    """Apply consecutive pieces. Nothing is written: statistics and new state are returned."""
    statistics: Tensors = {}
    carried = dict(state or {})
    for piece in pieces:
        own_keys = None if keys is None else fold_name(keys, piece.name)
        call = Call(weights, own_keys, carried, statistics, plain)
        tensors = piece.compute(tensors, call)
    return Result(tensors, statistics, carried)


def fold_name(keys: tf.Tensor, name: str) -> tf.Tensor:
    """Keys that belong to `name`. Integer addition wraps, and stateless ops scramble the sum."""
    return keys + tf.constant([derive_seed(name), 0], keys.dtype)


class Weighted(Protocol):
    @property
    def weights(self) -> tuple[Weight, ...]: ...


def weights_of(parts: Iterable[Weighted]) -> tuple[Weight, ...]:
    """In order, and once each even when shared."""
    return tuple(dict.fromkeys(weight for part in parts for weight in part.weights))


class Layer(Weighted, Protocol):
    def __call__(self, x: tf.Tensor, call: Call) -> tf.Tensor: ...


def layer_piece(name: str, layer: Layer) -> Piece:
    """A piece that transforms the tensor `x` and hands the others on."""
    return Piece(
        name, layer.weights, lambda tensors, call: tensors | {"x": layer(tensors["x"], call)}
    )


@dataclass(frozen=True)
class Model:
    pieces: tuple[Piece, ...]
    undecayed: frozenset[Role] = frozenset()
    # As in CNTK; otherwise moving statistics start from 0 and 1.
    first_update_sets_statistics: bool = False

    @property
    def weights(self) -> tuple[Weight, ...]:
        return weights_of(self.pieces)
