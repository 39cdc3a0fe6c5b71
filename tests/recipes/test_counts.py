import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain import InputError
from reprotrain.recipes.counts import checkpoint_iterations, derive_counts, log_iterations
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
