"""How a departure is worded."""

import pytest

from reprotrain.recipes.departures import differing


@pytest.mark.parametrize(
    ("recipe", "actual", "clause"),
    [
        ({"a": 1, "b": 2}, {"a": 1, "b": 3}, "k.b is 3 where the recipe has 2"),
        ({"a": {"b": 1, "c": 1}}, {"a": {"b": 1, "c": 2}}, "k.a.c is 2 where the recipe has 1"),
        (
            {"a": 1},
            {"b": 2},
            "k lacks the recipe's a; k.b is set to 2, and the recipe does not set it",
        ),
        ({"a": None}, {}, "k is {} where the recipe has {a: null}"),
        ({"a": 1}, None, "k is not set, and the recipe sets it to {a: 1}"),
    ],
)
def test_of_two_mappings_only_what_differs_is_named(recipe, actual, clause):
    assert list(map(str, differing({"k": recipe}, {"k": actual}))) == [clause]
