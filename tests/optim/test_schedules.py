"""The schedules that papers use, against formulas worked out here, and the times in them."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain.base.errors import InputError
from reprotrain.data.known import KNOWN
from reprotrain.optim.lr_schedules import learning_rate
from reprotrain.recipes.counts import derive_counts, epoch_samples, in_updates
from reprotrain.recipes.settings import check_settings
from tests.training import known_options

RUN = {"micro_batch_size": 100, "epochs": 10, "warmup_epochs": 0, "lr": 2}
POLYNOMIAL = {"lr_schedule": "polynomial_decay_lr"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"lr_schedule": "constant"}, {0: 2, 999: 2}),
        (
            {"lr_schedule": "piecewise_constant", "lr_points": {"75%": 0.01, "4 epochs": 0.1}},
            {0: 2, 399: 2, 400: 0.2, 749: 0.2, 750: 0.02},
        ),
        (
            {"lr_schedule": "piecewise_linear", "lr_points": {0: 0.2, "200 steps": 1, "100%": 0}},
            {0: 0.4, 100: 1.2, 200: 2, 600: 1, 999: 2 / 800},
        ),
        ({"lr_schedule": "inverse_time", "inverse_time_decay": 0.01}, {0: 2, 100: 1, 300: 0.5}),
        (
            {"lr_schedule": "inverse_time", "inverse_time_decay": 1, "inverse_time_power": 0.5}
            | {"lr_decay_every": "1 epoch", "lr_changes": "every_epoch"},
            {99: 2, 300: 1, 399: 1},
        ),
        (
            {"lr_schedule": "step_decay", "lr_decay_rate": 0.5, "lr_decay_every": "3 epochs"},
            {299: 2, 300: 1, 600: 0.5},
        ),
        ({"lr_schedule": "cosine", "lr_changes": "every_epoch"}, {99: 2, 500: 1, 599: 1}),
        (
            {"lr_schedule": "one_cycle"},
            {0: 0.08, 100: 2 - 0.96 * (1 + math.cos(math.pi * 100 / 299)), 299: 2, 999: 8e-6},
        ),
        (
            {"lr_schedule": "one_cycle", "one_cycle_shape": "linear", "one_cycle_ends": [0, 0]},
            {0: 0, 100: 200 / 299, 649: 1},
        ),
    ],
)
def test_rates(settings, expected):
    """1,000 updates in 10 epochs, with a peak of 2."""
    options = known_options(**RUN, **settings)
    counts = derive_counts(options, 10_000)
    assert {t: learning_rate(options, counts, t) for t in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {0: 0, 50: 1, 100: 2, 500: 2, 501: 0.2, 750: 0.2, 751: 0.02}),
        (
            {"lr_schedule": "cosine"},
            {50: (1 + math.cos(math.pi / 20)) / 2, 500: 1, 750: 1 - 0.5**0.5},
        ),
        (
            {"lr_schedule": "exponential", "lr_decay_rate": 0.5, "lr_drops": 4},
            {50: 1, 249: 2, 250: 1, 999: 0.25},
        ),
        (POLYNOMIAL, {50: 1, 100: 2, 550: (2 - 2e-5) / 4 + 2e-5}),
        (POLYNOMIAL | {"abs_end_learning_rate": 1, "poly_lr_decay_power": 1}, {550: 1.5}),
    ],
)
def test_graphcores_rates(settings, expected):
    """1,000 updates, of which 100 warm up, with a peak of 2^-6 x 128."""
    options = known_options(micro_batch_size=128, epochs=10, warmup_epochs=1, **settings)
    counts = derive_counts(options, 12_800)
    assert {t: learning_rate(options, counts, t) for t in expected} == pytest.approx(expected)


def test_the_older_polynomial_schedule_is_linear_with_no_warm_up():
    options = known_options(**POLYNOMIAL, poly_lr_initial_lr=0.1, iterations=100)
    rates = [learning_rate(options, derive_counts(options, 50_000), t) for t in (0, 50)]
    assert rates == pytest.approx([0.1, 0.05005])


@given(st.integers(100, 10**5), st.integers(1, 10), st.sampled_from(["kept", "dropped"]))
def test_a_time_in_epochs_counts_the_batches_that_a_data_loader_would(samples, epochs, last):
    options = known_options(**RUN, last_batch=last)
    data = KNOWN["cifar-10"].summary.model_copy(update={"train_samples": samples})
    counts = derive_counts(options, epoch_samples(options, data))
    batches = [n for n in range(0, samples, 100) if last == "kept" or n + 100 <= samples]
    assert in_updates(f"{epochs} epochs", options, counts) == epochs * len(batches)
    assert counts.iterations == 10 * len(batches)


@given(st.text("0123456789.% -eupdatsoch", max_size=12))
def test_any_text_is_a_time_that_reads_back_or_is_refused(text):
    try:
        time = check_settings({"lr_decay_every": text}, "test")["lr_decay_every"]
    except InputError:
        return
    assert check_settings({"lr_decay_every": time}, "test")["lr_decay_every"] == time


@pytest.mark.parametrize(
    "points", [{30: 0.1}, {"1.5 updates": 1}, {"1 epoch": 1, "1.0 Epochs": 2}, [1]]
)
def test_a_time_with_no_unit_or_given_twice_is_refused(points):
    with pytest.raises(InputError, match="lr_points"):
        check_settings({"lr_points": points}, "test")
