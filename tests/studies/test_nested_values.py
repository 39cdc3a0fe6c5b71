"""Paths such as `model_arguments.width`, in studies and wherever else an option is overridden."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from reprotrain import InputError
from reprotrain.cli.main import main
from reprotrain.project.params import read_params
from reprotrain.project.paths import HERE
from reprotrain.project.studies.grid import variant_names
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.recipes.settings import check_settings, overlay
from reprotrain.report.studies.study import Study
from tests.projects import write_params
from tests.studies.made_up import made_up

RECIPES = r"""
mlp:
  extends: fashion_resnet8
  model: layered:mlp
  model_arguments: {width: 16, depth: 2, head: {rate: 0.1, bias: true}}
wide: {extends: mlp, model_arguments.width: 128}
step: {epochs: 1}
loose: {model_arguments.width: 128}
script:
  command: echo {lr} {optim.beta} {memory}
  parameters: {lr: 0.1, optim.beta: 0.9, memory: 4}
  env: {MODE: fast, LEVEL: 1}
  metrics: {acc: {pattern: '(\S+)', unit: fraction, better: higher}}
"""
HEAD = {"rate": "0.1", "bias": "true"}


@pytest.fixture(autouse=True)
def _recipes(project):
    Path("configs/recipes/own.yml").write_text(RECIPES)
    Path("layered.py").write_text("def mlp(classes, width: int, depth=1, head=None): ...\n")


def add(line):
    main(["add", *shlex.split(line)])
    return read_params()


def laid(lower, upper):
    return overlay(check_settings(lower, "a test"), check_settings(upper, "a test"))


def test_a_study_varies_one_value_and_keeps_the_others_as_the_recipe_has_them(project, capsys):
    params = add("mlp --vary model_arguments.width=32,64 --model-arguments.head.rate 0.5")
    assert params.study("mlp-width").experiments == ("mlp-width_32", "mlp-width_64")
    assert "mlp-width_64  model_arguments.width=64" in capsys.readouterr().out
    recipes = Path("configs/recipes/own.yml")
    recipes.write_text(RECIPES.replace("depth: 2", "depth: 3"))
    project.add_study(
        "mlp", {"model_arguments.width": [64, 96]}, **{"model_arguments.head.rate": 0.5}
    )
    assert read_params().settings("mlp-width_64")["model_arguments"] == {
        "width": "64",
        "depth": "3",
        "head": HEAD | {"rate": "0.5"},
    }
    titles = [variant.title for variant in project.study("mlp-width").variants]
    assert titles == [f"model_arguments.width={width}" for width in (32, 64, 96)]
    assert project.summary()["model_arguments.width"].tolist() == [32, 64, 96]


def test_a_path_is_kept_or_dropped_with_its_mapping_when_starting_from_another(project):
    add("mlp --vary model_arguments.width=32,64")
    params = add("step --name on --start-from mlp-width_32 --vary model_arguments.depth=4,5")
    assert params.settings("on-depth_4")["model_arguments"] == {
        "width": "32",
        "depth": "4",
        "head": HEAD,
    }
    params = add("step --name new --start-from mlp-width_32 --model other:net --vary epochs=2,3")
    assert "model_arguments" not in params.settings("new-epochs_2")


def test_recipes_and_entries_take_the_same_spelling(project):
    assert Catalogue().recipe("wide").settings["model_arguments"]["depth"] == "2"
    with pytest.raises(InputError, match="loose: it inherits no model_arguments to change"):
        Catalogue().recipe("loose")
    with pytest.raises(InputError, match="a claim states the whole of model_arguments"):
        Catalogue().recipe("mlp").pinned({"model_arguments.width": 1}, "claim")
    entry = {"recipe": "wide", "dataset": "mnist", "overrides": {"Model-Arguments.depth": None}}
    write_params(project.root, datasets={"mnist": {}}, experiments={"e": entry})
    wanted = {"width": "128", "depth": None, "head": HEAD}
    assert read_params().settings("e")["model_arguments"] == wanted


def test_typed_mappings_are_checked_with_their_new_value():
    points = {"lr_points": {"0": 1, "2.5 epochs": 0.1}}
    assert laid(points, {"lr_points.2.5 epochs": 0.5})["lr_points"] == {
        "0 updates": 1,
        "2.5 epochs": 0.5,
    }
    metrics = {"metrics": {"AP@0.5": {"unit": "percent", "better": "higher"}}}
    assert laid(metrics, {"metrics.AP@0.5.better": "lower"})["metrics"]["AP@0.5"].better == "lower"
    with pytest.raises(InputError, match=r"lr_points\.soon = '1': 'soon' is not a time"):
        laid(points, {"lr_points.soon": 1})


def test_a_commands_parameters_and_keys_have_paths_too(project, capsys):
    params = add("script --vary parameters.lr=1,2 --vary env.MODE=a,b --parameters.optim.beta 0")
    settings = params.settings("script-lr_2-MODE_b")
    assert settings["parameters"] == {"lr": "2", "optim.beta": "0", "memory": "4"}
    assert settings["env"] == {"MODE": "b", "LEVEL": "1"}
    capsys.readouterr()
    main(["plan", "--config", "script", "--json", "--parameters.memory=8", "--env.LEVEL", "2"])
    stated = json.loads(capsys.readouterr().out)["stated"]
    assert (stated["parameters"]["memory"], stated["memory"]) == ("8", None)
    assert stated["env"] == {"MODE": "fast", "LEVEL": "2"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mlp --vary model_argument.width=1,2", "nearest known one is 'model_arguments'"),
        ("mlp --vary model_arguments.widht=1,2", "nearest known one is 'width'"),
        ("mlp --vary model_arguments.width=1,wide", "width = 'wide'"),
        ("mlp --vary model_arguments.haed.rate=1,2", "nearest known one is 'head'"),
        ("mlp --vary model_arguments.depth.x=1,2", "depth is '2', which has no keys"),
        ("mlp --vary model_arguments.=1,2", "expected a key after each dot"),
        ("mlp --vary train_steps.pad=1,2", "train_steps is no mapping"),
        ("mlp --vary format_arguments.level=1,2", "goes under datasets"),
        ("mlp --vary model_arguments.width=1,2 --model-arguments.width 3", "given twice"),
        ("fashion_resnet8 --vary model_arguments.width=1,2", "model names no function"),
        ("script --vary parameters.rl=1,2", "unknown parameter or key 'rl'"),
        ("script --vary parameters.lr=1,2 --lr 3", "lr is given twice"),
        ("script --vary metrics.acc.take=last,best", "all variants would be one run"),
    ],
)
def test_a_wrong_path_is_refused_with_the_cause(capsys, line, message):
    before = HERE.params.read_bytes()
    with pytest.raises(SystemExit, match="2"):
        add(line)
    assert message in capsys.readouterr().err
    assert HERE.params.read_bytes() == before


def test_names_keep_the_whole_path_where_its_end_would_not_do():
    variant = {"model_arguments.rate": 1, "loss_arguments.rate": 2, "lr_points.30%": 3}
    (name,) = variant_names("s", [variant])
    assert name == "s-model_arguments_rate_1-loss_arguments_rate_2-lr_points_30_3"


def test_the_winner_is_named_by_its_value_though_the_plan_has_typed_that():
    outcomes = [made_up(f"v{n}", [80, 81 + n], model_arguments={"rate": 10**-n}) for n in (3, 4)]
    study = Study.of("s", outcomes, [{"model_arguments.rate": f"1e-{n}"} for n in (3, 4)])
    winner = made_up("s-winner", [84, 85], model_arguments={"rate": 1e-4})
    assert "the winner model_arguments.rate=1e-4 " in replace(study, winner=winner).test_result
