"""ResNeXt, SqueezeNet and EfficientNet."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import erfinv, expit

from reprotrain import InputError
from reprotrain.models.piece import Role, run_pieces
from reprotrain.models.registry import family
from tests.sources import prepared, write_classes
from tests.training import assert_close, known_options, known_program, small_program, weights_after

G16 = {"model": "efficientnet", "group_dim": 16, "expand_ratio": 4}
PROXY = G16 | {"groups": 1, "proxy_norm": True}
DEPTHWISE_COUNTS = [5288548, 7794184, 9109994, 12233232, 19341616, 30389784, 43040704, 66347960]


@pytest.mark.parametrize(
    ("dataset", "settings", "expected"),
    [
        ("cifar-10", {"model": "resnext"}, 403_162),
        ("cifar-10", {"model": "resnext", "model_size": 29}, 1_293_786),
        ("imagenet", {"model": "resnext"}, 9_411_880),
        ("imagenet", {"model": "resnext", "fused_preprocessing": True}, 9_415_016),
        ("imagenet", {"model": "resnext", "model_size": 101}, 44_177_704),
        ("cifar-10", {"model": "squeezenet", "use_bypass": True}, 742_708),
        ("imagenet", {"model": "squeezenet"}, 1_244_448),
        ("cifar-10", {"model": "efficientnet", "model_size": "CIFAR"}, 1_077_932),
        ("cifar-10", PROXY | {"model_size": "cifar"}, 1_696_004),
        ("imagenet", G16 | {"model_size": "b7"}, 59_210_264),
        *(
            ("imagenet", {"model": "efficientnet", "model_size": size}, count)
            for size, count in enumerate(DEPTHWISE_COUNTS)
        ),
    ],
)
def test_parameter_counts(dataset, settings, expected):
    weights = known_program(dataset, **settings).model.weights
    assert sum(weight.size for weight in weights if weight.role is not Role.STATISTIC) == expected


def test_efficientnets_piece_names():
    expected = ["block0", "block1a/b", "block1a/c"]
    for stage, later in zip("234567", ["b", "b", "bc", "bc", "bcd", ""], strict=True):
        expected += [f"block{stage}{end}" for end in ("a", "a/b", "a/c", *later)]
    assert known_program("imagenet", model="efficientnet").piece_names == [*expected, "Top"]


def test_a_proxy_normalised_block_follows_its_formulas():
    program = known_program("imagenet", **PROXY)
    piece = program.model.pieces[program.piece_names.index("block2b")]
    random = np.random.default_rng(0)
    weights = {w.name: random.normal(0, 0.4, w.shape).astype(np.float32) for w in piece.weights}
    w = {name.removeprefix("block2b/"): value for name, value in weights.items()}
    x = random.normal(size=(2, 5, 5, 24)).astype(np.float32)

    def swish(v):
        return v * expit(v)

    def layer_norm(v):
        axes = {"axis": (1, 2, 3), "keepdims": True}
        return (v - v.mean(**axes)) / np.sqrt(v.var(**axes) + 1e-3)

    def proxied(v, step):
        names = ("gamma", "beta", "proxy_gamma", "proxy_beta")
        gamma, beta, scale, offset = (w[f"{step}/norm/{name}"] for name in names)
        z = np.sqrt(2) * erfinv((2 * np.arange(200)[:, None] + 1) / 200 - 1)
        u = swish(gamma * ((1 + scale) * z + offset) + beta)
        return swish(gamma * layer_norm(v) + beta) - u.mean(0), 1 / np.sqrt(u.var(0) + 0.03)

    a = np.multiply(*proxied(x @ w["a/conv/kernel"][0, 0], "a"))
    groups = zip(np.split(a, 6, -1), np.split(w["b/conv/kernel"], 6, -1), strict=True)
    b, scale = proxied(np.concatenate([tf.nn.conv2d(*g, 1, "SAME") for g in groups], -1), "b")
    squeezed = swish(b.mean((1, 2)) @ w["SE/reduce/kernel"] + w["SE/reduce/bias"])
    gate = expit(squeezed @ w["SE/expand/kernel"] + w["SE/expand/bias"])[:, None, None]
    expected = x + w["c/norm/gamma"] * layer_norm(b * gate * scale @ w["c/conv/kernel"][0, 0])
    actual = run_pieces([piece], weights, {"x": tf.constant(x)}).tensors["x"]
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_squeezenet_has_twenty_non_negative_logits_and_bypasses_the_odd_fires():
    model = known_program(model="squeezenet", use_bypass=True).model
    weights = {w.name: w.initial_value(0) for w in model.weights}
    logits = run_pieces(model.pieces, weights, {"x": tf.ones((2, 32, 32, 3))}).tensors["x"]
    assert (logits.shape, np.min(logits)) == ((2, 20), 0)
    silenced = {name: 0 * value for name, value in weights.items()}
    passing = [
        piece.name
        for piece in model.pieces[1:-1]
        for x in [tf.ones((1, 3, 3, piece.weights[0].shape[2]))]
        if np.any(run_pieces([piece], silenced, {"x": x}).tensors["x"])
    ]
    assert passing == ["fire3", "fire5", "fire7", "fire9"]


@pytest.mark.parametrize(
    ("settings", "split"),
    [
        ({"model": "squeezenet", "use_bypass": True}, "fire5"),
        pytest.param({"model": "resnext", "model_size": 14}, "b2/0/relu", marks=pytest.mark.slow),
        pytest.param(
            PROXY | {"model_size": "B0", "depth_coefficient": 0.3, "width_coefficient": 0.5},
            "block2a/c",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_pipelining_changes_no_family(tmp_path, settings, split):
    store = prepared(write_classes(tmp_path / "source", {"a": 5, "b": 5}))
    settings |= {"image_size": 33, "gradient_accumulation_count": 2}
    settings |= {"mixup_alpha": 0.2, "cutmix_lambda": 0.7, "normalise_input": True}
    layouts = ({}, {"shards": 2, "pipeline_splits": split, "enable_recomputation": True})
    programs = [small_program(store, **settings, **layout) for layout in layouts]
    plain, pipelined = (weights_after(program, store, updates=1) for program in programs)
    assert_close(pipelined, plain)
    first = programs[0].model.weights[0]
    assert (plain[first.name] != first.initial_value(1).numpy()).any()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"model": "resnext", "batch_norm": True, "group_norm": True},
            "RNX14_bs2x2rx128p_GN32_16.16",
        ),
        ({"model": "efficientnet"}, "EfficientNet-B0_bs2x128px2r_GN4"),
        (
            {"model": "efficientnet", "batch_norm": True, "group_norm": True},
            "EfficientNet-B0_bs2x128px2r_BN",
        ),
        ({"model": "squeezenet", "no_stochastic_rounding": True}, "SN_bs2x2rx128p_16.16_noSR"),
    ],
)
def test_run_names(settings, expected):
    options = known_options("imagenet", batch_size=2, replicas=2, pipeline_depth=128, **settings)
    assert family(options.model).run_name(options) == expected


@pytest.mark.parametrize(
    ("dataset", "settings", "message"),
    [
        ("imagenet", G16 | {"model_size": "B6"}, "56 channels, which 3 convolution groups"),
        ("imagenet", G16 | {"model_size": 8}, "comes in cifar, B0"),
        ("imagenet", {"model": "resnext", "model_size": 18}, "sizes 14, 26, 50"),
        ("mnist", {"model": "squeezenet"}, "28-pixel images"),
    ],
)
def test_refusals(dataset, settings, message):
    with pytest.raises(InputError, match=message):
        known_program(dataset, **settings)
