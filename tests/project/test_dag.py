"""The DAG under real DVC and a real Prefect server. The tests share one project."""

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from safetensors.numpy import load_file

from reprotrain.api.project import Project
from reprotrain.base.errors import RunError
from tests.processes import CLI, DVC, eventually, run
from tests.projects import (
    CLAIM,
    FLOW,
    append,
    experiments,
    flow_log,
    make_project,
    repro,
    seeds_trained,
    stages_run,
    tiny_project,
    verdicts,
    write_params,
)
from tests.scheduling.running import scheduling
from tests.sources import write_classes

# The model gets every image right, so only a claim on its loss can be missed.
UNREACHED = CLAIM.replace("floor: 0", "metric: val_loss, floor: -9, deviation: 0.1")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tiny_project(tmp_path_factory.mktemp("project"))
    return folder, run(FLOW, folder)


@pytest.fixture
def project(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "project")


def test_the_flow_runs_a_task_for_each_stage_and_publishes_the_summary(finished):
    folder, output = finished
    log = flow_log(folder)
    assert "96 training and 10 test images in 4 classes" in log
    assert seeds_trained(log) == ["first/seed-1"]
    assert re.search("'train@second' - Seed 1 was trained before, and is taken from the store", log)
    assert len(set(re.findall(r"Task run '(.*)' - Finished in state Completed", log))) == 9
    assert "\nsecond: reproduced" in output
    assert "\nReport: reports/report.html\n" in output
    assert not [*folder.glob("outputs/scratch/*/*")]
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as database:
        (artifact,) = database.execute("select data from artifact where key = 'summary'").fetchone()
    assert "**reproduced**" in artifact


def test_after_the_flow_dvc_has_nothing_to_do_and_shows_the_results(finished):
    folder, _ = finished
    assert stages_run(repro(folder)) == set()
    assert "first.val_acc" in run([*DVC, "metrics", "show", "--md"], folder)
    plots = json.loads(run([*DVC, "plots", "show", "--json"], folder))
    assert not plots.get("errors")
    assert len(plots["data"]) == 4
    lock = (folder / "dvc.lock").read_text()
    assert all(
        f"outputs/{part}" in lock for part in ("data/tiny", "runs/first", "validation/first")
    )


def test_two_experiments_and_dvcs_cache_hold_one_file_of_weights(finished):
    folder, _ = finished
    copies = [*folder.glob("outputs/**/weights.safetensors")]
    assert len(copies) == 3
    content = copies[0].read_bytes()
    copies += [f for f in folder.glob(".dvc/cache/files/md5/*/*") if f.read_bytes() == content]
    assert len(copies) == 4
    assert len({copy.stat().st_ino for copy in copies}) == 1


@pytest.mark.slow
def test_a_schedule_fires_and_its_flow_completes(finished, tmp_path):
    project, deployments = finished[0], finished[0] / "prefect.yaml"
    nightly = yaml.safe_load(deployments.read_text())
    nightly["deployments"] = [first := nightly["deployments"][0]]
    first["schedules"], first["parameters"]["force"] = [{"interval": 10}], False
    deployments.write_text(yaml.safe_dump(nightly))
    with scheduling(project, tmp_path / "schedule.log") as schedule:
        begun = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
        fired = eventually(lambda: schedule.find("flow_runs", flow_runs=begun))[0]
        schedule.post(f"/deployments/{schedule.deployment('nightly')}/pause_deployment")
        assert fired["auto_scheduled"]
        assert schedule.ending(fired["id"])["type"] == "COMPLETED"
        assert "**reproduced**" in schedule.artifacts(fired["id"])["summary"]


@pytest.mark.slow
def test_report_code_claims_and_comments_run_only_the_report(project):
    append(project / "library/reprotrain/report/verdict.py", "edited = True\n")
    append(project / "library/reprotrain/engine/loop.py", "# A comment.\n")
    (project / "configs/claims/tiny.yml").write_text(UNREACHED)
    # The copied source has a new path, so it is prepared again, to the same content.
    assert stages_run(repro(project)) == {"prepare@tiny", "report"}
    assert verdicts(project) == ["not reproduced"] * 2


@pytest.mark.slow
def test_a_project_reproduces_from_another_folder_and_raises_on_failure(project, capsys):
    (project / "configs/claims/tiny.yml").write_text(UNREACHED)
    (outcome,) = Project(project).reproduce("second")
    assert (outcome.name, outcome.verdict) == ("second", "not reproduced")
    assert "Report: reports/report.html" in capsys.readouterr().out
    assert verdicts(project) == ["not reproduced"] * 2
    (project / "configs/claims/tiny.yml").write_text(CLAIM.replace("tiny", "tinny"))
    with pytest.raises(RunError, match=r"dvc repro.*tinny"):
        Project(project).reproduce()


def test_code_edited_after_the_survey_is_not_filed_under_its_old_fingerprint(project):
    append(project / "library/reprotrain/report/verdict.py", "edited = True\n")
    output = repro(project, "--single-item", "--force", "report", status=255)
    assert "the code of stages/report.py changed" in output


@pytest.mark.slow
def test_the_flow_does_not_retry_bad_input(project):
    (project / "source/train-images-idx3-ubyte").write_bytes(b"\0\0\x08\x03")
    output = run(FLOW, project, status=2)
    assert "train-images-idx3-ubyte is truncated" in output
    assert "Traceback" not in output
    assert flow_log(project).count("Running stage 'prepare@tiny'") == 1


@pytest.mark.slow
def test_chosen_experiments_are_forced_side_by_side_and_checked(project):
    write_params(project, experiments=experiments(second={"seeds": [2]}))
    run([*FLOW, "second", "--force"], project)
    assert seeds_trained(flow_log(project)) == ["second/seed-2"]
    (project / "configs/claims/tiny.yml").write_text(UNREACHED)
    output = run([*FLOW, "--force", "--parallel", "2", "--check"], project, status=1)
    log = flow_log(project)
    assert sorted(seeds_trained(log)) == ["first/seed-1", "second/seed-2"]
    assert re.findall(r"'train@\w+' - (Running|Finished)", log)[:2] == ["Running"] * 2
    assert "error: first: not reproduced; second: not reproduced" in output
    assert len(list(project.glob("reports/history/experiments/*"))) == 5
    page = (project / "reports/report.html").read_text()
    # The last run's point has the metric of the new claim.
    assert "val_acc over 2 runs" in page
    assert "samples/s over 3 runs" in page
    assert stages_run(repro(project)) == set()


@pytest.mark.slow
def test_a_new_seed_in_one_experiment_is_all_that_dvc_trains_and_the_flow_nothing(project):
    write_params(project, experiments=experiments(second={"seeds": [1, 2]}))
    output = repro(project)
    assert seeds_trained(output) == ["second/seed-2"]
    assert not any(stage.endswith("@first") for stage in stages_run(output))
    assert "Everything is up to date" in run(FLOW, project)
    assert verdicts(project) == ["reproduced"] * 2


@pytest.mark.slow
def test_a_failed_experiment_stops_no_other_and_is_reported(project):
    diverging = {"overrides": {"abs_learning_rate": 1e38}}
    write_params(project, experiments=experiments(first=diverging, second={"seeds": [2]}))
    run([*FLOW, "--retries", "0"], project, status=1)
    assert verdicts(project) == ["failed", "reproduced"]
    assert "It stopped at train@first: the " in (project / "reports/report.md").read_text()
    assert "first: failed" in run([*CLI, "check"], project, status=1)


@pytest.mark.slow
def test_changed_training_code_replays_a_shared_run_once(project):
    append(project / "library/reprotrain/engine/loop.py", "edited = True\n")
    output = repro(project, "train")
    assert seeds_trained(output) == []
    assert output.count("The replay agrees") == output.count("is taken from the store") == 1


@pytest.mark.slow
def test_fine_tuning_on_image_files_starts_from_the_average(tmp_path):
    project = make_project(tmp_path, "pets", {})
    write_params(project, datasets={})
    write_classes(project / "pets", {"cat": 10, "dog": 10})
    small = "--micro-batch-size 2 --replicas 2 --global-batch-size 8 --warmup-epochs 0"
    first = "B0-G16-LN_PN-Half_16IPU_2x8 --name b0 --data-dir pets --epochs 2 --image-size 32"
    for flags in (first, "efficientnet_fine_tuning --name tuned --start-from b0 --image-size 64"):
        run([*CLI, "add", *flags.split(), *small.split()], project)
    assert '"train@b0" -> "start@tuned"' in run([*DVC, "dag", "--dot"], project)
    assert seeds_trained(repro(project)) == ["b0/seed-0", "tuned/seed-0"]
    average = load_file(project / "outputs/runs/b0/seed-0/weight_avg_exp_0.97.safetensors")
    tuned = load_file(project / "outputs/runs/tuned/seed-0/weights.safetensors")
    assert {name.split("/")[0] for name in tuned if (tuned[name] != average[name]).any()} == {"Top"}
    assert "pets/cat" not in (project / "dvc.lock").read_text()
    assert stages_run(repro(project)) == set()
    (project / "pets/cat/cat0.jpg").unlink()
    assert "17 training" in repro(project, "prepare")
