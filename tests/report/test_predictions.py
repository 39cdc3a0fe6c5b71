"""The figures of `evaluate`, against counts made by hand."""

import pandas as pd
import pytest
from scipy import stats

from reprotrain import Predictions


def test_the_figures_of_a_small_confusion_matrix():
    # No image is a fox, and nothing is taken for a deer.
    pairs = [(0, 0)] * 5 + [(0, 1), (1, 1), (1, 1), (1, 3), (2, 0)]
    rows = [
        [0.1 + (0.51 + n / 100) * (c == guess) for c in range(4)]
        for n, (_, guess) in enumerate(pairs)
    ]
    table = pd.DataFrame(rows, columns=["cat", "dog", "deer", "fox"])
    result = Predictions.of(table, [label for label, _ in pairs])
    assert (result.accuracy, result.majority_baseline) == pytest.approx((70, 60))
    assert result.balanced_accuracy == pytest.approx(100 * (5 / 6 + 2 / 3 + 0) / 3)
    assert result.f1 == pytest.approx(100 * (5 / 6 + 2 / 3 + 0 + 0) / 4)
    wilson = stats.binomtest(7, 10).proportion_ci(method="wilson")
    assert result.interval == pytest.approx((100 * wilson.low, 100 * wilson.high), abs=0.01)
    assert result.mistakes["image"].tolist() == [9, 8, 5]
    assert result.as_dict()["classes"]["deer"] == {
        "images": 1,
        "recall": 0,
        "precision": None,
        "f1": 0,
    }
    assert "9: deer, taken for cat at 0.700" in str(result)
