"""Streams, fusing and the compiled executor, against the plain path: a pipeline of one shard."""

import threading
from functools import partial

import numpy as np
import pytest

from reprotrain.engine.local.streams import Streams
from tests.training import assert_close, chosen_executor, pipeline_for, small_program

EVERYTHING_ON = {
    "gradient_accumulation_count": 20,
    "batch_norm": True,
    "dropout_rate": 0.3,
    "mixup_alpha": 0.8,
    "cutmix_lambda": 0.6,
    "weight_decay": 0.01,
}
HALF = {"precision": "16.32", "strict_precision": True, "gradient_accumulation_count": 2}


def trained(executor, program, store, updates=2):
    results = executor.run(program.stream(store, seed=1, done=0), 0, [0.05] * updates)
    return executor.weights(), results


@pytest.fixture(scope="module")
def program(tiny):
    return small_program(tiny, **EVERYTHING_ON)


@pytest.fixture(scope="module")
def plain(program, tiny):
    return trained(pipeline_for(program), program, tiny)


@pytest.mark.parametrize(
    "layout",
    [
        {"executor": "streams", "streams": 3, "fused_micro_batches": 1},
        {"executor": "streams", "streams": 2, "fused_micro_batches": 4},
        # Two windows of five device batches.
        {"executor": "compiled", "fused_micro_batches": 2},
    ],
    ids=str,
)
def test_it_gives_the_plain_weights_and_metrics(program, tiny, plain, layout):
    weights, results = trained(chosen_executor(program, **layout), program, tiny)
    assert_close(weights, plain[0])
    for result, expected in zip(results, plain[1], strict=True):
        assert result.applied
        assert result.totals == pytest.approx(expected.totals, rel=1e-5)


def test_that_comparison_would_notice_micro_batches_that_were_merely_joined(tiny, plain):
    larger = {"micro_batch_size": 8, "gradient_accumulation_count": 10}
    joined = small_program(tiny, **EVERYTHING_ON | larger)
    with pytest.raises(AssertionError):
        assert_close(trained(pipeline_for(joined), joined, tiny)[0], plain[0], 1e-3)


def test_streams_run_at_once_and_their_order_changes_no_bit(program, tiny):
    start = partial(chosen_executor, program, fused_micro_batches=5)
    expected, _ = trained(start(streams=1), program, tiny)
    streams, turns, second_ended = start(streams=2), iter(range(100)), threading.Event()
    assert isinstance(streams, Streams)
    compute = streams._compute

    def second_before_first(arguments):
        if next(turns) == 0:
            assert second_ended.wait(timeout=60)
        results = compute(arguments)
        second_ended.set()
        return results

    streams._compute = second_before_first
    assert_close(trained(streams, program, tiny)[0], expected, tolerance=0)


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["streams", "compiled"])
def test_an_overflow_skips_the_update_and_halves_the_scale(tiny, executor):
    program = small_program(tiny, **HALF, loss_scaling=2.0**20, dynamic_loss_scaling=True)
    running = chosen_executor(program, executor=executor, fused_micro_batches=2)
    start, stream = running.state(), program.stream(tiny, seed=1, done=0)
    (first,) = running.run(stream, 0, [0.05])
    assert not first.applied
    assert_close(running.state(), start | {"loss_scale": [2.0**19, 0]}, tolerance=0)
    later = running.run(stream, 1, [0.05] * 8)
    assert later[-1].applied
    assert running.loss_scale.value == 2.0 ** (19 - sum(not each.applied for each in later))
    assert all(np.isfinite(value).all() for value in running.state().values())


@pytest.mark.parametrize("executor", ["streams", pytest.param("compiled", marks=pytest.mark.slow)])
def test_bfloat16_keeps_float32_state_and_moves_the_weights_as_float32_does(tiny, executor):
    moves = {}
    for on in (False, True):
        program = small_program(tiny, micro_batch_size=16, precision="32.32", bfloat16=on)
        running = chosen_executor(program, executor=executor, strict_precision=True)
        start, (end, _) = running.weights(), trained(running, program, tiny, updates=1)
        moves[on] = np.concatenate([(end[name] - start[name]).ravel() for name in start])
    error = np.linalg.norm(moves[True] - moves[False]) / np.linalg.norm(moves[False])
    assert 1e-4 < error < 0.2
    assert running.loss_scale.value == 1
    assert {v.dtype.name for v in running._variables.persistent.values()} == {"float32"}
