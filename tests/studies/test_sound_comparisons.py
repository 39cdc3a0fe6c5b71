"""What a comparison measures, what it refuses, and the marks that it shows."""

import io
import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest

import reprotrain
from reprotrain import InputError
from reprotrain.recipes.metrics import ScoredSplit
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.schema.metric_options import MetricDeclaration
from reprotrain.report.claims import Claim
from reprotrain.report.exports.result_tables import experiments_table, study_table
from reprotrain.report.render import write_report
from reprotrain.report.studies.criterion import Criterion
from reprotrain.report.studies.study import Study
from reprotrain.runs.folder import RunFolder
from tests.report.outcomes import RECORD
from tests.studies.made_up import made_up, with_plan, with_scores

LOW, HIGH = [80, 80.5, 81], [88, 88.5, 89]
MAE = {"val_mae": MetricDeclaration(unit="number", better="lower")}


def study_of(*outcomes, **keywords):
    criterion = Criterion.for_outcomes(outcomes, **keywords)
    return Study.of("s", list(outcomes), [{"k": n} for n in range(len(outcomes))], criterion)


def printed_latex(table):
    return "\n".join(line for line in table.latex.splitlines() if not line.startswith("%"))


def test_a_claims_epoch_does_not_choose_the_weights_that_are_compared():
    claim = Claim(value=56, epoch=1, statistic="one run", source="a test")
    short, long = (replace(made_up(n, v), claim=claim) for n, v in [("a", LOW), ("b", HIGH)])
    assert long.weights != "final"
    study = study_of(short, long)
    assert [list(variant.values.values()) for variant in study.variants] == [LOW, HIGH]
    found = reprotrain.compare(long, short)
    assert (found.a.sample, found.b.sample) == (HIGH, LOW)
    assert experiments_table([long]).rows[0][1] == f"val_acc of {long.weights}"


def test_direction_and_digits_are_the_declared_ones():
    a = made_up("a", [0.00150, 0.00152, 0.00154], "val_mae", metrics=MAE)
    b = made_up("b", [0.00380, 0.00383, 0.00386], "val_mae", metrics=MAE)
    study = study_of(a, b)
    assert study.answer == "k=0 is better than k=1."
    assert study.criterion.margin is None
    assert [row[1] for row in study_table(study).rows] == [
        "0.001520 ± 0.000020",
        "0.003830 ± 0.000030",
    ]
    assert study_table(study).records[0]["deviation"] == pytest.approx(2e-5)


@pytest.mark.parametrize("metric", [None, "top1_err"])
def test_an_undeclared_metric_is_refused_with_the_lines_to_add(metric):
    a, b = made_up("a", LOW, "top1_err"), made_up("b", HIGH, "top1_err")
    with pytest.raises(InputError, match=r"metrics:\n +top1_err:\n +unit"):
        reprotrain.compare(a, b, metric=metric)


def test_opposite_declarations_are_refused():
    upside_down = {"val_mae": MetricDeclaration(unit="number", better="higher")}
    sides = (made_up("e", LOW, "val_mae", metrics=each) for each in (MAE, upside_down))
    with pytest.raises(InputError, match="declare val_mae differently"):
        reprotrain.compare(*sides)


def losses(options, **plan):
    return with_plan(made_up("e", [0.3, 0.31, 0.32], "val_loss", **options), **plan)


FOCAL = {"loss": "parts:focal"}


@pytest.mark.parametrize(
    ("a", "b", "why"),
    [
        ((FOCAL, {}), ({}, {}), "loss is parts:focal and none"),
        ((FOCAL | {"loss_arguments": {"gamma": 1}}, {}), (FOCAL, {}), "loss_arguments is"),
        (({"task": "parts:Mine"}, {}), ({}, {}), "task is parts:Mine"),
        ((FOCAL, {"plug_in_hash": "1"}), (FOCAL, {"plug_in_hash": "2"}), "code of parts:focal"),
        (
            (FOCAL, {"code_hashes": {"parts:focal": "1"}}),
            (FOCAL, {"code_hashes": {"parts:focal": "2"}}),
            "code of parts:focal",
        ),
    ],
)
def test_losses_that_are_not_the_same_loss_are_refused(a, b, why):
    a, b = (losses(options, **plan) for options, plan in (a, b))
    with pytest.raises(InputError, match=f"in their own way, since .*{why}"):
        reprotrain.compare(a, b)
    assert study_of(a, b).answer == "There are no two results to compare."


def test_one_loss_is_compared_whatever_else_differs():
    same = {"parts:focal": "1"}
    a = losses(FOCAL | {"label_smoothing": 0.1}, plug_in_hash="a" * 64, code_hashes=same)
    b = losses(FOCAL, plug_in_hash="b" * 64, code_hashes=same | {"parts:rule": "2"})
    assert reprotrain.compare(a, b).options == {
        "label_smoothing": (0.1, 0),
        "the plug-ins' code": ("a" * 12, "b" * 12),
    }
    by_accuracy = reprotrain.compare(made_up("a", HIGH, **FOCAL), made_up("b", LOW))
    assert by_accuracy.reading == "better"


@pytest.mark.parametrize(
    ("field", "named"),
    [("plug_in_hash", "plug-ins' code"), ("model_hash", "model's source"), ("init_hash", "start")],
)
def test_runs_with_other_maths_are_never_pooled_as_seeds(tmp_path, field, named):
    plan, runs = Plan.load(RECORD / "quickstart/plan.json"), []
    for seed in (1, 2):
        runs.append(shutil.copytree(RECORD / f"quickstart/seed-{seed}", tmp_path / str(seed)))
        plan.model_copy(update={field: str(seed) * 64}).save(RunFolder(runs[-1]).plan_file)
    with pytest.raises(InputError, match=f"not seeds of one experiment: .*{named}"):
        reprotrain.compare(runs, RECORD / "quickstart")


def leaking(outcome):
    split = ScoredSplit(name="validation", examples=2000, leaked=200)
    return with_scores(outcome, splits={"val": split}, without_leakage={"val_acc": 70})


def skipping(outcome):
    runs = (replace(run, record=run.record.changed(skipped_updates=1)) for run in outcome.runs)
    return replace(outcome, runs=tuple(runs))


@pytest.mark.parametrize(
    ("mark", "marked"),
    [
        ("leakage", leaking),
        ("skipped updates", skipping),
        ("seed overridden", lambda outcome: with_plan(outcome, seed_overridden=True)),
    ],
)
def test_a_mark_shows_in_every_rendering_without_a_claim(mark, marked):
    a, b = (replace(made_up(n, v), claim=None) for n, v in [("a", LOW), ("b", HIGH)])
    b = marked(b)
    comparison, study = reprotrain.compare(a, b), study_of(a, b)
    assert f"worse ({mark})" in str(comparison)
    found = json.loads(json.dumps(comparison.as_dict()))
    assert (found["marks"], found["a"]["marks"], found["b"]["marks"]) == (mark, [], [mark])
    assert study.answer == f"k=1 is better than k=0 ({mark})."
    for table in (study_table(study), experiments_table([a, b])):
        assert [mark in " ".join(row) for row in table.rows] == [False, True]
        assert mark in table.markdown
        assert mark in printed_latex(table)
        assert pd.read_csv(io.StringIO(table.files()[".csv"])).marks[1] == mark


def test_the_page_shows_a_mark_and_the_split_outside_collapsed_sections(tmp_path):
    outcomes = [leaking(made_up(n, v)) for n, v in [("a", LOW), ("b", HIGH)]]
    page = write_report(outcomes, tmp_path, studies=[study_of(*outcomes)]).read_text()
    shown = page.partition("<details")[0]
    assert shown.count('<td data-label="Marks">leakage</td>') == 2
    assert "on the validation split of 2,000 examples" in shown
    assert "test set" not in shown


def test_latex_prints_the_margin_and_the_split():
    study = study_of(made_up("a", LOW), made_up("b", [80.1, 80.6, 81.1]), margin=2.4)
    printed = printed_latex(study_table(study))
    assert "equivalent" in printed
    assert r"within $\pm$2.40, a stated margin" in printed
    assert "on the test set of 2,000 examples" in printed
    assert study.comparison(study.variants[1]).marks == "stated margin of 2.4"


def test_a_variant_that_skipped_many_updates_is_compared_with_none():
    a, b = made_up("a", LOW), made_up("b", HIGH)
    runs = (replace(run, record=run.record.changed(skipped_updates=200)) for run in b.runs)
    with pytest.raises(InputError, match=r"b has no result\. Seed 1 skipped 200"):
        reprotrain.compare(a, replace(b, runs=tuple(runs)))


def test_a_held_out_study_goes_by_the_claims_metric_on_its_own_split():
    def variant(name, mae):
        outcome = made_up(name, [1, 1, 1], metrics=MAE, held_out="10%")
        outcome = with_scores(outcome, metrics={"held_out_acc": 10.5, "held_out_mae": mae})
        claim = Claim(metric="val_mae", value=1.5, statistic="one run", source="a test")
        return replace(outcome, claim=claim)

    outcomes = variant("a", 3.83), variant("b", 1.56)
    assert study_of(*outcomes).ranking[0].name == "b"
    row = experiments_table(outcomes).rows[0]
    assert (row[1], row[4], row[5]) == ("held_out_mae", "held-out split", "val_mae 1.5")


def test_an_average_of_weights_cannot_be_varied(project):
    with pytest.raises(InputError, match="would change nothing in the final weights"):
        project.add_study("fashion_resnet8", {"weight_avg_exp": [[0.9], [0.99]]})


@pytest.mark.parametrize(("values", "kind"), [([82, 83], "Wilson's"), (HIGH, "Student's")])
def test_the_winners_interval_says_what_it_is(values, kind):
    study = replace(study_of(made_up("a", LOW), made_up("b", HIGH)), winner=made_up("w", values))
    assert f"({kind} 95% interval), which covers" in study.test_result
    assert ("and no seed noise" in study.test_result) == (kind == "Wilson's")
