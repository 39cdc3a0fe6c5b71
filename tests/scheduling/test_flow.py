"""The flow by hand, on its temporary server. The tests share one project, in this order."""

import re
import socket
import subprocess

import pytest

from tests.processes import CLI, DVC, descendant, eventually, run, started
from tests.projects import (
    FLOW,
    experiments,
    flow_log,
    repro,
    results,
    stages_run,
    tiny_project,
    write_params,
)

pytestmark = pytest.mark.slow

# Its warm-up outlasts it, which is worth a warning.
OVERRIDES = {"iterations": 200, "warmup_epochs": 99, "log_freq": 5, "epochs_per_ckpt": 1000}


def use_seeds(project, seeds):
    entry = {"seeds": seeds, "overrides": OVERRIDES | {"snapshot_seconds": 0.05}}
    write_params(project, experiments={"first": experiments(first=entry)["first"]})


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    project = tiny_project(tmp_path_factory.mktemp("project"))
    (project / "configs/claims/tiny.yml").unlink()
    use_seeds(project, [1, 2])
    return project, run(FLOW, project)


@pytest.fixture
def project(first_run):
    return first_run[0]


def test_the_console_has_one_screen_and_the_log_has_the_rest(first_run):
    project, output = first_run
    *lines, verdict, report, log_file = output.splitlines()
    assert sum(not line.startswith("warning: ") for line in lines) <= 21, output
    assert verdict.startswith("first: no claim")
    assert (report, log_file) == ("Report: reports/report.html", "Log: outputs/logs/flow.log")
    assert [int(n) // 10 for n in re.findall(r"(\d+)% of first", output)] == list(range(11))
    assert output.count("warning: the run ends before its warm-up does") == 1
    assert flow_log(project).count("iteration=200,") == 2


def test_with_nothing_to_do_no_server_starts(project, tmp_path):
    output = run(["env", f"PREFECT_HOME={tmp_path}", *FLOW, "--check"], project)
    assert "first: no claim" in output
    assert not (tmp_path / "prefect.db").exists()
    assert stages_run(flow_log(project)) == set()


def test_a_forced_run_that_crashes_keeps_the_last_result(project):
    before = results(project)
    with started([*FLOW, "--force", "--retries", "0"], project, subprocess.PIPE) as flow:
        # The second seed's process is the youngest, whether or not the two train side by side.
        eventually(lambda: any(project.glob("outputs/scratch/first/seed-2-*/scratch/snapshot-*")))
        (trainer := descendant(flow, "stages/train.py")).suspend()
        assert results(project) == before
        trainer.kill()
        output = flow.communicate()[0]
    assert flow.returncode == 1, output
    assert "first keeps its last result" in output
    assert results(project) == before
    assert "first: no claim" in run([*CLI, "check"], project)


def test_the_next_forced_run_resumes_it_and_leaves_dvc_nothing_to_do(project):
    record = project / "outputs/runs/first/seed-2/run.json"
    before = record.read_bytes()
    use_seeds(project, [2])
    run([*FLOW, "--force"], project)
    assert "Restoring training" in flow_log(project)
    assert record.read_bytes() != before
    assert [folder.name for folder in project.glob("outputs/validation/first/*")] == ["seed-2"]
    assert stages_run(repro(project)) == set()


def test_a_remote_that_cannot_be_read_stops_the_flow_before_it_trains(project):
    use_seeds(project, [3])
    with socket.socket() as closed:  # It is bound, and does not listen.
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        run([*DVC, "remote", "add", "--default", "shared", url], project)
        output = run([*FLOW, "--retries", "0"], project, status=1)
    assert "uses HTTP, which has no run cache" in output
    assert "Mend the DVC remote 'shared'" in output
    assert "Traceback" not in output
    assert stages_run(flow_log(project)) == set()
