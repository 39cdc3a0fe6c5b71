"""`Project`, called from outside its folder. test_dag.py has `reproduce`, which needs real DVC."""

import json
import shutil
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import yaml

import reprotrain
from reprotrain.engine import loop
from reprotrain.errors import InputError, RunError
from reprotrain.project.project import Project
from reprotrain.report.baselines import Baseline
from tests.processes import run
from tests.project.in_process import CLAIM_FILE, ENTRY, own_model_project, repro_in_process
from tests.projects import append, write_params


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with chdir(folder := own_model_project(tmp_path_factory.mktemp("finished") / "project")):
        write_params(Path(), experiments={"first": ENTRY | {"seeds": [2, 1]}})
        repro_in_process(report=True)
    return folder


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished, "project")
    yield Project("project")
    sys.modules.pop("nets", None)
    assert Path.cwd() == tmp_path
    assert str(tmp_path / "project") not in sys.path


def written(project):
    return yaml.safe_load((project.root / "params.yaml").read_text())


def test_results_are_those_that_the_stages_wrote(project):
    assert project.experiments == ["first"]
    summary = pd.read_csv("project/reports/summary.csv")
    pd.testing.assert_frame_equal(project.summary(), summary)
    (outcome,) = project.check()
    assert str(outcome).startswith("first: reproduced")
    assert all(run.folder.weights.is_file() for run in outcome.runs)
    for seed, finished_run in zip((2, 1), project.runs("first"), strict=True):
        curves = pd.read_csv(f"project/outputs/runs/first/seed-{seed}/training.csv")
        scores = pd.read_csv(f"project/outputs/validation/first/seed-{seed}/validation.csv")
        assert finished_run.training.loss_batch.tolist() == curves.loss_batch.tolist()
        assert finished_run.validation.val_acc.tolist() == scores.val_acc.tolist()


def test_adding_and_removing_keep_the_users_comments(project):
    append(params := project.root / "params.yaml", "# Mine.\n")
    name, departures = project.add("tiny", seeds=range(2), data_dir=Path("source"), epochs=3)
    assert written(project)["experiments"][name] == ENTRY | {
        "seeds": [0, 1],
        "overrides": {"epochs": 3},
    }
    assert [(d.option, d.recipe, d.actual) for d in departures] == [("epochs", 2, 3)]
    with pytest.raises(RunError, match=r"^tiny: not run$"):
        project.check()
    assert project.runs("tiny") == []

    heir = project.add("tiny", start_from="tiny", weight_decay=0)
    assert written(project)["start_from"] == {heir.name: "tiny"}
    assert written(project)["experiments"][heir.name]["recipe"] == "tiny+tiny"
    assert list(written(project)["datasets"]) == ["tiny"]
    with pytest.raises(InputError, match="remove both or neither"):
        project.remove("tiny")
    project.remove("tiny", heir.name)
    assert project.experiments == ["first"]
    assert "# Mine." in params.read_text()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: Project(p.root / "source"), "is not a project's root"),
        (lambda p: p.add("tiny", name="first"), "already has an experiment 'first'"),
        (lambda p: p.add("tiny", epoch=3), "unknown option 'epoch'"),
        (lambda p: p.add("tiny", data_dir="source", seeds=[]), "seeds"),
        (lambda p: p.remove("first", "frist"), "unknown experiment 'frist'"),
        (lambda p: p.reproduce("frist"), "unknown experiment 'frist'"),
        (lambda p: p.accept("first"), "its recipe's claim"),
    ],
)
def test_bad_input_changes_nothing(project, call, message):
    before = written(project)
    with pytest.raises(InputError, match=message):
        call(project)
    assert written(project) == before


def test_the_record_outlives_the_outputs(project):
    update = project.record("first")
    assert set(json.loads((update.entry / "verdict.json").read_text())["values"]) == {"1", "2"}
    assert "first" in update.table.read_text()
    shutil.rmtree("project/outputs")  # As in a clone.
    with pytest.raises(RunError, match="not run here, though reports/reproductions/first records"):
        project.check()


def test_a_baseline_judges_later_runs_but_hides_no_claim(project):
    (project.root / CLAIM_FILE).write_text("")
    assert project.outcome("first").verdict == "no claim"
    baseline = Baseline.load(path := project.accept("first"))
    assert "baseline" in str(project.check()[0])
    shorter = baseline.plan.options.model_copy(update={"epochs": 0.5})
    worse = {"value": 50.0, "values": (50.0, 50.0), "deviation": 1.0, "lower_is_better": True}
    for change, reason in [
        ({"claim": baseline.claim.model_copy(update=worse)}, "not reproduced"),
        ({"plan": baseline.plan.model_copy(update={"options": shorter})}, "the baseline has 0.5"),
    ]:
        baseline.model_copy(update=change).save(path)
        assert reason in str(project.outcome("first"))
    baseline.save(path)
    claim = "tiny: {floor: 50, lower_is_better: true, statistic: any run, source: a test}"
    (project.root / CLAIM_FILE).write_text(claim)
    with pytest.raises(RunError, match="first: not reproduced"):
        project.check("first")


def test_a_run_whose_data_is_replaced_under_it_is_dropped_and_no_other(project, monkeypatch):
    def replacing_the_data(*given, real=loop.learning_rates):
        manifest = Path("outputs/data/tiny/manifest.json")
        manifest.write_text(manifest.read_text().replace(content_hash, "0" * len(content_hash)))
        return real(*given)

    content_hash = project.outcome("first").plan.data.content_hash
    write_params(project.root, experiments={"first": ENTRY | {"seeds": [1, 2, 3]}})
    monkeypatch.setattr(loop, "learning_rates", replacing_the_data)
    with chdir(project.root):
        assert "outputs/data/tiny changed while the stage ran" in repro_in_process()
    stored = project.root.glob("outputs/store/*/*/run.json")
    assert sorted(json.loads(file.read_text())["seed"] for file in stored) == [1, 2]
    assert not [*project.root.glob("outputs/scratch/first/seed-3*")]


def test_reading_results_loads_no_heavy_library(finished):
    script = (
        "import sys; from reprotrain.project.project import Project; Project().summary(); "
        "print({'tensorflow', 'keras', 'prefect', 'dvc'} & sys.modules.keys())"
    )
    assert run([sys.executable, "-c", script], finished).strip() == "set()"


def test_a_baseline_that_a_rename_leaves_behind_is_named(project, warned):
    Baseline.of(replace(project.outcome("first"), claim=None)).save(
        project.root / "configs/claims/baselines/first.json"
    )
    project.outcomes()
    assert "judges nothing" not in warned.text
    write_params(project.root, experiments={"renamed": ENTRY})
    project.outcomes()
    assert "baselines/first.json judges nothing" in warned.text


def test_an_entry_recorded_as_not_comparable_is_loaded_as_that(project):
    verdict = project.record("first").entry / "verdict.json"
    assert reprotrain.load_run(verdict.parent).verdict == "reproduced"
    recorded = {"verdict": "not comparable", "reason": "It differs: the baseline ran for longer."}
    verdict.write_text(json.dumps(json.loads(verdict.read_text()) | recorded))
    outcome = reprotrain.load_run(verdict.parent).outcome
    assert [outcome.verdict, outcome.judgement.reason] == list(recorded.values())


def test_validating_a_projects_run_from_elsewhere_leaves_its_folder_alone(project):
    first = project.runs("first")[0]
    files, scores = sorted(first.path.iterdir()), first.validation
    (first.validation_folder / "validation.csv").unlink()
    again = reprotrain.validate(first.path, in_process=True, progress=False)
    assert list(again.validation["val_acc"]) == list(scores["val_acc"])
    assert sorted(first.path.iterdir()) == files
