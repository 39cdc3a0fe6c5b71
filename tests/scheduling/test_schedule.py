"""`reprotrain schedule`, with its real server and worker. The tests share them, in this order."""

import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.processes import (
    CLI,
    assert_all_end,
    descendant,
    descendants,
    eventually,
    logged_iteration,
    wait_for_iteration,
)
from tests.processes import run as run_command
from tests.projects import (
    CLAIM,
    ENDLESS,
    FLOW,
    resumptions,
    tiny_project,
    verdicts,
)
from tests.scheduling.running import NEVER, scheduling

pytestmark = pytest.mark.slow

BENCHMARK = f"""
printing:
  cmd: {sys.executable} -c "print('tput=5')"
  data: {{throughput: {{regexp: 'tput=(\\d+)'}}}}
"""


@pytest.fixture(scope="module")
def schedule(tmp_path_factory):
    project = tiny_project(tmp_path_factory.mktemp("project"))
    (project / "configs/benchmarks.yml").write_text(BENCHMARK)
    deployments = (project / "prefect.yaml").read_text()
    every_minute = deployments.replace("0 2 * * *", "* * * * *").replace("0 0 * * *", NEVER)
    (project / "prefect.yaml").write_text(every_minute)
    with scheduling(project, tmp_path_factory.mktemp("log") / "schedule.log") as running:
        yield running


def test_a_schedule_fires_and_the_whole_dag_completes(schedule):
    running = {"state": {"type": {"any_": ["RUNNING"]}}}
    run = eventually(lambda: schedule.find("flow_runs", flow_runs=running))[0]
    schedule.post(f"/deployments/{schedule.deployment('nightly')}/pause_deployment")
    assert run["auto_scheduled"]
    assert schedule.ending(run["id"])["type"] == "COMPLETED"
    assert verdicts(schedule.project) == ["reproduced"] * 2
    artifacts = schedule.artifacts(run["id"])
    assert [row["verdict"] for row in json.loads(artifacts["verdicts"])] == ["reproduced"] * 2
    assert artifacts["progress-first"] == 100
    assert artifacts["accuracy-second"].startswith("data:image/svg")


@pytest.mark.parametrize("command", [[*CLI, "schedule"], FLOW], ids=["schedule", "flow"])
def test_a_missing_login_is_named(schedule, command):
    url = str(schedule.api.base_url).rstrip("/")
    output = run_command(["env", f"PREFECT_API_URL={url}", *command], schedule.project, status=2)
    assert "refused access (HTTP 401). Set PREFECT_API_AUTH_STRING" in output
    assert "Traceback" not in output


def test_a_missed_claim_fails_the_run_without_a_traceback(schedule):
    claims = schedule.project / "configs/claims/tiny.yml"
    claims.write_text(CLAIM.replace("floor: 0", "floor: 100"))
    flow_run = schedule.start(force=False)
    ending = schedule.ending(flow_run)
    assert (ending["type"], ending["message"][:7]) == ("FAILED", "first: ")
    eventually(lambda: not descendants(descendant(schedule.process, "worker")))
    claims.write_text(CLAIM)
    logs = schedule.find("logs", logs={"flow_run_id": {"any_": [flow_run]}})
    messages = "\n".join(log["message"] for log in logs)
    assert "Running stage 'report'" in messages
    assert "Traceback" not in messages + schedule.log.read_text()
    tasks = schedule.find("task_runs", flow_runs={"id": {"any_": [flow_run]}})
    assert {task["name"] for task in tasks} == {"survey", "report"}
    assert set(schedule.artifacts(flow_run)) == {"summary", "verdicts"}


def test_the_benchmarks_run_as_a_deployment(schedule):
    run = schedule.start("nightly-benchmarks")
    assert schedule.ending(run)["type"] == "COMPLETED"
    assert json.loads(schedule.artifacts(run)["benchmarks"])[0]["throughput"] == 5
    assert "the newest is 5.0" in (schedule.project / "reports/report.html").read_text()


def test_a_training_survives_a_restart_of_the_server(schedule):
    run = schedule.train(ENDLESS | {"iterations": 1500})
    trainer, server = (descendant(schedule.process, w) for w in ("stages/train.py", "server"))
    server.kill()
    wait_for_iteration(schedule.process, schedule.scratch, 1000)
    assert trainer.is_running()
    assert schedule.ending(run)["type"] == "COMPLETED"
    assert descendant(schedule.process, "server") != server
    assert resumptions(schedule.project) == 0


def test_a_second_run_is_dropped_and_a_cancelled_one_leaves_no_process(schedule):
    run = schedule.train(ENDLESS)
    second = schedule.ending(schedule.start("nightly-benchmarks"))
    assert second["type"] == "CANCELLED"
    assert "busy" in second["message"]
    processes = descendants(descendant(schedule.process, "worker"))
    schedule.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    assert schedule.ending(run)["type"] == "CANCELLED"
    assert_all_end(processes)


def test_the_next_run_resumes_and_stopping_the_command_takes_no_run_and_ends_all(schedule):
    stopped = schedule.train(ENDLESS)
    assert resumptions(schedule.project) == 1
    processes, reached = descendants(schedule.process), logged_iteration(schedule.scratch)
    worker, trainer = (descendant(schedule.process, w) for w in ("worker", "stages/train.py"))
    trainer.suspend()  # So that the stop lasts until another run has fallen due.
    schedule.process.terminate()
    eventually(lambda: "Stopping" in schedule.log.read_text())
    due = schedule.start()
    assert worker.status() == psutil.STATUS_STOPPED
    trainer.resume()
    assert_all_end([*processes, psutil.Process(schedule.process.pid)])
    snapshots = schedule.scratch.glob("*/scratch/snapshot-*")
    assert max(int(file.stem.partition("-")[2]) for file in snapshots) >= reached
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as database:
        states = dict(database.execute("select id, state_type from flow_run"))
        query = "select state_type from task_run where flow_run_id = ?"
        task_states = {state for (state,) in database.execute(query, [stopped])}
    assert (states[stopped], states[due]) == ("CRASHED", "SCHEDULED")
    assert not {"PENDING", "RUNNING"} & {*states.values(), *task_states}


def test_after_a_restart_the_forced_run_that_fell_due_resumes_the_training(schedule, tmp_path):
    project, reached = schedule.project, logged_iteration(schedule.scratch)
    deployments = project / "prefect.yaml"
    deployments.write_text(deployments.read_text().replace("* * * * *", NEVER))
    with scheduling(project, tmp_path / "schedule.log") as restarted:
        wait_for_iteration(restarted.process, restarted.scratch, reached + 10)
        assert resumptions(project) == 2
        assert (project / "outputs/runs/second/seed-1/weights.safetensors").is_file()
        processes = descendants(restarted.process)
    assert_all_end(processes)
