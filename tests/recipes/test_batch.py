import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain import BatchConfig


@pytest.mark.parametrize(
    ("asked", "count", "result"), [(12, 2, 12), (10, 2, 12), (8, 1, 6), (9, 2, 12), (15, 2, 12)]
)
def test_global_batch_rounds_half_to_even(asked, count, result):
    config = BatchConfig(3, 2, global_batch_size=asked)
    assert (config.gradient_accumulation_count, config.global_batch_size) == (count, result)
    assert config.num_micro_batches_per_weight_update == 2 * count


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((), ValueError),
        ((3, 2, 1, 6), ValueError),
        ((3, 2, None, 3), ValueError),
        ((0, 1, 1), AssertionError),
        ((1, -1, 1), AssertionError),
        ((1, 1, 0), AssertionError),
        ((1, 1, None, 0), AssertionError),
        ((0, 1, 1, 1), AssertionError),
    ],
)
def test_refusals(arguments, error):
    with pytest.raises(error):
        BatchConfig(*arguments)


def test_it_is_an_immutable_value():
    config = BatchConfig(3, 2, 2)
    assert {config} == {BatchConfig(3, 2, global_batch_size=12)}
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.num_replicas = 4


def test_an_epoch_drops_its_remainder():
    config = BatchConfig(3, 2, global_batch_size=10)
    assert [config.get_num_micro_batches_per_epoch(n) for n in (11, 18, 20, 24)] == [0, 4, 4, 8]


@given(st.integers(1, 64), st.integers(1, 16), st.integers(1, 64), st.integers(0, 10**6))
def test_padding_fills_the_last_batch(micro_batch, replicas, count, size):
    config = BatchConfig(micro_batch, replicas, count)
    padding = config.get_num_padding_samples(
        config.get_num_discarded_samples(size, replicas), replicas
    )
    assert 0 <= padding < micro_batch * count
    assert (size + padding) % (micro_batch * count) == 0
