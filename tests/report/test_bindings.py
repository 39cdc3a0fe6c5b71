from dataclasses import replace

import pytest

from reprotrain.base.hub import is_hub_name
from reprotrain.data.known import KNOWN
from reprotrain.engine.planning import make_plan, options_for, recipe_departures
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.recipes.options import Options
from reprotrain.report.baselines import Baseline
from reprotrain.report.bindings import shipped_bindings
from reprotrain.report.claims import read_claims
from reprotrain.trainers.bind_claims import current_binding
from reprotrain.trainers.command.command_plan import SourceSummary
from reprotrain.trainers.command.command_recipe import CommandRecipe
from reprotrain.trainers.command.resolving import source_listing
from reprotrain.trainers.command.trees.source_trees import tree_hash
from tests.report.outcomes import recorded
from tests.sources import replace_in

STALE = "run `python -m reprotrain.trainers.bind_claims`"


def resolved_again(name, data=None, **overrides):
    """A recorded experiment, with the plan that the project's recipe gives now."""
    outcome = recorded(name)
    recipe, data = Catalogue().recipe(outcome.plan.recipe), data or outcome.plan.data
    if start := outcome.plan.options.init_path:
        recipe = replace(recipe, settings=recipe.settings | {"init_path": start})
    options = options_for(recipe.settings | overrides, data)
    found = {
        "options": options,
        "deviations": recipe_departures(recipe, options, data),
        "data": data,
    }
    return replace(outcome, plan=outcome.plan.model_copy(update=found))


def test_each_shipped_claim_is_bound_to_its_recipe_as_it_is():
    catalogue, claims, bindings = Catalogue(), read_claims(), shipped_bindings()
    assert {name for name, binding in bindings.items() if not binding.withdrawn} == set(claims)
    for name, claim in claims.items():
        recipe, binding = catalogue.recipe(name), bindings[name]
        if is_hub_name(recipe.settings.get("init_path", "")):  # Resolving it needs the network.
            bound = Options.parse(binding.options, name)
            assert recipe.settings.items() <= dict(bound).items(), STALE
            assert claim.source in binding.sources, STALE
        else:
            assert current_binding(recipe, claim) == binding, STALE


def test_an_edited_recipe_is_not_comparable(configs):
    assert resolved_again("quickstart").verdict == "reproduced"
    replace_in(configs / "recipes/quickstart.yml", "epochs: 3", "epochs: 4\n  label_smoothing: 0.1")
    outcome = resolved_again("quickstart")
    assert (outcome.plan.deviations, outcome.verdict) == ((), "not comparable")
    assert outcome.differences == [
        "epochs is 4.0 where the claim's recipe has 3.0",
        "label_smoothing is 0.1 where the claim's recipe has 0.0",
    ]
    assert resolved_again("quickstart", epochs=3, label_smoothing=0).verdict == "reproduced"
    assert Baseline.of(outcome).applied_to(outcome).verdict == "reproduced"


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("recipes/commands.yml", "depth: 4", "depth: 2", "depth is 2 where the claim's recipe"),
        ("scripts/scikit_learn/diabetes.py", "SEED = 13", "SEED = 14", "the source is"),
        ("recipes/commands.yml", "  parameters: {lr", "  cores: 2\n  parameters: {lr", None),
    ],
)
def test_a_shipped_command_is_bound_to_its_script_and_parameters(configs, file, old, new, named):
    replace_in(configs / file, old, new)
    outcome = recorded(name := "sklearn_diabetes_boosting")
    stated = CommandRecipe.checked(Catalogue().recipe(name).settings, name)
    source = SourceSummary(content_hash=tree_hash(source_listing(stated)))
    plan = outcome.plan.model_copy(update={"stated": stated, "source": source})
    differences = replace(outcome, plan=plan).differences
    assert [named in each for each in differences] == ([True] if named else [])


def test_an_edit_that_changes_no_maths_stays_comparable(configs):
    replace_in(configs / "recipes/quickstart.yml", "logs_per_epoch: 4", "logs_per_epoch: 8")
    replace_in(configs / "recipes/quickstart.yml", "gradient_accumulation_count: 4", "replicas: 4")
    assert resolved_again("quickstart").verdict == "reproduced"


def test_an_option_that_the_run_cannot_honour_departs_from_a_shipped_claim(configs):
    replace_in(
        configs / "recipes/quickstart.yml", "epochs: 3", "epochs: 3\n  block_survival_prob: 0.8"
    )
    outcome = recorded("quickstart")
    plan = make_plan(Catalogue().recipe("fashion_resnet8"), {}, outcome.plan.data)
    outcome = replace(outcome, plan=plan)
    assert outcome.verdict == "not comparable"
    assert "cannot honour block_survival_prob = 0.8" in outcome.judgement.reason


def test_a_recipe_cannot_drop_its_data(configs):
    replace_in(configs / "recipes/quickstart.yml", "  dataset: fashion-mnist-sample\n", "")
    other = KNOWN["fashion-mnist-sample"].summary.model_copy(update={"match": "none"})
    assert "data is other content" in str(resolved_again("quickstart", other))
    assert "dataset is mnist" in str(resolved_again("quickstart", KNOWN["mnist"].summary))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("weight_decay: 0.05", "weight_decay: 0.1", "weight_decay is 0.1 where the claim's"),
        # The last step overrides this one, so its own plan cannot show it.
        ("epochs: 12", "epochs: 24", "epochs of step shapes_1f is 24.0"),
        ("load_temporal_fix:", "init_path: ckpt-0\n  load_temporal_fix:", "is ckpt-0 where"),
    ],
)
def test_every_step_of_a_curriculum_is_bound(configs, old, new, named):
    assert resolved_again("shapes_4f").verdict == "reproduced"
    (path,) = (p for p in configs.glob("recipes/*") if "shapes_1f:" in p.read_text())
    before, shapes = path.read_text().split("shapes_1f:")
    path.write_text(f"{before}shapes_1f:{shapes.replace(old, new)}")
    outcome = resolved_again("shapes_4f")
    assert outcome.verdict == "not comparable"
    assert named in outcome.judgement.reason


def test_a_claim_from_another_source_is_the_users_and_may_pin_options(configs):
    replace_in(configs / "recipes/quickstart.yml", "epochs: 3", "epochs: 4")
    replace_in(
        path := configs / "claims/quickstart.yml", "source: reports", "source: my paper, not"
    )
    assert resolved_again("quickstart").verdict == "reproduced"
    replace_in(path, "  runs:", "  options: {epochs: 4, optimiser: momentum}\n  runs:")
    assert resolved_again("quickstart").verdict == "reproduced"
    replace_in(path, "{epochs: 4,", "{epochs: 5, lars_eeta: 0.1,")
    assert resolved_again("quickstart").differences == [
        "epochs is 4.0 where the claim has 5.0",
        "lars_eeta is unused where the claim has 0.1",
    ]


def test_a_withdrawn_claim_says_why(configs):
    (configs / "claims/earlier.yml").write_text(
        "cntk_alexnet: {value: 59.894, statistic: one model, "
        "source: 'microsoft/CNTK, PretrainedModels/Image.md'}"
    )
    outcome = recorded("quickstart", claim=read_claims()["cntk_alexnet"])
    outcome = replace(outcome, plan=outcome.plan.model_copy(update={"recipe": "cntk_alexnet"}))
    assert outcome.verdict == "not comparable"
    assert "withdrawn, since its figure is that of a network with unpadded pools" in str(outcome)
