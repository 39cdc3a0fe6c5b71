"""A plan with no data, steps, layout, weights or training.csv is judged like any other."""

import json
from dataclasses import replace
from typing import Any, Literal

import pandas as pd
import pytest
from scipy import stats

from reprotrain import InputError
from reprotrain.recipes.metrics import Metric
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.report.baselines import Baseline
from reprotrain.report.claims import Claim
from reprotrain.report.outcome import Outcome, finished_run
from reprotrain.report.render import write_report
from reprotrain.report.reproductions.evidence import judge_again, recorded_outcome, write_entry
from reprotrain.report.reproductions.record_page import write_record
from reprotrain.report.studies.study import Study
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import Provenance, RunRecord, Traffic
from reprotrain.runs.scores import VALIDATION_CSV, Score, Scores
from tests.report.outcomes import RECORD

RMSE = {"rmse": Metric(name="rmse", better="lower", unit="number")}
CLAIM = Claim.parse(
    {"metric": "rmse", "value": "2.00", "runs": 5, "statistic": "a mean", "source": "a table"},
    "fit",
    RMSE,
)
DEEP, SHALLOW = [2.0, 2.002, 1.998], [3.0, 3.05, 2.9]


class LeastPlan(RunPlan):
    trainer: Literal["least"] = "least"
    depth: int

    def maths(self) -> dict[str, Any]:
        return {"depth": self.depth}

    def settings(self) -> dict[str, Any]:
        return self.maths()

    @property
    def metrics(self) -> dict[str, Metric]:
        return RMSE


def outcome_of(folder, depth, values, claim=CLAIM):
    plan, runs = LeastPlan(recipe="fit", depth=depth), []
    for seed, value in enumerate(values):
        run = RunFolder(folder / f"depth{depth}/seed-{seed}")
        provenance = Provenance.gather("none", cores=1)
        run.begin(plan, RunRecord(identity=plan.identity(seed), seed=seed, provenance=provenance))
        run.finish(run.record(), 1, Traffic())
        fields = {"iteration": 0, "epoch": 0, "samples": 0, "seconds": 1, "details": {}}
        score = Score(name="ckpt-0", metrics={"rmse": value}, **fields)
        Scores.collect(plan.identity(seed), [score]).write(run.path)
        runs.append(finished_run(plan, run, run.path))
    return Outcome(f"depth{depth}", plan, claim, tuple(range(len(values))), tuple(runs), "run it")


def test_a_stored_plan_comes_back_as_its_own_kind(tmp_path):
    (plan := LeastPlan(recipe=None, depth=3)).save(file := tmp_path / "plan.json")
    assert RunPlan.load(file) == plan
    assert type(RunPlan.load(RECORD / "quickstart/plan.json")) is Plan
    with pytest.raises(InputError, match="a least recipe"):
        Plan.load(file)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"trainer": "later"}))
    with pytest.raises(InputError, match="unknown trainer 'later'"):
        RunPlan.load(file)


def test_it_is_judged_compared_and_reported(tmp_path):
    deep, shallow = outcome_of(tmp_path, 8, DEEP), outcome_of(tmp_path, 2, SHALLOW)
    assert (deep.verdict, shallow.verdict) == ("reproduced", "not reproduced")
    pinned = CLAIM.model_copy(update={"options": {"depth": 8}})
    assert replace(shallow, claim=pinned).differences == ["depth is 2 where the claim has 8"]

    study = Study.of("depths", [shallow, deep], [{"depth": 2}, {"depth": 8}])
    assert study.answer == "depth=8 is better than depth=2."
    found = study.comparison(study.variants[1])
    assert found.options == {"depth": (8, 2)}
    welch = stats.ttest_ind(DEEP, SHALLOW, equal_var=False).confidence_interval()
    assert found.interval == pytest.approx(welch)

    reports, alone = tmp_path / "reports", replace(deep, name="alone")
    assert "rmse 2.0" in write_report([shallow, deep, alone], reports, studies=[study]).read_text()
    summary = pd.read_csv(reports / "summary.csv")
    assert summary.depth.tolist() == [2, 8, 8]
    assert summary.measured.tolist() == pytest.approx([2.98333, 2, 2])
    assert {file.name for file in reports.rglob("*.svg")} == {"seeds.svg", "verdicts.svg"}


def test_it_is_recorded_and_accepted_as_a_baseline(tmp_path):
    outcome, record, claims = outcome_of(tmp_path, 8, DEEP), tmp_path / "record", {"fit": CLAIM}
    csvs = {run.record.seed: run.folder.path / VALIDATION_CSV for run in outcome.runs}
    write_entry(record / "depth8", outcome, outcome.runs[0].folder.plan_file, csvs)
    assert recorded_outcome(record / "depth8", claims).values == pytest.approx(outcome.values)
    assert judge_again(record, claims) == {}
    assert "**reproduced**" in write_record(record, claims).read_text()

    Baseline.of(replace(outcome, claim=None)).save(tmp_path / "baseline.json")
    baseline = Baseline.load(tmp_path / "baseline.json")
    assert baseline.applied_to(replace(outcome, claim=None)).verdict == "reproduced"
    other = baseline.applied_to(outcome_of(tmp_path, 2, SHALLOW, claim=None))
    assert other.differences == ["depth is 2 where the baseline has 8"]
