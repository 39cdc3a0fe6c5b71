import pytest

from reprotrain import InputError
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.recipes.settings import check_settings, overlay
from reprotrain.recipes.unused import acting_options
from tests.training import known_options


def test_text_is_read_as_the_user_means_it():
    written = {
        "precision": 16.32,
        "Weight-Decay": "1e-4",
        "bn_span": "2",
        "optimiser": "rmsprop",
        "validation": "No",
        "learning_rate_schedule": "0.5, 0.75",
        "batch_size": "8",
    }
    assert check_settings(written, "here") == {
        "precision": "16.32",
        "weight_decay": 1e-4,
        "BN_span": 2,
        "optimiser": "RMSprop",
        "validation": False,
        "learning_rate_schedule": (0.5, 0.75),
        "micro_batch_size": 8,
    }


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"epocs": 1}, "unknown option 'epocs'.*'epochs'"),
        ({"max_steps": 9}, "unknown option 'max_steps'; .*iterations"),
        ({"base_learning_rate": 0.01}, "abs_learning_rate"),
        ({"micro_batch_size": "0"}, "micro_batch_size = '0'"),
        ({"weight_decay": "nan"}, "weight_decay = 'nan'"),
        ({"precision": "32"}, "precision = '32'.*16.32"),
        ({"batch_size": 1, "micro_batch_size": 1}, "another spelling"),
        ({"name_suffix": "../x"}, "name_suffix"),
        ({"label_pattern": "("}, "not a regular expression"),
        ({"label_pattern": "cat"}, "needs a group"),
        ({"weight_groups.frozen": True}, "weight_groups is no mapping"),
    ],
)
def test_errors_name_the_origin_key_and_value(written, message):
    with pytest.raises(InputError, match=f"^here: .*{message}"):
        check_settings(written, "here")


def test_a_rate_given_as_the_exponent_is_pointed_out(warned):
    check_settings({"base_learning_rate": -8}, "here")
    assert not warned.text
    check_settings({"base_learning_rate_exponent": 0.01}, "here")
    assert "base_learning_rate_exponent = 0.01 is an exponent" in warned.text


@pytest.mark.parametrize("key", ["model_arguments", "format_arguments", "lr_points", "metrics"])
def test_a_path_reaches_into_any_mapping(key):
    assert check_settings({f"{key}.a": 1}, "here") == {f"{key}.a": "1"}


@pytest.mark.parametrize(("optimiser", "acts"), [("cntk_momentum", False), ("momentum", True)])
def test_time_constants_hide_the_momentum_only_from_a_rule_that_reads_them(optimiser, acts):
    options = known_options(model="convnet", optimiser=optimiser)
    assert ("momentum" in acting_options(options, ())) == acts


def test_an_upper_layer_beats_a_rival_below():
    lower = {"gradient_accumulation_count": 4, "iterations": 9, "abs_learning_rate": 1}
    upper = {"global_batch_size": 64, "epochs": 2, "base_learning_rate_exponent": -8}
    assert overlay(lower, upper) == upper


def test_inheritance(tmp_path):
    path = tmp_path / "mine.yml"
    path.write_text(
        "a: {extends: cifar10_resnet20_10_epochs, epochs: 3}\n"
        "b: {extends: a, replicas: 2}\n"
        "_part: {epochs: 4, momentum: 0.5}\n"
        "c: {extends: [b, _part]}\n"
        "loop: {extends: loop}\n"
    )
    settings = Catalogue(path).recipe("b").settings
    assert (settings["epochs"], settings["replicas"], settings["warmup_epochs"]) == (3, 2, 0)
    assert Catalogue(path).recipe("c").settings == settings | {"epochs": 4, "momentum": 0.5}
    assert Catalogue(path).recipe("c+a").settings == settings | {"momentum": 0.5}
    assert Catalogue(path).names == ["a", "b", "c", "loop"]
    with pytest.raises(InputError, match="loop: extends itself"):
        Catalogue(path).recipe("loop")


@pytest.mark.parametrize(
    ("dataset", "settings", "expected"),
    [
        ("cifar-10", {}, (20, 32, 160, -6, 1e-6, True)),
        ("imagenet", {}, (18, 4, 100, -8, 1e-4, False)),
        ("imagenet", {"optimiser": "momentum", "batch_norm": True}, (18, 4, 100, -11, 1e-4, True)),
        ("cifar-10", {"iterations": 5, "weight_decay": 0}, (20, 32, None, -6, 0, True)),
        ("cifar-10", {"optimiser": "LARS", "group_norm": True}, (20, 32, 160, -6, 0, False)),
    ],
)
def test_model_defaults(dataset, settings, expected):
    o = known_options(dataset, **settings)
    rate = o.base_learning_rate_exponent
    assert (
        o.model_size,
        o.micro_batch_size,
        o.epochs,
        rate,
        o.weight_decay,
        o.batch_norm,
    ) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"global_batch_size": 8}, "too small"),
        ({"global_batch_size": 64, "gradient_accumulation_count": 2}, "exactly one"),
        ({"BN_span": 2, "replicas": 3}, "BN_span = 2"),
        ({"optimiser": "RMSprop"}, "needs rmsprop_decay"),
        ({"optimiser": "RMSprop", "rmsprop_base_decay_exp": -5}, "above 0"),
        ({"epochs_per_ckpt": 2, "ckpts_per_epoch": 2}, "contradict"),
        ({"mixup_alpha": 0.2, "micro_batch_size": 1}, "mix within a micro-batch"),
        ({"available_memory_proportion": "0.1 0.1 0.1"}, "has 3 values"),
        ({"no_epochs": True}, "unknown option 'no_epochs'"),
        ({"image_size": 64}, "image_size = 64"),
    ],
)
def test_inconsistent_options(settings, message):
    with pytest.raises(InputError, match=message):
        known_options(**settings)
