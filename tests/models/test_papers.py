"""Other authors' recipes, against their published counts and initial weights."""

import numpy as np
import pytest
import tensorflow as tf

from reprotrain.data.known import KNOWN
from reprotrain.engine.planning import make_plan
from reprotrain.models.papers import airbench, he
from reprotrain.models.piece import Role, run_pieces
from reprotrain.optim.lr_schedules import learning_rates
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.recipes.counts import derive_counts
from tests.training import known_program

# Parameters and updates.
PUBLISHED = {
    "tensorflow_cnn_tutorial": (122_570, 15_630),
    "caffe_cifar10_quick": (145_578, 5000),
    **{f"deepobs_fmnist_2c2d_{n}": (3_274_634, 46_800) for n in ("sgd", "momentum", "adam")},
    **{f"deepobs_cifar10_3c3d_{n}": (895_210, 39_000) for n in ("sgd", "momentum", "adam")},
    "airbench93": (569_016, 528),
    "airbench94": (1_971_640, 476),
    "airbench94_muon": (1_971_640, 200),
    "he_resnet20": (269_722, 64_000),
}


def program_of(name):
    return known_program(**Catalogue().recipe(name).settings)


@pytest.mark.parametrize("name", PUBLISHED)
def test_parameters_and_updates(name):
    program = program_of(name)
    parameters = sum(w.size for w in program.model.weights if w.role is not Role.STATISTIC)
    updates = derive_counts(program.options, program.epoch_size).iterations
    assert (parameters, updates) == PUBLISHED[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_each_resolves_with_no_departure_and_nothing_unused(name):
    recipe = Catalogue().recipe(name)
    plan = make_plan(recipe, {}, KNOWN[recipe.settings["dataset"]].summary)
    assert (plan.deviations, plan.unused, plan.notices) == ((), {}, ())


@pytest.mark.parametrize(
    ("name", "peak", "total"), [("airbench93", 121, 528), ("airbench94", 109, 476)]
)
def test_airbench_rates_and_the_end_of_its_whitening_bias(name, peak, total):
    bias, norms, rest = program_of(name).groups
    rates = learning_rates(rest.options, rest.counts, range(total))
    np.testing.assert_allclose(
        rates, 1.5 * np.interp(range(total), [0, peak, total], [0.2, 1, 0.07])
    )
    assert [bool(bias.is_learning(tf.constant(done))) for done in (143, 144)] == [True, False]
    assert float(norms.rate(tf.constant(1.5), tf.constant(peak))) == 96


def test_whitening_leaves_patches_with_no_correlation():
    images = np.random.default_rng(0).normal(size=(50, 8, 8, 3)).cumsum(1).astype(np.float32)
    (kernel,) = airbench.whitening(lambda _: (images, None), epsilon=1e-9).values()
    rows = tf.nn.conv2d(images, kernel, 1, "VALID").numpy().reshape(-1, 24)
    expected = np.kron([[1, -1], [-1, 1]], np.eye(12))
    np.testing.assert_allclose(rows.T @ rows / len(rows), expected, atol=1e-3)


def test_airbench_starts_from_the_identity_and_pytorchs_bounds():
    weights = {w.name: w for w in airbench.net((32, 32, 3), 10, unit_head=True).weights}
    kernel = weights["group1/conv1/kernel"].initial_value(0).numpy()
    x = np.random.default_rng(0).normal(size=(2, 5, 5, 24)).astype(np.float32)
    np.testing.assert_allclose(tf.nn.conv2d(x, kernel, 1, "SAME")[..., :24], x, atol=1e-6)
    assert np.abs(kernel[..., 24:]).max() == pytest.approx((9 * 24) ** -0.5, 0.01)
    assert weights["head/kernel"].initial_value(0).numpy().std(ddof=1) == pytest.approx(1, 1e-5)


def test_a_shortcut_of_he_takes_every_second_pixel_and_adds_zeros():
    (piece,) = (p for p in he.resnet((32, 32, 3), 10).pieces if p.name == "stage2/block0")
    weights = {w.name: tf.ones(w.shape) * ("variance" in w.name) for w in piece.weights}
    x = np.random.default_rng(0).uniform(size=(2, 4, 4, 16)).astype(np.float32)
    y = run_pieces([piece], weights, {"x": tf.constant(x)}).tensors["x"]
    np.testing.assert_array_equal(y, np.concatenate([x[:, ::2, ::2], np.zeros((2, 2, 2, 16))], -1))
