"""The report's files, rendered from the templates beside this module."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, timedelta
from functools import partial
from pathlib import Path

import jinja2

from reprotrain.base.atomic import replacing_folder, write_file
from reprotrain.recipes.departures import as_written
from reprotrain.report import plots, tables
from reprotrain.report.exports.result_tables import experiments_table, markdown_text, study_table
from reprotrain.report.outcome import Outcome
from reprotrain.report.studies import study_plots
from reprotrain.report.studies.study import Study
from reprotrain.report.trends import Trends, series
from reprotrain.report.verdict_plot import CAPTION, outcome_rows, verdicts_plot

# The folder, beside the report, of the tables and figures as files of their own.
RESULTS = "results"


class _Verbatim(str):
    """Text inside a link or a code span, where Markdown has no escapes."""


class _Markdown(str):
    """Text that is Markdown already."""


def _as_markdown(value: object) -> str:
    if isinstance(value, _Verbatim):
        return re.sub(r"[`|()\n]", "", value)
    return value if isinstance(value, _Markdown) else markdown_text(value)


def render(name: str, package: str = __package__, /, **content: object) -> str:
    """The text of a template of `package` with `content`, escaped for HTML or Markdown."""
    html = name.endswith(".html")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=html,
        finalize=None if html else _as_markdown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "written": as_written,
        "verbatim": _Verbatim,
        "markdown": _Markdown,
        "date": lambda time: f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        "points": "{:.2f}".format,
        "whole": "{:,.0f}".format,
        "duration": lambda seconds: timedelta(seconds=round(seconds)),
    }
    environment.globals |= {"plots": plots, "tables": tables, "series": series, "RESULTS": RESULTS}
    environment.globals |= {"study_plots": study_plots, "study_table": study_table}
    environment.globals["VERDICTS_CAPTION"] = CAPTION
    template = environment.get_template(f"{name}.jinja")
    return template.render(content)


def write_report(
    outcomes: Sequence[Outcome],
    folder: Path,
    past_runs: Trends | None = None,
    benchmarks: Trends | None = None,
    studies: Sequence[Study] = (),
    commit: str | None = None,
    sections: Callable[[Outcome], str] = lambda outcome: "",
) -> Path:
    """Write the report's pages, tables and figures into `folder`, and return the HTML page.

    `commit` describes the state of the project's repository. `sections` gives the HTML that a
    finished experiment's trainer adds to its part of the page.
    """
    variants = {variant.name for study in studies for variant in study.variants}
    unvaried = [outcome for outcome in outcomes if outcome.name not in variants]
    # A variant's curves are in its study's plots.
    figures = {outcome.name: plots.experiment_figures(outcome) for outcome in unvaried}
    figures |= {study.name: study_plots.study_figures(study) for study in studies}
    if rows := outcome_rows(unvaried):
        figures[""] = {"verdicts": verdicts_plot({"": rows})}
    page = partial(render, outcomes=outcomes, unvaried=unvaried, studies=studies, commit=commit)
    trends = {"past_runs": past_runs or {}, "benchmarks": benchmarks or {}}
    files = {"report.html": page("report.html", figures=figures, sections=sections, **trends)}
    files["report.md"] = page("report.md")
    files["summary.csv"] = tables.summary_csv(outcomes, studies)
    files["runs.csv"] = tables.runs_csv(outcomes, studies)
    files["metrics.json"] = tables.metrics_json(outcomes)
    _write_dvc_plots(outcomes, folder / "plots")
    with replacing_folder(folder / RESULTS) as results:
        found = {"": experiments_table(outcomes)} | {s.name: study_table(s) for s in studies}
        for name, table in found.items():
            for suffix, text in table.files().items():
                write_file(results / name / f"table{suffix}", text)
        for name, pictures in figures.items():
            for kind, url in pictures.items():
                write_file(results / name / f"{kind}.svg", plots.svg_file(url))
    for name, text in files.items():
        write_file(folder / name, text)
    return folder / "report.html"


def _write_dvc_plots(outcomes: Sequence[Outcome], folder: Path) -> None:
    with replacing_folder(folder) as curves:
        for kind in ("loss", "accuracy"):  # A project's own dvc.yaml may name these.
            (curves / kind).mkdir()
        for outcome in (outcome for outcome in outcomes if outcome.runs):
            if not (training := tables.training_curves(outcome, plots.LOSS)).empty:
                loss = tables.mean_curve(training, plots.LOSS)
                write_file(curves / "loss" / f"{outcome.name}.csv", loss)
            if not (accuracy := tables.validation_curves(outcome, "val_acc")).empty:
                text = tables.mean_curve(accuracy, "val_acc")
                write_file(curves / "accuracy" / f"{outcome.name}.csv", text)
            judged = tables.validation_curves(outcome)
            if outcome.metric != "val_acc" and not judged.empty:
                text = tables.mean_curve(judged, "value")
                metric = re.sub(r"\W", "_", outcome.metric)
                write_file(curves / "metric" / f"{outcome.name}.{metric}.csv", text)
