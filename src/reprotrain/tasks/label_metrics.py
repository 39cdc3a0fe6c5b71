"""What the tasks that predict labels share: a confusion matrix, mistakes, and a masked loss."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from reprotrain.data.store.reader import Store
from reprotrain.models.piece import Call, Piece, Tensors
from reprotrain.tasks.task import Peers

MISTAKES_KEPT = 12


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix: how often each label was taken for each class."""

    # The number of samples for each pair of a true label and a predicted one.
    pairs: Counter[tuple[int, int]]

    @classmethod
    def pooled(cls, own: Counter[tuple[int, int]], peers: Peers) -> "Confusion":
        """The matrix of all workers together, from this worker's `own` counts."""
        pairs: Counter[tuple[int, int]] = Counter()
        for (label, guess), count in chain.from_iterable(peers.exchange(list(own.items()))):
            pairs[label, guess] += count
        return cls(pairs)

    @property
    def samples(self) -> int:
        """The number of samples that were scored."""
        return self.pairs.total()

    @property
    def accuracy(self) -> float:
        """The percentage of samples whose predicted label is the true one."""
        correct = sum(count for (label, guess), count in self.pairs.items() if label == guess)
        return 100 * correct / self.samples

    def details(self, store: Store) -> dict[str, Any]:
        """The class names, and each non-zero cell as [label, prediction, count], as plain data."""
        cells = [[*pair, count] for pair, count in sorted(self.pairs.items())]
        return {"classes": store.manifest.classes, "confusion": cells}


class ConfidentMistakes:
    """The wrong predictions with the highest probabilities, among the samples at `indices`."""

    def __init__(self, indices: NDArray[np.int64]) -> None:
        self._indices, self._seen = indices, 0
        self._kept: list[list[Any]] = []

    def add(self, logits: NDArray[Any], labels: NDArray[Any]) -> None:
        """Take in the next samples' logits and true labels."""
        guesses = logits.argmax(1)
        wrong = np.flatnonzero((guesses != labels) & np.isfinite(logits).all(1))
        chances = softmax(logits.astype(np.float64), axis=1).max(1)[wrong]
        columns = self._indices[self._seen + wrong], labels[wrong], guesses[wrong], chances.round(4)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        self._kept = _most_confident([*self._kept, *map(list, rows)])
        self._seen += len(labels)

    def pooled(self, peers: Peers) -> list[list[Any]]:
        """All workers' worst, each as [index in the split, label, prediction, probability]."""
        return _most_confident(chain.from_iterable(peers.exchange(self._kept)))


def _most_confident(mistakes: Iterable[list[Any]]) -> list[list[Any]]:
    return sorted(mistakes, key=lambda row: (-row[3], row[0]))[:MISTAKES_KEPT]


def is_correct(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """1 for each row whose largest logit is that of its label, and 0 for the others."""
    # As floats, since a GPU would copy 32-bit integers to the host to compare them.
    guesses = tf.cast(tf.argmax(logits, 1, tf.int32), tf.float32)
    return tf.cast(tf.equal(guesses, tf.cast(labels, tf.float32)), tf.float32)


def summed_cross_entropy(logits: NDArray[Any], labels: NDArray[Any]) -> float:
    """The cross-entropy of each row of logits and its label, summed."""
    chosen = log_softmax(logits.astype(np.float64), axis=1)[np.arange(len(labels)), labels]
    return -float(chosen.sum())


def labelling_loss() -> Piece:
    """The loss piece of cross-entropy and percent error, over the positions where `mask` is 1."""

    def compute(tensors: Tensors, call: Call) -> Tensors:
        logits, mask = (tf.cast(tensors[name], tf.float32) for name in ("x", "mask"))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tensors["label"], logits)
        wrong = 1 - is_correct(logits, tensors["label"])
        return {
            "loss/sum": tf.reduce_sum(losses * mask),
            "loss/count": tf.reduce_sum(mask),
            "error/sum": 100 * tf.reduce_sum(wrong * mask),
            "error/count": tf.reduce_sum(mask),
        }

    return Piece("loss", (), compute)
