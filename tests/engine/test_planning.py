import pytest

from reprotrain.data.known import KNOWN
from reprotrain.data.prepare import reference_summary
from reprotrain.engine.planning import make_plan
from reprotrain.recipes.catalogue import Catalogue, Recipe
from reprotrain.recipes.plan import Plan
from reprotrain.report.claims import read_claims

CIFAR = reference_summary(KNOWN["cifar-10"])
RECIPE = Recipe(
    "r", "", {"dataset": "cifar-10", "model_size": 8, "replicas": 2, "precision": "16.32"}
)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"shards": 2, "enable_recomputation": True, "logs_per_epoch": 1, "epochs": 160}, {}),
        ({"epochs": 1}, {"epochs": False}),
        ({"optimiser": "momentum"}, {"optimiser": False}),
        ({"replicas": 1}, {"replicas": False, "global_batch_size": False}),
        (
            {"replicas": 1, "global_batch_size": 64},
            {"replicas": True, "gradient_accumulation_count": True},
        ),
        ({"precision": "32.32"}, {"precision": True}),
        ({"precision": "16.16"}, {"precision": False}),
    ],
)
def test_deviations_and_whether_they_are_comparable(overrides, expected):
    plan = make_plan(RECIPE, overrides, CIFAR)
    assert {deviation.option: deviation.comparable for deviation in plan.deviations} == expected


@pytest.mark.parametrize(
    "data",
    [
        CIFAR.model_copy(update={"match": "none"}),
        CIFAR.model_copy(update={"match": "generated"}),
        reference_summary(KNOWN["cifar-100"]),
    ],
)
def test_other_data_is_never_comparable(data):
    assert not all(deviation.comparable for deviation in make_plan(RECIPE, {}, data).deviations)


def test_nothing_is_ignored_silently():
    plan = make_plan(RECIPE, {"enable_half_partials": True, "momentum": 0.5, "groups": 4}, CIFAR)
    assert plan.unused == {
        "enable_half_partials": "only an IPU uses it",
        "groups": "group_norm is False",
        "momentum": "optimiser is SGD",
    }


def test_shipped_recipes_resolve_and_their_plans_reload(tmp_path):
    catalogue = Catalogue()
    assert set(read_claims()) <= set(catalogue.names)
    for recipe in map(catalogue.recipe, catalogue.names):
        plan = make_plan(recipe, {}, reference_summary(KNOWN[recipe.settings["dataset"]]))
        assert all(deviation.comparable for deviation in plan.deviations)
        plan.save(tmp_path / "plan.json")
        assert Plan.load(tmp_path / "plan.json").run_identity(0, "") == plan.run_identity(0, "")
