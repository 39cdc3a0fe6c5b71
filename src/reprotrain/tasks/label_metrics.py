"""What the tasks that predict labels share: a confusion matrix, metrics, and a masked loss."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from reprotrain.base.errors import quoted
from reprotrain.data.store.reader import Store
from reprotrain.models.piece import Call, Piece, Tensors
from reprotrain.recipes.metrics import stem_of
from reprotrain.recipes.plug_ins.plug_in import OFFERED, PlugIn
from reprotrain.recipes.schema.metric_options import MetricDeclaration
from reprotrain.tasks.task import Peers
from reprotrain.user_code.modules import load_function
from reprotrain.user_code.observer import unobserved

_MISTAKES_KEPT = 12
# A sample's index in its split, its label, the wrong prediction and that one's probability.
Mistake = list[Any]


class Confusion(Counter[tuple[int, int]]):
    """A confusion matrix: the number of samples for each true label and predicted one."""

    def add(self, logits: NDArray[Any], labels: NDArray[Any]) -> None:
        """Count the next samples."""
        self.update(zip(labels.tolist(), logits.argmax(1).tolist(), strict=True))

    def pooled(self, peers: Peers) -> "Confusion":
        """The matrix of all workers together."""
        pooled = Confusion()
        for (label, guess), count in chain.from_iterable(peers.exchange(list(self.items()))):
            pooled[label, guess] += count
        return pooled

    @property
    def accuracy(self) -> float:
        """The percentage of samples whose predicted label is the true one."""
        return 100 * sum(n for (label, guess), n in self.items() if label == guess) / self.total()

    def details(self, store: Store) -> dict[str, Any]:
        """The class names, and each non-zero cell as [label, prediction, count], as plain data."""
        cells = [[*pair, count] for pair, count in sorted(self.items())]
        return {"classes": store.manifest.classes, "confusion": cells}


def mistakes_in(indices: NDArray[Any], logits: NDArray[Any], labels: NDArray[Any]) -> list[Mistake]:
    """The wrong predictions among some samples, whose `indices` may go on beyond them."""
    guesses = logits.argmax(1)
    wrong = np.flatnonzero((guesses != labels) & np.isfinite(logits).all(1))
    chances = softmax(logits.astype(np.float64), axis=1).max(1).round(4)
    columns = (column[wrong].tolist() for column in (indices, labels, guesses, chances))
    return list(map(list, zip(*columns, strict=True)))


def most_confident(*lists: list[Mistake]) -> list[Mistake]:
    """The few of these mistakes that have the highest probabilities."""
    return sorted(chain(*lists), key=lambda row: (-row[3], row[0]))[:_MISTAKES_KEPT]


class MetricFunctions:
    """A recipe's own metrics, such as macro-F1: functions of a whole split's labels and logits."""

    def __init__(self, declarations: Mapping[str, MetricDeclaration]) -> None:
        self._functions = {}
        with unobserved():  # They decide no weights, so they are no part of the run's identity.
            for name, declared in declarations.items():
                if reference := declared.function:
                    function = load_function(reference, "metrics")
                    self._functions[stem_of(name)] = PlugIn(
                        "metrics", reference, function, OFFERED["metrics"], declared.arguments
                    )
        self._batches: list[tuple[NDArray[Any], NDArray[Any]]] = []

    def add(self, logits: NDArray[Any], labels: NDArray[Any]) -> None:
        """Take in the next samples' logits and true labels."""
        if self._functions:
            self._batches.append((logits, labels))

    def pooled(self, peers: Peers) -> dict[str, float]:
        """Each function's result on all workers' samples, by the stem of its columns."""
        if not self._functions:
            return {}
        batches = self._batches
        if peers.size > 1:
            plain = [(logits.tolist(), labels.tolist()) for logits, labels in batches]
            batches = [batch for part in peers.exchange(plain) for batch in part]
        logits, labels = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
        if np.isnan(logits).any():
            return dict.fromkeys(self._functions, np.nan)
        probabilities, results = softmax(logits.astype(np.float64), axis=1), {}
        for stem, function in self._functions.items():
            with unobserved():
                result = function(labels=labels.astype(int), probabilities=probabilities.copy())
            if not isinstance(number := np.asarray(result).tolist(), Real):
                raise function.misuse(f"must return one number, not {quoted(result)}")
            results[stem] = float(number)
        return results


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
