"""One study of six runs on this machine, over two Dask workers and under Slurm."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
import yaml

from reprotrain.base.machine.cores import core_numbers
from tests.cluster.servers import LOOPBACK, dask_cluster, listening_hosts, one_node_slurm, slurm
from tests.processes import CLI, DVC, assert_all_end, descendants, eventually, run, started
from tests.project.in_process import own_model_project
from tests.projects import (
    FLOW,
    append,
    copy_library,
    flow_log,
    repro,
    seeds_trained,
    stages_run,
    write_params,
)
from tests.training import assert_same_run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="runs are kept to one core only on Linux"),
]

UPDATES = 1000
STUDY = (
    f"add tiny --name s --data-dir source --vary momentum=0.9,0.5 --iterations {UPDATES} "
    "--abs-learning-rate 0.01 --log-freq 50 --epochs-per-ckpt 1000 --snapshot-seconds 0.1"
)


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    """A project whose study has its data and plans, and a model in a file of its own."""
    project = own_model_project(tmp_path_factory.mktemp("planned"))
    write_params(project, experiments={})
    run([*CLI, *STUDY.split()], project)
    repro(project, "resolve")
    return project


@pytest.fixture(scope="module")
def on_one_machine(planned, tmp_path_factory):
    project = shutil.copytree(planned, tmp_path_factory.mktemp("local") / "project")
    # A run's cores decide how it rounds.
    run(["taskset", "--cpu-list", core_numbers()[0], *DVC, "repro", "train"], project)
    return project


@pytest.fixture
def project(planned, tmp_path):
    return shutil.copytree(planned, tmp_path / "my project")


def use_cluster(project, **settings):
    (project / "cluster.yaml").write_text(yaml.safe_dump(settings))


def assert_same_study(project, expected):
    runs = sorted(path.relative_to(expected) for path in expected.glob("outputs/runs/*/seed-*"))
    assert len(runs) == len(list(project.glob("outputs/store/*/*/run.json"))) == 6
    for path in runs:
        assert_same_run(project / path, expected / path)
    assert seeds_trained(flow_log(project)) == []
    assert stages_run(repro(project)) == set()


def resumptions(project):
    logs = "".join(log.read_text() for log in project.glob("outputs/runs/*/*/log.txt"))
    return list(map(int, re.findall(r"Restoring training .*snapshot-(\d+)", logs)))


def is_midway(log):
    """Whether the latest attempt in a worker's log has had time to send a snapshot."""
    attempt = log.read_text().rpartition("Training s-")[2]
    return "iteration=300," in attempt and "iteration=700," not in attempt


def test_six_runs_over_two_dask_workers_of_which_one_is_killed(project, on_one_machine, tmp_path):
    run([*DVC, "remote", "add", "far", tmp_path / "remote"], project)
    with dask_cluster(tmp_path / "dask", workers=2) as (address, workers):
        use_cluster(project, scheduler=address, remote="far")
        with started(FLOW, project, subprocess.PIPE) as flow:
            eventually(lambda: flow.poll() is not None or is_midway(tmp_path / "dask/worker-0.log"))
            os.killpg(workers[0].pid, signal.SIGKILL)
            output = flow.communicate(timeout=900)[0]
    assert flow.returncode == 0, output
    assert output.count(" is back from ") == 6
    (resumed_at,) = resumptions(project)
    assert 0 < resumed_at < UPDATES
    assert not list(tmp_path.glob("remote/*/runs/*"))
    assert_same_study(project, on_one_machine)


def test_the_same_study_under_slurm_with_one_job_cancelled(project, on_one_machine, monkeypatch):
    use_cluster(
        project,
        slurm={"partition": "main", "time": "00:20:00", "setup": ["echo job $$"]},
        resources={"memory": "2GiB"},
    )
    # The path of munge's socket must be short.
    with TemporaryDirectory() as folder, one_node_slurm(Path(folder), monkeypatch):
        with started(FLOW, project, subprocess.PIPE) as flow:
            log = project / "outputs/logs/slurm/1.log"
            eventually(lambda: flow.poll() is not None or (log.is_file() and is_midway(log)))
            assert flow.poll() is None, flow.communicate()[0]
            assert slurm("squeue", "--noheader", "--jobs=1", "--format=%c %m %l") == "1 2G 20:00"
            job = psutil.Process(int(re.search(r"^job (\d+)", log.read_text())[1]))
            assert listening_hosts(flow) == listening_hosts(job) == {LOOPBACK}
            slurm("scancel", "1")
            output = flow.communicate(timeout=900)[0]
        assert flow.returncode == 0, output
        eventually(lambda: not slurm("squeue", "--noheader"), 60)
    assert "its Slurm job ended first" in output
    assert len(list(project.glob("outputs/logs/slurm/*.log"))) == 7
    (resumed_at,) = resumptions(project)
    assert 0 < resumed_at < UPDATES
    assert_same_study(project, on_one_machine)


def test_a_flow_waits_for_a_controller_and_once_stopped_for_its_job_to_save(project, monkeypatch):
    experiments = yaml.safe_load((project / "params.yaml").read_text())["experiments"]
    entry = experiments["s-momentum_0p9"] | {"seeds": [1]}
    entry["overrides"] |= {"iterations": 10**6, "snapshot_seconds": 10**4}
    write_params(project, experiments={"a": entry}, studies={})
    use_cluster(project, slurm={"partition": "main"})
    log, output = project / "outputs/logs/slurm/1.log", project / "flow.txt"
    with (
        TemporaryDirectory() as folder,
        one_node_slurm(Path(folder), monkeypatch) as (controller, _),
        output.open("w") as file,
    ):
        controller.terminate()
        controller.wait()
        with started(FLOW, project, file) as flow:
            eventually(lambda: flow.poll() is not None or "until Slurm" in output.read_text(), 900)
            assert "Unable to contact slurm controller" in output.read_text()
            with started(controller.args, Path(folder)):
                eventually(lambda: log.is_file() and "iteration=100," in log.read_text())
                assert slurm("squeue", "--noheader", "--format=%m") == "4G"
                flow.terminate()
                flow.wait()
                assert not slurm("squeue", "--noheader")
    (saved,) = re.findall(r"stopped and saved after update (\d+)", log.read_text())
    (listing,) = project.glob("outputs/reprotrain-exchange/runs/*/*.json")
    assert json.loads(listing.read_text())["done"] == int(saved) > 0


def test_stopping_replaying_and_bad_requests(project, tmp_path):
    experiments = yaml.safe_load((project / "params.yaml").read_text())["experiments"]
    entry = experiments["s-momentum_0p9"] | {"seeds": [1]}
    later = entry | {"independent_seeds": True, "overrides": {"epochs": 1}}
    write_params(project, experiments={"a": entry, "b": later}, start_from={"b": "a"}, studies={})
    log = tmp_path / "dask/worker-0.log"
    with dask_cluster(tmp_path / "dask", workers=1) as (address, (worker,)):
        use_cluster(project, scheduler=address)
        with started(FLOW, project) as flow:
            eventually(lambda: is_midway(log))
            attempt = descendants(worker)
            flow.terminate()
            assert_all_end(attempt)
        assert "stopped and saved after update" in log.read_text()

        use_cluster(project, scheduler=address, experiments={"b": {"gpus": 1}})
        output = run(FLOW, project, status=2)
        assert re.search(r'train@b: seed 1: no worker was started with .*GPU=1"', output)
        assert len(resumptions(project)) == 1

        use_cluster(project, scheduler=address)
        for folder in (project, tmp_path / "dask"):  # Both sides get the same new release.
            append(copy_library(folder) / "engine/loop.py", "edited = True\n")
        run(FLOW, project)
    assert log.read_text().count("The replay agrees") == 1
    assert flow_log(project).count("is taken from the store") == 2
