"""An interrupted train stage resumes exactly from its scratch folder."""

import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.processes import (
    DVC,
    assert_all_end,
    descendant,
    descendants,
    kill_three_times,
    run,
    started,
    wait_for_iteration,
)
from tests.projects import FLOW, make_project
from tests.sources import write_idx
from tests.training import assert_same_run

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


def repro(experiment):
    return [*DVC, "repro", f"train@{experiment}"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    source = write_idx(tmp_path_factory.mktemp("source"), train=4 * EPOCH)
    names = ("unbroken", "killed", "SIGTERM", "SIGKILL", "flow", "crashed", "edited")
    folder = make_project(
        tmp_path_factory.mktemp("project"), source, dict.fromkeys(names, EXPERIMENT)
    )
    run(repro("unbroken"), folder)
    return folder


def assert_resumes_exactly(project, name):
    assert "Restoring training" in run(repro(name), project)
    assert_same_run(*(project / f"outputs/runs/{n}/seed-0" for n in (name, "unbroken")))


def test_sigkill(project):
    kill_three_times(repro("killed"), project, project / "outputs/scratch/killed", EPOCH)
    assert_resumes_exactly(project, "killed")


@contextmanager
def training(command, project, name):
    with started(command, project, output=subprocess.PIPE) as process:
        wait_for_iteration(process, project / "outputs/scratch" / name, 10)
        yield process


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_killing_dvc_alone_ends_the_trainer_too(project, name):
    with training(repro(name), project, name) as dvc:
        children = descendants(dvc)
        dvc.send_signal(getattr(signal, name))
        assert_all_end(children)
    assert_resumes_exactly(project, name)


@pytest.mark.slow
def test_sigterm_to_the_flow_leaves_no_process(project):
    with training([*FLOW, "flow"], project, "flow") as flow:
        children = descendants(flow)
        flow.terminate()
        assert "stopped and saved" in flow.communicate()[0]
        assert flow.returncode == 128 + signal.SIGTERM
        assert_all_end(children)
    assert_resumes_exactly(project, "flow")


@pytest.mark.slow
def test_the_flow_resumes_a_crashed_training_even_when_forced(project):
    with training([*FLOW, "crashed", "--force"], project, "crashed") as flow:
        descendant(flow, "stages/train.py").kill()
        assert "Restoring training" in flow.communicate()[0]
        assert flow.returncode == 0
    assert_same_run(*(project / f"outputs/runs/{n}/seed-0" for n in ("crashed", "unbroken")))


@pytest.mark.slow
def test_a_busy_project_is_refused_and_an_edited_plan_is_not_cached(project):
    with training(repro("edited"), project, "edited") as dvc:
        (trainer := descendant(dvc, "stages/train.py")).suspend()
        assert f"busy with another run, process {dvc.pid}" in run(FLOW, project, status=1)
        assert "busy" in run(repro("unbroken"), project, status=255)
        (seeds := project / "outputs/plans/edited/seeds.json").unlink()
        seeds.write_text("[7]\n")
        trainer.resume()
        assert "seeds.json changed while the stage ran" in dvc.communicate()[0]
    assert "train@edited" not in (project / "dvc.lock").read_text()
    assert not any("runs/edited" in f.read_text() for f in project.glob(".dvc/cache/runs/*/*/*"))
