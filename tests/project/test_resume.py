"""An interrupted train stage resumes exactly from its scratch folder."""

import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.processes import (
    CLI,
    DVC,
    assert_all_end,
    descendant,
    descendants,
    kill_three_times,
    run,
    started,
    wait_for_iteration,
)
from tests.projects import FLOW, flow_log, make_project
from tests.sources import write_idx
from tests.training import assert_same_run

# By default, tests/release resumes a killed stage, and tests/cli/test_resume.py kills a trainer.
pytestmark = pytest.mark.slow

EPOCH = 300
EXPERIMENT = {
    "dataset": "tiny",
    "overrides": {
        "model_size": 8,
        "micro_batch_size": 2,
        "gradient_accumulation_count": 2,
        "shards": 2,
        "pipeline_splits": "auto",
        "enable_recomputation": True,
        "epochs": 1.6,
        "dropout_rate": 0.2,
        "optimiser": "RMSprop",
        "rmsprop_decay": 0.9,
        "abs_learning_rate": 0.001,
        "logs_per_epoch": 60,
        "snapshot_seconds": 0.05,
    },
}


TRAIN = [*DVC, "repro", "train@a"]
SCRATCH, PUBLISHED = "outputs/scratch/a", "outputs/runs/a/seed-0"


@pytest.fixture(scope="module")
def resolved(tmp_path_factory):
    source = write_idx(tmp_path_factory.mktemp("source"), train=4 * EPOCH)
    folder = make_project(tmp_path_factory.mktemp("project"), source, {"a": EXPERIMENT})
    run([*DVC, "repro", "resolve@a"], folder)
    return folder


@pytest.fixture(scope="module")
def uninterrupted(resolved, tmp_path_factory):
    folder = shutil.copytree(resolved, tmp_path_factory.mktemp("uninterrupted") / "project")
    run(TRAIN, folder)
    return folder / PUBLISHED


@pytest.fixture
def project(resolved, tmp_path):
    """A copy for each test, since one project would take the finished run from its store."""
    return shutil.copytree(resolved, tmp_path / "project")


def assert_resumes_exactly(project, uninterrupted):
    assert "Restoring training" in run(TRAIN, project)
    assert_same_run(project / PUBLISHED, uninterrupted)
    assert not [*(project / SCRATCH).iterdir()]


def test_sigkill(project, uninterrupted):
    kill_three_times(TRAIN, project, project / SCRATCH, EPOCH)
    assert_resumes_exactly(project, uninterrupted)


@contextmanager
def training(command, project):
    with started(command, project, output=subprocess.PIPE) as process:
        wait_for_iteration(process, project / SCRATCH, 10)
        yield process


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_killing_dvc_alone_ends_the_trainer_too(project, uninterrupted, name):
    with training(TRAIN, project) as dvc:
        children = descendants(dvc)
        dvc.send_signal(getattr(signal, name))
        assert_all_end(children)
    assert_resumes_exactly(project, uninterrupted)


def test_sigterm_to_the_flow_leaves_no_process(project, uninterrupted):
    with training(FLOW, project) as flow:
        children = descendants(flow)
        flow.terminate()
        assert "stopped and saved" in flow.communicate()[0]
        assert flow.returncode == 128 + signal.SIGTERM
        assert_all_end(children)
    assert_resumes_exactly(project, uninterrupted)


def test_the_flow_resumes_a_crashed_training_even_when_forced(project, uninterrupted):
    with training([*FLOW, "--force"], project) as flow:
        descendant(flow, "stages/train.py").kill()
        output = flow.communicate()[0]
        assert flow.returncode == 0, output
    assert "Restoring training" in flow_log(project)
    assert_same_run(project / PUBLISHED, uninterrupted)


def test_a_busy_project_is_refused_and_an_edited_plan_is_not_cached(project):
    with training(TRAIN, project) as dvc:
        (trainer := descendant(dvc, "stages/train.py")).suspend()
        assert f"busy with another run, process {dvc.pid}" in run(FLOW, project, status=1)
        assert "busy" in run([*CLI, "clean"], project, status=1)
        assert "busy" in run([*DVC, "repro", "survey"], project, status=255)
        (seeds := project / "outputs/plans/a/seeds.json").unlink()
        seeds.write_text("[7]\n")
        trainer.resume()
        assert "seeds.json changed while the stage ran" in dvc.communicate()[0]
    assert "train@a" not in (project / "dvc.lock").read_text()
    assert not any("runs/a" in f.read_text() for f in project.glob(".dvc/cache/runs/*/*/*"))
