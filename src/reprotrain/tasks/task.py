"""What the engine asks of a task."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from reprotrain.data.store import Store
from reprotrain.models.piece import Piece, Tensors

# Runs the model in evaluation mode over batches, and yields its outputs in order.
Predict = Callable[[Iterable[Tensors]], Iterator[Tensors]]


class Evaluation(NamedTuple):
    columns: dict[str, float]
    samples: int
    details: dict[str, Any]


class Task(Protocol):
    @property
    def columns(self) -> Mapping[str, str]:
        """For each metric, the stem of its columns in training.csv. `loss` is the one minimised."""

    @property
    def chance_loss(self) -> float:
        """The loss of a model that has learnt nothing."""

    def batch_spec(self, size: int) -> dict[str, tf.TensorSpec]:
        """What `training_batches` yields."""

    def training_batches(self, store: Store, seed: int, start: int, size: int) -> tf.data.Dataset:
        """The endless stream from sample position `start`, a function of seed and position."""

    def input_piece(self, dtype: tf.DType) -> Piece:
        """From a batch to the model's input, with the targets alongside."""

    def loss_piece(self) -> Piece:
        """From the model's output to `<metric>/sum` and `<metric>/count` for every metric."""

    def evaluate(self, store: Store, predict: Predict, batch_size: int | None) -> Evaluation:
        """Score every validation sample once."""
