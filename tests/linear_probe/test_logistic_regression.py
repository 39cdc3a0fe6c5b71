"""The fit and the choice of C, against scikit-learn used plainly and against the optimum itself."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss

from reprotrain.data.splits.holding_out import folds
from reprotrain.engine.linear_probe.logistic_regression import CANDIDATES, Regression, best_trial
from reprotrain.runs.engine_files.linear_probe_fit import Trial


def blobs(sizes):
    """Overlapping classes, far from the origin, as pooled ReLU features are."""
    random, labels = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    centres = random.normal(5, 1, (len(sizes), 4))
    return centres[labels] + random.normal(size=(len(labels), 4)), labels


@pytest.mark.parametrize("iterations", [None, 1000])
def test_the_fit_is_where_the_penalised_loss_has_no_gradient(iterations):
    (features, labels), c = blobs([30, 20, 10]), 0.3
    head = Regression(3, iterations, balanced=False).fit(features, labels, c)
    errors = softmax(features @ head.kernel + head.bias, axis=1) - np.eye(3)[labels]
    assert head.converged
    np.testing.assert_allclose(c * features.T @ errors + head.kernel, 0, atol=1e-3)
    np.testing.assert_allclose(errors.sum(0), 0, atol=1e-3)


@pytest.mark.parametrize("sizes", [[20, 10], [20, 0, 10], [20, 0, 10, 5]])
def test_the_head_gives_scikit_learns_probabilities_and_none_to_an_unseen_class(sizes):
    features, labels = blobs(sizes)
    head = Regression(len(sizes) + 1, None, balanced=False).fit(features, labels, 2)
    plain = LogisticRegression(C=2, tol=1e-9, max_iter=10_000).fit(features, labels)
    expected = np.zeros((len(labels), len(sizes) + 1))
    expected[:, plain.classes_] = plain.predict_proba(features)
    found = softmax(features @ head.kernel + head.bias, axis=1)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_fit_that_is_cut_short_stops_where_scikit_learn_does_and_says_so():
    head = Regression(3, 5, balanced=False).fit(*(data := blobs([30, 20, 10])), 1)
    with pytest.warns(ConvergenceWarning):
        plain = LogisticRegression(max_iter=5).fit(*data)
    assert (head.iterations, head.converged) == (5, False)
    np.testing.assert_allclose(head.kernel, plain.coef_.T)


def test_the_quick_sweep_scores_each_c_as_a_fit_from_zero_does():
    features, labels = blobs([60, 30, 12])
    parts = folds(np.arange(len(labels)), labels, 2)
    trials = Regression(3, None, balanced=True).sweep(features, labels, parts, lambda: None)
    assert [trial.c for trial in trials] == list(CANDIDATES)
    for trial in trials[16:30:6]:
        plain = LogisticRegression(C=trial.c, tol=1e-9, max_iter=10_000, class_weight="balanced")
        found = np.empty((len(labels), 3))
        for part in parts:
            found[part] = plain.fit(features[~part], labels[~part]).predict_proba(features[part])
        loss = log_loss(labels, found, sample_weight=1 / np.bincount(labels)[labels])
        assert trial.loss == pytest.approx(loss, abs=1e-3)
        assert trial.accuracy == pytest.approx(
            100 * balanced_accuracy_score(labels, found.argmax(1))
        )


def test_accuracy_chooses_and_the_loss_settles_ties():
    results = [(80, 0.1), (90, 0.9), (90, 0.5), (90, 0.7)]
    trials = [Trial(c=c, accuracy=a, loss=x, converged=True) for c, (a, x) in enumerate(results)]
    assert best_trial(trials).c == 2


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 3)), min_size=1, max_size=30))
def test_folds_divide_no_set_and_leave_every_class_in_training(images):
    sets, labels = np.array(images).T
    parts = folds(sets, labels, 4)
    assert np.all(np.sum(parts, axis=0) <= 1)
    for part in parts:
        assert not set(sets[part]) & set(sets[~part])
        assert set(labels[~part]) == set(labels)


def test_folds_of_unrelated_images_take_a_like_share_of_each_class():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [100, 60, 20]))
    parts = folds(np.arange(180), labels, 10)
    assert [np.bincount(labels[part]).tolist() for part in parts] == [[10, 6, 2]] * 10
