import pytest

from reprotrain import InputError
from reprotrain.report.claims import Claim, read_claims
from tests.sources import replace_in


def claim(**keys):
    return Claim.parse({"statistic": "one run", "source": "a test"} | keys, "claims.yml: r")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "exactly one"),
        ({"value": 2, "floor": 2}, "exactly one"),
        ({"band": [3, 2]}, "low to high"),
        ({"valu": 2}, "'value'"),
        ({"value": "high"}, "value = 'high'"),
        ({"floor": "0.95"}, "floor = 0.95 .* unit is percent: write 95 .* add `unit: percent`"),
        ({"value": 1}, "fraction"),
        ({"band": [0.8, 87]}, "band = .0.8, 87.0. looks like a fraction"),
        ({"value": 0.2, "metric": "val_word_error"}, "fraction"),
        ({"value": 860}, "value = 860 is impossible: val_acc is in percent, from 0 to 100"),
        ({"floor": -1, "unit": "percent"}, "impossible"),
        ({"value": 90, "summary": "best_run"}, "needs runs"),
        ({"value": 90, "runs": 0}, "runs = 0"),
        ({"value": 90, "options": {"epoch_count": 3}}, "options: .*epoch_count"),
        ({"value": 90, "options": {"shards": 2}}, "shards changes no maths"),
    ],
)
def test_bad_claims(keys, message):
    with pytest.raises(InputError, match=f"claims.yml: r: .*{message}"):
        claim(**keys)


@pytest.mark.parametrize(
    ("keys", "level"),
    [
        ({"floor": "0"}, 0),
        ({"floor": "100"}, 100),
        ({"value": "0.4", "unit": "percent"}, 0.4),
        ({"value": "1", "metric": "val_t2v_median_rank"}, 1),
        ({"value": "120", "metric": "val_phoneme_error"}, 120),
    ],
)
def test_unusual_but_possible_claims(keys, level):
    assert claim(**keys).level == level


@pytest.mark.parametrize("name", ["fashion_resnet_8", "shapes_1f+fashion_resnet_8"])
def test_a_claim_must_name_a_recipe(configs, name):
    read_claims()
    replace_in(configs / "claims/quickstart.yml", "fashion_resnet8:", f"{name}:")
    with pytest.raises(
        InputError, match=r"quickstart\.yml.*nearest known one is 'fashion_resnet8'"
    ):
        read_claims()


def test_an_entry_of_the_first_release_is_read_as_todays_unless_it_was_edited(configs):
    today, path = read_claims(), configs / "claims/quickstart.yml"
    replace_in(path, "  runs: 10\n  summary: mean\n", "")
    assert read_claims() == today
    replace_in(path, "86.01", "87.01")
    assert (read_claims()["fashion_resnet8"].value, read_claims()["fashion_resnet8"].runs) == (
        87.01,
        1,
    )
