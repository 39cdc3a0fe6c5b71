import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain import InputError
from reprotrain.report.claims import Claim
from reprotrain.report.verdict import Estimate, Verdict, estimate, judge


def claim(**target):
    return Claim.parse({"statistic": "one run", "source": "a test"} | target, "claims.yml: r")


def judged(values, **target):
    return judge(estimate(values, target.get("deviation")), claim(**target))


def test_bounds_pool_the_seeds_with_four_degrees_of_the_claim():
    measured = estimate([89, 90, 91], claimed_deviation=0.5)
    half_width = 1.943 * math.sqrt((2 * 1**2 + 4 * 0.5**2) / 6) / math.sqrt(3)  # t(6) from a table
    assert (measured.lower, measured.upper) == pytest.approx(
        (90 - half_width, 90 + half_width), abs=1e-3
    )
    assert estimate([90], None).lower == pytest.approx(90 - 2.132 * 0.25, abs=1e-3)


@pytest.mark.parametrize(
    ("values", "target", "verdict", "suspicious"),
    [
        # One seed has bounds of 0.533 each way, and the default margin is 0.75.
        ([89.79], {"value": 90}, Verdict.REPRODUCED, False),
        ([89.77], {"value": 90}, Verdict.INCONCLUSIVE, False),
        ([88.73], {"value": 90}, Verdict.INCONCLUSIVE, False),
        ([88.70], {"value": 90}, Verdict.NOT_REPRODUCED, False),
        ([88.70], {"value": 90, "margin": 2}, Verdict.REPRODUCED, False),
        ([90.00], {"value": 90, "margin": 0}, Verdict.INCONCLUSIVE, False),
        ([95.00], {"value": 90}, Verdict.REPRODUCED, True),
        ([80, 90, 95], {"value": 90}, Verdict.INCONCLUSIVE, False),
        ([80.0], {"band": [80, 87]}, Verdict.REPRODUCED, False),
        ([87.1], {"band": [80, 87]}, Verdict.REPRODUCED, True),
        ([79.9], {"band": [80, 87]}, Verdict.INCONCLUSIVE, False),
        ([79.0], {"band": [80, 87]}, Verdict.NOT_REPRODUCED, False),
        ([99.0], {"floor": 80}, Verdict.REPRODUCED, False),
    ],
)
def test_verdicts_and_their_mirror_for_errors(values, target, verdict, suspicious):
    mirrored = dict(target, lower_is_better=True)
    for key in {"value", "floor"} & set(target):
        mirrored[key] = 100 - target[key]
    if "band" in target:
        mirrored["band"] = [100 - edge for edge in reversed(target["band"])]
    for result in (judged(values, **target), judged([100 - v for v in values], **mirrored)):
        assert (result.verdict, result.suspicious) == (verdict, suspicious)


@given(st.floats(88.8, 89.7))
def test_the_suggested_seeds_are_the_fewest_that_decide(value):
    needed = judged([value], value=90).seeds_needed or 1001

    def verdict(seeds):
        return judge(Estimate(value, 0.25, seeds), claim(value=90)).verdict

    assert verdict(needed - 1) is Verdict.INCONCLUSIVE
    assert needed == 1001 or verdict(needed) is not Verdict.INCONCLUSIVE


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({}, "exactly one"),
        ({"value": 1, "floor": 1}, "exactly one"),
        ({"band": [2, 1]}, "low to high"),
        ({"valu": 1}, "'value'"),
        ({"value": "high"}, "value = 'high'"),
    ],
)
def test_bad_claims(target, message):
    with pytest.raises(InputError, match=f"claims.yml: r: .*{message}"):
        claim(**target)
