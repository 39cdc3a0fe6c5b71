import json
import re
import tracemalloc
from dataclasses import replace

import pandas as pd
import pytest

from reprotrain.engine.evaluation import validate
from reprotrain.recipes.departures import Departure
from reprotrain.report import tables
from reprotrain.report.claims import Claim
from reprotrain.report.outcome import Outcome, finished_run
from reprotrain.report.render import write_report
from reprotrain.runs.run_json import GpuSetup, TimedStep
from reprotrain.trainers.builtin.pages.report_sections import time_shares
from tests.training import small_plan, small_run

HOSTILE = "=<script>a|b</script>$x^{$"


@pytest.fixture(scope="module")
def outcome(tiny, tmp_path_factory):
    folder = small_run(tiny, tmp_path_factory.mktemp("run"), epochs=2, shards=2)
    validate(folder, tiny, folder.path)
    run = finished_run(folder.plan(), folder, folder.path)
    claim = Claim(floor=0, statistic="one run", origin="measured", source=HOSTILE)
    return Outcome("good", folder.plan(), claim, (1,), (run,), "dvc repro")


def rescored(outcome, accuracies, **details):
    (run,) = outcome.runs
    rows = [
        row.model_copy(update={"metrics": {"val_acc": value}, "details": row.details | details})
        for row, value in zip(run.scores.rows, accuracies, strict=True)
    ]
    return replace(
        outcome, runs=(replace(run, scores=run.scores.model_copy(update={"rows": rows})),)
    )


def test_every_kind_of_outcome_is_reported(outcome, tmp_path):
    shortened = Departure(option="epochs", recipe=160, actual=2, comparable=False)
    variants = {
        "reproduced": {},
        "not reproduced": {
            "claim": outcome.claim.model_copy(update={"floor": 100}),
            "runs": rescored(outcome, [1, 2]).runs,
        },
        "no claim": {"claim": None},
        "not comparable": {"plan": outcome.plan.model_copy(update={"deviations": (shortened,)})},
        "failed": {"seeds": (1, 2)},
    }
    outcomes = [replace(outcome, name=f"e{n}", **c) for n, c in enumerate(variants.values())]
    outcomes.append(replace(outcome, name="unplanned", plan=None, runs=()))
    outcomes.append(replace(outcome, name="planned", runs=()))
    outcomes.append(replace(outcome, name="stopped", runs=(), failure="It stopped at train"))
    page = write_report(outcomes, tmp_path).read_text()
    verdicts = [*variants, "not run", "not run", "failed"]
    assert pd.read_csv(tmp_path / "summary.csv").verdict.tolist() == verdicts
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert [entry["verdict"] for entry in metrics.values()] == verdicts
    for text in (page, (tmp_path / "report.md").read_text()):
        assert "epochs is 2 where the recipe has 160" in text
        assert "measured by this project, not published" in text
        assert "ran at precision 32.32" in text
        assert "It has not been run." in text
    addresses = re.findall(r'(?:src|href)="(.{5})', page)
    assert {address for address in addresses if not address.startswith("#")} == {"data:"}


def test_the_final_weights_are_judged_not_the_best(outcome):
    assert rescored(outcome, [99, 50]).mean == 50


def test_every_view_says_what_the_verdict_rests_on(outcome, tmp_path):
    judged = replace(
        rescored(outcome, [1, 90]), claim=outcome.claim.model_copy(update={"floor": 50})
    )
    examples = outcome.plan.data.validation_samples
    # The rate ends at a hundredth of its peak, so three quarters of the binomial deviation.
    assumed = f"a run-to-run deviation of {0.75 * 50 / examples**0.5:.2f} points"
    page = write_report([judged], tmp_path).read_text().replace("&nbsp;", " ")
    for text in (page, (tmp_path / "report.md").read_text(), str(judged)):
        assert re.search(r"reproduced\** \(provisional\)", text)
        assert f"which covers seed noise on this {judged.split}." in text
        assert f"Assumed: {assumed}." in text
        assert judged.scored_on.startswith(f"{examples} ")
        assert judged.scored_on in text
    row = pd.read_csv(tmp_path / "summary.csv").iloc[0]
    assert (row.verdict, row.provisional, row.test_examples) == ("reproduced", True, examples)
    assert (row.assumed, row.interval_covers) == (assumed, f"seed noise on this {judged.split}")


@pytest.mark.parametrize(("accuracy", "shown"), [(99.9, "99.37 to 100.00"), (0.1, "0.00 to 0.63")])
def test_a_shown_interval_stays_a_percentage(outcome, tmp_path, accuracy, shown):
    claim = outcome.claim.model_copy(update={"deviation": 0.25})
    extreme = replace(rescored(outcome, [50, accuracy]), claim=claim)
    page = write_report([extreme], tmp_path).read_text().replace("&nbsp;", " ")
    for text in (page, (tmp_path / "report.md").read_text(), str(extreme)):
        assert shown in text
    assert pd.read_csv(tmp_path / "summary.csv")[["lower", "upper"]].stack().between(0, 100).all()


def test_a_claim_about_an_average_needs_that_average(outcome):
    averaged = replace(
        outcome, claim=outcome.claim.model_copy(update={"weights": "weight_avg_N_5"})
    )
    assert averaged.judgement.verdict == "not comparable"


def test_results_of_another_plan_do_not_count(tiny, outcome):
    folder = outcome.runs[0].folder
    assert finished_run(small_plan(tiny, epochs=3), folder, folder.path) is None


def test_every_code_that_touched_a_run_is_listed(outcome, tmp_path):
    (run,) = outcome.runs
    later = run.record.provenance.model_copy(update={"code": "newer", "hardware": "a laptop"})
    replayed = replace(run, record=run.record.touched_by(later, "replayed"))
    page = write_report([replace(outcome, runs=(replayed,))], tmp_path).read_text()
    for text in (page.replace("</code>", ""), (tmp_path / "report.md").read_text()):
        assert all(part in text for part in ("test (began)", "newer (replayed)", "a laptop"))
    assert "(began)" not in write_report([outcome], tmp_path).read_text()


def test_users_text_stays_text(outcome, tmp_path):
    hostile = rescored(outcome, [1, 2], classes=[HOSTILE, "b", "c", "d"])
    hostile = replace(hostile, plan=outcome.plan.model_copy(update={"recipe": HOSTILE}))
    assert "<script>" not in write_report([hostile], tmp_path).read_text()
    assert r"\<script\>a\|b" in (tmp_path / "report.md").read_text()
    assert pd.read_csv(tmp_path / "summary.csv").recipe[0] == "'" + HOSTILE


def test_per_class_accuracy_and_confusion(outcome):
    cells = [[0, 0, 3], [0, 1, 1], [1, 0, 1], [1, 2, 3], [2, 2, 2]]
    scored = rescored(outcome, [1, 2], classes=list("abcd"), confusion=cells)
    assert tables.per_class(scored).to_numpy().tolist() == [
        ["b", 0, "c"],
        ["a", 75, "b"],
        ["c", 100, ""],
    ]
    assert tables.confusion(scored).loc["b"].tolist() == [25, 0, 75]


def test_the_tables_of_many_classes_take_little_memory(outcome):
    classes = 20_000
    # All are right once, and wrong once; the first is wrong twice more.
    cells = [[c, guess, 1] for c in range(classes) for guess in (c, (c + 1) % classes)]
    names = [f"c{c}" for c in range(classes)]
    scored = rescored(outcome, [1, 2], classes=names, confusion=[*cells, [0, classes - 1, 2]])
    tracemalloc.start()
    try:
        matrix = tables.confusion(scored)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6  # All cells would take 3.2 GB.
    assert matrix.shape == (20, 20)
    assert matrix.loc["c0"].tolist()[:3] == [25, 25, 0]


def test_time_shares():
    steps = [(0, 0, True, 0, 1), (1, 0, True, 1, 3), (1, 0, False, 3, 7), (0, 0, False, 7, 10)]
    shares = time_shares([TimedStep(*step) for step in steps])
    assert shares[["forward", "backward", "idle"]].to_numpy().tolist() == [
        [10, 30, 60],
        [20, 40, 40],
    ]


@pytest.mark.parametrize("tf32", [True, False])
def test_the_gpus_and_tf32_are_reported(outcome, tmp_path, tf32):
    (run,) = outcome.runs
    gpus = GpuSetup(cards=("A100",), driver="570.86", cuda="12.9", cudnn="9.10.2", tf32=tf32)
    record = run.record.changed(provenance=run.record.provenance.model_copy(update={"gpus": gpus}))
    write_report([replace(outcome, runs=(replace(run, record=record),))], tmp_path)
    for page in ("report.html", "report.md"):
        text = (tmp_path / page).read_text()
        assert "A100 (driver 570.86, CUDA 12.9, cuDNN 9.10.2, TF32 o" in text
        assert ("ran in TF32" in text) == tf32
