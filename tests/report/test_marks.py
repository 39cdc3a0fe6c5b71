"""What weakens a result changes its verdict where it must, and shows in every rendering."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import reprotrain
from reprotrain.recipes.metrics import ScoredSplit
from reprotrain.report import plots, tables
from reprotrain.report.baselines import Baseline
from reprotrain.report.claims import Claim
from reprotrain.report.render import render, write_report
from reprotrain.report.studies import study_plots
from reprotrain.report.studies.study import Study
from reprotrain.runs.folder import RunFolder
from reprotrain.trainers.builtin.pages.report_sections import report_sections
from tests.report.outcomes import recorded, with_results

SEEDS = {1: 85.10, 2: 85.15, 3: 85.05}


def claim(**keys):
    return Claim(statistic="one run", source="a test", **keys)


def scored(values=SEEDS, stated=None, clean=None, **split):
    """Seeds with these values on a user's own data, and with `clean` without what leaked."""
    outcome = recorded("quickstart", claim=stated)
    data = outcome.plan.data.model_copy(update={"match": "none"})
    outcome = replace(outcome, plan=outcome.plan.model_copy(update={"data": data}))
    splits = {"val": ScoredSplit(**{"name": "test", "examples": 2000} | split)}
    rest = {} if clean is None else {"val_acc": clean}
    return with_results(outcome, values, splits=splits, without_leakage=rest)


def skipping(outcome, count):
    first, *others = outcome.runs
    record = first.record.model_copy(update={"skipped_updates": count})
    return replace(outcome, runs=(replace(first, record=record), *others))


def renderings(outcome):
    content = {"outcomes": [outcome], "unvaried": [outcome], "studies": [], "figures": {}}
    content |= {"commit": None, "past_runs": {}, "benchmarks": {}}
    page = render("report.html", sections=report_sections, **content).replace("&#39;", "'")
    return {
        "console": str(outcome),
        "report.html": re.sub(r"(?s)<details>.*?</details>", "", page),
        "report.md": render("report.md", **content),
        "summary.csv": tables.summary_csv([outcome]),
        "metrics.json": tables.metrics_json([outcome]),
        "verdict.json": tables.verdict_json(outcome),
        "runs.csv": tables.runs_csv([outcome]),
    }


@pytest.mark.parametrize("stated", [None, claim(floor=50)], ids=["no claim", "a claim"])
def test_the_marks_and_the_split_are_in_every_rendering(stated):
    outcome = skipping(scored(stated=stated, clean=84, leaked=200, name="validation"), 2)
    outcome = replace(outcome, plan=outcome.plan.model_copy(update={"seed_overridden": True}))
    marks = "leakage, skipped updates, seed overridden"
    assert outcome.marks == outcome.for_metric("val_acc").marks == marks
    for name, text in renderings(outcome).items():
        assert marks in text, name
        assert re.search("validation (split|examples)", text), name
        assert not re.search("test (set|examples)", text), name


def test_a_margin_that_the_user_set_is_named():
    assert scored(stated=claim(value=87.1)).marks == ""
    outcome = scored(stated=claim(value=87.1, margin=5))
    assert outcome.verdict_text == "reproduced (stated margin of 5)"
    for name, text in renderings(outcome).items():
        assert ("stated margin of 5" in text) == (name != "runs.csv"), name


def test_seeds_that_end_with_the_same_weights_are_one_run():
    distinct = scored({1: 85, 2: 85, 3: 85})
    checksums = distinct.runs[0].record.checksums
    copies = (replace(r, record=r.record.changed(checksums=checksums)) for r in distinct.runs)
    same = replace(distinct, runs=tuple(copies))
    assert (distinct.marks, len(distinct.sample), same.sample) == ("", 3, [85])
    for name, text in renderings(same).items():
        assert ("identical seeds" in text) == (name != "runs.csv"), name


def test_a_repeated_run_counts_once_among_all_metrics_and_in_a_studys_picture(monkeypatch):
    outcome = scored({1: 80, 2: 80, 3: 86})
    first, second, third = outcome.runs
    repeat = replace(second, record=second.record.changed(checksums=first.record.checksums))
    outcome = replace(outcome, runs=(first, repeat, third))
    assert tables.all_metrics(outcome) == {"val_acc": "83.00 ± 4.24"}
    drawn = []
    monkeypatch.setattr(study_plots, "student_interval", lambda s: drawn.append(s) or (0, 1))
    study_plots.seeds_plot(Study.of("study", [outcome], [{}]))
    assert drawn == [[80, 86]]


@pytest.mark.parametrize(
    ("clean", "split", "verdict", "words"),
    [
        (84, {}, "reproduced", "it holds too"),
        (80.1, {}, "inconclusive", "On all examples it would be reproduced"),
        (70, {}, "not reproduced", "The others score 70.00"),
        (None, {}, "inconclusive", "validate it again"),
        (None, {"leaked": 2000}, "inconclusive", "No example is left"),
        (70, {"is_published": True}, "reproduced", "200 of 2,000 examples"),
    ],
)
def test_a_result_must_hold_without_the_leaked_examples(clean, split, verdict, words):
    outcome = scored(stated=claim(floor=80), clean=clean, **{"leaked": 200} | split)
    assert outcome.verdict_text == f"{verdict} (leakage)"
    assert words in str(outcome)


def test_few_examples_that_have_not_leaked_do_not_widen_the_margin():
    stated = claim(value=85, deviation=0.1)
    assert scored(stated=stated, clean=70, leaked=1980).verdict == "not reproduced"


def test_an_older_score_has_no_name_and_no_figure_without_leakage():
    old = {"splits": {}, "details": {"leaked_images": 200}}
    own = with_results(scored(stated=claim(floor=80)), SEEDS, **old)
    assert (own.verdict_text, own.split) == ("inconclusive (leakage)", "unnamed split")
    known = with_results(recorded("quickstart", claim=claim(floor=80)), SEEDS, **old)
    assert (known.verdict_text, known.split) == ("reproduced (leakage)", "test set")


def test_a_baseline_is_held_to_its_own_score_without_leakage(tmp_path):
    accepted = scored(clean=70, leaked=1000)
    Baseline.of(accepted).save(tmp_path / "baseline.json")
    baseline = Baseline.load(tmp_path / "baseline.json")
    assert baseline.applied_to(accepted).verdict == "reproduced"
    assert baseline.applied_to(scored(clean=55, leaked=1000)).verdict == "not reproduced"


@pytest.mark.parametrize("stated", [None, claim(floor=50)], ids=["no claim", "a claim"])
def test_a_run_that_skipped_more_than_a_few_updates_has_failed(stated):
    assert skipping(scored(stated=stated), 5).verdict != "failed"
    failed = skipping(scored(stated=stated), 6)
    assert (failed.verdict_text, failed.mean) == ("failed (skipped updates)", None)


def test_an_older_run_tells_of_its_skipped_updates_in_its_log(tmp_path):
    outcome = scored({1: 85}, claim(floor=50))
    (run,) = outcome.runs
    folder = RunFolder(shutil.copytree(run.folder.path, tmp_path / "run"))
    lines = (f"warning: update {n} was skipped: its gradient is not finite\n" for n in range(32))
    folder.log.write_text("".join(lines) * 2)
    outcome.plan.save(folder.plan_file)
    outcome = replace(outcome, runs=(replace(run, folder=folder),))
    assert (outcome.verdict, outcome.skipped_updates) == ("failed", {1: 32})


def test_a_metric_that_is_not_finite_fails_only_the_outcome_that_it_judges(tmp_path):
    sound = with_results(scored(), SEEDS, metrics={"val_acc": 85, "val_loss": 0.4})
    broken = with_results(sound, {3: 85}, metrics={"val_acc": 85}, not_finite=("val_loss",))
    outcome = replace(sound, runs=(*sound.runs[:2], *broken.runs))
    assert replace(outcome, claim=claim(floor=50)).verdict == "reproduced"
    failed = replace(outcome, claim=claim(metric="val_loss", floor=1))
    assert (failed.verdict, failed.mean) == ("failed", None)
    assert failed.judgement.reason == "Its val_loss is not finite for seed 3."
    write_report([failed], tmp_path)
    assert "85.00 ± 0.00, val_loss not finite" in (tmp_path / "report.md").read_text()


def test_no_page_averages_the_seeds_that_finished_while_another_did_not():
    whole = with_results(scored(), SEEDS, metrics={"val_acc": 85, "val_loss": 0.4})
    assert "All metrics" in renderings(whole)["report.html"]
    for name, text in renderings(replace(whole, seeds=(*SEEDS, 4))).items():
        assert "All metrics" not in text, name


def test_the_seeds_own_spread_is_shown_apart_from_an_assumed_one():
    outcome = scored(stated=claim(value=87.1, runs=5))
    low, high = stats.ttest_1samp(list(SEEDS.values()), 0).confidence_interval()
    own = f"3 seeds; standard deviation 0.05, Student's 95% interval {low:.2f} to {high:.2f}"
    judged = "{:.2f} to {:.2f} (one-sided 95% bounds".format(*outcome.interval)
    texts = renderings(outcome)
    assert f"Measured val_acc 85.10 ({own})" in texts["console"]
    assert texts["console"].index(judged) < texts["console"].index(outcome.judgement.reason)
    for name in ("console", "report.html", "report.md"):
        assert own in texts[name], name
        assert judged in texts[name], name
    row = json.loads(texts["verdict.json"])
    assert [row["own_lower"], row["own_upper"]] == pytest.approx([low, high], abs=1e-3)
    assert row["lower"] < row["own_lower"]
    assert "deviation of" in row["assumed"]


def test_a_held_out_curve_is_kept_apart_from_those_of_val_acc(tmp_path):
    held_out = with_results(scored().for_metric("held_out_acc"), SEEDS, splits={})
    write_report([scored(), replace(held_out, name="picked")], tmp_path)
    curves = {file.relative_to(tmp_path / "plots"): file for file in tmp_path.glob("plots/*/*")}
    columns = {str(name): list(pd.read_csv(file)) for name, file in curves.items()}
    assert columns["accuracy/quickstart.csv"] == ["epoch", "val_acc"]
    assert columns["metric/picked.held_out_acc.csv"] == ["epoch", "value"]
    assert "accuracy/picked.csv" not in columns


@pytest.mark.slow
def test_a_model_that_only_memorised_the_leaked_images_is_not_reproduced(configs):
    """Labels are random, and half of the validation split is the training set."""
    random = np.random.default_rng(0)
    images, labels = random.integers(256, size=(200, 16, 16, 3), dtype="uint8"), np.arange(200) % 2
    np.savez("own.npz", x_train=images[:100], y_train=labels[:100], x_val=images, y_val=labels)
    (configs.parent / "memory.py").write_text(
        "import keras\n\n"
        "def linear(classes):\n"
        "    return keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(classes)])\n"
    )
    recipe = {"model": "memory:linear", "train_steps": ["standardise_each_pixel"], "epochs": 30}
    recipe |= {"optimiser": "Adam", "abs_learning_rate": 0.01, "micro_batch_size": 50}
    stated = {"floor": 65, "deviation": 1, "statistic": "one run", "source": "a test"}
    (configs / "recipes/mine.yml").write_text(json.dumps({"mine": recipe}))
    (configs / "claims/mine.yml").write_text(json.dumps({"mine": stated}))
    run = reprotrain.train("mine", data_dir="own.npz", seed=1, in_process=True, progress=False)
    guesses = run.probabilities(images[100:]).to_numpy().argmax(axis=1)
    outcome = run.outcome
    assert outcome.values_without_leakage[1] == pytest.approx(
        100 * np.mean(guesses == labels[100:])
    )
    assert outcome.verdict_text == "not reproduced (leakage)"
    assert re.search(
        r"on 200 val\w* examples.* On all examples it would be reproduced", str(outcome)
    )


def test_a_loss_below_zero_is_within_its_plot(tmp_path, monkeypatch):
    outcome = scored({1: 85})
    (tmp_path / "training.csv").write_text("iteration,epoch,loss_batch\n2,1,0.5\n4,2,-3\n")
    run = replace(outcome.runs[0], folder=RunFolder(tmp_path))
    monkeypatch.setattr(plots, "data_url", lambda figure: figure.axes[0].get_ylim())
    bottom, top = plots.experiment_figures(replace(outcome, runs=(run,)))["loss"]
    assert bottom <= -3 < 0.5 <= top
