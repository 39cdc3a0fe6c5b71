"""The time that a run waits for input, by a clock that only the tests move."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from reprotrain.engine.local import input_wait
from reprotrain.engine.local.input_wait import InputWait
from reprotrain.trainers.builtin.pages.report_sections import report_sections
from tests.report.outcomes import recorded
from tests.training import chosen_executor, small_program


@pytest.fixture
def slowly(monkeypatch):
    """Makes a stream whose every batch takes one second."""
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(input_wait, "time", clock)

    def slow(stream):
        for batch in stream:
            clock.now += 1
            yield batch

    return slow


def test_a_fetch_counts_for_the_lanes_that_have_no_work(slowly):
    wait, untimed = InputWait(lanes=2), slowly(range(9))
    stream, seen = wait.timed(untimed), []

    def fetch(source=stream):
        next(source)
        seen.append(wait.seconds)

    fetch()
    with wait.working("CPU:0"):
        fetch()
        with wait.working("CPU:0"):
            fetch()
    fetch(untimed)
    fetch()
    assert seen == [1, 1.5, 1.5, 1.5, 2.5]


def test_a_gpu_works_until_it_has_drained(slowly, monkeypatch):
    drained, drain = threading.Event(), input_wait._drain
    monkeypatch.setattr(input_wait, "_drain", lambda _: drained.wait() and drain("CPU:0"))
    wait = InputWait()
    stream = wait.timed(slowly(range(9)))
    with wait.working("/device:GPU:0"):
        pass
    next(stream)
    drained.set()
    wait._watchers.shutdown()
    assert wait.seconds == 0
    next(stream)
    assert wait.seconds == 1


@pytest.mark.parametrize("name", ["streams", "compiled", "pipeline"])
def test_every_executor_counts_its_wait(tiny, slowly, name):
    program = small_program(tiny, model="tests.nets:small")
    executor, stream = chosen_executor(program, executor=name), slowly(program.stream(tiny, 1, 0))
    for done in range(3):
        executor.run(stream, done, [0.1])
    assert executor.input_seconds == 3


def test_the_report_has_the_wait_of_runs_that_measured_it():
    outcome = recorded("deepobs_cifar10_3c3d_sgd")
    (run, *_), words = outcome.runs, "of its time waiting"
    runs = [replace(run, record=run.record.changed(input_wait_share=s)) for s in (None, 0.1, 0.3)]
    assert words not in report_sections(replace(outcome, runs=runs[:1]))
    assert f"20% {words}" in report_sections(replace(outcome, runs=runs))
