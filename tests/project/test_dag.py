"""The DAG under real DVC and a real Prefect server. The tests share one project."""

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from reprotrain.project.outcomes import project_outcome
from reprotrain.project.params import read_params
from reprotrain.recipes.plan import Plan
from reprotrain.report.baselines import Baseline
from tests.processes import CLI, DVC, run
from tests.projects import (
    CLAIM,
    FLOW,
    append,
    experiments,
    make_project,
    repro,
    seeds_trained,
    stages_run,
    tiny_project,
    verdicts,
    write_params,
)
from tests.sources import write_classes


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tiny_project(tmp_path_factory.mktemp("project"))
    return folder, run(FLOW, folder)


@pytest.fixture
def project(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "project")


def test_the_flow_runs_a_task_for_each_stage_and_publishes_the_summary(finished):
    _, output = finished
    assert seeds_trained(output) == ["first/seed-1", "second/seed-1"]
    assert len(set(re.findall(r"Task run '(.*)' - Finished in state Completed", output))) == 9
    assert "second: reproduced" in output.splitlines()[-2]
    assert output.splitlines()[-1] == "Report: reports/report.html"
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


def test_report_code_and_claims_retrain_nothing(project):
    append(project / "library/reprotrain/report/verdict.py", "# edited\n")
    (project / "configs/claims/tiny.yml").write_text(CLAIM.replace("floor: 0", "floor: 200"))
    # The copied source has a new path, so it is prepared again, to the same content.
    assert stages_run(repro(project)) == {"prepare@tiny", "report"}
    assert verdicts(project) == ["not reproduced"] * 2


def test_a_baseline_judges_later_runs_but_hides_no_claim(project, monkeypatch):
    monkeypatch.chdir(project)
    claims, plan = project / "configs/claims/tiny.yml", project / "outputs/plans/first/plan.json"
    assert "its recipe's claim" in run([*CLI, "accept", "first"], project, status=2)
    claims.write_text("")
    run([*CLI, "accept", "first"], project)
    assert re.search(
        "first: reproduced.*baseline.*\nsecond: no claim", run([*CLI, "check"], project)
    )

    baseline = Baseline.load(path := project / "configs/claims/baselines/first.json")
    shorter = Plan.load(plan).options.model_copy(update={"epochs": 0.5})
    for change, reason in [
        ({"claim": baseline.claim.model_copy(update={"value": 200})}, "not reproduced"),
        ({"plan": baseline.plan.model_copy(update={"options": shorter})}, "the baseline has 0.5"),
    ]:
        baseline.model_copy(update=change).save(path)
        assert reason in str(project_outcome(read_params(), "first"))
    baseline.save(path)
    claims.write_text(CLAIM.replace("floor: 0", "floor: 200"))
    assert "error: first: not reproduced" in run([*CLI, "check", "first"], project, status=1)


def test_results_of_an_earlier_entry_are_not_judged(project):
    write_params(project, experiments=experiments(first={"overrides": {"epochs": 2}}))
    output = run([*CLI, "check"], project, status=1)
    assert re.search("first: failed.*has changed since it ran.*\nsecond: reproduced", output)


def test_a_new_seed_in_one_experiment_trains_only_that_seed(project):
    write_params(project, experiments=experiments(second={"seeds": [1, 2]}))
    output = repro(project)
    assert seeds_trained(output) == ["second/seed-2"]
    assert not any(stage.endswith("@first") for stage in stages_run(output))
    run([*CLI, "record", "second"], project)
    recorded = json.loads((project / "reports/reproductions/second/verdict.json").read_text())
    assert list(recorded["values"]) == ["1", "2"]


def test_training_code_retrains(project):
    append(project / "library/reprotrain/engine/optimisers.py", "# edited\n")
    assert seeds_trained(repro(project, "train@first")) == ["first/seed-1"]
    assert len(list(project.glob("outputs/scratch/first/*"))) == 1


def test_an_experiment_starts_from_anothers_weights(project):
    write_params(project, start_from={"second": "first"})
    assert '"train@first" -> "start@second"' in run([*DVC, "dag", "--dot"], project)
    assert seeds_trained(repro(project, "train@second")) == ["second/seed-1"]
    earlier = load_file(project / "outputs/runs/first/seed-1/weights.safetensors")
    start = load_file(project / "outputs/runs/second/seed-1/ckpt-0.safetensors")
    assert all((earlier[name] == start[name]).all() for name in earlier)


def test_bad_input_leaves_earlier_outputs_whole(project):
    def outputs():
        kept = ("outputs/data", "outputs/plans", "outputs/runs", "outputs/validation", "reports")
        return {file: file.read_bytes() for part in kept for file in (project / part).rglob("*.*")}

    before = outputs()
    write_params(
        project, experiments=experiments(second={"overrides": {"pipeline_splits": ["b7"]}})
    )
    output = repro(project, status=255)
    assert re.search(r"(?s)experiments\.second: .*unknown piece 'b7'.*exited with 2", output)
    write_params(project, experiments=experiments())
    (project / "source/train-images-idx3-ubyte").write_bytes(b"\0\0\x08\x03")
    output = run(FLOW, project, status=2)
    assert "train-images-idx3-ubyte is truncated" in output
    assert "Traceback" not in output
    assert output.count("Running stage 'prepare@tiny'") == 1
    assert outputs() == before


def test_code_edited_after_the_survey_is_not_filed_under_its_old_fingerprint(project):
    append(project / "library/reprotrain/report/verdict.py", "# edited\n")
    output = repro(project, "--single-item", "--force", "report", status=255)
    assert "the code of stages/report.py changed" in output


@pytest.mark.slow
def test_chosen_experiments_are_forced_side_by_side_and_checked(project):
    assert seeds_trained(run([*FLOW, "second", "--force"], project)) == ["second/seed-1"]
    (project / "configs/claims/tiny.yml").write_text(CLAIM.replace("floor: 0", "floor: 200"))
    output = run([*FLOW, "--force", "--parallel", "2", "--check"], project, status=1)
    assert sorted(seeds_trained(output)) == ["first/seed-1", "second/seed-1"]
    assert re.findall(r"'train@\w+' - (Running|Finished)", output)[:2] == ["Running"] * 2
    assert "error: first: not reproduced; second: not reproduced" in output
    assert len(list(project.glob("reports/history/experiments/*"))) == 5
    assert "val_acc over 3 runs" in (project / "reports/report.html").read_text()
    assert stages_run(repro(project)) == set()


@pytest.mark.slow
def test_after_dvc_the_flow_trains_nothing(project):
    write_params(project, experiments=experiments(first={"overrides": {"epochs": 2}}))
    assert seeds_trained(repro(project)) == ["first/seed-1"]
    assert stages_run(run(FLOW, project)) == set()
    assert verdicts(project) == ["not comparable", "reproduced"]


@pytest.mark.slow
def test_a_failed_experiment_stops_no_other_and_is_reported(project):
    diverging = {"overrides": {"abs_learning_rate": 1e38}}
    write_params(project, experiments=experiments(first=diverging, second={"seeds": [2]}))
    run([*FLOW, "--retries", "0"], project, status=1)
    assert verdicts(project) == ["failed", "reproduced"]
    assert "It stopped at train@first: the " in (project / "reports/report.md").read_text()
    assert "first: failed" in run([*CLI, "check"], project, status=1)


@pytest.mark.slow
def test_a_finished_run_can_be_kept_when_the_training_code_changes(project):
    append(project / "library/reprotrain/engine/optimisers.py", "# edited\n")
    repro(project, "resolve@first")
    run([*DVC, "commit", "--force", "train@first", "validate@first"], project)
    assert seeds_trained(repro(project)) == ["second/seed-1"]
    assert verdicts(project) == ["reproduced"] * 2


@pytest.mark.slow
def test_fine_tuning_on_image_files_starts_from_the_average(tmp_path):
    project = make_project(tmp_path, "pets", {})
    write_params(project, datasets={})
    write_classes(project / "pets", {"cat": 10, "dog": 10})
    small = "--micro-batch-size 2 --replicas 2 --global-batch-size 8 --warmup-epochs 0"
    first = "B0-G16-LN_PN-Half_16IPU_2x8 --name b0 --data-dir pets --epochs 2 --image-size 32"
    for flags in (first, "efficientnet_fine_tuning --name tuned --start-from b0 --image-size 64"):
        run([*CLI, "add", *flags.split(), *small.split()], project)
    assert seeds_trained(repro(project)) == ["b0/seed-0", "tuned/seed-0"]
    average = load_file(project / "outputs/runs/b0/seed-0/weight_avg_exp_0.97.safetensors")
    tuned = load_file(project / "outputs/runs/tuned/seed-0/weights.safetensors")
    assert {name.split("/")[0] for name in tuned if (tuned[name] != average[name]).any()} == {"Top"}
    assert "pets/cat" not in (project / "dvc.lock").read_text()
    assert stages_run(repro(project)) == set()
    (project / "pets/cat/cat0.jpg").unlink()
    assert "17 training" in repro(project, "prepare")
