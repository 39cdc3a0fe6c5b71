"""What the engine asks of a task."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from reprotrain.base.arrays import Arrays
from reprotrain.data.sampling.order import StreamPart
from reprotrain.data.store.reader import Store
from reprotrain.models.piece import Piece, Tensors

# Runs the model in evaluation mode over batches, and yields its outputs in order.
Predict = Callable[[Iterable[Tensors]], Iterator[Tensors]]


class Evaluation(NamedTuple):
    columns: dict[str, float]
    samples: int
    details: dict[str, Any]


class Peers(Protocol):
    """The workers that share an evaluation."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def exchange(self, value: Any) -> list[Any]:
        """Every worker's plain data, by rank."""


class _Alone:
    rank, size = 0, 1

    def exchange(self, value: Any) -> list[Any]:
        return [value]


ALONE: Peers = _Alone()


class Task(Protocol):
    @property
    def columns(self) -> Mapping[str, str]:
        """For each metric, the stem of its columns in training.csv. `loss` is the one minimised."""

    @property
    def chance_loss(self) -> float:
        """The loss of a model that has learnt nothing."""

    def batch_spec(self, size: int) -> dict[str, tf.TensorSpec]:
        """What `training_batches` yields."""

    def training_batches(
        self, store: Store, seed: int, start: int, size: int, share: StreamPart
    ) -> tf.data.Dataset:
        """A share of the endless stream from its sample `start`, decided by seed and position."""

    def fitted(self, store: Store) -> Arrays:
        """What its preprocessing takes from the training data. It is saved beside the weights."""

    def input_piece(self, dtype: tf.DType) -> Piece:
        """From a batch to the model's input, with the targets alongside."""

    def loss_piece(self) -> Piece:
        """From the model's output to `<metric>/sum` and `<metric>/count` for every metric."""

    def evaluate(
        self, store: Store, predict: Predict, batch_size: int | None, peers: Peers
    ) -> Evaluation:
        """Score every validation sample once, on one of the workers."""
