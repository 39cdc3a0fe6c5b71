from itertools import combinations, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain import InputError
from reprotrain.engine.placement.devices import Machine
from reprotrain.engine.placement.layout import fold, planned_shards
from reprotrain.engine.placement.partition import balanced_splits, cut_at
from reprotrain.models.layers import IDENTITY, Dense
from reprotrain.models.piece import Model, layer_piece
from tests.training import FOUR_CORES, known_program


def folded(machine=FOUR_CORES, dataset="cifar-10", **settings):
    program = known_program(dataset, **settings)
    return fold(program, planned_shards(program), machine)


@pytest.mark.parametrize(
    ("shards", "splits", "message"),
    [
        (2, ["b2/0/rel"], "unknown piece 'b2/0/rel'.*'b2/0/relu'"),
        (3, ["b3/0", "b2/0"], "out of order"),
        (3, ["b2/0", "b2/0"], "out of order"),
        (2, ["b0"], "first piece"),
        (3, ["b2/0"], "needs 2 pipeline_splits"),
        (10, [], "at most 9"),
    ],
)
def test_bad_splits(shards, splits, message):
    with pytest.raises(InputError, match=message):
        folded(model_size=8, shards=shards, pipeline_splits=splits)


@given(st.lists(st.integers(0, 50), min_size=4, max_size=8), st.integers(1, 4))
def test_balanced_splits_match_a_full_search(costs, parts):
    model = Model(tuple(layer_piece(str(index), IDENTITY) for index in range(len(costs))))

    def slowest(cuts):
        return max(sum(costs[a:b]) for a, b in pairwise([0, *map(int, cuts), len(costs)]))

    splits = balanced_splits(model, costs, parts)
    assert len(splits) == parts - 1
    assert slowest(splits) == min(map(slowest, combinations(range(1, len(costs)), parts - 1)))


def test_pieces_that_share_a_weight_stay_together():
    shared = Dense("shared", 2, 2)
    model = Model(tuple(map(layer_piece, "abcd", [shared, IDENTITY, shared, IDENTITY])))
    assert balanced_splits(model, [1, 1, 1, 1], 2) == ("d",)
    with pytest.raises(InputError, match="shared weight"):
        cut_at(model, ["c"])


def test_folding_keeps_the_global_batch_and_the_batch_that_norms_see():
    recipe = {"replicas": 8, "BN_span": 2, "gradient_accumulation_count": 3, "shards": 4}
    summary = folded(Machine("CPU", 2, 2**40), **recipe).summary()
    assert (summary.micro_batch_size, summary.gradient_accumulation_count) == (64, 12)
    assert [shard.device for shard in summary.shards] == ["CPU:0", "CPU:0", "CPU:1", "CPU:1"]
    assert sum(shard.parameters for shard in summary.shards) == 269_722
    # 40.55 million multiply-adds forward and twice that backward, less the images' own gradient.
    flops = sum(shard.flops for shard in summary.shards) / 64
    assert flops == 2 * (3 * 40_551_040 - 32 * 32 * 27 * 16)


@pytest.mark.slow
def test_a_layout_that_cannot_fit_says_what_to_change_and_the_change_helps():
    recipe = {
        "model_size": 14,
        "shards": 4,
        "gradient_accumulation_count": 8,
        "dataset": "imagenet",
    }
    kept = folded(**recipe)
    small = Machine("CPU", 4, kept.memory_needed() - 1)
    assert "--enable-recomputation" in folded(small, **recipe).memory_problem()
    assert folded(small, **recipe, enable_recomputation=True).memory_problem() is None


def test_recomputation_on_one_shard_chooses_its_own_points():
    kept, recomputed = (folded(enable_recomputation=on).shards[0] for on in (False, True))
    assert recomputed.activation_bytes < 0.7 * kept.activation_bytes
