import pytest

from reprotrain.base.hub import is_hub_name
from reprotrain.data.known import KNOWN
from reprotrain.engine.placement.partition import cut_at
from reprotrain.engine.planning import make_plan
from reprotrain.recipes.catalogue import Catalogue, Recipe
from reprotrain.recipes.plan import Plan
from reprotrain.report.claims import read_claims
from tests.training import known_program

CIFAR = KNOWN["cifar-10"].summary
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
        KNOWN["cifar-100"].summary,
    ],
)
def test_other_data_is_never_comparable(data):
    assert not all(deviation.comparable for deviation in make_plan(RECIPE, {}, data).deviations)


def test_the_checkpoint_cadence_matters_only_to_a_recipe_that_averages():
    averaging = Recipe("r", "", RECIPE.settings | {"weight_avg_exp": (0.97,)})
    plain, averaged = (make_plan(r, {"epochs_per_ckpt": 10}, CIFAR) for r in (RECIPE, averaging))
    assert not plain.deviations
    assert [(d.option, d.comparable) for d in averaged.deviations] == [("epochs_per_ckpt", False)]


def test_nothing_is_ignored_silently():
    stated = {"enable_half_partials": True, "momentum": 0.5, "groups": 4, "wandb": True}
    plan = make_plan(RECIPE, stated | {"fused_preprocessing": True, "use_bypass": True}, CIFAR)
    assert plan.unused == {
        "enable_half_partials": "only an IPU uses it",
        "groups": "group_norm is False",
        "momentum": "optimiser is SGD",
        "wandb": "nothing is sent to Weights & Biases",
        "fused_preprocessing": "dataset is cifar-10",
        "use_bypass": "model is resnet",
    }


def test_a_plan_reloads_with_its_identity(tmp_path):
    plan = make_plan(RECIPE, {"optimiser": "RMSprop", "rmsprop_base_decay_exp": -14}, CIFAR)
    plan.save(tmp_path / "plan.json")
    assert Plan.load(tmp_path / "plan.json").run_identity(0, "") == plan.run_identity(0, "")


def test_shipped_recipes_resolve_and_claims_name_their_weights():
    catalogue, claims = Catalogue(), read_claims()
    assert {step for name in claims for step in name.split("+")} <= set(catalogue.names)
    for recipe in map(catalogue.recipe, set(catalogue.names) - {"efficientnet_fine_tuning"}):
        if is_hub_name(recipe.settings.get("init_path", "")):
            continue  # It needs the network.
        program = known_program(**recipe.settings)
        options = program.options
        assert len(cut_at(program.model, options.stated_splits)) == options.shards or (
            options.shards == 1 or not options.stated_splits
        )
        averages = [f"weight_avg_exp_{decay}" for decay in options.weight_avg_exp]
        assert recipe.name not in claims or claims[recipe.name].weights in ("final", *averages)
