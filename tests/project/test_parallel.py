"""Seeds and experiments side by side on two cores, under real DVC."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pandas as pd
import pytest
from safetensors.numpy import load_file

from reprotrain.base.errors import InputError, RunError, StopRequestError
from reprotrain.base.machine.cores import core_numbers
from reprotrain.project.parallel.seeds import _as_one_error
from tests.processes import (
    DVC,
    assert_all_end,
    descendants,
    environment,
    eventually,
    run,
    started,
)
from tests.projects import FLOW, flow_log, make_project, seeds_trained, write_params
from tests.sources import write_idx
from tests.training import assert_close, assert_same_run

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(core_numbers()) < 2, reason="needs two cores on Linux"
)
slow = pytest.mark.slow

ON_TWO_CORES = ["taskset", "--cpu-list", ",".join(map(str, core_numbers()[:2]))]
TRAIN = [*ON_TWO_CORES, *DVC, "repro", "train@a"]
OVERRIDES = {
    "model_size": 8,
    "micro_batch_size": 4,
    "gradient_accumulation_count": 2,
    "iterations": 4,
    "warmup_epochs": 0,
    "abs_learning_rate": 0.02,
    "optimiser": "momentum",
    "dropout_rate": 0.2,
    "mixup_alpha": 0.4,
}
LONGER = OVERRIDES | {"iterations": 150, "log_freq": 5, "snapshot_seconds": 0.05}

# Three works on two cores, with no TensorFlow to start. The first of them is killed.
SIDE_BY_SIDE = """
import os, pathlib, signal, time
from reprotrain.project.parallel.seeds import side_by_side
from reprotrain.trainers.allocations import Allocation

def work(seed, listener):
    pathlib.Path(str(seed)).write_text(str(sorted(os.sched_getaffinity(0))))
    while not (os.path.exists("1") and os.path.exists("2")):
        time.sleep(0.01)
    if seed == 1:
        os.kill(os.getpid(), signal.SIGKILL)

print(side_by_side({1: Allocation(1), 2: Allocation(1), 3: Allocation(2)}, 0, work))
"""


def test_each_work_has_its_own_cores_and_outlives_anothers_death(tmp_path):
    output = run([*ON_TWO_CORES, sys.executable, "-c", SIDE_BY_SIDE], tmp_path)
    one, other = core_numbers()[:2]
    cores = [json.loads((tmp_path / seed).read_text()) for seed in "123"]
    assert cores == [[one], [other], [one, other]]
    assert output.endswith(
        "{1: RunError('its process ended by SIGKILL; the same command resumes')}\n"
    )


@pytest.mark.parametrize("kind", [InputError, StopRequestError])
def test_seeds_that_all_end_in_one_way_end_their_stage_so(kind):
    assert type(_as_one_error({1: kind("a"), 2: kind("b")}, seeds=3)) is kind
    assert type(_as_one_error({1: kind("a"), 2: RunError("b")}, seeds=3)) is RunError


WITH_COMMANDS = """
from reprotrain.base.machine.children import Child
from reprotrain.project.parallel.seeds import side_by_side
from reprotrain.trainers.allocations import Allocation

def work(seed, listener):
    with Child(["sleep", "600"]) as child:
        child.wait()

side_by_side({1: Allocation(1), 2: Allocation(1)}, 0, work)
"""


def test_the_forks_and_what_they_started_end_with_a_killed_stage(tmp_path):
    with started([sys.executable, "-c", WITH_COMMANDS], tmp_path) as stage:
        eventually(lambda: [child.name() for child in descendants(stage)].count("sleep") == 2)
        children = descendants(stage)
        stage.kill()
        assert_all_end(children)


def new_project(folder, overrides, seeds=(1, 2, 3)):
    entry = {"dataset": "tiny", "seeds": list(seeds), "overrides": overrides}
    return make_project(folder / "project", write_idx(folder / "source"), {"a": entry})


def published(project, seed, experiment="a"):
    return project / f"outputs/runs/{experiment}/seed-{seed}"


def cores_of(run_folder):
    hardware = json.loads((run_folder / "run.json").read_text())["provenance"]["hardware"]
    return int(re.search(r"(\d+) cores?,", hardware)[1])


def patch_training(project, code):
    script = project / "stages/train.py"
    script.write_text(script.read_text().replace("run_stage(", f"{code}\nrun_stage("))


@slow
def test_parallel_seeds_give_the_serial_weights_and_scores(tmp_path):
    project = new_project(tmp_path, OVERRIDES)
    serial = shutil.copytree(project, tmp_path / "serial")
    # A process whose TensorFlow has started cannot fork, and so trains one seed after another.
    patch_training(serial, "import reprotrain.engine, tensorflow\ntensorflow.constant(0) + 1")
    outputs = [run([*ON_TWO_CORES, *DVC, "repro", "validate@a"], p) for p in (project, serial)]
    assert [cores_of(published(project, seed)) for seed in (1, 2, 3)] == [1, 1, 2]
    assert [cores_of(published(serial, seed)) for seed in (1, 2, 3)] == [2, 2, 2]
    in_training = outputs[0].partition("Running stage 'validate@a'")[0]
    assert sorted(re.findall(r"\[seed (\d)\] Validation \[ckpt-4\]", in_training)) == [*"123"]
    for seed in (1, 2, 3):
        weights = [load_file(published(p, seed) / "weights.safetensors") for p in (project, serial)]
        assert_close(*weights)
    # Without the scores from training, the validate stage computes the same, side by side.
    files = sorted(project.glob("outputs/validation/a/*/validation.csv"))
    early = [pd.read_csv(file) for file in files]
    for file in project.glob("outputs/runs/a/*/early_scores.json"):
        file.unlink()
    output = run([*ON_TWO_CORES, *DVC, "repro", "--single-item", "validate@a"], project)
    assert output.count("Starting on") == len(files) == 3
    for before, after in zip(early, map(pd.read_csv, files), strict=True):
        assert before.val_acc.tolist() == after.val_acc.tolist()


FAIL_SEED_1 = """
import os
from reprotrain.engine.loop import TrainingLoop
real = TrainingLoop.run
TrainingLoop.run = lambda loop, seed: (
    1 / 0 if seed == 1 and os.path.exists("fail") else real(loop, seed)
)
"""


@slow
@pytest.mark.parametrize("cores", [1, 2])
def test_a_failed_seed_loses_no_other(tmp_path, cores):
    project = new_project(tmp_path, OVERRIDES)
    patch_training(project, FAIL_SEED_1)
    (project / "fail").touch()
    train = ["taskset", "--cpu-list", ",".join(map(str, core_numbers()[:cores])), *TRAIN[3:]]
    output = run(train, project, status=255)
    assert "error: seed 1: ZeroDivisionError: division by zero" in output
    assert sorted(seeds_trained(output)) == ["a/seed-2", "a/seed-3"]
    (project / "fail").unlink()
    assert seeds_trained(run(train, project)) == ["a/seed-1"]
    assert len([*project.glob("outputs/runs/a/seed-*/weights.safetensors")]) == 3


@pytest.fixture(scope="module")
def longer(tmp_path_factory):
    """A resolved project, and a copy of it that was trained without a break."""
    folder = tmp_path_factory.mktemp("longer")
    project = new_project(folder, LONGER)
    run([*DVC, "repro", "resolve@a"], project)
    run(TRAIN, whole := shutil.copytree(project, folder / "whole"))
    return project, whole


def wait_for_snapshot(process, project, seed):
    def has_one():
        assert process.poll() is None
        return any(project.glob(f"outputs/scratch/*/seed-{seed}-*/scratch/snapshot-*"))

    eventually(has_one)


def trainer_of(process, seed):
    """The process that holds the lock on this seed's run."""
    cores = [core_numbers()[seed - 1]]
    return next(child for child in descendants(process) if child.cpu_affinity() == cores)


@slow
def test_after_kills_every_seed_ends_with_the_very_same_weights(longer, tmp_path):
    project = shutil.copytree(longer[0], tmp_path / "project")
    with started(TRAIN, project) as dvc:  # Leaving this block kills all its processes.
        wait_for_snapshot(dvc, project, 2)
        trainer_of(dvc, 2).suspend()
        eventually(lambda: any(project.glob("outputs/store/[!.]*/[!.]*")))
    # Two runs are left for the two cores, and yet the third is to have both.
    with started(TRAIN, project) as dvc:
        wait_for_snapshot(dvc, project, 3)
    assert "[seed 3] Restoring training" in run(TRAIN, project)
    for seed in (1, 2, 3):
        assert_same_run(published(project, seed), published(longer[1], seed))
    assert [cores_of(published(project, seed)) for seed in (1, 2, 3)] == [1, 1, 2]


@slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_runs_save_and_end_with_their_stage(longer, tmp_path, number):
    project = shutil.copytree(longer[0], tmp_path / "project")
    with started(TRAIN, project, subprocess.PIPE) as dvc:
        for seed in (1, 2):
            wait_for_snapshot(dvc, project, seed)
        children = descendants(dvc)
        trainer_of(dvc, 1).parent().send_signal(number)
        output = dvc.communicate()[0]
        assert_all_end(children)
    assert output.count("stopped and saved") >= (number == signal.SIGTERM)
    assert "[seed 3]" not in output
    assert run(TRAIN, project).count("Restoring training") == 2
    for seed in (1, 2, 3):
        assert_same_run(published(project, seed), published(longer[1], seed))


@slow
def test_a_terminal_has_a_bar_for_each_run(longer, tmp_path):
    project, output = shutil.copytree(longer[0], tmp_path / "project"), b""
    ours, theirs = pty.openpty()
    variables = environment(project) | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(TRAIN, cwd=project, env=variables, stdout=theirs, stderr=theirs) as dvc:
        os.close(theirs)
        with suppress(OSError):  # That is how a terminal ends.
            while chunk := os.read(ours, 2**16):
                output += chunk
    os.close(ours)
    assert dvc.returncode == 0
    assert re.search(rb"seed [12], epoch .*\r\nseed [12], epoch", output)
    assert b"[seed 3] Validation" in output
    assert b"iteration=" not in output


@slow
def test_the_flow_shares_the_cores_among_experiments(tmp_path):
    project = new_project(tmp_path, OVERRIDES)
    entries = {
        name: {"dataset": "tiny", "seeds": [1], "overrides": OVERRIDES | change}
        for name, change in {
            "a": {},
            "long": {"iterations": 20},
            "b": {"dropout_rate": 0.1},
            "twin": {},
        }.items()
    }
    write_params(project, experiments=entries)
    output = run([*ON_TWO_CORES, *FLOW], project)
    assert [cores_of(published(project, 1, name)) for name in ("a", "b", "long")] == [1, 1, 2]
    log = flow_log(project)
    assert sorted(seeds_trained(log)) == ["a/seed-1", "b/seed-1", "long/seed-1"]
    assert re.findall(r"'train@\w+' - (Running|Finished)", log)[:2] == ["Running"] * 2
    assert "100% of b, seed 1" in output
    assert "up to date" in run([*DVC, "status", "report"], project)
