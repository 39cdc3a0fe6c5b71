"""An interrupted train stage resumes exactly from its scratch folder."""

import signal

import psutil
import pytest

from tests.processes import DVC, kill_three_times, make_project, run, started, wait_for_iteration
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
    names = ("unbroken", "killed", "orphaned")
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


@pytest.mark.slow
def test_killing_dvc_alone_ends_the_trainer_too(project):
    with started(repro("orphaned"), project) as process:
        wait_for_iteration(process, project / "outputs/scratch/orphaned", 10)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL)
        process.wait()
        _, alive = psutil.wait_procs(children, timeout=30)
        assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert_resumes_exactly(project, "orphaned")
