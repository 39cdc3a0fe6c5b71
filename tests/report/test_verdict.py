import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from reprotrain.report.claims import Claim
from reprotrain.report.intervals import (
    MeanEstimate,
    best_of,
    estimate_mean,
    sequential_quantile,
    student_interval,
    wilson_interval,
)
from reprotrain.report.verdict import Verdict, judge, judge_evaluation, judge_seeds

# Ten values with the mean, 82.335, and the deviation, 0.993, of DeepOBS's 3c3d stopped halfway.
HALFWAY = [82.335 + side * 0.993 * math.sqrt(0.9) for side in (-1, 1) * 5]


def claim(**keys):
    return Claim.parse({"statistic": "one run", "source": "a test"} | keys, "claims.yml: r")


def judged(values, examples=10_000, rate_ends_low=True, **keys):
    return judge_seeds(dict(enumerate(values)), claim(**keys), examples, rate_ends_low)


@pytest.mark.parametrize(
    ("keys", "values", "expected", "bounds", "margin", "verdict", "words"),
    [
        (
            {"value": 86.01, "runs": 10, "deviation": 0.55, "examples": 2000},
            [85.95, 85.60, 86.65],
            *(86.01, (-0.93, 1.04), 2.33, "reproduced", "at most 0.93 below the claim."),
        ),
        ({"value": 91.25}, [91.40], 91.25, (-0.49, 0.79), 0.85, "reproduced", "at most 0.49"),
        (
            {"value": 94.01, "runs": 1000, "deviation": 0.14},
            [93.50, 93.55, 93.60],
            *(94.01, (-0.65, -0.27), 0.71, "reproduced", "result is measurably lower"),
        ),
        (
            {"value": 88.33, "runs": 30, "summary": "best_run", "deviation": 0.25},
            [87.90],
            *(87.82, (-0.52, 0.68), 0.96, "reproduced", "at most 0.5"),
        ),
        (
            {"value": 83.71, "runs": 10, "deviation": 1.21},
            HALFWAY,
            *(83.71, (-2.81, 0.06), 1.11, "inconclusive", "too uncertain for more seeds"),
        ),
        ({"band": [89, 91]}, [89.01], 89, (-0.49, 0.51), 0, "inconclusive", "band: 1 of 1"),
        ({"band": [89, 91]}, [90.27], 89, (0.77, 1.77), 0, "reproduced", "band: 1 of 1"),
    ],
)
def test_worked_examples(keys, values, expected, bounds, margin, verdict, words):
    result = judged(values, **keys)
    assert result.verdict == verdict
    assert [end - expected for end in result.interval] == pytest.approx(bounds, abs=0.006)
    assert expected - result.threshold == pytest.approx(margin, abs=0.006)
    assert words in result.reason


def wrongly_reproduced(stated, true_mean, trials, own_noise):
    """The share of trials that are ever reproduced, looking after each of up to 30 seeds."""
    random, wrong = np.random.default_rng(0), 0
    deviation = 0.75 * math.sqrt(90 * 10 / 10_000)
    for _ in range(trials):
        value = {"value": 90 + deviation * random.standard_normal()} if own_noise else {}
        published, seeds = stated.model_copy(update=value), {}
        for seed, result in enumerate(random.normal(true_mean, deviation, 30).tolist()):
            seeds[seed] = result
            verdict = judge_seeds(seeds, published, 10_000, rate_ends_low=True).verdict
            if verdict is not Verdict.INCONCLUSIVE:
                break
        wrong += verdict is Verdict.REPRODUCED
    return wrong / trials


@pytest.mark.parametrize("trials", [1500, pytest.param(20_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("keys", "true_mean", "own_noise"),
    [({"floor": 90}, 90, False), ({"value": 90}, 89.1, True)],
    ids=["an exact claim", "one published run"],
)
def test_adding_seeds_until_it_decides_is_wrong_in_at_most_5_percent(
    keys, true_mean, own_noise, trials
):
    assert 0.01 < wrongly_reproduced(claim(**keys), true_mean, trials, own_noise) <= 0.05


@pytest.mark.parametrize(
    ("seeds", "t"), [(1, 2.13), (2, 2.57), (3, 2.75), (5, 2.90), (10, 3.01), (20, 3.10)]
)
def test_each_added_seed_raises_the_level(seeds, t):
    assert sequential_quantile(seeds, prior_degrees=4) == pytest.approx(t, abs=0.006)


def test_the_seeds_are_pooled_with_four_degrees_of_the_claim():
    pooled = estimate_mean([89, 90, 91], prior=0.5).deviation
    assert pooled == pytest.approx(math.sqrt((2 * 1**2 + 4 * 0.5**2) / 6))
    assert estimate_mean([90], 0.25).deviation == 0.25


@pytest.mark.parametrize(
    ("value", "verdict"), [(90, "reproduced"), (89, "inconclusive"), (88, "not reproduced")]
)
def test_a_claim_is_judged_without_the_test_sets_size(value, verdict):
    assert judge(estimate_mean([value], 0.25), claim(value=90)).verdict == verdict


@pytest.mark.parametrize(
    ("runs", "moments"),
    [(2, (1 / math.sqrt(math.pi), 1 - 1 / math.pi)), (5, (1.163, 0.448)), (30, (2.043, 0.246))],
)
def test_the_best_of_several_runs(runs, moments):
    assert best_of(runs) == pytest.approx(moments, abs=1e-3)


@pytest.mark.parametrize(
    ("values", "target", "verdict", "suspicious"),
    [
        # At 90% of 10,000, one seed against one run has 0.678 each way, and the margin is 0.9.
        ([89.79], {"value": 90}, Verdict.REPRODUCED, False),
        ([89.77], {"value": 90}, Verdict.INCONCLUSIVE, False),
        ([88.43], {"value": 90}, Verdict.INCONCLUSIVE, False),
        ([88.41], {"value": 90}, Verdict.NOT_REPRODUCED, False),
        ([88.70], {"value": 90, "margin": 2}, Verdict.REPRODUCED, False),
        ([90.00], {"value": 90, "margin": 0}, Verdict.INCONCLUSIVE, False),
        ([90.95], {"value": 90}, Verdict.REPRODUCED, True),
        ([89.40], {"value": 90, "runs": 10, "summary": "best_run"}, Verdict.REPRODUCED, False),
        ([80, 90, 95], {"value": 90}, Verdict.INCONCLUSIVE, False),
        ([80.1], {"band": [80, 87]}, Verdict.INCONCLUSIVE, False),
        ([80.7], {"band": [80, 87]}, Verdict.REPRODUCED, False),
        ([87.1], {"band": [80, 87]}, Verdict.REPRODUCED, True),
        ([79.0], {"band": [80, 87]}, Verdict.NOT_REPRODUCED, False),
        ([92.5, 87.5], {"band": [89, 91]}, Verdict.INCONCLUSIVE, False),
        ([99.0], {"floor": 80}, Verdict.REPRODUCED, False),
        ([0, 40], {"floor": 0}, Verdict.REPRODUCED, False),
    ],
)
def test_verdicts_and_their_mirror_for_errors(values, target, verdict, suspicious):
    mirrored = dict(target, metric="val_frame_error")
    for key in {"value", "floor"} & set(target):
        mirrored[key] = 100 - target[key]
    if "band" in target:
        mirrored["band"] = [100 - edge for edge in reversed(target["band"])]
    for result in (judged(values, **target), judged([100 - v for v in values], **mirrored)):
        assert (result.verdict, result.suspicious) == (verdict, suspicious)


@pytest.mark.parametrize(
    ("keys", "variance"),
    [
        ({"value": 90, "runs": 5, "summary": "median", "deviation": 1}, 1 + 1.571 / 5),
        ({"value": "90", "deviation": 0.1}, 0.02 + 1 / 12),
        ({"value": "90.0", "deviation": 0.1}, 0.02 + 0.01 / 12),
        ({"value": "90", "deviation": 0.1, "rounding": 0}, 0.02),
        ({"value": "90", "deviation": 0.1, "origin": "target"}, 0.02),
        ({"value": 90, "rate_ends_low": False}, 2 * 0.6**2),
    ],
)
def test_what_widens_the_interval(keys, variance):
    upper = judged([90], **keys).interval[1]
    assert upper - 90 == pytest.approx(2.132 * math.sqrt(variance), rel=1e-3)


@pytest.mark.parametrize(
    ("seeds", "keys", "provisional"), [(2, {}, True), (3, {}, False), (1, {"deviation": 1}, False)]
)
def test_few_seeds_with_an_assumed_deviation_are_provisional(seeds, keys, provisional):
    assert judged([90] * seeds, floor=80, **keys).provisional is provisional


@pytest.mark.parametrize(
    ("values", "keys", "verdict", "words"),
    [
        ([3, 4], {"value": 4, "margin": 3}, "inconclusive", "or 3 seeds"),
        ([3], {"floor": 9}, "inconclusive", "or 3 seeds"),
        ([3], {"value": 4, "margin": 1, "deviation": 0.5}, "reproduced", "at or below"),
        ([3, 3, 4], {"floor": 9}, "inconclusive", "about 4 seeds in all"),
        ([3, 3, 4, 3], {"floor": 9}, "reproduced", "at or below"),
        ([3, 3, 3], {"floor": 9}, "inconclusive", "whose values differ"),
        ([13, 13, 14], {"floor": 9}, "not reproduced", "by 2.6 to 10.8"),
    ],
)
def test_no_deviation_is_assumed_of_a_rank(values, keys, verdict, words):
    result = judged(values, metric="val_t2v_median_rank", **keys)
    assert (result.verdict, result.assumptions) == (verdict, ())
    assert words in result.reason


@pytest.mark.parametrize(
    ("value", "verdict", "suspicious"),
    [(79.8, "not reproduced", False), (80.28, "reproduced", False), (81, "reproduced", True)],
)
def test_an_evaluation_has_a_tolerance_and_no_interval(value, verdict, suspicious):
    result = judge_evaluation(value, claim(value=80.38))
    assert (result.verdict, result.suspicious, result.interval) == (verdict, suspicious, None)


@pytest.mark.parametrize(("right", "examples"), [(189, 200), (7, 18), (0, 16)])
def test_wilsons_interval_is_scipys(right, examples):
    expected = stats.binomtest(right, examples).proportion_ci(method="wilson")
    found = wilson_interval(100 * right / examples, examples)
    assert found == pytest.approx([100 * end for end in expected], abs=1e-9)


def test_students_interval_is_scipys():
    expected = stats.ttest_1samp([1, 2, 4], 0).confidence_interval()
    assert student_interval([1, 2, 4]) == pytest.approx(expected)


@given(st.floats(89.5, 90.5))
def test_the_suggested_seeds_are_the_fewest_that_decide(value):
    def judgement(seeds):
        return judge(MeanEstimate(value, 0.25, seeds), claim(floor=90))

    needed = judgement(1).seeds_needed or 1001
    assert judgement(needed - 1).verdict is Verdict.INCONCLUSIVE
    assert needed == 1001 or judgement(needed).verdict is not Verdict.INCONCLUSIVE
