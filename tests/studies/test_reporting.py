"""What the report says of studies, and the tables, figures and cards that leave the tool."""

import io
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from reprotrain import InputError
from reprotrain.report.exports.result_tables import experiments_table, latex_text, study_table
from reprotrain.report.render import render, write_report
from reprotrain.report.studies.study import Study
from reprotrain.trainers.builtin.pages.model_card import model_card
from reprotrain.trainers.builtin.pages.report_sections import report_sections
from tests.report.outcomes import recorded
from tests.studies.made_up import made_up, with_scores
from tests.studies.sample_report import HOSTILE, RESULTS, STEPS, sample_study, with_classes

WRITTEN_STEPS = "[{pad: {pixels: 4}}, mirror, {my_package.augmentations:cutout: {size: 16}}]"
VALUES = [STEPS, HOSTILE, -0.5]


@pytest.fixture(scope="module")
def study():
    return sample_study("s", [{"steps": value} for value in VALUES])


@pytest.fixture(scope="module")
def reports(study, tmp_path_factory):
    outcomes = [replace(made_up("other", [1]), runs=()), *(v.outcome for v in study.variants)]
    folder = tmp_path_factory.mktemp("reports")
    return write_report(outcomes, folder, studies=[study], commit="0123abc").parent


def shown_text(markdown):
    """The text of each paragraph and cell, which must have no markup, as a renderer finds it."""
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    assert not [token for token in tokens if token.type == "html_block"]
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} <= {
        "text",
        "code_inline",
        "softbreak",
    }
    return ["".join(child.content for child in children) for children in inline]


def test_the_report_leads_with_the_studys_answer(reports):
    for name in ("report.html", "report.md"):
        text = (reports / name).read_text()
        assert "<script>" not in text
        order = ["commit 0123abc", "is better than every other", "88.47 ± 0.40", "not run"]
        assert sorted(order, key=text.index) == order
        assert "on the test set of 2,000 examples" in text


def test_the_summary_has_the_varied_options_and_every_run_has_a_row(reports):
    summary, runs = (pd.read_csv(reports / name) for name in ("summary.csv", "runs.csv"))
    assert summary.study.fillna("").tolist() == ["", "s", "s", "s"]
    assert summary.steps[1:].tolist() == [WRITTEN_STEPS, f"'{HOSTILE}", "-0.5"]
    assert runs.groupby("experiment").val_acc.agg(list).tolist() == RESULTS
    assert runs.seed.tolist() == [1, 2, 3] * 3
    by_pandas = runs.groupby("experiment").val_acc.agg(["mean", "std"]).to_numpy()
    table = pd.read_csv(reports / "results/s/table.csv")
    assert table[["mean", "deviation"]].to_numpy() == pytest.approx(by_pandas, abs=1e-4)
    assert summary[["measured", "deviation"]][1:].to_numpy() == pytest.approx(by_pandas, abs=1e-3)
    assert table.reading.tolist() == ["reference", "better", "inconclusive"]


def test_the_figures_are_svg_files(reports):
    files = sorted((reports / "results").glob("*/*.svg"))
    assert [file.stem for file in files] == ["loss", "metric", "rate", "seeds"]
    assert {ElementTree.parse(f).getroot().tag for f in files} == {
        "{http://www.w3.org/2000/svg}svg"
    }


def test_a_markdown_renderer_shows_users_text_as_it_was(study):
    cells = shown_text(study_table(study).markdown)
    assert cells[7::7][:3] == [WRITTEN_STEPS, HOSTILE, "-0.5"]
    assert cells[15:21] == ["88.47 ± 0.40", "3", "+2.40", "+1.29 to +3.51", "1.00", "better"]


def test_latex_gets_no_command_from_users_text(study):
    assert latex_text("a_b 5% \\x{y} --") == r"a\_b 5\% \textbackslash{}x\{y\} -{}-"
    rows = study_table(study).latex.splitlines()[5:-2]
    assert [len(re.findall(r"(?<!\\)&", row)) for row in rows] == [6] * 3
    assert r"\input" not in "".join(rows)


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no LaTeX")
def test_latex_prints_users_text_as_it_was(study, tmp_path):
    (tmp_path / "table.tex").write_text(study_table(study).latex)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs}"
        r"\pdfpagewidth=60cm\begin{document}\input{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path)
    assert HOSTILE in " ".join(printed.decode().split())


def test_a_study_that_has_not_run_is_reported_too(tmp_path):
    outcomes = [replace(made_up(name, [1]), plan=None, runs=()) for name in "ab"]
    study = Study.of("s", outcomes, [{"k": 1}, {"k": 2}])
    assert "b has no result" in write_report(outcomes, tmp_path, studies=[study]).read_text()
    assert pd.read_csv(tmp_path / "runs.csv").empty


def test_a_variant_that_a_study_lacks_is_named():
    study = Study.of("s", [made_up(name, [1]) for name in ("plain", "wide")], [{}, {}])
    with pytest.raises(InputError, match=r"unknown variant 'wdie'.*wide"):
        study.variant("wdie")


def test_the_table_of_experiments_has_no_deviation_for_one_seed():
    table = experiments_table([made_up("three", RESULTS[0]), made_up("one", [85])])
    assert [row[2] for row in table.rows] == ["86.07 ± 0.53", "85.00"]
    assert pd.read_csv(io.StringIO(table.files()[".csv"])).deviation.isna().tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("name", "applies"), [("quickstart", False), ("cifar10_resnet20_10_epochs", True)]
)
def test_an_experiment_shows_what_applies_to_it(name, applies):
    outcome = recorded(name)
    content = {"figures": {}, "commit": "0123abc", "past_runs": {}}
    page = render("experiment.html", o=outcome, sections=report_sections, **content)
    assert ("Graphcore's trainer rounds" in page) == applies
    assert f"{max(run.record.finished_at for run in outcome.runs):%Y-%m-%d}" in page
    settings = outcome.plan.acting_settings()
    assert "weight_decay" in settings
    assert not {"lars_eeta", "shards"} & settings.keys()


def card_of(outcome, weights="final"):
    run = outcome.runs[1]
    return model_card(outcome, outcome.plan, run.record, run, weights, [HOSTILE, "b"])


def test_a_model_card_has_the_scores_of_the_very_weights_and_keeps_names_as_text():
    outcome = with_classes(made_up("e", RESULTS[0]), [HOSTILE, "b"])
    text = shown_text(card_of(outcome))
    assert f"Classes, in order: {HOSTILE}, b." in text
    assert any("these weights score val_acc 85.95" in line for line in text)
    assert "score val_acc 85.00, raw_acc 84.00." in card_of(
        with_scores(outcome, metrics={"val_acc": 85, "raw_acc": 84})
    )
    assert text[text.index("90.0") - 1 :][:3] == ["b", "90.0", HOSTILE]
    first = outcome.runs[1].scores.rows[0]
    earlier = card_of(outcome, first.name)
    assert f"these weights score val_acc {first.metrics['val_acc']:.2f}" in earlier
    assert "worst first" not in earlier
