import pytest

from reprotrain.base.errors import InputError
from reprotrain.base.hub import is_hub_name
from reprotrain.data.augment.steps.registry import with_checked_steps
from reprotrain.data.known import KNOWN
from reprotrain.engine.placement.partition import cut_at
from reprotrain.engine.planning import held_to_recipe, make_plan
from reprotrain.models.registry import family
from reprotrain.recipes.catalogue import Catalogue, Recipe
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.plug_ins.plug_in import with_checked_arguments
from reprotrain.recipes.unused import unhonoured_settings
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
def test_departures_and_whether_they_are_comparable(overrides, expected):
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
    stated = {"enable_half_partials": True, "lars_eeta": 0.5, "groups": 4, "wandb": True}
    plan = make_plan(RECIPE, stated | {"use_bypass": True}, CIFAR)
    assert plan.unused == {
        "enable_half_partials": "it applies only if device is ipu, and this run has auto",
        "groups": "it applies only with group_norm",
        "lars_eeta": "it applies only if optimiser is LARS, and this run has SGD",
        "wandb": "nothing is sent to Weights & Biases",
        "use_bypass": "it applies only if model is squeezenet, and this run has resnet",
    }
    assert not plan.deviations


@pytest.mark.parametrize(
    ("stated", "key", "honoured"),
    [
        ({"mirror": False, "train_steps": ()}, "mirror", True),
        ({"mirror": True, "train_steps": ()}, "mirror", False),
        ({"optimiser": "SGD", "momentum": 0.9}, "momentum", False),
        ({"crop_range": (0.5, 1.0)}, "crop_range", False),
        ({"optimiser": "Adam", "nesterov": True}, "nesterov", False),
        ({"optimiser": "Adam", "nesterov": False}, "nesterov", True),
        ({"lr_schedule": "cosine", "abs_end_learning_rate": 0.01}, "abs_end_learning_rate", False),
        ({"lr_schedule": "cosine", "learning_rate_decay": 0.5}, "learning_rate_decay", True),
        ({"global_batch_size": 70}, "global_batch_size", False),
        ({"block_survival_prob": 0.8}, "block_survival_prob", False),
        ({"model": "convnet", "model_size": 1, "batch_norm": True}, "batch_norm", False),
        ({"model": "cntk_resnet", "model_size": 20, "dropout_rate": 0.5}, "dropout_rate", False),
        ({"model": "bn_inception", "model_size": 1, "dropout_rate": 0.5}, "dropout_rate", False),
        ({"model": "bn_inception", "model_size": 1, "dropout_rate": 0}, "dropout_rate", True),
    ],
)
def test_an_unused_option_is_a_departure_if_the_run_does_otherwise(stated, key, honoured):
    by_recipe = make_plan(Recipe("r", "", RECIPE.settings | stated), {}, CIFAR)
    others = {k: v for k, v in stated.items() if k != key}
    base = Recipe("r", "", RECIPE.settings | others)
    by_override = make_plan(base, {key: stated[key]}, CIFAR)
    for plan in (by_recipe, by_override, held_to_recipe(by_override, base)):
        assert key in plan.unused
        found = {(d.option, d.comparable) for d in plan.deviations}
        assert found == (set() if honoured else {(key, False)})


def test_an_option_that_is_not_honoured_leaves_the_identity_alone():
    assert make_plan(RECIPE, {"block_survival_prob": 0.8}, CIFAR).identity(1) == (
        make_plan(RECIPE, {}, CIFAR).identity(1)
    )


@pytest.mark.parametrize(
    ("overrides", "text"),
    [
        ({"iterations": 100}, "iterations is set to 100, and the recipe does not set it"),
        ({"raw_pixels": True}, "raw_pixels is true where the recipe has false"),
        (
            {"optimiser": "Adam", "unit_gain": False},
            "the run cannot honour unit_gain = false, because it applies only if optimiser is "
            "cntk_momentum or FSAdaGrad, and this run has Adam",
        ),
    ],
)
def test_a_departure_reads_as_a_sentence(overrides, text):
    assert text in map(str, make_plan(RECIPE, overrides, CIFAR).deviations)


def test_replicas_of_speech_do_not_fold_into_accumulation():
    """Each replica reads its own streams of utterances."""
    recipe, data = Recipe("r", "", {"replicas": 4, "model_size": 8}), KNOWN["an4"].summary
    plan = make_plan(recipe, {"replicas": 1, "gradient_accumulation_count": 4}, data)
    assert {d.option: d.comparable for d in plan.deviations} == {
        "replicas": False,
        "gradient_accumulation_count": False,
    }
    with pytest.raises(InputError, match="count 4, for the same batch"):
        make_plan(recipe, {"workers": 3, "gradient_accumulation_count": 3}, data)


def test_a_plan_reloads_with_its_identity(tmp_path):
    plan = make_plan(RECIPE, {"optimiser": "RMSprop", "rmsprop_base_decay_exp": -14}, CIFAR)
    plan.save(tmp_path / "plan.json")
    assert Plan.load(tmp_path / "plan.json").identity(0) == plan.identity(0)


def test_shipped_recipes_resolve_and_claims_name_their_weights():
    catalogue, claims = Catalogue(), read_claims()
    assert {step for name in claims for step in name.split("+")} <= set(catalogue.names)
    for recipe in map(catalogue.recipe, set(catalogue.names) - {"efficientnet_fine_tuning"}):
        if is_hub_name(recipe.settings.get("init_path", "")):
            continue  # It needs the network.
        if "command" in recipe.settings:
            continue  # It is not the engine's.
        program = known_program(**recipe.settings)
        options = program.options
        assert len(cut_at(program.model, options.stated_splits)) == options.shards or (
            options.shards == 1 or not options.stated_splits
        )
        stated = recipe.settings | family(options.model).interpret(recipe.settings)
        typed = with_checked_steps(with_checked_arguments(stated))
        assert not unhonoured_settings(typed, options, {}, {}), recipe.name
        averages = [f"weight_avg_exp_{decay}" for decay in options.weight_avg_exp]
        assert recipe.name not in claims or claims[recipe.name].weights in ("final", *averages)
