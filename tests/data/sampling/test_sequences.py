import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reprotrain.data.sampling.order import stream_indices
from reprotrain.data.sampling.sequences import Packing, SequenceStream, groups_within

LENGTHS = st.lists(st.integers(1, 9), min_size=2, max_size=12).map(np.array)


@given(LENGTHS, st.integers(1, 3), st.lists(st.integers(0, 700), min_size=1, max_size=4))
def test_a_stream_is_its_sequences_end_to_end_wherever_it_is_read(lengths, stride, starts):
    order = stream_indices(5, len(lengths), 0, 720 * stride)[stride - 1 :: stride]
    laid_out = [(row, step) for row in order for step in range(lengths[row])]
    stream = SequenceStream(lengths, 5, stride - 1, stride)
    for start in starts:
        found = stream.overlapping(start, start + 20)
        at = {begin + step: (row, step) for row, begin in found for step in range(lengths[row])}
        assert [at[position] for position in range(start, start + 20)] == laid_out[
            start : start + 20
        ]


@given(LENGTHS)
def test_packing_goes_step_by_step_with_the_longest_first(lengths):
    packing = Packing.of(lengths)
    laid_out = [(row, step) for row, length in enumerate(lengths) for step in range(length)]
    expected = [(row, t) for t, size in enumerate(packing.sizes) for row in packing.order[:size]]
    assert [laid_out[source] for source in packing.sources] == expected
    assert sorted(expected) == laid_out


@given(LENGTHS, st.integers(9, 30))
def test_groups_hold_each_sequence_once(lengths, capacity):
    groups = groups_within(lengths, capacity)
    assert sorted(np.concatenate(groups)) == list(range(len(lengths)))
    assert all(0 < lengths[group].sum() <= capacity for group in groups)
