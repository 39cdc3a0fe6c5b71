import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain import InputError
from reprotrain.data.known import KNOWN
from reprotrain.models.registry import FAMILIES
from reprotrain.recipes.counts import (
    MAX_DEFAULT_MICRO_BATCH,
    check_length,
    checkpoint_iterations,
    derive_counts,
    log_iterations,
)
from reprotrain.recipes.datasets import DataKind
from tests.training import known_options


def counts(**settings):
    return derive_counts(known_options(**settings), 50_000)


def test_graphcores_ten_epoch_case():
    derived = counts(epochs=10)
    assert (derived.iterations, derived.log_interval, derived.call_length) == (15_625, 97, 97)
    assert derived.warmup_iterations == 7812
    assert checkpoint_iterations(derived) == [*range(1562, 14_059, 1562), 15_625]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"ckpts_per_epoch": 0}, [450]),
        ({"epochs_per_ckpt": 4}, [200, 400, 450]),
        ({"epochs_per_ckpt": 4, "ckpt_epochs_offset": 1}, [50, 250, 450]),
        ({"ckpts_per_epoch": 2, "epochs": 2}, [25, 50, 75, 100]),
    ],
)
def test_checkpoint_cadence(settings, expected):
    assert (
        checkpoint_iterations(counts(**{"micro_batch_size": 1000, "epochs": 9} | settings))
        == expected
    )


def test_a_batch_larger_than_the_data_is_refused():
    with pytest.raises(InputError, match="larger than the 50,000"):
        counts(micro_batch_size=50_001)


@given(st.integers(1, 50_000), st.integers(100, 999), st.integers(1, 10**5))
def test_the_count_is_exact_and_ends_with_a_row_and_a_checkpoint(batch, hundredths, logs):
    derived = counts(micro_batch_size=batch, epochs=hundredths / 100, logs_per_epoch=logs)
    assert derived.iterations == 500 * hundredths // batch
    assert log_iterations(derived)[0] == 1
    assert log_iterations(derived)[-1] == checkpoint_iterations(derived)[-1] == derived.iterations


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 1e9}, "epochs = 1e\\+09 gives too many updates"),
        ({"epochs": 1e-5}, "too few updates"),
        ({"epochs": 0.001, "micro_batch_size": 51}, "too few updates"),
        ({"micro_batch_size": 10**7}, "micro_batch_size = 10000000.* larger than the 50,000"),
        ({"micro_batch_size": 50_001, "iterations": 1}, "larger than the 50,000"),
        ({"global_batch_size": 10**6}, "global_batch_size = 1000000.*give iterations"),
        ({"replicas": 8, "gradient_accumulation_count": 8, "epoch_size": 63}, "of an epoch"),
    ],
)
def test_absurd_lengths_are_refused_without_a_model(settings, message):
    with pytest.raises(InputError, match=message):
        check_length(settings, KNOWN["cifar-10"].summary)


_SIZES = st.integers(1, 40) | st.integers(40_000, 80_000)
_STATED = st.fixed_dictionaries(
    {},
    optional={
        "epochs": st.sampled_from([1e-5, 0.001, 1, 1e5, 1e6, 1e9]),
        "iterations": st.just(3),
        "epoch_size": _SIZES,
        "micro_batch_size": _SIZES,
        "global_batch_size": _SIZES,
        "replicas": st.integers(1, 3),
    },
)


@given(_STATED)
def test_the_early_check_refuses_only_what_planning_would(stated):
    try:
        check_length(stated, KNOWN["cifar-10"].summary)
    except InputError:
        with pytest.raises(InputError):
            derive_counts(known_options(**stated), stated.get("epoch_size", 50_000))


@pytest.mark.parametrize("model", FAMILIES)
def test_no_models_defaults_escape_the_early_checks_bounds(model):
    family = FAMILIES[model]
    of_kind = [name for name, known in KNOWN.items() if known.summary.kind is family.kind]
    for dataset in ["cifar-10", "imagenet"] if family.kind is DataKind.IMAGES else of_kind:
        defaults = family.defaults(family.interpret({"model": model, "dataset": dataset}))
        assert defaults["micro_batch_size"] <= MAX_DEFAULT_MICRO_BATCH
        assert defaults["epochs"] > 0
        assumed_unset = {"iterations", "epoch_size", "replicas", "gradient_accumulation_count"}
        assert not defaults.keys() & {*assumed_unset, "global_batch_size"}


@pytest.mark.parametrize(
    ("settings", "interval"),
    [
        ({"iterations": 7}, 1),
        ({"iterations": 400}, 20),
        ({"iterations": 64_000}, 500),
        ({"iterations": 400, "log_freq": 200}, 200),
    ],
)
def test_a_short_run_still_gets_a_curve(settings, interval):
    assert derive_counts(known_options(**settings), 50_000).log_interval == interval
