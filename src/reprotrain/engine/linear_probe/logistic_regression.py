"""Fitting scikit-learn's logistic regression, and choosing its C on held-out examples."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight
from threadpoolctl import threadpool_limits

from reprotrain.base.machine.cores import usable_cores
from reprotrain.data.splits.holding_out import Labels, Mask
from reprotrain.runs.engine_files.linear_probe_fit import Trial

Features = NDArray[np.float64]

# The values of C that SimCLR, DINOv2 and most other papers choose among.
CANDIDATES = tuple(np.logspace(-6, 5, 45).tolist())
# For the gradient of the mean loss. At scikit-learn's own 1e-4, a weak penalty hardly acts.
_TOLERANCE = 1e-6
# It gets centred features, which the intercept makes up for, and needs some tens of iterations.
_NEWTON = {"solver": "newton-cg", "max_iter": 200}
_NEWTON_GAVE_UP = "Line Search failed"
_VALUES_PER_THREAD = 10**6
# The other classes' logits sum to 0, so this one is never the largest.
_LOGIT_OF_AN_UNSEEN_CLASS = -100.0


class DenseHead(NamedTuple):
    """A fitted regression as a dense layer, with the iterations that it took."""

    kernel: NDArray[np.float64]
    bias: NDArray[np.float64]
    iterations: int
    converged: bool

    def results(self, features: Features, labels: Labels) -> NDArray[np.float64]:
        """Two rows: 100 for each example that it gets right, and each one's loss."""
        logits = log_softmax(features @ self.kernel + self.bias, axis=1)
        right = logits.argmax(1) == labels
        return np.array([100 * right, -logits[np.arange(len(labels)), labels]])


class Regression(NamedTuple):
    """The settings of an L2-penalised logistic regression, apart from C."""

    # The number of logits, which is at least that of the classes.
    outputs: int
    # The limit of a protocol that fits by L-BFGS. With None, Newton's method is used.
    lbfgs_iterations: int | None
    # Whether every class weighs alike, in the loss and in choosing C.
    balanced: bool

    def fit(self, features: Features, labels: Labels, c: float) -> DenseHead:
        """The head that is reached from zero. It has one thread, so the cores change no bit."""
        with threadpool_limits(1):
            if self.lbfgs_iterations:  # Where it stops depends on the features' mean.
                lbfgs = self._estimator(solver="lbfgs", max_iter=self.lbfgs_iterations)
                return self._fitted(lbfgs, features, labels, c)
            mean = features.mean(0)
            head = self._fitted(self._estimator(**_NEWTON), features - mean, labels, c)
            return head._replace(bias=head.bias - mean @ head.kernel)

    def sweep(
        self, features: Features, labels: Labels, folds: Sequence[Mask], tried: Callable[[], object]
    ) -> list[Trial]:
        """The trial of each of the `CANDIDATES`, on the examples that the `folds` hold out.

        Each fit is by Newton's method, from the one before, which is quick and moves no optimum.
        It calls `tried` after each.
        """
        weights = np.ones(len(labels))
        if self.balanced:
            held = np.any(folds, axis=0)
            weights[held] = compute_sample_weight("balanced", labels[held])
        sums, converged = np.zeros((len(CANDIDATES), 2)), np.ones(len(CANDIDATES), bool)
        with threadpool_limits(min(features.size // _VALUES_PER_THREAD + 1, usable_cores())):
            for fold in folds:
                trained, estimator = features[~fold], self._estimator(**_NEWTON, warm_start=True)
                trained -= (mean := trained.mean(0))
                held_out = features[fold] - mean
                for number, c in enumerate(CANDIDATES):
                    head = self._fitted(estimator, trained, labels[~fold], c)
                    sums[number] += head.results(held_out, labels[fold]) @ weights[fold]
                    converged[number] &= head.converged
                    tried()
        # Rounded, so that equal accuracies tie whatever order they were summed in.
        means = (sums / sum(weights[fold].sum() for fold in folds)).round(9).tolist()
        return [
            Trial(c=c, accuracy=accuracy, loss=loss, converged=done)
            for c, (accuracy, loss), done in zip(CANDIDATES, means, converged.tolist(), strict=True)
        ]

    def _estimator(self, **solving: object) -> Any:
        weights = "balanced" if self.balanced else None
        return LogisticRegression(tol=_TOLERANCE, class_weight=weights, **solving)

    def _fitted(self, estimator: Any, features: Features, labels: Labels, c: float) -> DenseHead:
        unchecked = config_context(assume_finite=True, skip_parameter_validation=True)
        with unchecked, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            estimator.set_params(C=c).fit(features, labels)
        rows = np.column_stack([estimator.coef_, estimator.intercept_])
        if len(rows) == 1:  # For two classes it has one logit, which is their difference.
            rows = np.vstack([-rows, rows]) / 2
        layer = np.zeros((rows.shape[1], self.outputs))
        layer[-1] = _LOGIT_OF_AN_UNSEEN_CLASS
        layer[:, estimator.classes_] = rows.T
        converged = not any(
            each.category is ConvergenceWarning or str(each.message) == _NEWTON_GAVE_UP
            for each in caught
        )
        return DenseHead(layer[:-1], layer[-1], int(estimator.n_iter_.max()), converged)


def best_trial(trials: Sequence[Trial]) -> Trial:
    """The most accurate trial. Few examples give many ties, which the loss settles."""
    return max(trials, key=lambda trial: (trial.accuracy, -trial.loss))
