"""Real workers: processes that talk through TensorFlow's gRPC collectives."""

import json
import re
import shutil
import signal
import subprocess

import pandas as pd
import pytest
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from reprotrain.engine.evaluation import validate
from reprotrain.runs.folder import RunFolder
from tests.processes import (
    assert_all_end,
    descendant,
    descendants,
    run,
    started,
    wait_for_iteration,
)
from tests.projects import ENDLESS, experiments, repro, tiny_project, write_params
from tests.sequence_sources import write_speech
from tests.sources import write_idx
from tests.training import assert_close, assert_same_run, small_run
from tests.workers import command, ending, free_addresses, job

MODES = {
    "all-reduce": {},
    "1-bit": {"quantization_bits": 1, "warm_start_samples": 16},
    "block momentum": {"block_size": 56},
}


def test_two_pipelined_workers_are_one_with_the_replicas_folded(tiny, tiny_source, tmp_path):
    maths = {"replicas": 4, "gradient_accumulation_count": 2, "dropout_rate": 0.2}
    folded = small_run(tiny, tmp_path / "folded", **maths)
    (score,) = validate(folded, tiny, folded.path).rows
    layout = {"workers": 2, "shards": 2, "validation_micro_batch_size": 3}
    output = run(command(tiny_source, **maths, **layout, tensorboard_logdir="board"), tmp_path)

    assert_close(load_file(tmp_path / "run/weights.safetensors"), load_file(folded.weights))
    rows, expected = pd.read_csv(tmp_path / "run/training.csv"), pd.read_csv(folded.training_csv)
    assert rows.loss_batch.tolist() == pytest.approx(expected.loss_batch.tolist(), abs=1e-5)
    (shared,) = json.loads((tmp_path / "run/validation.json").read_text())["rows"]
    assert (shared["samples"], shared["details"]["confusion"]) == (10, score.details["confusion"])
    sent = json.loads((tmp_path / "run/run.json").read_text())["traffic"]["sent_bytes"]
    assert sent == 3 * 4 * (folded.plan().parameters + folded.plan().statistics + 1)
    assert re.search(r"Worker 0 sent .* kB and waited", output)

    (events,) = (tmp_path / "board").iterdir()
    assert events.name.startswith("events.out.tfevents")
    board = EventAccumulator(str(events.parent)).Reload()
    assert [e.value for e in board.Scalars("training/loss_batch")] == pytest.approx(rows.loss_batch)
    assert board.Scalars("validation/val_acc")[0].value == score.metrics["val_acc"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_killed_job_resumes_exactly_and_its_workers_agree(mode, tiny_source, tmp_path):
    records = {"iterations": 212, "log_freq": 2, "epochs_per_ckpt": 5, "snapshot_seconds": 0}
    line = command(tiny_source, replicas=2, workers=2, **records, **MODES[mode])
    (unbroken := tmp_path / "unbroken").mkdir()
    (killed := tmp_path / "killed").mkdir()
    run(line, unbroken)
    for victim, iteration in (("reprotrain.engine.workers", 30), (None, 90)):
        with started(line, killed, subprocess.PIPE) as first:
            wait_for_iteration(first, killed, iteration)
            others = descendants(first)
            (descendant(first, victim) if victim else first).kill()
            said = ending(first)[1]
            # Once worker 0 is gone, its guard may end the others before they have noticed.
            assert not victim or re.search(r"error: worker \d .*(is gone|has ended)", said)
            assert_all_end(others)
    if mode != "all-reduce":
        assert "workers is 2, not 1" in run([*line, "--workers=1"], killed, status=2)
    assert "Restoring training" in run(line, killed)
    assert_same_run(killed / "run", unbroken / "run")


@pytest.mark.slow
def test_each_workers_recurrent_state_survives_a_kill(tmp_path):
    records = {"iterations": 60, "log_freq": 2, "ckpts_per_epoch": 0, "snapshot_seconds": 0}
    windows = {"truncation_length": 5, "micro_batch_size": 10, "abs_learning_rate": None}
    line = command(write_speech(tmp_path / "source"), replicas=2, workers=2, **records, **windows)
    (unbroken := tmp_path / "unbroken").mkdir()
    (killed := tmp_path / "killed").mkdir()
    run(line, unbroken)
    with started(line, killed, subprocess.PIPE) as first:
        wait_for_iteration(first, killed, 14)
        others = descendants(first)
        first.kill()
        assert_all_end(others)
    assert "Restoring training" in run(line, killed)
    assert_same_run(killed / "run", unbroken / "run")


# Has each worker save its own weights after every update.
SPY = """
import sys

if "reprotrain" in " ".join(sys.orig_argv):
    from reprotrain.engine.local.executor import LocalExecutor
    from safetensors.numpy import save_file

    def _run_update(self, stream, done, *more, real=LocalExecutor._run_update):
        result = real(self, stream, done, *more)
        save_file(self.weights(), f"{self._group.rank}-{done + 1}.safetensors")
        return result

    LocalExecutor._run_update = _run_update
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode", [pytest.param(m, marks=pytest.mark.every_commit) if m == "1-bit" else m for m in MODES]
)
def test_weights_are_identical_after_a_synchronisation(mode, tiny_source, tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/sitecustomize.py").write_text(SPY)
    run(command(tiny_source, replicas=2, workers=2, iterations=14, **MODES[mode]), tmp_path)

    def saved(rank, done):
        return (tmp_path / f"{rank}-{done}.safetensors").read_bytes()

    alike = [done for done in range(1, 15) if saved(0, done) == saved(1, done)]
    assert alike == ([7, 14] if mode == "block momentum" else list(range(1, 15)))
    assert saved(0, 7) != saved(0, 14)
    if mode == "1-bit":  # Two warm updates send 32 bits a value, and twelve far fewer.
        folder = RunFolder(tmp_path / "run")
        assert 2 < folder.record().traffic.sent_bytes / (4 * folder.plan().parameters) < 5


@pytest.mark.slow
def test_a_worker_that_never_arrives(tiny_source, tmp_path):
    line = command(tiny_source, replicas=2, worker_timeout=2)
    with job([line], tmp_path, free_addresses(2)) as (first,):
        status, output = ending(first)
    assert status == 1
    assert re.search(r"worker 1 \(.*\) did not arrive within 2 seconds", output)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["abs_learning_rate", "the data"])
def test_workers_that_differ_are_refused(key, tiny_source, tmp_path):
    other = command(tiny_source, replicas=2, abs_learning_rate=0.1)
    if key == "the data":
        other = command(write_idx(tmp_path / "other", seed=1), replicas=2)
    with job([command(tiny_source, replicas=2), other], tmp_path) as workers:
        for status, output in map(ending, workers):
            assert status == 2
            assert f"the workers differ: {key} is" in output
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_frozen_worker_and_then_one_that_is_asked_to_stop(tiny_source, tmp_path):
    line = command(tiny_source, replicas=2, worker_timeout=20, **ENDLESS)
    with job([line, line], tmp_path) as (first, second):
        wait_for_iteration(first, tmp_path, 10)
        second.send_signal(signal.SIGSTOP)
        assert "has not answered for 20 seconds" in ending(first)[1]
        second.send_signal(signal.SIGCONT)
        assert re.search(r"worker 0 .* so worker 1 stops", ending(second)[1])
    shutil.rmtree(tmp_path / "run")
    with job([line, line], tmp_path) as (first, second):
        wait_for_iteration(first, tmp_path, 10)
        second.terminate()
        for status, output in map(ending, (first, second)):
            assert status == 1
            assert "stopped and saved after update" in output


@pytest.mark.slow
def test_workers_as_a_stage(tmp_path):
    project = tiny_project(tmp_path)
    shared = {"seeds": [1, 2], "overrides": {"replicas": 2, "workers": 2, "quantization_bits": 1}}
    write_params(project, experiments={"first": experiments(first=shared)["first"]})
    assert repro(project).count("Workers: 2, combined by 1-bit SGD") == 2
    (row,) = pd.read_csv(project / "reports/summary.csv").itertuples()
    assert (row.seeds, row.workers, row.sent_bytes > 0) == (2, 2, True)
    assert "combined by 1-bit SGD" in (project / "reports/report.html").read_text()
