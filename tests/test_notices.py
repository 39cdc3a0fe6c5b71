"""Recipes that are easy to state wrongly: each is refused, noticed, or does what was meant."""

import pytest

from reprotrain import InputError
from reprotrain.engine.checkpointer import write_weights
from reprotrain.engine.notices import notices
from reprotrain.models.piece import Role, Weight
from reprotrain.optim.lr_schedules import learning_rates
from reprotrain.recipes.counts import derive_counts
from tests.training import known_options, random_weights, small_plan, small_program, small_run

OWN = {"model": "tests.nets:rotating", "model_size": None}


def test_a_run_that_ends_within_its_ramp_keeps_the_ramp(tiny):
    points = {"0": 0, "5 epochs": 1, "100%": 0}
    plan = small_plan(tiny, lr_schedule="piecewise_linear", lr_points=points, epochs=4)
    rates = learning_rates(plan.options, plan.counts, [0, 60])
    assert rates == pytest.approx([0, 0.05 * 60 / (5 * 24)])
    assert "100% is left out" in plan.notices[0]


def test_step_decay_needs_its_options_and_does_not_drift_from_the_epochs():
    stated = {"lr_schedule": "step_decay", "lr_decay_rate": 0.9, "lr": 1, "warmup_epochs": 0}
    with pytest.raises(InputError, match="needs lr_decay_rate and lr_decay_every"):
        known_options(**stated)
    options = known_options(**stated, lr_decay_every="1 epoch", epochs=100, micro_batch_size=1024)
    counts = derive_counts(options, 10_000)
    assert learning_rates(options, counts, [counts.iterations - 1]) == pytest.approx([0.9**99])


def test_images_that_are_rescaled_in_two_ways_are_noticed(tiny, tmp_path):
    scaled = [{"scale": "1/255"}]
    (notice,) = small_plan(tiny, train_steps=scaled, validation_steps=[]).notices
    assert "but validation images by []" in notice
    program = small_program(tiny, train_steps=scaled)
    file = tmp_path / "weights.safetensors"
    write_weights(file, random_weights(program.model), 1, tiny.manifest.classes, program.options)
    start = {"init_path": str(file), "iterations": 2}
    assert not small_plan(tiny, train_steps=scaled, **start).notices
    assert "give this run the same steps" in small_plan(tiny, **start).notices[0]


@pytest.mark.parametrize(("momentum", "lags"), [(None, True), (0.99, True), (0.0, False)])
def test_statistics_lag_by_their_own_momentum(momentum, lags):
    options = known_options(epochs=1).model_copy(update={"model": "tests.nets:rotating"})
    statistic = Weight("mean", (1,), Role.STATISTIC, None, momentum)
    assert bool(notices({}, options, derive_counts(options, 1000), [statistic])) == lags


def test_a_pattern_need_not_have_the_prefix_of_a_keras_sequential(tiny):
    group = {"name": "head", "weights": "dense", "rate_factor": 2}
    head = small_program(tiny, weight_groups=[group], **OWN).groups[0]
    assert [weight.name for weight in head.weights] == [
        "sequential/dense/kernel",
        "sequential/dense/bias",
    ]


@pytest.mark.parametrize(
    ("key", "is_twice"), [("weight_decay", True), ("lars_weight_decay", False)]
)
def test_a_decay_that_lars_applies_twice_is_noticed(tiny, key, is_twice):
    found = small_plan(tiny, optimiser="LARS", **{key: 0.1}).notices
    assert any("twice" in notice for notice in found) == is_twice


def test_weights_are_not_validated_on_a_scale_that_nobody_chose(tiny, tmp_path):
    program = small_program(tiny, train_steps=[{"scale": "1/255"}])
    file = tmp_path / "weights.safetensors"
    write_weights(file, random_weights(program.model), 1, tiny.manifest.classes, program.options)
    with pytest.raises(InputError, match="train_steps that rescale alike"):
        small_plan(tiny, init_path=str(file), epochs=0)


def test_a_run_tells_the_size_of_the_images_after_their_steps(tiny, tmp_path):
    run = small_run(tiny, tmp_path, **OWN, train_steps=[{"crop": 6}], iterations=1)
    assert "Image Size: 6x6" in run.log.read_text()
