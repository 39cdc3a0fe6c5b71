"""CNTK's models and training rules, against published counts and formulas worked out here."""

import math

import numpy as np
import pytest
import tensorflow as tf

from reprotrain.base.errors import InputError
from reprotrain.models.piece import Role, run_pieces
from reprotrain.optim.lr_schedules import learning_rate
from reprotrain.optim.update_rules import OPTIMISERS, RuleInputs
from reprotrain.recipes.counts import derive_counts
from tests.training import (
    known_options,
    known_program,
    model_inputs,
    pipeline_for,
    small_plan,
    small_program,
)


@pytest.mark.parametrize(
    ("dataset", "settings", "count"),
    [
        ("cifar-10", {"model": "convnet"}, 1_195_594),
        ("cifar-10", {"model": "cntk_resnet"}, 272_474),
        # As torchvision publishes them.
        ("imagenet", {"model": "vgg"}, 138_357_544),
        ("imagenet", {"model": "vgg", "model_size": 19}, 143_667_240),
        ("imagenet", {"model": "inception_v3"}, 27_161_264),
        # The Caffe original's, less the biases that its convolutions have.
        ("imagenet", {"model": "bn_inception"}, 11_295_240 - 10_016),
    ],
)
def test_parameter_counts(dataset, settings, count):
    weights = known_program(dataset, **settings).model.weights
    assert sum(weight.size for weight in weights if weight.role is not Role.STATISTIC) == count


@pytest.mark.parametrize(
    ("dataset", "model", "shapes"),
    [
        ("imagenet", "alexnet", {"conv1": (28, 96), "conv2": (14, 192), "conv5": (7, 256)}),
        ("cifar-10", "bn_inception", {"3a": (32, 128), "4c": (8, 752), "5a": (8, 512)}),
        ("imagenet", "bn_inception", {"3c": (14, 576), "4e": (7, 1056), "5b": (7, 1024)}),
        ("imagenet", "inception_v3", {"stem2": (35, 192), "6e": (17, 768), "7c": (8, 2048)}),
    ],
)
def test_sides_and_channels(dataset, model, shapes):
    program = known_program(dataset, model=model)
    side, found = program.options.image_size, {}
    with tf.Graph().as_default():
        placeholder = tf.compat.v1.placeholder
        weights = {w.name: placeholder(tf.float32, w.shape) for w in program.model.weights}
        tensors = {"x": placeholder(tf.float32, (2, side, side, 3))}
        for piece in program.model.pieces:
            tensors = run_pieces([piece], weights, tensors).tensors
            found[piece.name] = (tensors["x"].shape[1], tensors["x"].shape[-1])
    assert shapes.items() <= found.items()


def test_the_second_head_adds_three_tenths_of_its_loss():
    task = known_program("imagenet", model="inception_v3").task
    tensors = {
        "x": tf.zeros((1, 1000)),
        "auxiliary": tf.math.log([[1.0] + [3.0] * 999]),
        "label": tf.constant([0]),
    }
    loss = run_pieces([task.loss_piece()], {}, tensors).tensors["loss/sum"]
    assert float(loss) == pytest.approx(math.log(1000) + 0.3 * math.log(2998))


@pytest.mark.parametrize(
    ("settings", "by_epoch"),
    [
        ({"model": "convnet"}, {1: 0.1, 20: 0.1, 21: 0.03, 61: 0.003, 80: 0.001}),
        ({"model": "convnet", "replicas": 2, "workers": 2}, {1: 0.2}),
        ({"model": "convnet", "replicas": 2, "workers": 2, "block_size": 1600}, {1: 0.1}),
        ({"model": "cntk_resnet", "model_size": 110}, {1: 0.1, 2: 1, 81: 1, 82: 0.1, 122: 0.01}),
        ({"model": "bn_inception"}, {2: 1, 3: 0.94, 5: 0.94**2}),
    ],
)
def test_rates_by_epoch(settings, by_epoch):
    options = known_options(**settings)
    counts, updates = derive_counts(options, 1280), 1280 // options.global_batch_size
    for offset in (1, updates):
        rates = {e: learning_rate(options, counts, e * updates - offset) for e in by_epoch}
        assert rates == pytest.approx(by_epoch)


@pytest.mark.parametrize(
    ("settings", "epochs_done", "expected"),
    [
        ({}, 19, 0.5 * 2),
        ({}, 20, 0.899 * 3 + 0.101 * 0.5 * 2),
        ({}, 40, 0.948 * 3 + 0.052 * 0.5 * 2),
        ({"momentum": 0.9, "unit_gain": False}, 0, 0.9 * 3 + 0.5 * 2),
        ({"momentum": 0.9, "nesterov": True}, 0, 0.9 * (0.9 * 3 + 0.1) + 0.1),
    ],
)
def test_momentum(settings, epochs_done, expected):
    point = RuleInputs("w", 0.0, 2.0, {"velocity": 3.0}, 0.5, tf.constant(epochs_done))
    step, _ = OPTIMISERS["cntk_momentum"].step(known_options(model="convnet", **settings), point)
    assert float(step) == pytest.approx(expected, abs=1e-3)


def test_the_first_update_sets_the_moving_statistics(tiny):
    settings = {"model": "cntk_resnet", "model_size": 20, "lr_schedule": "stepped"}
    program, name = small_program(tiny, **settings), "b0/conv/norm/moving_mean"
    pipeline, images = pipeline_for(program), model_inputs(program, tiny, 2)
    outputs = tf.nn.conv2d(images, pipeline.weights()["b0/conv/kernel"], 1, "SAME")
    means = [np.mean(half, (0, 1, 2)) for half in tf.split(outputs, 2)]
    pipeline.run(program.stream(tiny, 1, 0), 0, [0, 0])
    decay = math.exp(-4 / 4096)
    expected = decay * means[0] + (1 - decay) * means[1]
    np.testing.assert_allclose(pipeline.weights()[name], expected, atol=1e-4)


def test_an_epoch_may_be_any_number_of_samples(tiny):
    plan = small_plan(tiny, epochs=3, epoch_size=40)
    assert (plan.counts.iterations, plan.epoch(10)) == (30, 1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"learning_rates": [1]}, "one value more than learning_rate_epochs"),
        ({"abs_learning_rate": 1}, "no part in lr_schedule by_epoch"),
        ({"crop_range": [1, 0.5]}, "a low and a high share"),
        ({"model": "inception_v3"}, "299 pixels or more"),
        ({"model": "vgg", "model_size": 11}, "16 or 19"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(InputError, match=cause):
        known_program(**{"model": "convnet"} | settings)
